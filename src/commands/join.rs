//! `troupe token` and `troupe join`: the two ends of adding a host.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use troupe_bus::Bus;
use troupe_kubelet::containerd;
use troupe_model::node::{JoinToken, MintJoinToken};

use super::session::Session;
use crate::directory::{self, DataDirectory};
use crate::error::{Error, Result};
use crate::membership::{JoinError, Membership};
use crate::roles::Role;
use crate::settings::Settings;
use crate::{bus, machines, node, terminal};

pub async fn token(settings: &Settings, lifetime: Duration) -> Result<()> {
    let bus = bus::connect(settings, &DataDirectory::in_use(&settings.data_dir)?).await?;
    terminal::answer(mint(&bus, lifetime).await?);
    Ok(())
}

pub async fn mint(bus: &Bus, lifetime: Duration) -> Result<JoinToken> {
    bus.ask(MintJoinToken { lifetime }).await.map_err(Error::system("make a token"))
}

/// Finds what can be refused before anything is started or installed, and reads the token.
pub fn check(settings: &Settings, token: Option<&str>) -> Result<Option<JoinToken>> {
    // As another cluster's node it would take its own pods for leftovers, and destroy them.
    if let Some(directory) = DataDirectory::find(&settings.data_dir)?
        && directory.join(directory::DATABASE_URL).exists()
        && Membership::load(&directory)?.is_none()
    {
        return Err(Error::ClusterDataDir(directory.path().into()));
    }
    Ok(token.map(|text| JoinToken::parse(text).ok_or(JoinError::NotAToken)).transpose()?)
}

pub fn ready_line(Membership { join_response, server, .. }: &Membership) -> String {
    format!("{} {} {server}", join_response.node.name, machines::JOINED)
}

pub async fn join(settings: &Settings, token: Option<&str>, detached: bool) -> Result<()> {
    let token = check(settings, token)?;
    let mut session = Session::new(settings, Role::NODE.into())?;
    if detached {
        session.detach()?;
    }
    let directory = session.directory.clone();
    let ended = session.run(async |session| serve(session, token).await).await;
    if let Err(Error::Join(JoinError::Revoked(_))) = ended {
        // The cluster starts this node's pods elsewhere, so they must not run on here.
        let _lock = directory.lock()?;
        node::remove(settings, &directory).await?;
    }
    ended
}

async fn serve(session: &mut Session, token: Option<JoinToken>) -> Result<()> {
    let directory = session.directory.clone();
    session.servers().await?;
    // Before the name is taken, in case this host cannot be a node.
    let runtime = session.prepare().await?;
    let membership = Membership::obtain(&directory, &session.settings.node_name()?, token).await?;
    let join_response = membership.join_response.clone();
    session.settings.node_name = Some(join_response.node.name.to_string());
    session.settings.pod_cidr = join_response.pod_cidr.parse().map_err(Error::system("read the pods' range"))?;
    session.settings.service_cidr =
        join_response.service_cidr.parse().map_err(Error::system("read the Services' range"))?;
    session.settings.cluster_domain = join_response.cluster_domain;

    let (logins, latest) = watch::channel(membership.login());
    let outdated = Arc::new(Notify::new());
    let bus = Bus::connect_node(&join_response.node, latest, outdated.clone()).await?;
    session.keep_daemons(runtime)?.await?;
    let has_own_runtime = session.settings.cri_socket.is_none();
    let actor_runtime = session.perform(bus, None).await?.clone();
    if has_own_runtime && let Err(error) = containerd::await_start(&containerd::socket(directory.path())).await {
        tracing::warn!(%error, "containerd does not answer yet");
    }
    session.announce(ready_line(&membership))?;
    tokio::select! {
        Err(error) = membership.keep(&directory, &actor_runtime, logins, &outdated) => Err(error),
        () = actor_runtime.cache.revoked() => Err(JoinError::Revoked(join_response.node.name.into()).into()),
    }
}
