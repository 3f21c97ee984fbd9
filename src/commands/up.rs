//! `troupe up`: a whole cluster, with the servers that it needs.

use futures::future::OptionFuture;

use super::session::Session;
use super::{detach, join, readiness};
use crate::error::{Error, Result};
use crate::machines::{self, Machine};
use crate::roles::Role;
use crate::servers::nats::Nats;
use crate::servers::postgres::Postgres;
use crate::settings::Settings;
use crate::{bus, folder, host, logs, terminal};

/// A server that the user runs, or one that Troupe will.
enum Source<Own> {
    Outside(String),
    Own(Own),
}

impl<Own> Source<Own> {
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

pub async fn up(settings: &Settings, nodes: u8, detached: bool) -> Result<()> {
    if nodes > 1 && !host::is_root() {
        return Err(Error::NeedsRoot("a node", ", or use `troupe up --nodes 0` for a cluster without one"));
    } else if nodes > 1 && settings.cri_socket.is_some() {
        return Err(Error::Settings("several nodes cannot share the runtime at cri_socket".into()));
    }
    let node_roles = Role::NODE.into_iter().filter(|_| nodes == 1);
    let session = Session::new(settings, Role::CONTROL_PLANE.into_iter().chain(node_roles).collect())?;
    if detached {
        detach::leave_session()?;
        logs::to_file(settings, &session.folder.log("troupe")?)?;
    }
    session
        .run(async |session| {
            start(session, nodes).await?;
            let kubeconfig = session.folder.join(folder::KUBECONFIG);
            terminal::answer(format_args!(
                "Troupe is ready. To use it: export KUBECONFIG={}",
                terminal::quoted(&kubeconfig)
            ));
            if detached { detach::let_go() } else { Ok(()) }
        })
        .await
}

async fn start(session: &mut Session, nodes: u8) -> Result<()> {
    let (settings, folder) = (&session.settings.clone(), session.folder.clone());
    // The lock comes first: what a killed Troupe left behind may hold the ports.
    session.servers().await?;
    let runtime = session.prepare()?;
    let machines: Vec<_> = (1..=nodes).filter(|_| nodes > 1).map(|number| Machine::new(&folder, number)).collect();
    if !machines.is_empty() {
        // First, since on a host with no other address the API will be reached at the bridge's.
        machines::connect(settings, &machines)?;
    }
    let postgres = Source::choose(&settings.database_url, || Postgres::prepare(&folder, settings.postgres_port))?;
    let nats = Source::choose(&settings.nats_url, || Nats::prepare(settings, &folder))?;

    terminal::note(format_args!("Starting Troupe in {}", folder.path().display()));
    let servers = session.servers().await?;
    let database = postgres.url("Postgres is running", async |postgres| postgres.start(servers).await);
    let bus = async {
        let url = nats.url("NATS is running", async |nats| nats.start(servers).await).await?;
        folder::write_private(&folder.join(folder::NATS_URL), &url)?;
        bus::connect(settings, &folder).await
    };
    let runtime = async { OptionFuture::from(runtime.map(|server| servers.keep(server))).await.transpose() };
    let (database_url, bus, _) = tokio::try_join!(database, bus, runtime)?;
    folder::write_private(&folder.join(folder::DATABASE_URL), &database_url)?;

    let stage = session.perform(bus, Some(&database_url)).await?.clone();
    if !machines.is_empty() {
        let token = join::mint(&stage.bus, machines::TOKEN_LIFETIME).await?;
        let joined = machines::start(settings, session.servers().await?, &machines, &token);
        terminal::step(&format!("{nodes} nodes have joined"), joined).await?;
    }
    let names = if nodes == 1 { vec![settings.node_name()?] } else { machines.iter().map(Machine::name).collect() };
    let done = if names.is_empty() { "The controllers are at work" } else { "The cluster can run pods" };
    terminal::step(done, readiness::wait(&stage, &names, &folder)).await?;
    if machines.is_empty() { Ok(()) } else { machines::route(settings, &machines, &stage.cache.snapshot().await) }
}
