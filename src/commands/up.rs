//! `troupe up`: a whole cluster, with the servers that it needs.

use super::session::{NODE_NEEDS_ROOT, Session};
use super::{join, readiness};
use crate::directory::{self, DataDirectory};
use crate::error::{Error, Result};
use crate::machines::{self, LocalMachine};
use crate::membership::Membership;
use crate::roles::{self, Role};
use crate::servers::nats::Nats;
use crate::servers::postgres::Postgres;
use crate::settings::Settings;
use crate::{bus, host, reserve, terminal};

/// A server that the user runs, or one that Troupe will.
enum ServerSource<Own> {
    Outside(String),
    Own(Own),
}

impl<Own> ServerSource<Own> {
    fn choose(url: &Option<String>, prepare: impl FnOnce() -> Result<Own>) -> Result<Self> {
        url.clone().map_or_else(|| prepare().map(Self::Own), |url| Ok(Self::Outside(url)))
    }

    async fn url(self, done: &str, start: impl AsyncFnOnce(Own) -> Result<String>) -> Result<String> {
        match self {
            Self::Outside(url) => Ok(url),
            Self::Own(server) => terminal::step(done, start(server)).await,
        }
    }
}

/// Finds what can be refused before anything is started or installed.
pub fn check(settings: &Settings, nodes: u8) -> Result<()> {
    if nodes > 0 && !host::is_root() {
        return Err(NODE_NEEDS_ROOT);
    } else if nodes > 1 && settings.cri_socket.is_some() {
        return Err(Error::Settings("several nodes cannot share the runtime at cri_socket".into()));
    }
    DataDirectory::find(&settings.data_dir)?.map_or(Ok(()), |directory| Membership::refuse(&directory))
}

pub fn ready_line(settings: &Settings) -> String {
    format!(
        "Troupe is ready. To use it: export KUBECONFIG={}",
        terminal::quoted(&settings.data_dir.join(directory::KUBECONFIG))
    )
}

pub async fn up(settings: &Settings, nodes: u8, detached: bool) -> Result<()> {
    check(settings, nodes)?;
    let node_roles = Role::NODE.into_iter().filter(|_| nodes == 1);
    let mut session = Session::new(settings, Role::CONTROL_PLANE.into_iter().chain(node_roles).collect())?;
    // On a full disk even the lock needs the room. There is none to give up before the first start.
    let _ = reserve::adjust(&reserve::file(&session.directory));
    if detached {
        session.detach()?;
    }
    session
        .run(async |session| {
            start(session, nodes).await?;
            session.announce(ready_line(settings))
        })
        .await
}

async fn start(session: &mut Session, nodes: u8) -> Result<()> {
    let directory = session.directory.clone();
    // The lock comes first: what a killed Troupe left behind may hold the ports.
    session.servers().await?;
    let machines: Vec<_> =
        (1..=nodes).filter(|_| nodes > 1).map(|number| LocalMachine::new(&directory, number)).collect();
    if !machines.is_empty() {
        // First, since on a host with no other address the API will be reached at the bridge's.
        machines::connect(&session.settings, &machines)?;
    }
    let runtime = session.prepare().await?;
    let settings = &session.settings.clone();
    let postgres =
        ServerSource::choose(&settings.database_url, || Postgres::prepare(&directory, settings.postgres_port))?;
    let nats = ServerSource::choose(&settings.nats_url, || Nats::prepare(settings, &directory))?;
    if matches!(postgres, ServerSource::Own(_)) {
        session.keepers.spawn("reserve", reserve::file(&directory), reserve::keep);
    }

    terminal::note(format_args!("Starting Troupe in {}", directory.path().display()));
    let daemons = session.keep_daemons(runtime)?;
    let servers = session.servers().await?;
    let database =
        postgres.url("Postgres is running", async |postgres| postgres.upgrade(servers).await?.start(servers).await);
    let bus = async {
        let url = nats.url("NATS is running", async |nats| nats.start(servers).await).await?;
        directory::write_private(&directory.join(directory::NATS_URL), &url)?;
        bus::connect(settings, &directory).await
    };
    let (database_url, bus, ()) = tokio::try_join!(database, bus, daemons)?;
    directory::write_private(&directory.join(directory::DATABASE_URL), &database_url)?;

    let actor_runtime = session.perform(bus, Some(&database_url)).await?.clone();
    if !machines.is_empty() {
        // This host runs no proxy, and is the machines' gateway.
        troupe_proxy::firewall::start(&actor_runtime, &roles::proxy_settings(settings)?);
        let token = join::mint(&actor_runtime.bus, machines::TOKEN_LIFETIME).await?;
        let joined = machines::start(settings, session.servers().await?, &machines, &token);
        terminal::step(&format!("{nodes} nodes have joined"), joined).await?;
    }
    let names =
        if nodes == 1 { vec![settings.node_name()?] } else { machines.iter().map(LocalMachine::name).collect() };
    let done = if names.is_empty() { "The controllers are at work" } else { "The cluster can run pods" };
    terminal::step(done, readiness::wait(&actor_runtime, &names, &directory)).await?;
    if machines.is_empty() {
        Ok(())
    } else {
        machines::route(settings, &machines, &actor_runtime.cache.snapshot().await)
    }
}
