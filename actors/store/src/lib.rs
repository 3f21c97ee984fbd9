//! The store actor: the only code that speaks SQL.
//!
//! Any number of stores may run. All of them commit and read; one at a time relays changes to JetStream and compacts.

mod batch;
mod committer;
mod compaction;
mod database;
mod leases;
mod reads;
mod relay;

use std::sync::Arc;
use std::time::Duration;

use troupe_bus::Stage;

use crate::committer::Committer;
use crate::database::Database;
pub use crate::database::Error;

/// How many requests of one type a store holds at once. Each type has its own allowance, so a flood of one kind
/// cannot crowd out lease renewals.
const MOST_IN_HAND: usize = 8192;

#[derive(Clone, Debug)]
pub struct Settings {
    pub database_url: String,
    /// How long a change stays in the log. A watch or a paged list from before then gets 410.
    pub change_window: Duration,
}

/// Connects, brings the schema up to date, and serves until the stage stops.
pub async fn start(stage: &Stage, settings: Settings) -> Result<(), Error> {
    let database = Arc::new(Database::open(&settings.database_url).await?);
    let Stage { foundation, bus, .. } = stage;
    let committer = Committer::start(stage, database.clone());
    foundation.serve(bus, MOST_IN_HAND, committer, |committer, commit| async move { committer.commit(commit).await });
    foundation.serve(bus, MOST_IN_HAND, database.clone(), reads::head);
    foundation.serve(bus, MOST_IN_HAND, database.clone(), reads::objects);
    foundation.serve(bus, MOST_IN_HAND, database.clone(), reads::changes);
    foundation.serve(bus, MOST_IN_HAND, database.clone(), reads::keep_key);
    foundation.serve(bus, MOST_IN_HAND, database.clone(), leases::renew);

    let shared = (stage.clone(), database);
    stage.supervisor.spawn("store/relay", shared.clone(), |(stage, database)| async move {
        stage.leases.hold("relay", |_| relay::run(&stage.bus, &database)).await
    });
    stage.supervisor.spawn("store/compaction", shared, move |(stage, database)| async move {
        stage.leases.hold("compaction", |_| compaction::run(&database, settings.change_window)).await
    });
    Ok(())
}
