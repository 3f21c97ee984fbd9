//! What must hold after every single write.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, ResourceQuota};
use serde_json::Value;
use troupe_model::meta::Uid;
use troupe_model::pod::Pod;
use troupe_model::{Action, Delta, Json, Object, Snapshot, Status, Timestamp, pod, time};
use troupe_simulation::{Kubelets, Observer};

use crate::workloads::Workload;
use crate::{NAMESPACE, NODES, cron};

#[derive(Default)]
pub struct Watchdog {
    /// Workloads that are whole, and that from now on are only given new templates.
    pub undisturbed: Vec<Workload>,
    /// What a disruption budget promises.
    pub least_ready: Option<(Workload, i64)>,
    pub cron_runs: cron::Runs,
    /// The most pods that the rolling Deployment has ever allowed. A lagging controller may still go by that.
    most_allowed: i64,
    succeeded: BTreeSet<Uid>,
    failed: BTreeSet<Uid>,
}

fn is_active(object: &Object) -> bool {
    !object.meta.is_deleting() && !pod::is_finished(object.decoded().unwrap())
}

fn is_available(object: &Object, spec: &Value, now: Timestamp) -> bool {
    let ready = pod::condition(object.decoded().unwrap(), "Ready").filter(|ready| ready.status == "True");
    let since = ready.and_then(|ready| ready.last_transition_time.as_ref());
    is_active(object) && since.is_some_and(|since| time::after(since.0, spec["minReadySeconds"].integer()) <= now)
}

impl Observer for Watchdog {
    fn changed(&mut self, author: &str, delta: &Delta, cluster: &Snapshot, kubelets: &Kubelets, now: Timestamp) {
        if delta.key.is::<Pod>() {
            assert!(kubelets.running().filter(|pod| **pod == delta.key).count() <= 1, "two pods run under one name");
            inspect_quota(delta, cluster);
            self.inspect_budget(cluster);
        }
        self.inspect(author, delta, cluster, now);
    }

    /// Only a lost race, a quota, a budget or a namespace that is not ready excuses a refusal.
    fn refused(&mut self, author: &str, action: &Action, status: &Status) {
        let is_excused = matches!(status.code, 403 | 404 | 409 | 429) && !author.starts_with("system:node:");
        assert!(is_excused, "{author} was refused {action:?}: {status}");
    }
}

fn inspect_quota(delta: &Delta, cluster: &Snapshot) {
    for quota in cluster.all::<ResourceQuota>(None).filter(|_| delta.before.is_none()) {
        let hard: usize = quota.field(&["spec", "hard", "pods"]).text().parse().unwrap();
        let active = cluster.all::<Pod>(Some(NAMESPACE)).filter(|pod| is_active(pod)).count();
        assert!(active <= hard, "the namespace is beyond its quota, with {active} pods");
    }
}

impl Watchdog {
    fn inspect_budget(&self, cluster: &Snapshot) {
        let Some((workload, least)) = self.least_ready else { return };
        let ready =
            workload.pods(cluster).into_iter().filter(|pod| is_active(pod) && pod::is_ready(pod.decoded().unwrap()));
        assert!(ready.count() as i64 >= least, "{workload:?} is beyond its disruption budget");
    }

    /// How many of the Job's pods have succeeded, and how many have failed.
    pub fn ended_pods(&self) -> [i64; 2] {
        [&self.succeeded, &self.failed].map(|pods| pods.len() as i64)
    }

    fn inspect(&mut self, author: &str, delta: &Delta, cluster: &Snapshot, now: Timestamp) {
        if delta.key.is::<Pod>() {
            let app = delta.sides().next().unwrap().meta.labels.get("app");
            if app == Some(cron::NAME) {
                return;
            }
            let workload = Workload::ALL.into_iter().find(|workload| app == Some(&workload.name())).unwrap();
            let spec = cluster.get(&workload.key()).map(|object| object.field(&["spec"])).unwrap_or_default();
            if workload == Workload::Batch {
                self.inspect_job(delta, &spec, cluster);
            } else if self.undisturbed.contains(&workload) {
                inspect_rollout(workload, &spec, cluster, now);
            }
        } else if let Some(deployment) = delta.after.as_ref().filter(|_| delta.key == Workload::Rolling.key()) {
            let spec = deployment.field(&["spec"]);
            let allowed = spec["replicas"].integer() + spec["strategy"]["rollingUpdate"]["maxSurge"].integer();
            self.most_allowed = self.most_allowed.max(allowed);
        } else if delta.key.is::<Job>() {
            self.cron_runs.inspect(delta, cluster);
        } else if delta.key.is::<ReplicaSet>() && author == "deployment-controller" {
            self.inspect_surge(delta, cluster);
        } else if delta.key.is::<PersistentVolume>() && delta.after.is_none() {
            let pvcs = cluster.all::<PersistentVolumeClaim>(None);
            let bereft: Vec<_> = pvcs.filter(|it| it.field(&["spec", "volumeName"]) == *delta.key.name).collect();
            assert!(bereft.is_empty(), "{bereft:?} lost its data");
        }
    }

    fn inspect_surge(&self, delta: &Delta, cluster: &Snapshot) {
        let size = |set: &Object| set.field(&["spec", "replicas"]).integer();
        let grown = delta.after.as_ref().filter(|set| size(set) > delta.before.as_deref().map_or(0, size));
        let owner = grown.and_then(|set| set.meta.controller()).filter(|owner| owner.name == Workload::Rolling.name());
        let total: i64 = owner.iter().flat_map(|owner| cluster.dependents(&owner.uid)).map(|set| size(set)).sum();
        assert!(total <= self.most_allowed, "the Deployment is beyond its surge, with {total} pods");
    }

    fn inspect_job(&mut self, delta: &Delta, spec: &Value, cluster: &Snapshot) {
        // A pod without the finalizer has been counted, or was deleted as surplus.
        if let Some(tracked) = delta.after.as_ref().filter(|pod| !pod.meta.finalizers.is_empty() && !is_active(pod)) {
            let has_succeeded = pod::phase(tracked.decoded().unwrap()) == "Succeeded";
            if has_succeeded { &mut self.succeeded } else { &mut self.failed }.insert(tracked.meta.uid.clone());
        }
        let active = Workload::Batch.pods(cluster).into_iter().filter(|pod| is_active(pod)).count() as i64;
        assert!(spec.is_null() || active <= spec["parallelism"].integer(), "the Job is beyond its parallelism");
    }
}

fn inspect_rollout(workload: Workload, spec: &Value, cluster: &Snapshot, now: Timestamp) {
    let pods = workload.pods(cluster);
    let wanted = spec["replicas"].as_i64().unwrap_or(NODES.len() as i64);
    let may_be_missing = match workload {
        Workload::Rolling => spec["strategy"]["rollingUpdate"]["maxUnavailable"].integer(),
        Workload::Daemon => {
            let bounds = &spec["updateStrategy"]["rollingUpdate"];
            let active = pods.iter().filter(|pod| is_active(pod)).count() as i64;
            assert!(active <= wanted + bounds["maxSurge"].integer(), "the DaemonSet is beyond its surge: {pods:?}");
            bounds["maxUnavailable"].integer()
        }
        Workload::Stateful => 1,
        Workload::Recreating | Workload::Batch => {
            let alive = pods.iter().filter(|pod| !pod::is_finished(pod.decoded().unwrap()));
            let versions: BTreeSet<_> = alive.map(|pod| pod.meta.labels.get("pod-template-hash")).collect();
            return assert!(versions.len() <= 1, "two versions run at once: {pods:?}");
        }
    };
    let available = pods.iter().filter(|pod| is_available(pod, spec, now)).count() as i64;
    assert!(available >= wanted - may_be_missing, "{workload:?} is beyond its unavailability: {available} of {pods:?}");
}
