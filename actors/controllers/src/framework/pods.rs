//! Pods as their controllers see, make and remove them.

use std::cmp::Reverse;
use std::collections::HashMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Volume;
use serde_json::{Value, json};
use troupe_model::pod::Pod;
use troupe_model::{Action, Delta, Json, Key, Object, Snapshot, pod, time};

use super::ownership::{self, Selects};
use super::{Plan, PlanResult, Report, wake};
use troupe_model::Condition;

/// How many pods one plan makes or removes at a time. What it did wakes the key again for the rest.
pub const BURST: usize = 500;
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

#[derive(Clone, Copy)]
pub struct SeenPod<'a> {
    pub object: &'a Object,
    pub pod: &'a Pod,
}

impl<'a> SeenPod<'a> {
    pub fn of(object: &'a Object) -> PlanResult<Self> {
        Ok(Self { object, pod: object.decoded()? })
    }

    pub fn name(self) -> &'a str {
        &self.object.key.name
    }

    pub fn node(self) -> Option<&'a str> {
        pod::node_name(self.pod)
    }

    pub fn is_deleting(self) -> bool {
        self.object.meta.is_deleting()
    }

    pub fn is_finished(self) -> bool {
        pod::is_finished(self.pod)
    }

    /// Running, or yet to run, and not on its way out.
    pub fn is_active(self) -> bool {
        !self.is_deleting() && !self.is_finished()
    }

    pub fn is_ready(self) -> bool {
        pod::is_ready(self.pod)
    }

    pub fn ready_since(self) -> Option<Timestamp> {
        let ready = pod::condition(self.pod, "Ready").filter(|ready| ready.status == "True")?;
        Some(ready.last_transition_time.as_ref().map_or(self.object.meta.created, |since| since.0))
    }

    /// Whether it has been ready for `min_ready_seconds`. If only time is lacking, `plan` wakes when it has passed.
    pub fn is_available(self, min_ready_seconds: Option<i32>, now: Timestamp, plan: &mut Plan) -> bool {
        self.ready_since().is_some_and(|since| match min_ready_seconds.unwrap_or_default() {
            0 => true,
            seconds => plan.has_come(time::after(since, seconds.into()), now),
        })
    }
}

/// [`ownership::claimants`], for the changes that alter how a pod is counted. Being bound is not one of them.
pub fn claimants<K: Selects>(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    if counts_differently(delta) { ownership::claimants::<K>(delta, cluster) } else { Vec::new() }
}

pub fn counts_differently(delta: &Delta) -> bool {
    wake::differs(delta, |object, pod| (&object.meta, pod::phase(pod), SeenPod { object, pod }.ready_since()))
}

/// The name of each PVC that the pod uses, and the volume that it is used as.
pub fn pvcs(seen: SeenPod<'_>) -> impl Iterator<Item = (String, &Volume)> {
    let volumes = seen.pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    volumes.filter_map(move |volume| match &volume.persistent_volume_claim {
        Some(source) => Some((source.claim_name.clone(), volume)),
        None => volume.ephemeral.is_some().then(|| (ephemeral_pvc(seen.object, &volume.name), volume)),
    })
}

pub fn ephemeral_pvc(pod: &Object, volume: &str) -> String {
    format!("{}-{volume}", pod.key.name)
}

/// The owner's template as it is stored, so that no field is dropped.
pub fn template(owner: &Object) -> Value {
    owner.field(&["spec", "template"])
}

/// An object of `owner`, made from a `template` that has `metadata` and `spec`.
pub fn from_template(owner: &Object, mut template: Value) -> Value {
    let mut metadata =
        json!({"generateName": format!("{}-", owner.key.name), "ownerReferences": [owner.as_controller()]});
    for field in ["labels", "annotations", "finalizers"] {
        metadata.set(field, template.slot("metadata").remove(field));
    }
    json!({"metadata": metadata, "spec": template.remove("spec")})
}

pub fn create(plan: &mut Plan, owner: &Object, name: &str, pod: Value) {
    plan.act(Action::create(Key::of::<Pod>(&owner.key.namespace, name), pod))
        .on_success(owner, "SuccessfulCreate", format!("Created pod: {name}"))
        .on_failure(owner, "FailedCreate", "Error creating");
}

pub fn delete(plan: &mut Plan, owner: &Object, pod: SeenPod) {
    plan.delete(pod.object).on_success(owner, "SuccessfulDelete", format!("Deleted pod: {}", pod.name())).on_failure(
        owner,
        "FailedDelete",
        "Error deleting",
    );
}

/// Tells the pod's Job, and anyone else who asks, that its end was none of its own doing.
pub fn mark_disrupted(report: &mut Report, reason: &str, message: &str) {
    report.set_condition(Condition::new("DisruptionTarget", true, reason, message));
}

/// Puts first the pods whose loss costs least. Among equals, those go first that share a node with most `related`.
pub fn sort_for_removal(pods: &mut [SeenPod], related: &[SeenPod]) {
    let mut crowds: HashMap<Option<&str>, usize> = HashMap::new();
    for pod in related {
        *crowds.entry(pod.node()).or_default() += 1;
    }
    pods.sort_by_cached_key(|seen| {
        let progress = ["Pending", "Unknown", "Running"].iter().position(|phase| *phase == pod::phase(seen.pod));
        let cost: i32 = seen.pod.annotation(DELETION_COST).and_then(|it| it.parse().ok()).unwrap_or_default();
        let containers = seen.pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        let restarts = containers.map(|container| container.restart_count).max();
        let crowd = crowds.get(&seen.node()).copied();
        let newest_first = Reverse((crowd, seen.ready_since(), restarts, seen.object.meta.created));
        (seen.node().is_some(), progress, seen.is_ready(), cost, newest_first)
    });
}
