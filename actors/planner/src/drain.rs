//! Evicts a node's pods as `kubectl drain --ignore-daemonsets --delete-emptydir-data --force` does: it keeps asking.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;
use troupe_model::kinds::Subresource;
use troupe_model::pod::MIRROR;
use troupe_model::pod::Pod;
use troupe_model::{Key, Object, Revision, Status, Typed};
use troupe_pipeline::{Operation, Request};
use troupe_simulation::fork::{Exhausted, Fork};

use crate::env::DryRunEnv;
use crate::outcome::Outcome;

#[derive(Default)]
pub struct Drain {
    /// The pods that have yet to go, each with its last refusal.
    waiting: BTreeMap<Key, (Arc<Object>, Option<Status>)>,
    tried_at: Revision,
}

impl Drain {
    /// Gives the pods that are to be evicted from `node`.
    pub fn add(&mut self, fork: &Fork<DryRunEnv>, node: &str) -> Vec<Key> {
        let pods = fork.pods_on(node).into_iter().filter_map(|key| fork.cluster().get(&key));
        let pods = Vec::from_iter(pods.filter(|pod| !belongs_to_its_node(pod)));
        self.waiting.extend(pods.iter().map(|pod| (pod.key.clone(), (Arc::clone(pod), None))));
        pods.into_iter().map(|pod| pod.key.clone()).collect()
    }

    /// Asks for each eviction, unless nothing has changed since the last time. Says whether any was granted.
    pub fn evict(&mut self, outcome: &mut Outcome) -> Result<bool, Exhausted> {
        let revision = outcome.fork.cluster().revision();
        if std::mem::replace(&mut self.tried_at, revision) == revision {
            return Ok(false);
        }
        for (key, (pod, _)) in std::mem::take(&mut self.waiting) {
            let is_there = outcome.fork.cluster().get(&key).is_some_and(|found| found.meta.uid == pod.meta.uid);
            if let Some(Err(refusal)) = is_there.then(|| evict(outcome, &key)) {
                self.waiting.insert(key, (pod, Some(refusal)));
            } else {
                outcome.evicted.insert(pod.meta.uid.clone());
            }
            outcome.fork.check_limits()?;
        }
        Ok(outcome.fork.cluster().revision() > revision)
    }

    pub fn into_blocked(self) -> Vec<(Arc<Object>, Status)> {
        self.waiting.into_values().filter_map(|(pod, refusal)| Some((pod, refusal?))).collect()
    }
}

/// Such a pod has nowhere else to go.
pub fn belongs_to_its_node(pod: &Object) -> bool {
    pod.meta.controller().is_some_and(|owner| owner.kind == "DaemonSet")
        || pod.field(&["metadata", "annotations", MIRROR]).is_string()
}

fn evict(outcome: &mut Outcome, pod: &Key) -> Result<(), Status> {
    let served = outcome.fork.pipeline().registry.find(outcome.fork.cluster(), &Pod::RESOURCE, None)?;
    let eviction = Operation::Create(json!({"metadata": {"name": pod.name}}));
    let request = Request::new(outcome.user.clone(), served, pod.clone(), eviction);
    outcome.write(&Request { subresource: Some(Subresource::Eviction), ..request })
}
