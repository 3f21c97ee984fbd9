//! The fault test: clients work and Deployments roll while a seeded schedule harms everything in turn.

use std::collections::BTreeMap;
use std::time::Instant;

use serde_json::{Value, json};

use super::clients::Clients;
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
        let (seed, count) = (variable("SEED", 1) as u64, variable("FAULTS", 12));
        let mut site = Site::start(&host);
        let web = host.serve_web();
        host.run(format!("kubectl create deployment rolling --image {IMAGE} --replicas {REPLICAS}"));
        until("the first rollout finishes", || is_finished(&mut host.api()));
        let clients = Clients::start("storm", seed, &site.apis(), &site.accounts());

        let (began, mut rollouts) = (Instant::now(), 0);
        for round in schedule::draw(seed, count) {
            rollouts += usize::from(roll_if_finished(&mut host.api(), rollouts));
            eprintln!("{:.1?} at {:.1}: {round:?}", began.elapsed(), jiff::Timestamp::now());
            round.faults.iter().for_each(|fault| site.strike(fault));
            std::thread::sleep(round.lasts);
            web.assert_serves();
            site.heal(&round.faults);
        }
        until("the last rollout finishes", || is_finished(&mut host.api()));
        MUST_HAPPEN.iter().for_each(|what| until(what, || clients.count(what) > 0));

        let history = clients.finish(&mut host.api());
        let log = history::read_log(|query| site.sql("primary", query));
        let (operations, tally) = (history.operations.len(), &history.tally);
        eprintln!("seed {seed}: {count} faults, {operations} operations, {rollouts} rollouts, {tally:?}");
        assert_eq!(checker::check(&history, &log), BTreeMap::new(), "with SEED={seed} FAULTS={count}");
        assert_ne!(rollouts, 0);
        web.assert_undisturbed();
        site.assert_all_run();
    });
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
