//! What a long-running command has started, and the order in which that stops.

use std::collections::BTreeSet;
use std::io::{IsTerminal, stderr};
use std::time::Duration;

use futures::future::{OptionFuture, select_all};
use tokio::signal::unix::{SignalKind, signal};
use troupe_bus::{Bus, Stage};

use crate::error::{Error, Result};
use crate::folder::DataFolder;
use crate::health::Health;
use crate::host;
use crate::roles::Role;
use crate::servers::{Server, Servers, containerd};
use crate::settings::Settings;

/// Handing leases on is a courtesy, and must not hold up a stop when the store is gone.
const TIME_TO_LEAVE: Duration = Duration::from_secs(5);

pub struct Session {
    pub settings: Settings,
    pub folder: DataFolder,
    roles: BTreeSet<Role>,
    servers: Option<Servers>,
    stage: Option<Stage>,
    health: Health,
}

impl Session {
    pub fn new(settings: &Settings, roles: BTreeSet<Role>) -> Result<Self> {
        if Role::NODE.iter().any(|role| roles.contains(role)) && !host::is_root() {
            return Err(Error::NeedsRoot("a node", ", or use `troupe up --nodes 0` for a cluster without one"));
        }
        let folder = DataFolder::find_or_make(&settings.data_dir)?;
        Ok(Self { settings: settings.clone(), folder, roles, servers: None, stage: None, health: Health::default() })
    }

    /// Runs `start`, and then waits. Whether it fails or a signal comes, all that it started is stopped.
    pub async fn run(mut self, start: impl AsyncFnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let asked_to_stop = listen_for_stop()?;
        let probes = self.health.clone().serve(self.settings.health_listen);
        let serve = async {
            start(&mut self).await?;
            std::future::pending().await
        };
        let outcome = tokio::select! {
            // A port that is taken is found before anything is started.
            biased;
            Err(failure) = probes => Err(failure),
            failure = serve => failure,
            () = asked_to_stop => Ok(()),
        };
        OptionFuture::from(self.stage.as_ref().map(|stage| tokio::time::timeout(TIME_TO_LEAVE, stage.stop()))).await;
        let stopped = OptionFuture::from(self.servers.map(Servers::stop)).await.transpose();
        outcome.and(stopped.map(drop))
    }

    /// The folder's servers. The first call locks the folder.
    pub async fn servers(&mut self) -> Result<&Servers> {
        let servers = match self.servers.take() {
            Some(servers) => servers,
            None => Servers::take_over(&self.folder).await?,
        };
        Ok(self.servers.insert(servers))
    }

    /// Checks every role, and gives the runtime that the kubelet needs started, if any.
    pub fn prepare(&self) -> Result<Option<Server>> {
        self.roles.iter().try_for_each(|role| role.check(&self.settings))?;
        let needs_runtime = self.roles.contains(&Role::Kubelet) && self.settings.cri_socket.is_none();
        needs_runtime.then(|| containerd::prepare(&self.settings)).transpose()
    }

    /// Puts every role on stage.
    pub async fn perform(&mut self, bus: Bus, database_url: Option<&str>) -> Result<&Stage> {
        let stage = self.stage.insert(Stage::start(bus, &host::name()?));
        for role in &self.roles {
            role.start(stage, &self.settings, &self.folder, database_url).await?;
        }
        self.health.started(stage);
        Ok(stage)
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
