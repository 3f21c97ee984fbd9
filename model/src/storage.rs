//! The names by which the storage controllers and the kubelet hand volumes to each other.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Object, Resource};

pub const CSI_DRIVERS: Resource = Resource::fixed("storage.k8s.io", "csidrivers");
pub const CSI_NODES: Resource = Resource::fixed("storage.k8s.io", "csinodes");
pub const VOLUME_ATTACHMENTS: Resource = Resource::fixed("storage.k8s.io", "volumeattachments");

/// On a Node: where it keeps local directories, unless their class names another place.
pub const DIRECTORIES_PATH: &str = "troupe.io/folders-path";
/// On a PersistentVolume that is a local directory: the node whose kubelet makes the directory, and removes it again.
pub const DIRECTORY_NODE: &str = "troupe.io/folder-node";
/// On such a volume until that kubelet has made its directory. A directory that is missing without it has been lost.
pub const DIRECTORY_UNMADE: &str = "troupe.io/folder-unmade";
/// Below a class's `path`, the directory that holds its volumes, and that only root may enter.
pub const PRIVATE_DIRECTORY: &str = "troupe-volumes";

/// On a PVC: the node that its volume is to be made on.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// On a PVC that a rewind has made anew, and on its volume: the [`KeptVolume::lineage`] whose data it is to have.
pub const RESTORES: &str = "troupe.io/restores";
/// Where a kubelet lists its kept volumes with GET, and erases them with DELETE.
pub const KEPT_VOLUMES_PATH: &str = "keptVolumes";

/// A deleted local volume whose data its node still has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeptVolume {
    pub namespace: String,
    pub claim: String,
    /// The UID of the PVC that it was first made for. A later tenant of the same names does not know it.
    pub lineage: String,
    pub deleted_at: Timestamp,
}

/// Whether `volume` is a local directory on `node`.
pub fn is_directory_on(volume: &Object, node: &str) -> bool {
    volume.field(&["metadata", "annotations", DIRECTORY_NODE]) == node
}

/// How a Node's `volumesInUse` and `volumesAttached` name a CSI volume.
pub fn unique_name(driver: &str, handle: &str) -> String {
    format!("kubernetes.io/csi/{driver}^{handle}")
}
