//! The fault test's clients and checker catch real bugs.
//!
//! The program has no switch for that. The bugs are planted beside it: in the database's commit function, and in a
//! faulty store that the test runs on the bus, to which NATS hands a share of the requests.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::ready;

use tokio::runtime::Builder;
use troupe_bus::accounts::Account;
use troupe_bus::{Bus, BusError};
use troupe_model::Revision;
use troupe_model::store::{ChangePage, ReadChanges, ReadHead, StoreError};

use super::checker::{self, Promise};
use super::clients::Clients;
use super::history;
use crate::harness::*;

/// How many requests the faulty store holds at once.
const IN_HAND: usize = 64;

#[test]
fn a_dropped_event_a_stale_read_and_an_unfenced_writer_are_caught() {
    sealed(|host| {
        let first = host.with("TROUPE_CHANGE_WINDOW", "1h").up();
        host.with("TROUPE_LISTEN", "0.0.0.0:6444").run_roles("second", "api");
        let mut trial = Trial { apis: [first, host.api()], host: &host, runs: 0 };
        assert_eq!(trial.run(), BTreeMap::new());

        trial.with_faulty_store(Promise::WholeWatches, |bus| async move {
            // A watch that resumes is told that it has missed nothing. Caches are left to the real store.
            let forget = |asked: ReadChanges| {
                let page = asked.of.map(|_| ChangePage { head: asked.after, ..ChangePage::default() });
                ready(page.ok_or(StoreError::Overloaded))
            };
            bus.serve(IN_HAND, forget).await
        });

        let sound = host.sql("SELECT pg_get_functiondef('troupe.commit_batch'::regproc)");
        host.sql(&sound.replace("c.lease IS NOT NULL", "false"));
        trial.catches(Promise::Fencing);
        host.sql(&sound);

        // With no relay the caches lag, which is harmless only because every read asks for the head.
        host.sql("UPDATE troupe.leases SET holder = 'nobody', expires_at = 'infinity' WHERE name = 'relay'");
        assert_eq!(trial.run(), BTreeMap::new());
        trial.with_faulty_store(Promise::Linearizable, |bus| async move {
            bus.serve(IN_HAND, |ReadHead| ready(Ok(Revision::default()))).await
        });
    });
}

struct Trial<'a> {
    host: &'a Host,
    /// The second has no store in its process.
    apis: [Api; 2],
    runs: u64,
}

impl Trial<'_> {
    /// Lets the clients work for a little while, and gives what the checker finds.
    fn run(&mut self) -> BTreeMap<Promise, String> {
        self.runs += 1;
        let clients = Clients::start(&format!("trial-{}", self.runs), self.runs, &self.apis, &self.host.accounts());
        until("the clients have done some work", || {
            clients.count("swap 200") >= 10 && clients.count("fenced 201") >= 4
        });
        let history = clients.finish(&mut self.apis[0]);
        checker::check(&history, &history::read_log(|query| self.host.sql(query)))
    }

    /// A bug shows only when a race goes its way, so the clients work until it has.
    fn catches(&mut self, promise: Promise) {
        let broken = until("the bug is caught", || Some(self.run()).filter(|broken| !broken.is_empty()));
        eprintln!("caught in run {}: {broken:?}", self.runs);
        assert_eq!(Vec::from_iter(broken.into_keys()), [promise]);
    }

    fn with_faulty_store<F>(&mut self, promise: Promise, serve: impl FnOnce(Bus) -> F)
    where
        F: Future<Output = Result<Infallible, BusError>> + Send + 'static,
    {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        runtime.spawn(serve(runtime.block_on(self.host.accounts().connect(Account::Control)).unwrap()));
        self.catches(promise);
    }
}
