//! SIGKILL under writes: no answered write is lost, a watch has no hole or repeat, and no container notices.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use nix::sys::signal::Signal;

use crate::harness::*;

const MAPS: &str = "/api/v1/namespaces/load/configmaps";
const WRITERS: usize = 4;
/// How many writes must be answered before and after each fault.
const STRETCH: usize = 40;

type Fault = fn(&Host);

const FAULTS: [(&str, Fault); 6] = [
    ("Postgres is killed", |host| host.kill("postgres")),
    ("Postgres is killed with all of its helpers", |host| {
        let helpers: Vec<_> = processes_named("postgres").iter().map(i32::to_string).collect();
        // One may have ended by itself since it was listed.
        host.run(format!("kill -KILL {} || true", helpers.join(" ")));
    }),
    ("NATS is killed", |host| host.kill("nats-server")),
    ("NATS is killed, and its data deleted", |host| {
        host.signal("nats-server", Signal::SIGSTOP);
        host.run("rm -r $TROUPE_DATA_DIR/nats");
        host.kill("nats-server");
    }),
    ("containerd is killed", |host| host.kill("containerd")),
    ("Troupe is killed", |host| {
        host.kill("troupe");
        host.run("troupe up --detach");
    }),
];

#[test]
fn every_process_is_killed_under_writes() {
    sealed(|host| survives(&host));
}

/// Does each fault twice running to a cluster that is serving a web page, taking writes and feeding a watch.
fn survives(host: &Host) {
    let mut api = host.up_with_node();
    let web = host.serve_web();
    host.run("kubectl create namespace load");
    let began_at = revision(&api.get(MAPS));

    let load = Arc::new(Load::default());
    let writers: Vec<_> = (0..WRITERS).map(|_| (load.clone(), api.another())).collect();
    let writers: Vec<_> = writers.into_iter().map(|(load, api)| thread::spawn(move || load.write(api))).collect();
    let watcher = api.another();
    let watcher = thread::spawn(move || watch_until_the_end(&watcher, began_at));
    for (name, fault) in FAULTS.iter().flat_map(|fault| [fault; 2]) {
        load.until_more_are_answered();
        eprintln!("{name}");
        fault(host);
        web.assert_serves();
    }
    load.until_more_are_answered();
    load.stopped.store(true, SeqCst);
    writers.into_iter().for_each(|writer| writer.join().unwrap());

    let mut api = host.api();
    let end = revision(&api.post(MAPS, &config_map("the-end")));
    let list = api.get(MAPS);
    let stored = list["items"].as_array().unwrap().iter().map(|item| (revision(item), name(item).to_owned()));
    let stored: BTreeMap<_, _> = stored.filter(|(revision, _)| (began_at + 1..=end).contains(revision)).collect();
    for (revision, name) in load.answered.lock().unwrap().iter() {
        assert_eq!(stored.get(revision), Some(name), "the answered write at {revision} is lost");
    }
    assert_eq!(watcher.join().unwrap(), Vec::from_iter(stored));
    assert_eq!(host.sql("SELECT count(*) = max(revision) FROM troupe.changes"), "t", "the log has a gap");
    web.assert_undisturbed();
}

#[derive(Default)]
struct Load {
    sent: AtomicUsize,
    answered: Mutex<Vec<(i64, String)>>,
    stopped: AtomicBool,
}

impl Load {
    fn write(&self, mut api: Api) {
        while !self.stopped.load(SeqCst) {
            let created = until("a write is answered", || {
                let reply =
                    api.call("POST", MAPS, &config_map(&format!("w{}", self.sent.fetch_add(1, SeqCst)))).ok()?;
                assert!(matches!(reply.code, 201 | 429 | 503 | 504), "{reply:?}");
                (reply.code == 201).then_some(reply.body)
            });
            self.answered.lock().unwrap().push((revision(&created), name(&created).into()));
        }
    }

    fn until_more_are_answered(&self) {
        let count = || self.answered.lock().unwrap().len();
        let goal = count() + STRETCH;
        until("more writes are answered", || count() >= goal);
    }
}

/// Watches as a client should: whenever the watch breaks, it resumes after the last event.
fn watch_until_the_end(api: &Api, mut after: i64) -> Vec<(i64, String)> {
    let mut seen = Vec::new();
    loop {
        for (kind, object) in until("the watch resumes", || api.watch(MAPS, &format!("resourceVersion={after}"))) {
            if kind == "ERROR" && object["code"] != 410 {
                break;
            }
            assert_eq!(kind, "ADDED", "{object}");
            after = revision(&object);
            seen.push((after, name(&object).to_owned()));
            if name(&object) == "the-end" {
                return seen;
            }
        }
    }
}
