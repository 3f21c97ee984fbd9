//! What all requests share.

use std::net::SocketAddr;
use std::sync::Arc;

use troupe_bus::Runtime;
use troupe_history::views::DigestCache;
use troupe_model::pki::MASTERS;
use troupe_model::{Snapshot, Status};
use troupe_pipeline::Pipeline;
use troupe_pki::ca::CertificateProfile;
use troupe_pki::kubeconfig::Kubeconfig;
use troupe_pki::{KeyError, Keys};

use crate::backends::Backends;
use crate::documents::Documents;
use crate::keyring::{FromKeys, Keyring, KeyringError};
use crate::limits::Lanes;
use crate::metrics::Metrics;
use crate::oidc::Provider;
use crate::outbound::Outbound;
use crate::settings::Settings;
use crate::turnstiles::Turnstiles;
use crate::uploads::Uploads;

const ADMIN: &str = "troupe-admin";

pub struct Api {
    pub runtime: Runtime,
    pub settings: Settings,
    pub keyring: Arc<Keyring>,
    pub oidc: Option<Provider>,
    pub pipeline: Arc<Pipeline>,
    pub lanes: Lanes,
    pub turnstiles: Turnstiles,
    pub uploads: Uploads,
    pub documents: Documents,
    pub outbound: Arc<Outbound>,
    pub backends: Backends,
    pub metrics: Metrics,
    pub digests: DigestCache,
    kubeconfig: FromKeys<()>,
}

impl Api {
    pub fn new(
        runtime: Runtime,
        settings: Settings,
        keyring: Arc<Keyring>,
        oidc: Option<Provider>,
    ) -> Result<Self, KeyError> {
        let outbound = Arc::new(Outbound::new(keyring.clone(), runtime.cache.clone(), settings.advertise)?);
        Ok(Self {
            pipeline: Arc::new(Pipeline::new(troupe_pipeline::Settings {
                service_cidr: settings.service_cidr,
                cluster_domain: settings.cluster_domain.clone(),
                issuers: settings.issuers.clone(),
            })),
            lanes: Lanes::new(&settings.limits),
            turnstiles: Turnstiles::default(),
            uploads: Uploads::default(),
            documents: Documents::default(),
            backends: Backends::new(keyring.clone(), outbound.clone()),
            outbound,
            metrics: runtime.metrics.get(),
            runtime,
            settings,
            keyring,
            oidc,
            digests: DigestCache::default(),
            kubeconfig: FromKeys::default(),
        })
    }

    /// Decides on the cache as it is, and if that refuses, once more on a cache that has caught up: nothing is refused
    /// for want of an object whose write has been answered.
    pub async fn decide<T>(&self, decide: impl Fn(&Snapshot) -> Result<T, Status>) -> Result<T, Status> {
        let decide = async |cluster| {
            self.keyring.catch_up(&cluster).await?;
            decide(&cluster)
        };
        match decide(self.runtime.cache.snapshot().await).await {
            Err(_) => decide(self.runtime.cache.catch_up().await?).await,
            allowed => allowed,
        }
    }

    /// Where other hosts reach this api actor.
    pub fn advertised(&self) -> SocketAddr {
        SocketAddr::new(self.settings.advertise, self.settings.listen.port())
    }

    /// Writes the administrator's kubeconfig, unless that has been done since the keys last changed.
    pub fn write_kubeconfig(&self) -> Result<(), KeyringError> {
        self.kubeconfig.get(&self.keyring, |Keys { ca, .. }| {
            let admin = ca.issue(CertificateProfile::client(ADMIN, MASTERS))?;
            let server =
                format!("https://{}", SocketAddr::new(self.settings.admin_address, self.settings.listen.port()));
            let kubeconfig =
                Kubeconfig { server: &server, ca: ca.bundle(), user: ADMIN, identity: &admin, namespace: None };
            Ok(self.settings.key_files.write_admin_kubeconfig(&kubeconfig.to_yaml()?)?)
        })
    }
}
