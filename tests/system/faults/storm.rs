//! The fault test: clients work and Deployments roll while a seeded schedule harms everything in turn.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::clients::Clients;
use super::schedule::{Fault, Harm, Round};
use super::site::Site;
use super::{checker, history, schedule, variable};
use crate::harness::*;

const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/default/deployments/rolling";
const REPLICAS: i64 = 2;
/// A run in which one of these never happened would have proved less than it seems to.
const MUST_HAPPEN: [&str; 10] = [
    "get 200",
    "list 200",
    "swap 200",
    "swap 409",
    "watch",
    "claim 201",
    "claim 403",
    "claim 422",
    "fenced 201",
    "fenced 409",
];

#[test]
fn no_promise_is_broken() {
    sealed(|host| {
        let seed = variable("SEED", 1) as u64;
        let count = variable("FAULTS", 12);
        let mut site = Site::start(&host);
        let web = host.serve_web();
        host.run(format!("kubectl create deployment rolling --image {IMAGE} --replicas {REPLICAS}"));
        until("the first rollout finishes", || is_finished(&mut host.api()));
        let clients = Clients::start("storm", seed, &site.apis(), &site.accounts());

        let began = Instant::now();
        let mut rollouts = 0;
        let mut jobs = 0;
        let restarts = [Harm::Terminate, Harm::Kill]
            .map(|harm| Round { faults: vec![Fault { member: "node", harm }], lasts: Duration::from_secs(1) });
        for round in schedule::draw(seed, count).into_iter().chain(restarts) {
            rollouts += usize::from(roll_if_finished(&mut host.api(), rollouts));
            eprintln!("{:.1?} at {:.1}: {round:?}", began.elapsed(), jiff::Timestamp::now());
            // Jobs are being made, started and ended at every moment, also when the node's Troupe is restarted.
            jobs += usize::from(add_job(&mut host.api(), jobs));
            clients.expect_full_disk(round.faults.iter().any(Fault::fills_database));
            round.faults.iter().for_each(|fault| site.strike(fault));
            std::thread::sleep(round.lasts);
            web.assert_serves();
            site.heal(&round.faults);
            clients.expect_full_disk(false);
        }
        until("the last rollout finishes", || is_finished(&mut host.api()));
        assert_ne!(jobs, 0);
        host.run("kubectl wait --for condition=Complete jobs --all --timeout 2m");
        MUST_HAPPEN.iter().for_each(|what| until(what, || clients.count(what) > 0));

        let history = clients.finish(&mut host.api());
        let log = history::read_log(|query| site.sql("primary", query));
        let operations = history.operations.len();
        let tally = &history.tally;
        eprintln!("seed {seed}: {count} faults, {operations} operations, {rollouts} rollouts, {tally:?}");
        assert_eq!(checker::check(&history, &log), BTreeMap::new(), "with SEED={seed} FAULTS={count}");
        assert_ne!(rollouts, 0);
        web.assert_undisturbed();
        site.assert_all_run();
    });
}

/// One failure would fail it. Its pods end one after another, for some seconds.
fn add_job(api: &mut Api, number: usize) -> bool {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": IMAGE, "command": ["sleep", "0.3"]}]});
    let spec = json!({"backoffLimit": 0, "completions": 4, "parallelism": 2, "template": {"metadata": {"labels": {"number": number.to_string()}}, "spec": pod}});
    let job = json!({"metadata": {"generateName": format!("job-{number}-")}, "spec": spec});
    let is_made = api.call("POST", "/apis/batch/v1/namespaces/default/jobs", &job).is_ok_and(|reply| reply.code == 201);
    let pods =
        format!("/api/v1/namespaces/default/pods?labelSelector=number={number}&fieldSelector=spec.nodeName=node");
    if is_made {
        until("the node has a Job's pod", || {
            api.call("GET", &pods, &Value::Null).is_ok_and(|reply| !names(&reply.body).is_empty())
        });
    }
    is_made
}

fn roll_if_finished(api: &mut Api, number: usize) -> bool {
    let patch = json!({"spec": {"template": {"metadata": {"annotations": {"rollout": number.to_string()}}}}});
    is_finished(api) && api.call("PATCH", DEPLOYMENT, &patch).is_ok_and(|reply| reply.code == 200)
}

fn is_finished(api: &mut Api) -> bool {
    api.call("GET", DEPLOYMENT, &Value::Null).is_ok_and(|reply| {
        let status = &reply.body["status"];
        status["observedGeneration"] == reply.body["metadata"]["generation"]
            && ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|count| status[count] == REPLICAS)
    })
}
