//! The decision core of one profile: snapshots and the time go in, orders come out.

mod verdicts;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as api, Namespace, PersistentVolume, PersistentVolumeClaim, Service};
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment};
use smol_str::SmolStr;
use troupe_model::pod::Pod;
use troupe_model::{Delta, Key, Object, Resource, Revision, Snapshot, Undecodable, pod};

use crate::cluster::Cluster;
use crate::node::Offer;
use crate::order::{self, Order, OrderStep, Ticket};
use crate::plan::Plans;
use crate::preemption::{self, Preemption};
use crate::pvcs::PodPvcs;
use crate::queue::Queue;
use crate::settings::{DEFAULT_PROFILE, Profile};
use crate::template::{SharedTemplate, Template, Templates};
use crate::verdict::ClusterChanges;

#[derive(Default)]
pub struct Scheduler {
    name: SmolStr,
    profile: Profile,
    cluster: Cluster,
    templates: Templates,
    plans: Plans,
    queue: Queue,
    /// Where the next search begins, so that every node gets its chance.
    cursor: usize,
    /// What has happened since the parked pods were last looked at.
    changes: ClusterChanges,
    arrivals: HashSet<SharedTemplate>,
}

impl Scheduler {
    /// For the pods whose `schedulerName` is `name`.
    pub fn new(name: &str, profile: Profile) -> Self {
        Self { name: name.into(), profile, ..Self::default() }
    }

    pub fn name(&self) -> &SmolStr {
        &self.name
    }

    /// A copy that has no order under way.
    pub(crate) fn fork(&self) -> Self {
        let mut fork = Self {
            name: self.name.clone(),
            cluster: self.cluster.clone(),
            templates: self.templates.clone(),
            plans: Plans::default(),
            queue: self.queue.clone(),
            arrivals: self.arrivals.clone(),
            ..*self
        };
        self.queue.busy().for_each(|key| fork.queue.wake(key));
        fork
    }

    pub(crate) fn watches(resource: &Resource) -> bool {
        resource.is::<Pod>()
            || resource.is::<api::Node>()
            || resource.is::<Namespace>()
            || resource.is::<Service>()
            || resource.is::<PersistentVolumeClaim>()
            || resource.is::<PersistentVolume>()
            || resource.is::<StorageClass>()
            || resource.is::<CSIDriver>()
            || resource.is::<CSINode>()
            || resource.is::<CSIStorageCapacity>()
            || resource.is::<VolumeAttachment>()
    }

    /// Takes in what differs between `snapshot` and the one before.
    pub fn observe(&mut self, snapshot: Snapshot) {
        let older = std::mem::replace(&mut self.cluster.snapshot, snapshot);
        for delta in self.cluster.snapshot.changes_since(&older, Self::watches) {
            if let Err(error) = self.absorb(&delta) {
                tracing::warn!(%error, "an object is taken to be as it was");
            }
        }
    }

    fn absorb(&mut self, Delta { key, before, after, .. }: &Delta) -> Result<(), Undecodable> {
        if key.is::<Pod>() {
            if before.as_ref().is_some_and(|before| after.as_ref().is_none_or(|it| it.meta.uid != before.meta.uid)) {
                self.forget(key);
            }
            after.iter().try_for_each(|pod| self.absorb_pod(pod))?;
        } else if key.is::<api::Node>() {
            let offer = after.as_ref().map(|node| Ok(Offer::new(node, node.decoded()?))).transpose()?;
            if let Some(changes) = self.cluster.set_node(&key.name, offer) {
                self.changes.add(changes);
                self.plans.clear();
            }
        } else if key.is::<Namespace>() {
            if before.as_ref().zip(after.as_ref()).is_some_and(|(then, now)| then.meta.labels != now.meta.labels) {
                let snapshot = self.cluster.snapshot.clone();
                snapshot.all::<Pod>(Some(&key.name)).map(|pod| self.absorb_pod(pod)).fold(Ok(()), Result::and)?;
            }
        } else {
            self.plans.clear();
            if !key.is::<Service>() {
                self.changes.add(ClusterChanges::STORAGE);
            }
        }
        Ok(())
    }

    fn absorb_pod(&mut self, object: &Arc<Object>) -> Result<(), Undecodable> {
        let key = &object.key;
        let pod = object.decoded::<Pod>()?;
        let bound_to = pod::node_name(pod);
        let is_ours = |spec: &api::PodSpec| spec.scheduler_name.as_deref().unwrap_or(DEFAULT_PROFILE) == self.name;
        let waits = |spec: &api::PodSpec| {
            (is_ours(spec) || order::nominated_node(pod).is_some())
                && spec.scheduling_gates.as_ref().is_none_or(Vec::is_empty)
                && !object.meta.is_deleting()
        };
        let Some(spec) = pod.spec.as_ref().filter(|it| !pod::is_finished(pod) && (bound_to.is_some() || waits(it)))
        else {
            self.forget(key);
            return Ok(());
        };
        let is_ours = is_ours(spec);
        let template = self.templates.share(Template::new(object, pod, spec, &self.cluster.snapshot));
        if let Some(node) = bound_to {
            self.queue.remove(key);
            self.nominate(key, &template, None);
            self.place(key, &template, &node.into());
            return Ok(());
        }
        // A nomination is read from the status only at first sight: after that this scheduler knows better.
        let nominated = match self.queue.get(key) {
            None => order::nominated_node(pod).map(SmolStr::from),
            Some(_) => self.cluster.nomination_of(key).cloned(),
        };
        self.nominate(key, &template, nominated.as_ref());
        if !is_ours {
            // Room that another profile is making is not for this one to take.
            return Ok(());
        }
        if let Some(node) = self.cluster.place_of(key).map(|(node, _)| node.clone()) {
            self.place(key, &template, &node);
        }
        self.queue.offer(object, template);
        Ok(())
    }

    fn forget(&mut self, key: &Key) {
        self.queue.remove(key);
        if self.cluster.withdraw(key).is_some() {
            self.promises_changed();
        }
        self.unplace(key);
    }

    fn place(&mut self, key: &Key, pod: &SharedTemplate, node: &SmolStr) {
        if self.cluster.place_of(key) != Some((node, pod)) {
            self.unplace(key);
            self.cluster.place(key, pod, node);
            self.plans.record(pod, node, 1, &self.cluster);
            self.arrivals.insert(pod.clone());
        }
    }

    fn unplace(&mut self, key: &Key) -> Option<SmolStr> {
        let (node, pod) = self.cluster.unplace(key)?;
        self.plans.record(&pod, &node, -1, &self.cluster);
        self.changes.add(ClusterChanges::POD_LEFT);
        Some(node)
    }

    fn nominate(&mut self, key: &Key, pod: &SharedTemplate, node: Option<&SmolStr>) {
        let before = self.cluster.withdraw(key);
        if let Some(node) = node {
            self.cluster.nominate(key, pod, node);
        }
        if before.as_ref() != node {
            self.promises_changed();
        }
    }

    /// Either promised room is free again, or a nominee of lower priority has lost its own and must look anew.
    fn promises_changed(&mut self) {
        self.changes.add(ClusterChanges::POD_LEFT);
        self.plans.forget_refusals();
    }

    /// Whether a pod is waiting for its turn.
    pub fn has_work(&mut self) -> bool {
        if self.changes != ClusterChanges::default() || !self.arrivals.is_empty() {
            self.queue.react(std::mem::take(&mut self.changes), &self.arrivals);
            self.arrivals.clear();
        }
        self.queue.has_ready()
    }

    /// That of the last snapshot observed.
    pub(crate) fn revision(&self) -> Revision {
        self.cluster.snapshot.revision()
    }

    pub(crate) fn queue(&self) -> &Queue {
        &self.queue
    }

    /// When a pod's back-off ends.
    pub fn next_alarm(&self) -> Option<Instant> {
        self.queue.next_alarm()
    }

    /// Gives up to `turns` pods their turn. `now` times back-off, and `date` goes into conditions.
    pub fn decide(&mut self, turns: usize, now: Instant, date: Timestamp) -> Vec<Order> {
        self.has_work();
        let mut orders = Vec::new();
        for _ in 0..turns {
            let Some(waiting) = self.queue.next(now) else { break };
            let object = waiting.object.clone();
            let pod = waiting.pod.clone();
            // A pod that waited for its volumes held its place until now.
            let expected = self.unplace(&object.key).or_else(|| self.cluster.nomination_of(&object.key).cloned());
            let order = match self.choose(&object.key, &pod, expected) {
                Some(node) => self.assign(&object, &pod, &node),
                None => self.refuse(&object, &pod, now, date),
            };
            if let Some(order) = order {
                self.queue.hold(&object.key);
                orders.push(order);
            }
        }
        orders
    }

    fn choose(&mut self, key: &Key, pod: &SharedTemplate, expected: Option<SmolStr>) -> Option<SmolStr> {
        let cluster = &self.cluster;
        let plan = self.plans.get(pod, cluster, self.profile);
        if plan.rules.obstacle.is_some() || (plan.refusal.is_some() && expected.is_none()) {
            return None;
        }
        if let Some(node) = expected.and_then(|name| cluster.node(&name)).filter(|node| plan.fits(key, node, cluster)) {
            return Some(node.name.clone());
        }
        let nodes = cluster.nodes();
        let (passed, ahead) = nodes.split_at(self.cursor.checked_rem(nodes.len())?);
        let fitting = ahead.iter().chain(passed).filter(|node| plan.fits(key, node, cluster));
        let candidates: Vec<_> = fitting.take(self.profile.enough_of(nodes.len())).collect();
        self.cursor = candidates.last()?.index + 1;
        plan.best(&candidates).map(|node| node.name.clone())
    }

    /// Takes the place, and binds the pod to it, or first sees to the PVCs that waited for this choice.
    fn assign(&mut self, object: &Object, pod: &SharedTemplate, node: &SmolStr) -> Option<Order> {
        self.nominate(&object.key, pod, None);
        self.place(&object.key, pod, node);
        let pvcs = PodPvcs::of(pod, &self.cluster.snapshot).unwrap_or_default();
        let sources = self.cluster.node(node).and_then(|node| pvcs.sources_on(node).ok()).unwrap_or_default();
        if sources.is_empty() {
            return Some(Order::bind(object, node));
        }
        let steps: Vec<OrderStep> =
            sources.iter().filter_map(|source| source.request(node)).map(OrderStep::from).collect();
        self.queue.park(&object.key, ClusterChanges::STORAGE.with(ClusterChanges::NODE_SET), None);
        (!steps.is_empty()).then(|| Order::new(object, steps))
    }

    /// Parks the pod, says why, and makes room for it if that can be done.
    fn refuse(&mut self, object: &Object, pod: &SharedTemplate, now: Instant, date: Timestamp) -> Option<Order> {
        let key = &object.key;
        let plan = self.plans.get(pod, &self.cluster, self.profile);
        let is_typical = self.cluster.nomination_of(key).is_none();
        let (refusal, preemption) = match plan.refusal.clone().filter(|_| is_typical) {
            Some(refusal) => (refusal, None),
            None => preemption::explain(plan, key, &self.cluster),
        };
        if is_typical && preemption.is_none() {
            plan.refusal = Some(refusal.clone());
        }
        let nominated = preemption.as_ref().map(|preemption| &preemption.node);
        self.nominate(key, pod, nominated);

        let report = order::report(object, &refusal.message, nominated.map(SmolStr::as_str), date);
        let mut evictions = Vec::new();
        if let Some(Preemption { node, victims }) = &preemption {
            for victim in victims.iter().filter_map(|victim| self.cluster.snapshot.get(victim)) {
                evictions.extend(order::evict(victim, object, node, &self.name, date));
            }
        }
        let quiet_until = self.queue.get(key)?.quiet_until.filter(|until| *until > now);
        if evictions.is_empty() && (report.is_none() || quiet_until.is_some()) {
            self.queue.park(key, refusal.eased_by, report.and(quiet_until));
            return None;
        }
        self.queue.back_off(key, now);
        Some(Order::new(object, report.into_iter().chain(evictions).collect()))
    }

    /// Ends an order. The last snapshot observed must show all that the order did.
    pub fn settle(&mut self, ticket: Ticket, succeeded: bool, now: Instant) {
        let key = &ticket.pod;
        if self.queue.get(key).is_none_or(|waiting| waiting.object.meta.uid != ticket.uid) {
            return;
        }
        if succeeded && !ticket.binds {
            // The cluster may have changed while the pod was busy.
            self.queue.wake(key);
        } else {
            self.unplace(key);
            let alarm = self.queue.back_off(key, now);
            self.queue.park(key, ClusterChanges::default(), alarm);
        }
    }
}

#[cfg(test)]
mod tests;
