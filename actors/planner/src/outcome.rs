//! A fork after its trial, and the questions that the report asks of it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Event, Node, Pod};
use troupe_model::meta::Uid;
use troupe_model::plan::{Disruption, Plan, Reference};
use troupe_model::{Delta, Json, Key, Object, Snapshot, Status, User};
use troupe_pipeline::Request;
use troupe_pipeline::auth::Access;
use troupe_simulation::fork::{Exhausted, Fork};

use crate::env::DryRunEnv;
use crate::{changes, notes, problems};

/// Users write owner references, so a chain of them can be a circle.
const MAX_OWNERS: usize = 16;

pub struct Outcome {
    pub fork: Fork<DryRunEnv>,
    pub user: Arc<User>,
    /// The fork just before the proposal.
    pub before: Snapshot,
    /// What the proposal itself writes.
    pub proposed: HashSet<Key>,
    pub refusals: Vec<(Reference, Status)>,
    pub warnings: BTreeSet<String>,
    pub lost: HashSet<Key>,
    pub evicted: HashSet<Uid>,
    /// The pods that a drain does not get rid of.
    pub blocked: Vec<(Arc<Object>, Status)>,
    pub exhausted: Option<Exhausted>,
}

impl Outcome {
    pub fn new(fork: Fork<DryRunEnv>, user: Arc<User>) -> Self {
        let before = fork.cluster().clone();
        let (proposed, refusals, warnings, lost, evicted, blocked, exhausted) = Default::default();
        Self { fork, user, before, proposed, refusals, warnings, lost, evicted, blocked, exhausted }
    }

    pub fn write(&mut self, request: &Request) -> Result<(), Status> {
        let mut warnings = Vec::new();
        let written = self.fork.write(request, &mut warnings);
        self.warnings.extend(warnings);
        written.map(drop)
    }

    pub fn report(mut self, original: &Snapshot, scheduler: &troupe_scheduler::Settings) -> Plan {
        let deltas = self.fork.cluster().changes_since(&self.before, |it| !it.is::<Event>() && !it.is_heartbeat());
        let (changes, hidden) = changes::net(&self, &deltas);
        let mut findings = problems::find(&self, &deltas);
        problems::add_verdicts(&mut self, &mut findings.problems, scheduler);
        let notes = notes::all(&self, &deltas, &changes).into_iter().chain(findings.notes).collect();
        Plan { revision: original.revision(), changes, problems: findings.problems, notes, hidden }
    }

    /// By the rights that the user has now. Those that the proposal would give count for what it writes itself.
    pub fn may(&self, verb: &str, key: &Key) -> bool {
        let allows = |cluster| self.fork.pipeline().authorizer(cluster).allows(&self.user, Access::to(verb, key, ""));
        allows(&self.before) || (self.before.get(key).is_none() && allows(self.fork.cluster()))
    }

    pub fn may_get(&self, key: &Key) -> bool {
        self.may("get", key)
    }

    /// The object's controller, as it is at the end or else as it was.
    fn controller_of(&self, object: &Object) -> Option<&Arc<Object>> {
        let owner = object.meta.controller()?;
        let cluster = self.fork.cluster();
        let registry = &self.fork.pipeline().registry;
        let key = registry.owner_key(cluster, &object.key.namespace, &owner.api_version, &owner.kind, &owner.name)?;
        let found =
            [cluster, &self.before].into_iter().filter_map(|it| it.get(&key)).find(|it| it.meta.uid == owner.uid);
        // A Node owns its static pods, but does not speak for them.
        found.filter(|found| !found.key.is::<Node>())
    }

    /// The object and its chain of controllers, the nearest first.
    pub fn lineage<'a>(&'a self, object: &'a Arc<Object>) -> impl Iterator<Item = &'a Arc<Object>> {
        std::iter::successors(Some(object), |object| self.controller_of(object)).take(MAX_OWNERS)
    }

    pub fn is_on_lost_node(&self, pod: &Object) -> bool {
        !self.lost.is_empty() && self.lost.contains(&Key::of::<Node>("", pod.field(&["spec", "nodeName"]).text()))
    }

    /// Why a pod that the fork has deleted was taken away, unless that is its owner's or the user's own doing.
    pub fn disruption_of(&self, pod: &Object) -> Option<Disruption> {
        let deleter = self.fork.deleters.get(&pod.meta.uid).filter(|_| pod.key.is::<Pod>())?;
        match deleter.as_str() {
            _ if self.is_on_lost_node(pod) => Some(Disruption::Lost),
            _ if self.evicted.contains(&pod.meta.uid) => Some(Disruption::Evicted),
            "taint-eviction-controller" | "pod-garbage-collector" => Some(Disruption::Evicted),
            name => self.fork.is_scheduler(name).then_some(Disruption::Preempted),
        }
    }
}

/// The object that `delta` deletes or begins to delete, and the one that it makes.
pub fn ends(delta: &Delta) -> (Option<&Arc<Object>>, Option<&Arc<Object>>) {
    let [before, after] = [&delta.before, &delta.after].map(|side| side.as_ref().filter(|it| !it.meta.is_deleting()));
    let is_same = before.zip(after).is_some_and(|(before, after)| before.meta.uid == after.meta.uid);
    if is_same { (None, None) } else { (before, after) }
}
