//! The kinds of workload that a story has, and how each looks when all is well.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};
use troupe_model::pod::Pod;
use troupe_model::{Action, Json, Key, Object, Snapshot, pod};
use troupe_simulation::Random;

use crate::{NAMESPACE, NODES, Simulation};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Workload {
    Rolling,
    Recreating,
    Stateful,
    Daemon,
    Batch,
}

fn require(holds: bool, what: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(what()) }
}

impl Workload {
    pub const ALL: [Self; 5] = [Self::Rolling, Self::Recreating, Self::Stateful, Self::Daemon, Self::Batch];

    /// Its own, its Service's, and its pods' label `app`.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn key(self) -> Key {
        let of = match self {
            Self::Rolling | Self::Recreating => Key::of::<Deployment>,
            Self::Stateful => Key::of::<StatefulSet>,
            Self::Daemon => Key::of::<DaemonSet>,
            Self::Batch => Key::of::<Job>,
        };
        of(NAMESPACE, &self.name())
    }

    pub fn pods(self, cluster: &Snapshot) -> Vec<&Object> {
        let name = self.name();
        cluster.all::<Pod>(None).filter(|pod| pod.meta.labels.get("app") == Some(&name)).map(|pod| &**pod).collect()
    }

    pub fn manifest(self, random: &mut Random) -> Value {
        let (surge, unavailable) = *[(1, 0), (0, 1), (2, 1)].choose(random).unwrap();
        let replicas = random.random_range(2..=4);
        let min_ready = *[0, 0, 2].choose(random).unwrap();
        let either = |random: &mut Random, choices: [&'static str; 2]| *choices.choose(random).unwrap();
        let pvc = json!({
            "metadata": {"name": "data"},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
        });
        let mut spec = match self {
            Self::Rolling => json!({
                "replicas": replicas, "minReadySeconds": min_ready, "revisionHistoryLimit": 1,
                "strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}},
            }),
            Self::Recreating => json!({"replicas": 2, "revisionHistoryLimit": 1, "strategy": {"type": "Recreate"}}),
            Self::Stateful => json!({
                "replicas": replicas, "minReadySeconds": min_ready, "volumeClaimTemplates": [pvc],
                "podManagementPolicy": either(random, ["OrderedReady", "Parallel"]),
                "persistentVolumeClaimRetentionPolicy": {
                    "whenScaled": either(random, ["Retain", "Delete"]), "whenDeleted": either(random, ["Retain", "Delete"]),
                },
            }),
            Self::Daemon => json!({
                "minReadySeconds": min_ready,
                "updateStrategy": {"rollingUpdate": {"maxSurge": 1 - unavailable, "maxUnavailable": unavailable}},
            }),
            Self::Batch => json!({
                "completions": replicas + 2, "parallelism": 2, "backoffLimit": 99,
                "completionMode": either(random, ["NonIndexed", "Indexed"]),
                "podReplacementPolicy": either(random, ["TerminatingOrFailed", "Failed"]),
            }),
        };
        let labels = json!({"app": self.name()});
        let impatient = json!({"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5});
        let mut pod = json!({"containers": [{"name": "main", "image": "v1"}], "tolerations": [impatient]});
        match self {
            Self::Batch => pod.set("restartPolicy", "Never"),
            _ => spec.set("selector", json!({"matchLabels": labels})),
        }
        spec.set("template", json!({"metadata": {"labels": labels}, "spec": pod}));
        json!({"spec": spec})
    }

    pub fn service(self) -> Action {
        let spec = json!({"clusterIP": "None", "selector": {"app": self.name()}, "ports": [{"port": 80}]});
        Action::create(Key::of::<Service>(NAMESPACE, &self.name()), json!({"spec": spec}))
    }

    /// The pods that its Service sends traffic to.
    pub fn endpoints(self, cluster: &Snapshot) -> BTreeSet<String> {
        let slices = cluster.all::<EndpointSlice>(None);
        let slices = slices.filter(|slice| slice.meta.controller().is_some_and(|owner| owner.name == self.name()));
        let endpoints = slices.flat_map(|slice| slice.field(&["endpoints"]).items().to_vec());
        endpoints
            .filter(|it| it["conditions"]["ready"].flag())
            .map(|it| it["targetRef"]["name"].text().into())
            .collect()
    }

    /// Whether the cluster is as the workload's spec says, and its status says so.
    pub fn has_converged(self, simulation: &Simulation) -> Result<(), String> {
        let cluster = &simulation.store;
        let stored = cluster.get(&self.key()).ok_or_else(|| format!("{self:?} is missing"))?;
        let object = stored.to_value().unwrap();
        let pods = self.pods(cluster);
        let spec = &object["spec"];
        let status = &object["status"];
        let amiss = || format!("{object}, with {pods:?}");
        if self == Self::Batch {
            let is_complete = status["conditions"].items().iter().any(|condition| condition["type"] == "Complete");
            let counted = ["succeeded", "failed"].map(|field| status[field].integer());
            let ended = simulation.observer.ended_pods();
            require(is_complete && counted[0] == spec["completions"], amiss)?;
            require(counted == ended, || format!("{ended:?} pods ended, and {counted:?} are counted"))?;
            return require(pods.iter().all(|pod| pod.meta.finalizers.is_empty()), amiss);
        }

        let wanted = spec["replicas"].as_i64().unwrap_or(NODES.len() as i64);
        let counts = match self {
            Self::Daemon => ["desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable"],
            _ => ["replicas", "updatedReplicas", "availableReplicas"],
        };
        require(counts.map(|field| status[field].integer()) == [wanted; 3], amiss)?;
        require(status["observedGeneration"] == stored.meta.generation, amiss)?;
        require(status["currentRevision"] == status["updateRevision"], amiss)?;
        require(status["conditions"].items().iter().all(|condition| condition["status"] == "True"), amiss)?;
        let image = &spec["template"]["spec"]["containers"][0]["image"];
        let is_right = |pod: &&Object| {
            pod::is_ready(pod.decoded().unwrap()) && pod.field(&["spec", "containers"])[0]["image"] == *image
        };
        require(pods.len() as i64 == wanted && pods.iter().all(is_right), amiss)?;
        let names = pods.iter().map(|pod| pod.key.name.to_string());
        let endpoints = self.endpoints(cluster);
        require(endpoints == names.collect::<BTreeSet<_>>(), || format!("{self:?} has the endpoints {endpoints:?}"))?;
        require(cluster.dependents(&stored.meta.uid).filter(|it| it.key.is::<ReplicaSet>()).count() <= 2, amiss)?;
        let has_its_volume = |pod: &&Object| {
            let pvc = cluster.find::<PersistentVolumeClaim>(NAMESPACE, &format!("data-{}", pod.key.name));
            pvc.is_some_and(|pvc| pvc.field(&["status", "phase"]) == "Bound")
        };
        require(self != Self::Stateful || pods.iter().all(has_its_volume), amiss)
    }
}
