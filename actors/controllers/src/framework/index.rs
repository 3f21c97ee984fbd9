//! What controllers would otherwise scan for. It follows the snapshots, at a cost in proportion to what changed.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use smol_str::SmolStr;
use troupe_model::node::NODE_LEASE_NAMESPACE;
use troupe_model::pod::Pod;
use troupe_model::selector::Operator;
use troupe_model::storage::VOLUME_ATTACHMENTS;
use troupe_model::{Delta, Json, Key, Object, Resource, Selector, Snapshot, Typed, condition, time};

use super::{SeenPod, pods};

/// Something that pods, or VolumeAttachments, can be found by.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Facet {
    Label { namespace: SmolStr, name: SmolStr, value: SmolStr },
    Uncontrolled { namespace: SmolStr },
    Node(SmolStr),
    Pvc { namespace: SmolStr, name: SmolStr },
    AttachedVolume(SmolStr),
    AttachedNode(SmolStr),
}

/// Namespaces and names.
type Members = OrdSet<(SmolStr, SmolStr)>;

/// A node's latest unbroken run of heartbeats, by this process's clock: a node's own is not trusted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pulse {
    pub since: Timestamp,
    pub last: Timestamp,
}

/// Cheap to copy, like the snapshot that it describes.
#[derive(Clone)]
pub struct Index {
    cluster: Snapshot,
    members: OrdMap<Facet, Members>,
    pulses: OrdMap<SmolStr, Pulse>,
    /// A longer wait between two heartbeats starts a new run of them.
    longest_pause_seconds: i64,
    presumed: Option<PresumedPulses>,
}

/// Stands in for the heartbeats that a fork of the cluster does not get.
#[derive(Clone, Default)]
struct PresumedPulses {
    now: Timestamp,
    silenced: OrdSet<SmolStr>,
}

impl Index {
    pub fn new(node_grace_seconds: i64) -> Self {
        let longest_pause_seconds = node_grace_seconds / 2;
        Self {
            cluster: Snapshot::default(),
            members: OrdMap::new(),
            pulses: OrdMap::new(),
            longest_pause_seconds,
            presumed: None,
        }
    }

    pub fn without_heartbeats(&self) -> Self {
        Self { presumed: Some(PresumedPulses::default()), ..self.clone() }
    }

    pub fn silence(&mut self, node: &str) {
        self.presumed.get_or_insert_default().silenced.insert(node.into());
    }

    pub fn cluster(&self) -> &Snapshot {
        &self.cluster
    }

    /// Moves on to `cluster`, first seen at `now`, unless it is already past it.
    pub fn advance(&mut self, cluster: &Snapshot, now: Timestamp) -> &Self {
        self.presumed.iter_mut().for_each(|presumed| presumed.now = now);
        if cluster.revision() > self.cluster.revision() {
            let is_filed = |resource: &Resource| resource.is::<Pod>() || *resource == VOLUME_ATTACHMENTS;
            let wanted = |resource: &Resource| is_filed(resource) || resource.is::<Lease>() || resource.is::<Node>();
            for delta in cluster.changes_since(&self.cluster, wanted) {
                if is_filed(&delta.key.resource) { self.file(&delta) } else { self.take_pulse(&delta, cluster, now) }
            }
            self.cluster = cluster.clone();
        }
        self
    }

    pub fn pulse(&self, node: &str) -> Option<Pulse> {
        let is_heard = |node: &Arc<Object>| condition::find(&node.field(&["status"]), "Ready")["status"] != "Unknown";
        let presumed = self.presumed.as_ref().filter(|presumed| !presumed.silenced.contains(node));
        match presumed.filter(|_| self.cluster.find::<Node>("", node).is_some_and(is_heard)) {
            Some(presumed) => Some(Pulse { since: Timestamp::UNIX_EPOCH, last: presumed.now }),
            None => self.pulses.get(node).copied(),
        }
    }

    pub fn pods_on<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a Object> + use<'a> {
        self.resolve(Pod::RESOURCE, self.members.get(&Facet::Node(node.into())))
    }

    pub fn uncontrolled_pods<'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a Object> + use<'a> {
        self.resolve(Pod::RESOURCE, self.members.get(&Facet::Uncontrolled { namespace: namespace.into() }))
    }

    pub fn pods_using<'a>(&'a self, pvc: &Key) -> impl Iterator<Item = &'a Object> + use<'a> {
        let facet = Facet::Pvc { namespace: pvc.namespace.clone(), name: pvc.name.clone() };
        self.resolve(Pod::RESOURCE, self.members.get(&facet))
    }

    pub fn attachments_of<'a>(&'a self, volume: &str) -> impl Iterator<Item = &'a Object> + use<'a> {
        self.resolve(VOLUME_ATTACHMENTS, self.members.get(&Facet::AttachedVolume(volume.into())))
    }

    pub fn attachments_on<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a Object> + use<'a> {
        self.resolve(VOLUME_ATTACHMENTS, self.members.get(&Facet::AttachedNode(node.into())))
    }

    /// Looks only at the pods that have the rarest of the selector's plain labels.
    pub fn pods_matching(&self, namespace: &str, selector: &Selector) -> Vec<&Object> {
        let plain = selector.requirements().iter().filter(|required| required.operator == Operator::Equals);
        let candidates = plain.filter_map(|required| {
            let name = required.key.clone();
            let value = required.values.first()?.clone();
            Some(self.members.get(&Facet::Label { namespace: namespace.into(), name, value }))
        });
        let matches = |pod: &&Object| selector.matches(&pod.meta.labels);
        match candidates.min_by_key(|pods| pods.map_or(0, OrdSet::len)) {
            Some(rarest) => self.resolve(Pod::RESOURCE, rarest).filter(matches).collect(),
            None => self.cluster.all::<Pod>(Some(namespace)).map(|pod| &**pod).filter(matches).collect(),
        }
    }

    fn resolve<'a>(&'a self, of: Resource, members: Option<&'a Members>) -> impl Iterator<Item = &'a Object> + use<'a> {
        let keys = members.into_iter().flatten().map(move |(namespace, name)| of.key(namespace, name));
        keys.filter_map(|key| self.cluster.get(&key)).map(|found| &**found)
    }

    fn file(&mut self, delta: &Delta) {
        let [before, after] = [&delta.before, &delta.after].map(|side| side.as_deref().map(facets).unwrap_or_default());
        let entry = (delta.key.namespace.clone(), delta.key.name.clone());
        for facet in before.iter().filter(|facet| !after.contains(facet)) {
            if let Some(members) = self.members.get_mut(facet) {
                members.remove(&entry);
                if members.is_empty() {
                    self.members.remove(facet);
                }
            }
        }
        for facet in after.into_iter().filter(|facet| !before.contains(facet)) {
            self.members.entry(facet).or_default().insert(entry.clone());
        }
    }

    fn take_pulse(&mut self, delta: &Delta, cluster: &Snapshot, now: Timestamp) {
        let node = &delta.key.name;
        if cluster.find::<Node>("", node).is_none() {
            self.pulses.remove(node);
        } else if is_heartbeat(delta) {
            let unbroken = self.pulse(node).filter(|pulse| now <= time::after(pulse.last, self.longest_pause_seconds));
            self.pulses.insert(node.clone(), Pulse { since: unbroken.map_or(now, |pulse| pulse.since), last: now });
        }
    }
}

/// A node shows that it is alive by registering, by renewing its lease, and by reporting its conditions.
fn is_heartbeat(delta: &Delta) -> bool {
    let Some(after) = &delta.after else { return false };
    if delta.key.is::<Lease>() {
        return delta.key.namespace == NODE_LEASE_NAMESPACE;
    }
    let reported = |node: &Object| {
        let conditions = node.decoded::<Node>().ok()?.status.as_ref()?.conditions.as_ref()?;
        let ready = conditions.iter().find(|condition| condition.type_ == "Ready" && condition.status != "Unknown")?;
        Some(ready.last_heartbeat_time.as_ref()?.0)
    };
    delta.before.as_ref().is_none_or(|before| {
        before.meta.uid != after.meta.uid || reported(after).is_some_and(|at| reported(before) != Some(at))
    })
}

fn facets(object: &Object) -> Vec<Facet> {
    if !object.key.is::<Pod>() {
        let spec = object.field(&["spec"]);
        let volume = spec["source"]["persistentVolumeName"].text().into();
        return vec![Facet::AttachedVolume(volume), Facet::AttachedNode(spec["nodeName"].text().into())];
    }
    let namespace = || object.key.namespace.clone();
    let pod = SeenPod::of(object).ok();
    let labels = object.meta.labels.iter();
    let labels =
        labels.map(|(name, value)| Facet::Label { namespace: namespace(), name: name.into(), value: value.into() });
    let uncontrolled = object.meta.controller().is_none().then(|| Facet::Uncontrolled { namespace: namespace() });
    let node = pod.and_then(SeenPod::node).map(|node| Facet::Node(node.into()));
    let pvcs = pod.into_iter().flat_map(pods::pvcs);
    let pvcs = pvcs.map(|(name, _)| Facet::Pvc { namespace: namespace(), name: name.into() });
    labels.chain(uncontrolled).chain(node).chain(pvcs).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;
    use troupe_kinds::fixture;

    use super::*;
    use crate::framework::check::{object, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn lookups_agree_with_a_scan(writes in prop::collection::vec((0..8u8, prop::option::of((0..3u8, 0..3u8)), any::<bool>()), 0..40)) {
            let mut cluster = Snapshot::default();
            let mut index = Index::new(50);
            for (name, placed, seen) in writes {
                let name = name.to_string();
                match placed {
                    None => drop(cluster.apply(Key::of::<Pod>("default", &name), cluster.revision().next(), None)),
                    Some((app, node)) => drop(fixture::put(&mut cluster, object("Pod", &name, json!({
                        "metadata": {"labels": {"app": app.to_string()}}, "spec": {"nodeName": node.to_string()},
                    })))),
                }
                if seen {
                    index.advance(&cluster, Timestamp::UNIX_EPOCH);
                    let scan = |path: &[&str]| -> Vec<&Object> {
                        cluster.all::<Pod>(None).map(|pod| &**pod).filter(|pod| pod.field(path) == "1").collect()
                    };
                    let selector = Selector::from_labels([("app", "1")]);
                    prop_assert_eq!(index.pods_matching("default", &selector), scan(&["metadata", "labels", "app"]));
                    prop_assert_eq!(index.pods_on("1").collect::<Vec<_>>(), scan(&["spec", "nodeName"]));
                    prop_assert_eq!(index.uncontrolled_pods("default").count(), cluster.count(&Key::of::<Pod>("", "").resource));
                }
            }
        }
    }
}
