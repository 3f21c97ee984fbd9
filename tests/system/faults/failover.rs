//! Each part fails and stays away, and the rest carry on. The times are printed, and not judged.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use troupe_model::Json;

use super::schedule::{Fault, Harm};
use super::site::{APIS, BUS, Site};
use super::variable;
use crate::harness::*;

const SETS: &str = "/apis/apps/v1/namespaces/default/replicasets";
const SCHEDULER: &str = "scheduler/default-scheduler";

#[test]
fn every_part_has_a_successor() {
    sealed(|host| {
        let mut drill = Drill { site: Site::start(&host), pods: 0, times: BTreeMap::new() };
        drill.start_pod(APIS[0], Instant::now());
        for _ in 0..variable("REPEATS", 1) {
            let took = drill.start_pod(APIS[0], Instant::now());
            drill.times.entry("no fault: pod".into()).or_default().push(took);
            for (lease, harm) in
                [(SCHEDULER, Harm::Kill), (SCHEDULER, Harm::Terminate), (SCHEDULER, Harm::Pause), ("relay", Harm::Kill)]
            {
                let (member, holder) = drill.site.holder_of(lease);
                drill.fail(lease, Fault { member, harm }, Some(&holder));
            }
            // The node follows one of the two, and after the first fault surely the second.
            APIS.into_iter().for_each(|member| drill.fail("api", Fault { member, harm: Harm::Kill }, None));
            for harm in [Harm::Kill, Harm::Pause] {
                drill.fail("the node's NATS server", Fault { member: nodes_server(&drill.site), harm }, None);
            }
            for harm in [Harm::Kill, Harm::Isolate] {
                drill.fail("Postgres", Fault { member: "primary", harm: Harm::Replace(harm.into()) }, None);
            }
        }
        for (what, times) in &mut drill.times {
            times.sort();
            eprintln!("{what}: median {:.1?}, longest {:.1?}", times[times.len() / 2], times[times.len() - 1]);
        }
        assert_renews_without_its_own_api_actor(&mut drill.site);
        drill.site.assert_all_run();
    });
}

struct Drill {
    site: Site,
    pods: usize,
    times: BTreeMap<String, Vec<Duration>>,
}

impl Drill {
    /// If the fault's victim is a `holder`, then `part` is the name of its lease.
    fn fail(&mut self, part: &str, fault: Fault, holder: Option<&str>) {
        let name = format!("{part}, {:?}", fault.harm);
        let began = Instant::now();
        self.site.strike(&fault);
        if let Some(holder) = holder {
            let moved = format!("SELECT FROM troupe.leases WHERE name = '{part}' AND holder <> '{holder}'");
            let wait = format!("DO $$ BEGIN WHILE NOT EXISTS ({moved}) LOOP PERFORM pg_sleep(0.01); END LOOP; END $$");
            self.site.sql("primary", &format!("SET statement_timeout = {}; {wait}", TIMEOUT.as_millis()));
            self.times.entry(format!("{name}: lease")).or_default().push(began.elapsed());
        }
        let took = self.start_pod(APIS.into_iter().find(|api| *api != fault.member).unwrap(), began);
        self.times.entry(format!("{name}: pod")).or_default().push(took);
        self.site.heal(&[fault]);
    }

    /// Needs every role: makes a ReplicaSet, and waits until the node has taken up its pod.
    fn start_pod(&mut self, through: &str, since: Instant) -> Duration {
        self.pods += 1;
        let mut api = self.site.member(through).shell.api();
        let name = format!("drill-{}", self.pods);
        let labels = json!({"drill": name});
        let pod = json!({"containers": [{"name": "main", "image": IMAGE}]});
        let spec =
            json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
        let set = json!({"metadata": {"name": name}, "spec": spec});
        until("the ReplicaSet is made", || api.call("POST", SETS, &set).is_ok_and(|it| matches!(it.code, 201 | 409)));
        until("the node takes up the pod", || {
            let path = format!("/api/v1/namespaces/default/pods?labelSelector=drill%3D{name}");
            let pods = api.call("GET", &path, &Value::Null).map(|reply| reply.body).unwrap_or_default();
            pods["items"].items().iter().any(|pod| pod["status"]["startTime"].is_string())
        });
        let took = since.elapsed();
        let path = format!("{SETS}/{name}");
        until("it is deleted", || api.call("DELETE", &path, &Value::Null).is_ok_and(|it| matches!(it.code, 200 | 404)));
        took
    }
}

fn nodes_server(site: &Site) -> &'static str {
    until("the node is connected", || {
        let connections = site.host.run("ss -Htn state established dport = 4222");
        BUS.into_iter().find(|name| connections.contains(&format!("{}:", site.member(name).address)))
    })
}

/// A node that starts with its token renews at once, and first asks the api actor that the token names.
fn assert_renews_without_its_own_api_actor(site: &mut Site) {
    let node = site.member("node").shell.clone();
    let membership = || serde_json::from_str::<Value>(&node.read("secrets/membership.json")).unwrap();
    until("the node knows both", || membership()["replicas"].items().len() == APIS.len());
    let token = node.run("echo $TROUPE_TOKEN");
    let before = membership();
    let own = APIS.into_iter().find(|name| token.starts_with(&format!("{}:", site.member(name).address))).unwrap();
    site.strike(&Fault { member: "node", harm: Harm::Kill });
    site.strike(&Fault { member: own, harm: Harm::Kill });
    site.start_member("node");
    assert_ne!(membership()["admission"]["certificate"], before["admission"]["certificate"]);
    site.heal(&[]);
}

/// NATS takes minutes to notice a frozen client, and meanwhile offers it a share of all requests.
#[test]
fn frozen_actors_that_are_still_on_the_bus_are_given_no_work() {
    sealed(|host| {
        let host = start_outside_servers(&host);
        host.run_roles("store", "store");
        let frozen = host.with("TROUPE_LISTEN", "0.0.0.0:6444").run_roles("frozen", "store api");
        frozen.signal(Signal::SIGSTOP);
        host.run_roles("api", "api");
        let mut api = host.api();
        for number in 0..50 {
            api.post("/api/v1/namespaces/default/configmaps", &config_map(&format!("map-{number}")));
        }
    });
}
