//! What a long-running command has started, and the order in which that stops.

use std::collections::BTreeSet;
use std::io::{IsTerminal, stderr};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{OptionFuture, select_all, try_join_all};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use troupe_bus::metrics::Endpoint;
use troupe_bus::{Bus, Runtime, Supervisor};

use super::detach;
use crate::directory::{self, DataDirectory};
use crate::error::{Error, Result};
use crate::health::HealthEndpoint;
use crate::host::address::{self, HostAddress};
use crate::roles::{self, Role};
use crate::servers::daemon::Daemon;
use crate::servers::{Servers, containerd, dataplane};
use crate::settings::Settings;
use crate::{host, logs, node, systemd, terminal};

/// Handing leases on is a courtesy, and must not hold up a stop when the store is gone.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

pub const NODE_NEEDS_ROOT: Error =
    Error::NeedsRoot("a node", ", or use `troupe up --nodes 0` for a cluster without one");

pub struct Session {
    pub settings: Settings,
    pub directory: DataDirectory,
    /// Looks after the host: the daemons, and the disk's reserve.
    pub keepers: Supervisor,
    roles: BTreeSet<Role>,
    servers: Option<Servers>,
    actor_runtime: Option<Runtime>,
    health: HealthEndpoint,
    is_detached: bool,
    /// The host's address, once the roles depend on it and the user has not chosen it.
    address: watch::Sender<Option<HostAddress>>,
    /// How to run this command again. Its file may be replaced, and it may leave its working directory.
    again: Command,
}

impl Session {
    pub fn new(settings: &Settings, roles: BTreeSet<Role>) -> Result<Self> {
        if Role::NODE.iter().any(|role| roles.contains(role)) && !host::is_root() {
            return Err(NODE_NEEDS_ROOT);
        }
        let mut again = Command::new(host::this_binary()?);
        again.args(std::env::args_os().skip(1)).current_dir(std::env::current_dir().unwrap_or_else(|_| "/".into()));
        host::limits::raise();
        Ok(Self {
            settings: settings.clone(),
            directory: DataDirectory::find_or_make(&settings.data_dir)?,
            keepers: Supervisor::default(),
            roles,
            servers: None,
            actor_runtime: None,
            health: HealthEndpoint::default(),
            is_detached: false,
            address: watch::Sender::new(None),
            again,
        })
    }

    /// For the process that `--detach` starts.
    pub fn detach(&mut self) -> Result<()> {
        self.is_detached = true;
        detach::leave_session()?;
        logs::to_file(&self.settings, &self.directory.log("troupe")?)
    }

    /// Runs `start`, and then waits. Whether it fails or a signal comes, all that it started is stopped, but the daemons.
    ///
    /// When the host gets another address, the command starts over. Certificates, the Node and the API's endpoint all
    /// hold it, and a restart touches no pod.
    pub async fn run(mut self, start: impl AsyncFnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let asked_to_stop = listen_for_stop()?;
        let probes = self.health.clone().serve(self.settings.health_listen);
        let mut address = self.address.subscribe();
        let moved = async {
            let own = *address.wait_for(Option::is_some).await.ok()?;
            Some(address::moved(own?).await)
        };
        let serve = async {
            start(&mut self).await?;
            std::future::pending().await
        };
        let outcome = tokio::select! {
            // A port that is taken is found before anything is started.
            biased;
            Err(failure) = probes => Err(failure),
            failure = serve => failure,
            () = asked_to_stop => Ok(None),
            Some(address) = moved => Ok(Some(address)),
        };
        self.keepers.stop().await;
        OptionFuture::from(
            self.actor_runtime.as_ref().map(|actor_runtime| tokio::time::timeout(LEAVE_TIMEOUT, actor_runtime.stop())),
        )
        .await;
        let stopped = OptionFuture::from(self.servers.map(Servers::stop)).await.transpose().map(drop);
        let Some(address) = outcome.and_then(|moved| stopped.map(|()| moved))? else { return Ok(()) };
        tracing::info!(%address, "the host has a new address, so Troupe starts again");
        Err(Error::file("run", &PathBuf::from(self.again.get_program()))(self.again.exec()))
    }

    /// The directory's servers. The first call locks the directory.
    pub async fn servers(&mut self) -> Result<&Servers> {
        let servers = match self.servers.take() {
            Some(servers) => servers,
            None => Servers::take_over(&self.directory).await?,
        };
        Ok(self.servers.insert(servers))
    }

    /// Settles the host's address and checks every role. Gives the runtime that the kubelet needs started, if any.
    pub async fn prepare(&mut self) -> Result<Option<Daemon>> {
        let plays = |some: &[Role]| some.iter().any(|role| self.roles.contains(role));
        if self.settings.chosen_address().is_none() && plays(&[Role::Api, Role::Kubelet, Role::Proxy]) {
            let found = address::best();
            self.settings.found_address = Some(found.ip);
            self.address.send_replace(Some(found));
        }
        self.roles.iter().try_for_each(|role| role.check(&self.settings))?;
        if plays(&Role::NODE) {
            host::load_modules();
        }
        if !plays(&[Role::Kubelet]) {
            return Ok(None);
        }
        node::choose_runtime(&self.settings, &self.directory).await?;
        let is_private = self.settings.cri_socket.is_none();
        is_private.then(|| containerd::prepare(&self.settings, roles::cri_socket(&self.settings))).transpose()
    }

    /// The work of bringing `runtime` up, and the proxy's dataplane. Both are kept running from then on.
    pub fn keep_daemons(&self, runtime: Option<Daemon>) -> Result<impl Future<Output = Result<()>> + use<>> {
        let mut daemons = Vec::from_iter(runtime);
        if self.roles.contains(&Role::Proxy) {
            self.directory.subdirectory(directory::PROXY)?;
            daemons.push(dataplane::prepare(&self.settings)?);
        }
        let keep = |daemon: Daemon| {
            let directory = self.directory.clone();
            let keepers = self.keepers.clone();
            async move {
                daemon.ensure(&directory).await?;
                keepers.spawn(daemon.name, (Arc::new(daemon), directory), |(daemon, directory)| async move {
                    daemon.watch(&directory).await
                });
                Ok::<_, Error>(())
            }
        };
        let all = try_join_all(Vec::from_iter(daemons.into_iter().map(keep)));
        Ok(async { all.await.map(drop) })
    }

    /// Starts every role.
    pub async fn perform(&mut self, bus: Bus, database_url: Option<&str>) -> Result<&Runtime> {
        let actor_runtime = self.actor_runtime.insert(Runtime::start(bus, &host::name()?));
        // A port that asks who calls is preferred.
        actor_runtime.metrics.expose_on(match &self.roles {
            roles if roles.contains(&Role::Api) => Endpoint::Api,
            roles if roles.contains(&Role::Kubelet) => Endpoint::Kubelet,
            _ => Endpoint::Health,
        });
        for role in &self.roles {
            role.start(&actor_runtime.for_role(role.name()), &self.settings, &self.directory, database_url).await?;
        }
        self.health.started(actor_runtime);
        Ok(actor_runtime)
    }

    /// Tells whoever started this process that it serves.
    pub fn announce(&self, line: impl std::fmt::Display) -> Result<()> {
        terminal::answer(line);
        systemd::notify_ready();
        if self.is_detached { detach::let_go() } else { Ok(()) }
    }
}

pub fn listen_for_stop() -> Result<impl Future<Output = ()>> {
    // Away from a terminal a hang-up is left as it is, so that `nohup` works.
    let hang_up = stderr().is_terminal().then(SignalKind::hangup);
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hang_up);
    let mut signals = kinds.map(signal).collect::<Result<Vec<_>, _>>().map_err(Error::system("listen for signals"))?;
    Ok(async move {
        select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    })
}
