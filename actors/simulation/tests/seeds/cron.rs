//! A CronJob runs once for each minute that is due, whatever is lost, and keeps to its concurrency and history.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::batch::v1::{CronJob, Job};
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::json;
use troupe_model::{Action, Delta, Json, Key, Object, Snapshot, Verb, condition};

use crate::{BEGINNING, NAMESPACE, NODES, Simulation};

pub const NAME: &str = "cron";
const MINUTES: u64 = 5;

fn key() -> Key {
    Key::of::<CronJob>(NAMESPACE, NAME)
}

pub fn play(simulation: &mut Simulation) {
    let policy = *["Allow", "Forbid", "Replace"].choose(&mut simulation.random).unwrap();
    let kept: usize = simulation.random.random_range(0..3);
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "v1"}]});
    let spec = json!({
        "schedule": "* * * * *", "timeZone": "Etc/UTC", "concurrencyPolicy": policy, "successfulJobsHistoryLimit": kept,
        "jobTemplate": {"spec": {"template": {"metadata": {"labels": {"app": NAME}}, "spec": pod}}},
    });
    simulation.act(Action::create(key(), json!({"spec": spec}))).unwrap();
    // While no kubelet can be heard, no Job ends, and the next one meets it.
    let is_stalled: bool = simulation.random.random();
    for minute in 0..MINUTES {
        for node in NODES {
            match is_stalled && (1..3).contains(&minute) {
                true => simulation.kubelets.cut_off(node),
                false => simulation.kubelets.reconnect(node),
            }
        }
        simulation.run_for(Duration::from_secs(60));
    }
    simulation.run_for(Duration::from_secs(45));
    simulation.act(Action::new(key(), Verb::MergePatch(json!({"spec": {"suspend": true}})))).unwrap();
    let has_settled = |Simulation { store, .. }: &Simulation| {
        let jobs: Vec<_> = store.all::<Job>(None).collect();
        let status = store.get(&key()).unwrap().field(&["status"]);
        let is_idle = status["active"].items().is_empty() && jobs.iter().all(|job| is_complete(job));
        if is_idle && jobs.len() == kept { Ok(()) } else { Err(format!("{status}, with {jobs:?}")) }
    };
    simulation.converge(has_settled).unwrap();

    let due = (1..=MINUTES).map(|minute| format!("{NAME}-{}", BEGINNING.as_second().unsigned_abs() / 60 + minute));
    let due: BTreeSet<_> = due.collect();
    let started = &simulation.observer.cron_runs.0;
    assert!(started.is_subset(&due) && started.last() == due.last(), "{started:?}");
    assert!(*started == due || (is_stalled && policy == "Forbid"), "a run was missed: {started:?}");
}

fn is_complete(job: &Object) -> bool {
    condition::holds(&job.field(&["status"]), "Complete")
}

/// The name of each Job that the CronJob has made.
#[derive(Default)]
pub struct Runs(BTreeSet<String>);

impl Runs {
    pub fn inspect(&mut self, delta: &Delta, cluster: &Snapshot) {
        let Some(cron_job) = cluster.get(&key()).filter(|_| delta.before.is_none()) else { return };
        assert!(self.0.insert(delta.key.name.to_string()), "{} runs twice", delta.key);
        let active = cluster.all::<Job>(None).filter(|job| !job.meta.is_deleting() && !is_complete(job)).count();
        let may_overlap = cron_job.field(&["spec", "concurrencyPolicy"]) == "Allow";
        assert!(may_overlap || active == 1, "the CronJob is beyond its concurrency");
    }
}
