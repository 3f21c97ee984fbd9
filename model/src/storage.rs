//! The names by which the storage controllers and the kubelet hand volumes to each other.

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

/// Whether `volume` is a local directory on `node`.
pub fn is_directory_on(volume: &Object, node: &str) -> bool {
    volume.field(&["metadata", "annotations", DIRECTORY_NODE]) == node
}

/// How a Node's `volumesInUse` and `volumesAttached` name a CSI volume.
pub fn unique_name(driver: &str, handle: &str) -> String {
    format!("kubernetes.io/csi/{driver}^{handle}")
}
