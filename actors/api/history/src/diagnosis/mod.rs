//! Finds what is wrong with an object, and follows it down to its root cause. It is a pure function of a snapshot.

mod deletion;
mod network;
mod node;
mod pod;
mod storage;
#[cfg(test)]
mod tests;
mod trouble;
mod workloads;

use std::cell::{Cell, OnceCell, RefCell};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{Event, Node, PersistentVolumeClaim, Pod, ReplicationController, Service};
use k8s_openapi::api::networking::v1::Ingress;
use serde_json::Value;
use troupe_model::ingress::HostOwners;
use troupe_model::meta::Uid;
use troupe_model::{Json, Key, Object, Resource, Snapshot, Timestamp, Typed};

pub use self::trouble::{FailedRun, Severity, Trouble, named};

/// Users write owner references, so a chain of them can have any length.
const MAX_DEPTH: usize = 16;

type Rule = fn(&Examiner, &Arc<Object>) -> Option<Trouble>;

/// Any other kind is judged by its conditions and its dependents.
static RULES: [(Resource, Rule); 12] = [
    (Pod::RESOURCE, pod::examine),
    (Deployment::RESOURCE, workloads::deployment),
    (ReplicaSet::RESOURCE, workloads::replicated),
    (ReplicationController::RESOURCE, workloads::replicated),
    (StatefulSet::RESOURCE, workloads::replicated),
    (DaemonSet::RESOURCE, workloads::daemon_set),
    (Job::RESOURCE, workloads::job),
    (CronJob::RESOURCE, workloads::cron_job),
    (Service::RESOURCE, network::service),
    (Ingress::RESOURCE, network::ingress),
    (PersistentVolumeClaim::RESOURCE, storage::claim),
    (Node::RESOURCE, node::examine),
];

/// The resources that have a rule of their own.
pub fn known_resources() -> impl Iterator<Item = &'static Resource> {
    RULES.iter().map(|(resource, _)| resource)
}

pub struct Examiner<'a> {
    pub(crate) cluster: &'a Snapshot,
    pub(crate) now: Timestamp,
    pub(crate) may_get: &'a dyn Fn(&Key) -> bool,
    /// An object is entered as well when its examination begins, which ends a circle of owners.
    examined: RefCell<HashMap<Uid, Option<Trouble>>>,
    depth: Cell<usize>,
    host_owners: OnceCell<HostOwners>,
}

impl<'a> Examiner<'a> {
    pub fn new(cluster: &'a Snapshot, now: Timestamp, may_get: &'a dyn Fn(&Key) -> bool) -> Self {
        Self { cluster, now, may_get, examined: RefCell::default(), depth: Cell::new(0), host_owners: OnceCell::new() }
    }

    /// The user must have the right to see `object` itself.
    pub fn examine(&self, object: &Arc<Object>) -> Option<Trouble> {
        if let Some(known) = self.examined.borrow().get(&object.meta.uid) {
            return known.clone();
        } else if self.depth.get() >= MAX_DEPTH {
            return None;
        }
        let own_rule = RULES.iter().find(|(resource, _)| *resource == object.key.resource).map(|(_, rule)| *rule);
        let rule = if object.meta.is_deleting() { deletion::examine } else { own_rule.unwrap_or(workloads::any) };
        self.examined.borrow_mut().insert(object.meta.uid.clone(), None);
        self.depth.set(self.depth.get() + 1);
        let trouble = rule(self, object);
        self.depth.set(self.depth.get() - 1);
        self.examined.borrow_mut().insert(object.meta.uid.clone(), trouble.clone());
        trouble
    }

    /// The worst trouble among `others`, and of the newest if several are as bad.
    fn worst<'o>(
        &self,
        others: impl IntoIterator<Item = &'o Arc<Object>>,
        counts: impl Fn(&Trouble) -> bool,
    ) -> Option<Trouble> {
        let troubles = others.into_iter().filter_map(|other| self.examine(other)).filter(counts);
        troubles.min_by_key(|it| (it.severity, !it.is_unwell(self.now), Reverse(it.subject().meta.created)))
    }

    /// Another object's trouble as that of `object`. Of one that the user may not get, only the kind is told.
    fn blame(&self, object: &Arc<Object>, symptom: impl Into<String>, trouble: Trouble) -> Trouble {
        let symptom = symptom.into();
        if (self.may_get)(&trouble.subject().key) {
            return trouble.affecting(object, symptom);
        }
        let cause = format!("{symptom}, because of a {} that you may not read", trouble.subject().type_meta().1);
        Trouble { severity: trouble.severity, since: trouble.since, ..Trouble::new(object, "CauseHidden", cause) }
    }

    /// Whether the user may know that there is no such object.
    fn is_missing(&self, key: &Key) -> bool {
        self.cluster.get(key).is_none() && (self.may_get)(key)
    }

    /// The object's warnings that have not expired, newest first.
    fn warnings(&self, object: &Object) -> Vec<Value> {
        let namespace = if object.key.namespace.is_empty() { "default" } else { &object.key.namespace };
        let stem = format!("{}.", object.key.name);
        let named_after = self.cluster.list_after(&Key::of::<Event>(namespace, &stem), true);
        let mut events = Vec::from_iter(named_after.take_while(|event| event.key.name.starts_with(&stem)));
        events.sort_by_key(|event| Reverse(event.revision));
        let events = events.into_iter().filter(|event| (self.may_get)(&event.key));
        let events = events.filter_map(|event| event.to_value().ok());
        events.filter(|it| it["type"] == "Warning" && it["involvedObject"]["uid"].text() == object.meta.uid).collect()
    }
}

/// A trouble that a condition or an Event reports.
fn reported(object: &Arc<Object>, cause: impl Into<String>, report: &Value) -> Trouble {
    let reason = report["reason"].as_str().filter(|reason| !reason.is_empty()).unwrap_or(report["type"].text());
    Trouble::new(object, reason, cause).quoting(report["message"].text()).since(report["lastTransitionTime"].text())
}

/// `-n shop`, to end a command about the object.
fn namespace_flag(key: &Key) -> String {
    if key.namespace.is_empty() { String::new() } else { format!(" -n {}", key.namespace) }
}
