//! A pod's PersistentVolumeClaims: which nodes can reach their volumes, and how those that wait for a pod get one.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, PodSpec, TopologySelectorTerm};
use k8s_openapi::api::storage::v1::{CSIDriver, CSIStorageCapacity, StorageClass};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;
use smol_str::{SmolStr, format_smolstr};
use troupe_model::meta::Uid;
use troupe_model::pod::{NodeFilter, amounts};
use troupe_model::selector::Requirement;
use troupe_model::storage::SELECTED_NODE;
use troupe_model::{Action, Object, Quantity, Selector, Snapshot, Typed};

use crate::node::Node;
use crate::template::Template;
use crate::topology::ZONE;
use crate::verdict::{ClusterChanges, Reason};

const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
const ZONE_LABELS: [&str; 2] = [ZONE, "topology.kubernetes.io/region"];

const UNBOUND: Reason = Reason::fixed("pod has unbound immediate PersistentVolumeClaims", ClusterChanges::STORAGE);

#[derive(Debug, PartialEq, Hash)]
pub struct PvcName {
    pub name: SmolStr,
    /// For an ephemeral volume, the pod that must own the PVC.
    owner: Option<Uid>,
}

impl PvcName {
    pub fn all_of(pod: &Object, spec: &PodSpec) -> Vec<Self> {
        let mut pvcs = Vec::new();
        for volume in spec.volumes.iter().flatten() {
            let pvc = match (&volume.persistent_volume_claim, &volume.ephemeral) {
                (Some(source), _) => Self { name: (&source.claim_name).into(), owner: None },
                (None, Some(_)) => Self {
                    name: format_smolstr!("{}-{}", pod.key.name, volume.name),
                    owner: Some(pod.meta.uid.clone()),
                },
                (None, None) => continue,
            };
            if !pvcs.contains(&pvc) {
                pvcs.push(pvc);
            }
        }
        pvcs
    }
}

fn obstacle(text: impl ToString) -> Reason {
    Reason::new(text.to_string(), ClusterChanges::STORAGE)
}

fn find<'a, K: Typed>(snapshot: &'a Snapshot, namespace: &str, name: &str) -> Result<(&'a Arc<Object>, &'a K), Reason> {
    let missing = || obstacle(format_args!("{} {name:?} not found", K::KIND.to_lowercase()));
    let object = snapshot.find::<K>(namespace, name).ok_or_else(missing)?;
    Ok((object, object.decoded().map_err(obstacle)?))
}

fn annotation<'a>(metadata: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(name).map(String::as_str)
}

pub struct BoundVolume {
    object: Arc<Object>,
    nodes: NodeFilter,
}

impl BoundVolume {
    fn new(object: &Arc<Object>, volume: &PersistentVolume) -> Self {
        let required = volume.spec.as_ref().and_then(|spec| spec.node_affinity.as_ref()?.required.as_ref());
        Self { object: object.clone(), nodes: required.map(NodeFilter::from).unwrap_or_default() }
    }

    fn reaches(&self, node: &Node) -> bool {
        self.nodes.matches(&node.name, &node.offer.labels)
    }

    /// A volume may name its zones in a label, with `__` between them. A node that is in no zone can use any.
    fn shares_zone_with(&self, node: &Node) -> bool {
        let listed = |name: &str| {
            let zones = self.object.meta.labels.get(name);
            zones.is_none_or(|zones| zones.split("__").any(|zone| node.offer.labels.get(name) == Some(zone)))
        };
        ZONE_LABELS.iter().all(|name| node.offer.labels.get(name).is_none()) || ZONE_LABELS.into_iter().all(listed)
    }
}

/// A PVC that is bound only once its first pod has a node.
pub struct UnboundPvc {
    pvc: Arc<Object>,
    selected_node: Option<SmolStr>,
    /// The volume that is set aside for it, or else all that would do, smallest first.
    volumes: Vec<BoundVolume>,
    reserved: bool,
    /// Where a new volume can be made: on a node that one of these selects.
    provisioned_on: Vec<Selector>,
    /// Where there is room for it, if its driver tells.
    room_on: Option<Vec<Selector>>,
}

impl UnboundPvc {
    fn new(object: &Arc<Object>, pvc: &PersistentVolumeClaim, class: &StorageClass, snapshot: &Snapshot) -> Self {
        let volumes = || snapshot.all::<PersistentVolume>(None).filter_map(|it| Some((it, it.decoded().ok()?)));
        let reserved = volumes().find(|(_, volume)| is_reserved_for(volume, object));
        let mut suitable: Vec<_> = match reserved {
            Some(reserved) => vec![reserved],
            None => volumes().filter(|(_, volume)| suits(volume, pvc) == Some(true)).collect(),
        };
        suitable.sort_by_cached_key(|(_, volume)| capacity(volume));
        let provisioned_on = match class.allowed_topologies.as_deref() {
            _ if class.provisioner == NO_PROVISIONER || reserved.is_some() => Vec::new(),
            None | Some([]) => vec![Selector::default()],
            Some(terms) => terms.iter().map(topology).filter(|selector| !selector.is_empty()).collect(),
        };
        Self {
            pvc: object.clone(),
            selected_node: annotation(&pvc.metadata, SELECTED_NODE).map(Into::into),
            volumes: suitable.into_iter().map(|(object, volume)| BoundVolume::new(object, volume)).collect(),
            reserved: reserved.is_some(),
            provisioned_on,
            room_on: room_for(pvc, class, snapshot),
        }
    }

    fn has_room_on(&self, node: &Node) -> bool {
        self.room_on.as_ref().is_none_or(|places| places.iter().any(|place| place.matches(&node.offer.labels)))
    }
}

/// The topologies in which the class's driver could make the PVC's volume. `None` if it publishes no capacity.
fn room_for(pvc: &PersistentVolumeClaim, class: &StorageClass, snapshot: &Snapshot) -> Option<Vec<Selector>> {
    let (_, driver) = find::<CSIDriver>(snapshot, "", &class.provisioner).ok()?;
    let size = request(pvc).filter(|_| driver.spec.storage_capacity == Some(true))?;
    let has_room = |it: &&CSIStorageCapacity| {
        let largest = it.maximum_volume_size.as_ref().or(it.capacity.as_ref());
        class.metadata.name.as_ref() == Some(&it.storage_class_name) && largest.map(Quantity::of) >= Some(size)
    };
    let published = snapshot.all::<CSIStorageCapacity>(None).filter_map(|it| it.decoded().ok());
    Some(published.filter(has_room).filter_map(|it| it.node_topology.as_ref()).map(Selector::from).collect())
}

fn request(pvc: &PersistentVolumeClaim) -> Option<Quantity> {
    amounts(pvc.spec.as_ref()?.resources.as_ref()?.requests.as_ref()).remove("storage")
}

fn topology(term: &TopologySelectorTerm) -> Selector {
    let expressions = term.match_label_expressions.iter().flatten();
    expressions.map(|expression| Requirement::expression(&expression.key, "In", &expression.values)).collect()
}

fn capacity(volume: &PersistentVolume) -> Option<Quantity> {
    amounts(volume.spec.as_ref()?.capacity.as_ref()).remove("storage")
}

fn is_reserved_for(volume: &PersistentVolume, pvc: &Object) -> bool {
    volume.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref()).is_some_and(|held| {
        (held.namespace.as_deref(), held.name.as_deref()) == (Some(&pvc.key.namespace), Some(&pvc.key.name))
            && held.uid.as_ref().is_none_or(|uid| uid.is_empty() || *uid == pvc.meta.uid)
    })
}

/// Whether the volume is free, and is all that the PVC asks for. `None` if either lacks a part that would tell.
fn suits(volume: &PersistentVolume, pvc: &PersistentVolumeClaim) -> Option<bool> {
    let offered = volume.spec.as_ref()?;
    let wanted = pvc.spec.as_ref()?;
    let modes = offered.access_modes.as_ref()?;
    let is_block = |mode: &Option<String>| mode.as_deref() == Some("Block");
    Some(
        volume.status.as_ref()?.phase.as_deref() == Some("Available")
            && volume.metadata.deletion_timestamp.is_none()
            && offered.claim_ref.is_none()
            && offered.storage_class_name == wanted.storage_class_name
            && offered.volume_attributes_class_name == wanted.volume_attributes_class_name
            && is_block(&offered.volume_mode) == is_block(&wanted.volume_mode)
            && wanted.access_modes.iter().flatten().all(|mode| modes.contains(mode))
            && wanted.selector.as_ref().is_none_or(|it| Selector::from(it).matches(&volume.metadata.labels))
            && capacity(volume) >= request(pvc),
    )
}

/// Where a waiting PVC's volume is to come from.
pub enum VolumeSupply<'a> {
    Existing(&'a UnboundPvc, &'a BoundVolume),
    Provisioner(&'a UnboundPvc),
}

impl VolumeSupply<'_> {
    /// The write that sets the PVC's binding off, unless that has been done.
    pub fn request(&self, node: &str) -> Option<Action> {
        match self {
            Self::Existing(UnboundPvc { reserved: false, pvc, .. }, volume) => {
                let held = json!({
                    "apiVersion": "v1", "kind": "PersistentVolumeClaim",
                    "namespace": pvc.key.namespace, "name": pvc.key.name, "uid": pvc.meta.uid,
                });
                let patch =
                    json!({"metadata": {"annotations": {BOUND_BY_CONTROLLER: "yes"}}, "spec": {"claimRef": held}});
                Some(Action::patch(&volume.object, patch))
            }
            Self::Provisioner(UnboundPvc { selected_node: None, pvc, .. }) => {
                Some(Action::patch(pvc, json!({"metadata": {"annotations": {SELECTED_NODE: node}}})))
            }
            _ => None,
        }
    }
}

/// Why a node cannot have a pod's volumes.
pub enum Unusable<'a> {
    OutOfReach { volume: &'a str },
    WrongZone { volume: &'a str },
    NoVolume { pvc: &'a str },
    NoRoom { pvc: &'a str },
}

#[derive(Default)]
pub struct PodPvcs {
    bound: Vec<BoundVolume>,
    waiting: Vec<UnboundPvc>,
}

impl PodPvcs {
    /// The pod's PVCs, or why no node can serve them yet.
    pub fn of(pod: &Template, snapshot: &Snapshot) -> Result<Self, Reason> {
        let mut pvcs = Self::default();
        for PvcName { name, owner } in &pod.pvcs {
            let (object, pvc) = find::<PersistentVolumeClaim>(snapshot, &pod.namespace, name)?;
            if object.meta.is_deleting() {
                return Err(obstacle(format_args!("persistentvolumeclaim {name:?} is being deleted")));
            }
            if owner.is_some() && owner.as_ref() != object.meta.controller().map(|controller| &controller.uid) {
                return Err(obstacle(format_args!("persistentvolumeclaim {name:?} was not created for this pod")));
            }
            let spec = pvc.spec.as_ref().ok_or(UNBOUND)?;
            let phase = pvc.status.as_ref().and_then(|status| status.phase.as_deref());
            match spec.volume_name.as_deref().filter(|volume| !volume.is_empty()) {
                Some(volume) if matches!(phase, Some("Bound" | "Lost")) => {
                    let (object, volume) = find(snapshot, "", volume)?;
                    pvcs.bound.push(BoundVolume::new(object, volume));
                }
                Some(_) => return Err(UNBOUND),
                None => {
                    let class = spec.storage_class_name.as_deref().unwrap_or_default();
                    let class = find::<StorageClass>(snapshot, "", class).map_err(|_| UNBOUND)?.1;
                    if class.volume_binding_mode.as_deref() != Some("WaitForFirstConsumer") {
                        return Err(UNBOUND);
                    }
                    pvcs.waiting.push(UnboundPvc::new(object, pvc, class, snapshot));
                }
            }
        }
        // Claims with fewer volumes to choose from choose first.
        pvcs.waiting.sort_by_key(|waiting| waiting.volumes.len());
        Ok(pvcs)
    }

    /// A source for each waiting PVC if the pod ran on `node`, or why it cannot.
    pub fn sources_on(&self, node: &Node) -> Result<Vec<VolumeSupply<'_>>, Unusable<'_>> {
        if let Some(volume) = self.bound.iter().find(|volume| !volume.reaches(node)) {
            return Err(Unusable::OutOfReach { volume: &volume.object.key.name });
        }
        if let Some(volume) = self.bound.iter().find(|volume| !volume.shares_zone_with(node)) {
            return Err(Unusable::WrongZone { volume: &volume.object.key.name });
        }
        let mut sources = Vec::new();
        for waiting in &self.waiting {
            let taken = |volume: &BoundVolume| {
                sources
                    .iter()
                    .any(|source| matches!(source, VolumeSupply::Existing(_, it) if it.object == volume.object))
            };
            let existing = waiting.volumes.iter().find(|volume| volume.reaches(node) && !taken(volume));
            let provisionable = waiting.provisioned_on.iter().any(|selector| selector.matches(&node.offer.labels));
            sources.push(match (&waiting.selected_node, existing) {
                (Some(selected), _) if *selected == node.name => VolumeSupply::Provisioner(waiting),
                (None, Some(volume)) => VolumeSupply::Existing(waiting, volume),
                (None, None) if provisionable && waiting.has_room_on(node) => VolumeSupply::Provisioner(waiting),
                (None, None) if provisionable => return Err(Unusable::NoRoom { pvc: &waiting.pvc.key.name }),
                _ => return Err(Unusable::NoVolume { pvc: &waiting.pvc.key.name }),
            });
        }
        Ok(sources)
    }
}
