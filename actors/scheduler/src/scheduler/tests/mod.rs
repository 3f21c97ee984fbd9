//! The scheduler against a simulated API, which carries out its orders on a snapshot.

mod oracle;
mod placement;
mod preemption;
mod properties;
mod verdicts;
mod volumes;
mod waiting;

use std::time::Duration;

use serde_json::{Value, json};
use troupe_kinds::fixture;
use troupe_model::verdicts::Verdicts;
use troupe_model::{Action, Json, Status, Verb};

use super::*;
use crate::topology::{HOSTNAME, ZONE};

/// `base` with `patch` merged in.
fn with(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

fn node(name: &str, cpu: u32) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {HOSTNAME: name}},
        "status": {"allocatable": {"cpu": cpu.to_string(), "memory": "8Gi", "pods": "110"}},
    })
}

fn labelled(object: Value, name: &str, value: &str) -> Value {
    with(object, json!({"metadata": {"labels": {name: value}}}))
}

/// Its label `app` is its name up to the first dash.
fn pod(name: &str, cpu: u32, spec: Value) -> Value {
    let container = json!({"name": "main", "image": "web", "resources": {"requests": {"cpu": cpu.to_string()}}});
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name.split('-').next()}},
        "spec": with(json!({"containers": [container]}), spec),
    })
}

fn near(app: &str, topology_key: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology_key})
}

fn required(kind: &str, term: Value) -> Value {
    json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

struct Simulation {
    snapshot: Snapshot,
    scheduler: Scheduler,
    now: Instant,
}

impl Simulation {
    fn new(objects: impl IntoIterator<Item = Value>) -> Self {
        let scheduler = Scheduler::new(DEFAULT_PROFILE, Profile::default());
        Self { snapshot: fixture::cluster(objects), scheduler, now: Instant::now() }
    }

    /// A simulation that has come to rest.
    fn settled(objects: impl IntoIterator<Item = Value>) -> Self {
        let mut simulation = Self::new(objects);
        simulation.run();
        simulation
    }

    fn put(&mut self, object: Value) -> &mut Self {
        fixture::put(&mut self.snapshot, object);
        self
    }

    fn remove(&mut self, key: Key) -> &mut Self {
        self.snapshot.apply(key, self.snapshot.revision().next(), None);
        self
    }

    fn delete(&mut self, pod: &str) -> &mut Self {
        self.remove(Key::of::<Pod>("default", pod))
    }

    fn get(&self, key: &Key) -> Value {
        self.snapshot.get(key).unwrap().to_value().unwrap()
    }

    fn pod(&self, name: &str) -> Value {
        self.get(&Key::of::<Pod>("default", name))
    }

    /// The pod's node, or else why it has none.
    fn outcome(&self, name: &str) -> String {
        let pod = self.pod(name);
        pod["spec"]["nodeName"].as_str().unwrap_or(pod["status"]["conditions"][0]["message"].text()).into()
    }

    fn decide(&mut self, turns: usize) -> Vec<Order> {
        self.scheduler.observe(self.snapshot.clone());
        self.scheduler.decide(turns, self.now, Timestamp::UNIX_EPOCH)
    }

    fn ask(&mut self, pod: &str) -> Result<Verdicts, Status> {
        self.scheduler.observe(self.snapshot.clone());
        self.scheduler.verdicts(&Key::of::<Pod>("default", pod), &crate::Settings::default())
    }

    fn is_idle(&mut self) -> bool {
        self.scheduler.observe(self.snapshot.clone());
        !self.scheduler.has_work() && self.scheduler.next_alarm().is_none()
    }

    fn run(&mut self) -> &mut Self {
        self.run_with(|_, _| ());
        self
    }

    /// Carries orders out one at a time until there are none, showing each to `inspect` first.
    fn run_with(&mut self, mut inspect: impl FnMut(&Self, &Order)) {
        for _ in 0..10_000 {
            if self.is_idle() {
                return;
            }
            self.now += Duration::from_secs(1);
            for order in self.decide(1) {
                inspect(self, &order);
                order.steps.iter().for_each(|step| self.carry_out(&step.action));
                self.scheduler.observe(self.snapshot.clone());
                self.scheduler.settle(order.ticket, true, self.now);
            }
        }
        panic!("the scheduler never comes to rest");
    }

    /// A deleted pod stays, terminating, until the test removes it.
    fn carry_out(&mut self, action: &Action) {
        let object = self.get(&action.target);
        assert_eq!(action.uid.as_deref(), object["metadata"]["uid"].as_str());
        let patch = match &action.verb {
            Verb::Create(binding) => json!({"spec": {"nodeName": binding["target"]["name"]}}),
            Verb::Delete { .. } => json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}),
            _ => action.body().clone(),
        };
        self.put(with(object, patch));
    }
}
