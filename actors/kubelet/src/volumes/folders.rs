//! The volumes of the built-in StorageClass: folders that the kubelet makes at their first use, and reclaims.

use std::fs::{self, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::PersistentVolume;
use troupe_bus::Cache;
use troupe_bus::shell::{self, ActorEnded, Reconciler, Turn};
use troupe_model::storage::is_folder_on;
use troupe_model::{Action, Event, Key, Notice, Object, Resource, Snapshot, Verb};

use crate::error::{At, Error, Result};
use crate::host::{self, mounts};
use crate::kubelet::Kubelet;

/// The folder of `volume`, if it is one of this node's. It must be named after the volume, so that no slip in a
/// PersistentVolume can have another folder removed.
pub fn path(volume: &Object, node: &str) -> Option<PathBuf> {
    let path = PathBuf::from(volume.field(&["spec", "hostPath", "path"]).as_str()?);
    (is_folder_on(volume, node) && path.is_absolute() && host::name_of(&path) == volume.key.name).then_some(path)
}

/// Any user that a pod runs as can write in it. The folder above keeps the host's users out.
pub fn make(path: &Path) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o777))).at(path)
}

pub async fn reclaim(kubelet: Arc<Kubelet>, cache: Cache) -> Result<(), ActorEnded> {
    Err(shell::run(&cache, Arc::new(Reclaimer(kubelet)), futures::stream::pending()).await)
}

fn is_disposable(volume: &Object) -> bool {
    volume.field(&["status", "phase"]) == "Released"
        && volume.field(&["spec", "persistentVolumeReclaimPolicy"]) == "Delete"
}

struct Reclaimer(Arc<Kubelet>);

impl Reconciler for Reclaimer {
    type Key = Key;
    type Error = Error;

    const CONCURRENCY: usize = 2;

    fn watches(&self, resource: &Resource) -> bool {
        resource.is::<PersistentVolume>()
    }

    fn wakes(&self, event: &Event, _: &Snapshot) -> Vec<Key> {
        event.after.iter().filter(|volume| is_disposable(volume)).map(|volume| volume.key.clone()).collect()
    }

    async fn reconcile(&self, turn: Turn<Key>) -> Result<Option<Duration>> {
        let Kubelet { api, settings, .. } = &*self.0;
        let Some(volume) = turn.cluster.get(&turn.key).filter(|volume| is_disposable(volume)) else { return Ok(None) };
        let Some(folder) = path(volume, &settings.node_name) else { return Ok(None) };
        // This fails if the cache is behind, and someone has since chosen to keep the data.
        api.send(Action::on(volume, Verb::Get), turn.cause).await?;
        host::blocking(move || mounts::remove_tree(&folder)).await.inspect_err(|error| {
            api.notify(Notice::warning(volume, "VolumeFailedDelete", error.to_string()), turn.cause);
        })?;
        if !volume.meta.is_deleting() {
            api.send(Action::delete(volume), turn.cause).await?;
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use troupe_model::fixture;
    use troupe_model::storage::FOLDER_NODE;

    use super::*;

    #[test]
    fn only_a_folder_of_this_node_that_bears_the_volumes_name_is_ours() {
        let cases = [("a", "/data/v", true), ("b", "/data/v", false), ("a", "/data", false), ("a", "v", false)];
        for (node, folder, is_ours) in cases {
            let metadata = json!({"name": "v", "annotations": {FOLDER_NODE: node}});
            let spec = json!({"hostPath": {"path": folder}});
            let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec});
            assert_eq!(
                path(&fixture::put(&mut Snapshot::default(), volume), "a").is_some(),
                is_ours,
                "{node} {folder}"
            );
        }
    }
}
