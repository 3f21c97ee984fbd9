//! A node takes no more of a CSI driver's volumes than its CSINode says. A volume that pods share counts once.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::{CSINode, StorageClass, VolumeAttachment};
use smol_str::SmolStr;
use troupe_model::{Key, Snapshot, Typed};

use super::{Filter, PluginContext, Rules};
use crate::node::Node;
use crate::template::Template;
use crate::verdict::{ClusterChanges, Fit, Reason};

const TOO_MANY: Reason =
    Reason::fixed("node(s) exceed max volume count", ClusterChanges::POD_LEFT.with(ClusterChanges::STORAGE));

pub fn prepare(context: &PluginContext, rules: &mut Rules) {
    let snapshot = &context.cluster.snapshot;
    let mut wanted = BTreeMap::<SmolStr, BTreeSet<Volume>>::new();
    for volume in volumes_of(context.pod, snapshot) {
        wanted.entry(volume.driver.clone()).or_default().insert(volume);
    }
    if !wanted.is_empty() {
        rules.filter(VolumeLimits { wanted, attached: attached(snapshot), snapshot: snapshot.clone() });
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Volume {
    driver: SmolStr,
    identity: Identity,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    Handle(SmolStr),
    /// It is yet to be made, for this PVC.
    Pvc(Key),
}

fn find<'a, K: Typed>(snapshot: &'a Snapshot, namespace: &str, name: &str) -> Option<&'a K> {
    snapshot.find::<K>(namespace, name)?.decoded().ok()
}

impl Volume {
    fn named(name: &str, snapshot: &Snapshot) -> Option<Self> {
        let source = find::<PersistentVolume>(snapshot, "", name)?.spec.as_ref()?.csi.as_ref()?;
        Some(Self { driver: (&source.driver).into(), identity: Identity::Handle((&source.volume_handle).into()) })
    }

    fn of_pvc(namespace: &str, name: &str, snapshot: &Snapshot) -> Option<Self> {
        let spec = find::<PersistentVolumeClaim>(snapshot, namespace, name)?.spec.as_ref()?;
        if let Some(volume) = spec.volume_name.as_deref().filter(|volume| !volume.is_empty()) {
            return Self::named(volume, snapshot);
        }
        let class = find::<StorageClass>(snapshot, "", spec.storage_class_name.as_deref()?)?;
        let identity = Identity::Pvc(Key::of::<PersistentVolumeClaim>(namespace, name));
        Some(Self { driver: (&class.provisioner).into(), identity })
    }
}

fn volumes_of(pod: &Template, snapshot: &Snapshot) -> impl Iterator<Item = Volume> {
    pod.pvcs.iter().filter_map(|pvc| Volume::of_pvc(&pod.namespace, &pvc.name, snapshot))
}

/// By node. A volume holds its place until it is detached, which is some time after its pod has gone.
fn attached(snapshot: &Snapshot) -> HashMap<SmolStr, Vec<Volume>> {
    let mut by_node = HashMap::<_, Vec<_>>::new();
    for VolumeAttachment { spec, .. } in snapshot.all::<VolumeAttachment>(None).filter_map(|it| it.decoded().ok()) {
        let volume = spec.source.persistent_volume_name.as_deref().and_then(|name| Volume::named(name, snapshot));
        by_node.entry((&spec.node_name).into()).or_default().extend(volume);
    }
    by_node
}

struct VolumeLimits {
    /// By driver.
    wanted: BTreeMap<SmolStr, BTreeSet<Volume>>,
    attached: HashMap<SmolStr, Vec<Volume>>,
    snapshot: Snapshot,
}

impl VolumeLimits {
    /// The drivers whose limits the pod would pass, with those limits.
    fn exceeded_on(&self, node: &Node) -> impl Iterator<Item = (&str, usize)> {
        let drivers = find::<CSINode>(&self.snapshot, "", &node.name).into_iter().flat_map(|it| &it.spec.drivers);
        drivers.filter_map(|driver| {
            let wanted = self.wanted.get(driver.name.as_str())?;
            let limit = usize::try_from(driver.allocatable.as_ref()?.count?).ok()?;
            let of_pods = node.load.pods.values().flat_map(|pod| volumes_of(pod, &self.snapshot));
            let attached = self.attached.get(&node.name).into_iter().flatten().cloned();
            let held: BTreeSet<_> = of_pods.chain(attached).filter(|volume| volume.driver == driver.name).collect();
            let new = wanted.difference(&held).count();
            (new > 0 && held.len() + new > limit).then_some((driver.name.as_str(), limit))
        })
    }
}

impl Filter for VolumeLimits {
    fn check(&self, node: &Node) -> Fit {
        if self.exceeded_on(node).next().is_some() { Fit::AfterPreemption(TOO_MANY) } else { Fit::Yes }
    }

    fn details(&self, node: &Node) -> Vec<String> {
        let describe = |(driver, limit)| format!("would pass its limit of {limit} for volumes of the driver {driver}");
        self.exceeded_on(node).map(describe).collect()
    }
}
