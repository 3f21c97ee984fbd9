//! `troupe token` and `troupe join`: the two ends of adding a host.

use std::time::Duration;

use futures::future::OptionFuture;
use tokio::sync::watch;
use troupe_bus::Bus;
use troupe_kubelet::containerd;
use troupe_model::node::{JoinToken, MintJoinToken};

use super::down;
use super::session::Session;
use crate::error::{Error, Result};
use crate::folder::DataFolder;
use crate::membership::{JoinError, Membership};
use crate::roles::Role;
use crate::settings::Settings;
use crate::{bus, machines, terminal};

pub async fn token(settings: &Settings, lifetime: Duration) -> Result<()> {
    let bus = bus::connect(settings, &DataFolder::in_use(&settings.data_dir)?).await?;
    terminal::answer(mint(&bus, lifetime).await?);
    Ok(())
}

pub async fn mint(bus: &Bus, lifetime: Duration) -> Result<JoinToken> {
    bus.ask(MintJoinToken { lifetime }).await.map_err(Error::system("make a token"))
}

pub async fn join(settings: &Settings, token: Option<&str>) -> Result<()> {
    let token = token.map(|text| JoinToken::parse(text).ok_or(JoinError::NotAToken)).transpose()?;
    let session = Session::new(settings, Role::NODE.into())?;
    let folder = session.folder.clone();
    let ended = session.run(async |session| serve(session, token).await).await;
    if let Err(Error::Join(JoinError::Revoked(_))) = ended {
        // The cluster starts this node's pods elsewhere, so they must not run on here.
        down::remove_pods(settings, &folder).await?;
    }
    ended
}

async fn serve(session: &mut Session, token: Option<JoinToken>) -> Result<()> {
    let folder = session.folder.clone();
    session.servers().await?;
    // Before the name is taken, in case this host cannot be a node.
    let runtime = session.prepare()?;
    let membership = Membership::obtain(&folder, &session.settings.node_name()?, token).await?;
    let (admission, server) = (membership.admission.clone(), membership.server);
    session.settings.node_name = Some(admission.node.name.to_string());
    session.settings.pod_range = admission.pod_range.parse().map_err(Error::system("read the pods' range"))?;
    session.settings.service_range =
        admission.service_range.parse().map_err(Error::system("read the Services' range"))?;
    session.settings.cluster_domain = admission.cluster_domain;

    let (logins, latest) = watch::channel(membership.login());
    let bus = Bus::connect_node(&admission.node, latest).await?;
    let servers = session.servers().await?;
    OptionFuture::from(runtime.map(|server| servers.keep(server))).await.transpose()?;
    let has_own_runtime = session.settings.cri_socket.is_none();
    let stage = session.perform(bus, None).await?;
    if has_own_runtime && let Err(error) = containerd::await_start(&containerd::socket(folder.path())).await {
        tracing::warn!(%error, "containerd does not answer yet");
    }
    terminal::answer(format_args!("{} {} {server}", admission.node.name, machines::JOINED));
    tokio::select! {
        Err(error) = membership.keep(&folder, &stage.cache, logins) => Err(error),
        () = stage.cache.revoked() => Err(JoinError::Revoked(admission.node.name.into()).into()),
    }
}
