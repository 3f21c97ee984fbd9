//! The roles that a process can play, and how each actor is started from the settings.

use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use clap::ValueEnum;
use troupe_bus::Runtime;
use troupe_controllers::Host;

use crate::directory::{self, DataDirectory};
use crate::error::{Error, Result};
use crate::servers::{dataplane, postgres};
use crate::settings::Settings;
use crate::{host, terminal};

/// In the order in which they start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Role {
    Store,
    Api,
    Controllers,
    Scheduler,
    Kubelet,
    Proxy,
}

impl Role {
    pub const CONTROL_PLANE: [Self; 4] = [Self::Store, Self::Api, Self::Controllers, Self::Scheduler];
    pub const NODE: [Self; 2] = [Self::Kubelet, Self::Proxy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Store => "store",
            Self::Api => "api",
            Self::Controllers => "controllers",
            Self::Scheduler => "scheduler",
            Self::Kubelet => "kubelet",
            Self::Proxy => "proxy",
        }
    }

    /// Finds what would keep the role from starting, before anything has been started.
    pub fn check(self, settings: &Settings) -> Result<()> {
        match self {
            Self::Store | Self::Controllers | Self::Scheduler => Ok(()),
            Self::Api => host::check_port(settings.listen, "TROUPE_LISTEN"),
            Self::Kubelet => {
                host::check_port((settings.address(), settings.kubelet.port).into(), "TROUPE_KUBELET__PORT")
            }
            Self::Proxy => host::find_binary("nft", "nftables", &host::binary_directories()).map(drop),
        }
    }

    /// `database_url` is needed by the store alone.
    pub async fn start(
        self,
        actor_runtime: &Runtime,
        settings: &Settings,
        directory: &DataDirectory,
        database_url: Option<&str>,
    ) -> Result<()> {
        let Settings { pod_cidr, change_window, undo_window, event_lifetime, node_grace, .. } = *settings;
        let controllers = troupe_controllers::Settings { pod_cidr, event_lifetime, node_grace };
        match self {
            Self::Store => {
                let unknown = Error::NoServer { server: "Postgres", variable: "TROUPE_DATABASE_URL" };
                let database_url = database_url.ok_or(unknown)?.into();
                let disk = Some(directory.join(postgres::HOME))
                    .filter(|home| settings.database_url.is_none() && home.exists());
                let store =
                    troupe_store::Settings { database_url, change_window, undo_window, limits: settings.store, disk };
                let started = async { troupe_store::start(actor_runtime, store).await.map_err(Error::role("store")) };
                terminal::step("The store is open", started).await?;
            }
            Self::Api => {
                let started = async {
                    let api = api_settings(settings, directory)?;
                    troupe_api::start(actor_runtime, api).await.map_err(Error::role("api"))
                };
                let (pipeline, env) = terminal::step("The API is serving", started).await?;
                let scheduler = settings.scheduler.clone();
                let planner = troupe_planner::Settings { pipeline, env, controllers: controllers.clone(), scheduler };
                troupe_planner::start(actor_runtime, planner);
                troupe_controllers::start(actor_runtime, controllers, Host::Api);
            }
            Self::Controllers => troupe_controllers::start(actor_runtime, controllers, Host::Controllers),
            Self::Scheduler => troupe_scheduler::start(actor_runtime, settings.scheduler.clone()),
            Self::Kubelet => {
                troupe_kubelet::start(actor_runtime, kubelet_settings(settings, cri_socket(settings))?)
                    .map_err(Error::role("kubelet"))?;
            }
            Self::Proxy => {
                let socket = dataplane::prepare(settings)?.socket;
                let enforced = troupe_kubelet::enforced_policies(&settings.data_dir);
                troupe_proxy::start(actor_runtime, proxy_settings(settings)?, socket, enforced)
                    .map_err(Error::role("proxy"))?;
            }
        }
        Ok(())
    }
}

fn api_settings(settings: &Settings, directory: &DataDirectory) -> Result<troupe_api::Settings> {
    Ok(troupe_api::Settings {
        listen: settings.listen,
        advertise: settings.address(),
        // Unless the user has chosen one, the loopback's: it is the only address that a host is sure to keep.
        admin_address: settings.listening_address().or(settings.advertise).unwrap_or(Ipv4Addr::LOCALHOST.into()),
        host_name: host::name()?,
        key_files: Arc::new(ApiKeyFiles {
            directory: directory.clone(),
            root_key_file: settings.root_key_file.clone(),
        }),
        issuers: settings.issuers().map(String::from).collect(),
        oidc: settings.oidc.clone(),
        pod_cidr: settings.pod_cidr,
        service_cidr: settings.service_cidr,
        cluster_domain: settings.cluster_domain.clone(),
        node_credential_lifetime: settings.node_credential_lifetime,
        limits: settings.api.clone(),
    })
}

struct ApiKeyFiles {
    directory: DataDirectory,
    root_key_file: Option<PathBuf>,
}

impl troupe_api::KeyFiles for ApiKeyFiles {
    fn root_keys(&self) -> io::Result<Vec<[u8; 32]>> {
        self.directory.keys(directory::ROOT_KEY, self.root_key_file.as_deref()).map_err(io::Error::other)
    }

    fn write_admin_kubeconfig(&self, text: &str) -> io::Result<()> {
        directory::write_private(&self.directory.join(directory::KUBECONFIG), text).map_err(io::Error::other)
    }
}

/// Where the kubelet is to find its runtime.
pub fn cri_socket(settings: &Settings) -> PathBuf {
    settings.cri_socket.clone().unwrap_or_else(|| troupe_kubelet::containerd::socket(&settings.data_dir))
}

pub fn proxy_settings(settings: &Settings) -> Result<troupe_proxy::Settings> {
    Ok(troupe_proxy::Settings {
        node_name: settings.node_name()?,
        address: settings.address(),
        kubelet_port: settings.kubelet.port,
        pod_cidr: settings.pod_cidr,
        service_cidr: settings.service_cidr,
        cluster_dns: settings.cluster_dns(),
        cluster_domain: settings.cluster_domain.clone(),
        own_bridge: settings.cni_config.is_none(),
    })
}

pub fn kubelet_settings(settings: &Settings, cri_socket: PathBuf) -> Result<troupe_kubelet::Settings> {
    Ok(troupe_kubelet::Settings {
        node_name: settings.node_name()?,
        address: settings.address(),
        data_dir: settings.data_dir.clone(),
        cri_socket,
        cluster_dns: Some(settings.cluster_dns().into()),
        cluster_domain: settings.cluster_domain.clone(),
        undo_window: settings.undo_window,
        tuning: settings.kubelet.clone(),
    })
}
