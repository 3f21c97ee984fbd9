//! The store actor: the only code that speaks SQL.
//!
//! Any number of stores may run. All of them commit and read; one at a time relays changes to JetStream, one compacts
//! the log and keeps the history, and one publishes the feed.

mod accesses;
mod author;
pub mod backup;
mod batch;
mod committer;
mod compaction;
pub mod console;
mod database;
mod disk;
mod feed;
mod first_use;
mod history;
pub mod keys;
mod leases;
mod limits;
mod logins;
mod metrics;
mod past;
mod problems;
mod query;
mod reader;
mod reads;
mod relay;
mod undo;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join3;
use troupe_bus::Runtime;
use troupe_model::Status;
use troupe_model::logins::{RevokeLogin, Service};

use crate::committer::Committer;
use crate::database::Database;
pub use crate::database::Error;
pub use crate::disk::Disk;
pub use crate::limits::StoreLimits;

/// How many requests of one type a store holds at once. Each type has its own allowance, so a flood of one kind
/// cannot crowd out lease renewals.
const MAX_IN_HAND: usize = 8192;
/// The same for what people ask, which shares few connections.
const MAX_INQUIRIES: usize = 64;

#[derive(Clone, Debug)]
pub struct Settings {
    pub database_url: String,
    /// How long a change stays in the log. A watch or a paged list from before then gets 410.
    pub change_window: Duration,
    /// How long a Secret's old values are kept.
    pub undo_window: Duration,
    pub limits: StoreLimits,
    /// A directory on Postgres's disk, if that is this host's.
    pub disk: Option<PathBuf>,
}

/// What the store's own tasks share.
#[derive(Clone)]
struct Store {
    runtime: Runtime,
    database: Arc<Database>,
    limits: StoreLimits,
    undo_window: Duration,
    disk: Option<PathBuf>,
}

impl Store {
    fn disk(&self) -> Option<Disk> {
        Disk::at(self.disk.as_ref()?).ok()
    }
}

/// Connects, brings the schema up to date, and serves until the runtime stops.
pub async fn start(runtime: &Runtime, settings: Settings) -> Result<(), Error> {
    let Settings { database_url, change_window, undo_window, limits, disk } = settings;
    let database = Arc::new(Database::open(&database_url, &runtime.cache).await?);
    let Runtime { foundation, supervisor, bus, .. } = runtime;
    if let Some(directory) = &disk {
        runtime.metrics.collect(metrics::DiskCollector(directory.clone()));
    }
    let store = Store { runtime: runtime.clone(), database: database.clone(), limits, undo_window, disk };
    let committer = Committer::start(&store);
    foundation.serve(bus, MAX_IN_HAND, committer, |committer, commit| async move { committer.commit(commit).await });
    foundation.serve(bus, MAX_IN_HAND, database.clone(), reads::head);
    foundation.serve(bus, MAX_IN_HAND, database.clone(), reads::objects);
    foundation.serve(bus, MAX_IN_HAND, database.clone(), reads::changes);
    foundation.serve(bus, MAX_IN_HAND, database.clone(), keys::update);
    foundation.serve(bus, MAX_IN_HAND, database.clone(), leases::renew);
    supervisor.serve(bus, MAX_INQUIRIES, database.clone(), history::entries);
    supervisor.serve(bus, MAX_INQUIRIES, database.clone(), history::follow);
    supervisor.serve(bus, MAX_INQUIRIES, database.clone(), past::versions);
    supervisor.serve(bus, MAX_INQUIRIES, database.clone(), past::marks);
    supervisor.serve(bus, MAX_INQUIRIES, database.clone(), undo::resolve);
    supervisor.serve(bus, MAX_INQUIRIES, database.clone(), undo::kept_secret);
    supervisor.serve(bus, MAX_INQUIRIES, database.clone(), undo::forget);
    supervisor.serve(bus, MAX_INQUIRIES, database.clone(), problems::record);
    supervisor.serve(bus, MAX_IN_HAND, (database.clone(), Arc::default()), accesses::record);
    supervisor.serve(bus, MAX_INQUIRIES, database.clone(), accesses::read);

    supervisor.serve(bus, MAX_INQUIRIES, store.clone(), reader::admit);
    supervisor.serve(bus, query::MAX_AT_ONCE, store.clone(), query::run);
    supervisor.serve(bus, MAX_INQUIRIES, store.clone(), logins::list);
    supervisor.serve(bus, MAX_INQUIRIES, store.clone(), revoke_login);
    supervisor.serve(bus, MAX_INQUIRIES, (store.clone(), change_window), compaction::lag);
    feed::start(&store);
    supervisor.spawn("store/relay", store.clone(), |Store { runtime, database, .. }| async move {
        runtime.leases.hold("relay", |_| relay::run(&runtime, &database)).await
    });
    supervisor.spawn("store/compaction", store, move |store| async move {
        let work =
            |_| try_join3(compaction::run(&store, change_window), reader::police(&store), accesses::prune(&store));
        store.runtime.leases.hold("compaction", work).await
    });
    Ok(())
}

async fn revoke_login(store: Store, RevokeLogin { service, name }: RevokeLogin) -> Result<usize, Status> {
    let revoked = logins::revoke(&store, service, &name).await?;
    match service {
        Service::Sql => reader::remove_revoked(&store).await?,
        Service::Feed => feed::cut_off(&store, &revoked).await?,
    }
    Ok(revoked.len())
}
