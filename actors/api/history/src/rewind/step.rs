//! One write of a rewind: the object as it is, as it was, and what must be sent to get from one to the other.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{
    ConfigMap, LimitRange, Namespace, PersistentVolumeClaim, Pod, ResourceQuota, Secret, Service, ServiceAccount,
};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use serde_json::Value;
use troupe_model::history::Subject;
use troupe_model::rewind::{RewindChange, WriteVerb};
use troupe_model::{Json, Key, Quantity, Resource, Typed, quota};
use troupe_pipeline::registry::Served;

use crate::asked::{self, Path, copy};
use troupe_model::diff::{differences, hide_values};

/// What guards pods, or is needed by them, comes back before they do. They in turn come before the workloads, whose
/// controllers could spend their quota.
const FIRST: [Resource; 11] = [
    Namespace::RESOURCE,
    NetworkPolicy::RESOURCE,
    LimitRange::RESOURCE,
    ServiceAccount::RESOURCE,
    Role::RESOURCE,
    RoleBinding::RESOURCE,
    Secret::RESOURCE,
    ConfigMap::RESOURCE,
    PersistentVolumeClaim::RESOURCE,
    Service::RESOURCE,
    Pod::RESOURCE,
];

pub struct Step {
    pub key: Key,
    pub served: Arc<Served>,
    /// Either may be `null`. Both are in the version of `served`, and unsealed.
    pub now: Value,
    pub then: Value,
    /// Fields that a controller sets these days, such as an autoscaler's replicas.
    pub delegated: Vec<Path>,
    /// Further annotations for an object that is made anew.
    pub marks: Vec<(&'static str, String)>,
}

impl Step {
    pub fn verb(&self) -> WriteVerb {
        match (&self.now, &self.then) {
            (Value::Null, _) => WriteVerb::Create,
            (_, Value::Null) => WriteVerb::Delete,
            _ => WriteVerb::Update,
        }
    }

    pub fn subject(&self) -> Subject {
        Subject::named_in(if self.now.is_null() { &self.then } else { &self.now })
    }

    /// What counts in a version. An owner that has been made anew is the same owner.
    pub fn essence(&self, version: &Value) -> Value {
        let mut essence = asked::asked(&self.key, version);
        self.delegated.iter().for_each(|path| copy(&Value::Null, &mut essence, path));
        if let Some(metadata) = essence.get_mut("metadata") {
            metadata.items_mut("ownerReferences").iter_mut().for_each(|owner| drop(owner.remove("uid")));
        }
        essence
    }

    pub fn asked_now(&self) -> Value {
        self.essence(&self.now)
    }

    pub fn asked_then(&self) -> Value {
        self.essence(&self.then)
    }

    /// The object to send, given the one that is there, or `null`.
    pub fn body(&self, current: &Value) -> Value {
        let mut body = self.then.clone();
        let mut paths = [asked::assigned(&self.key, &self.then), asked::assigned(&self.key, current)].concat();
        if !current.is_null() {
            paths.extend(asked::held(&self.key, &self.then).into_iter().chain(self.delegated.iter().copied()));
        }
        paths.into_iter().for_each(|path| copy(current, &mut body, path));
        for (name, value) in self.marks.iter().filter(|_| current.is_null()) {
            body.slot("metadata").slot("annotations").set(name, value.as_str());
        }
        body
    }

    /// An owner that found its claim missing would make an empty one.
    pub fn precedes_its_owners(&self) -> bool {
        self.verb() == WriteVerb::Create && self.key.is::<PersistentVolumeClaim>()
    }

    /// Whether it is a quota that will refuse nothing which it allows now.
    fn loosens_a_quota(&self) -> bool {
        if !self.key.is::<ResourceQuota>() || self.now.is_null() {
            return false;
        }
        let [now, then] = [&self.now["spec"], &self.then["spec"]];
        let hard = quota::amounts(&now["hard"]);
        let is_no_lower = |(name, limit): (String, Quantity)| hard.get(&name).is_some_and(|present| limit >= *present);
        let has_same_scopes = ["scopes", "scopeSelector"].iter().all(|field| now[field] == then[field]);
        self.then.is_null() || (has_same_scopes && quota::amounts(&then["hard"]).into_iter().all(is_no_lower))
    }

    /// A quota that is loosened makes room first. Any other comes late, since until it has been counted it refuses
    /// everything. Owners come before their dependents. Deletions come last, so that nothing is lost if the rewind
    /// stops early.
    pub fn order(&self) -> impl Ord + use<> {
        let metadata = &self.then["metadata"];
        (
            !self.loosens_a_quota(),
            self.verb() == WriteVerb::Delete,
            self.key.is::<ResourceQuota>(),
            !metadata["ownerReferences"].items().is_empty() && !self.precedes_its_owners(),
            FIRST.iter().position(|resource| *resource == self.key.resource).unwrap_or(FIRST.len()),
            metadata["creationTimestamp"].text().to_owned(),
            self.key.clone(),
        )
    }

    pub fn report(&self) -> RewindChange {
        let verb = self.verb();
        let mut diff =
            if verb == WriteVerb::Update { differences(&self.asked_now(), &self.asked_then()) } else { Vec::new() };
        if self.served.declaration.is_sealed {
            hide_values(&mut diff);
        }
        RewindChange { verb, object: self.subject(), diff }
    }
}
