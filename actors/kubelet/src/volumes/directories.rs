//! The volumes of the built-in StorageClass: directories that the kubelet makes at their first use, keeps private, and reclaims.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolume;
use serde_json::json;
use troupe_bus::runner::{self, ReconcileRequest, Reconciler};
use troupe_bus::{ActorEnded, Runtime};
use troupe_model::storage::{DIRECTORY_UNMADE, is_directory_on};
use troupe_model::{Action, Delta, Event, Key, Object, Resource, Snapshot, Verb};

use super::{closing, kept};
use crate::Settings;
use crate::api::ApiWriter;
use crate::error::{At, Error, Result};
use crate::host::{self, Host, mounts};

/// In the data directory: where a node keeps them, unless their class names another place.
pub const VOLUMES_DIR: &str = "volumes";

/// The path in `volume`, if it is one of this node's directories. It must be named after the volume, so that no slip in
/// a PersistentVolume can have another directory removed.
fn stated_path(volume: &Object, settings: &Settings) -> Option<PathBuf> {
    let stated = PathBuf::from(volume.field(&["spec", "hostPath", "path"]).as_str()?);
    let is_ours = is_directory_on(volume, &settings.node_name)
        && stated.is_absolute()
        && host::name_of(&stated) == volume.key.name;
    is_ours.then_some(stated)
}

/// Where the directory of `volume` is now, if it is one of this node's. The stated path cannot be changed, so it stays
/// behind when the data directory is moved, or the volume is closed.
pub fn path(volume: &Object, settings: &Settings) -> Option<PathBuf> {
    let stated = stated_path(volume, settings)?;
    let here = settings.data_dir.join(VOLUMES_DIR).join(&volume.key.name);
    let closed = stated.is_symlink().then(|| closing::closed(&stated));
    Some([here].into_iter().chain(closed).find(|place| place.is_dir()).unwrap_or(stated))
}

fn is_unmade(volume: &Object) -> bool {
    !volume.field(&["metadata", "annotations", DIRECTORY_UNMADE]).is_null()
}

/// The work of making the directory of a `volume` that has never had one, and of recording that it has.
pub fn make(
    host: &Host,
    api: &Arc<dyn ApiWriter>,
    volume: &Arc<Object>,
    path: &Path,
) -> Option<impl Future<Output = Result<()>> + use<>> {
    is_unmade(volume).then_some(())?;
    let made = Action::patch(volume, json!({"metadata": {"annotations": {DIRECTORY_UNMADE: null}}})).at_any_revision();
    let api = api.clone();
    let path = path.to_owned();
    let cause = volume.revision;
    let restoring = restore(host, api.clone(), volume.clone(), path.clone());
    Some(async move {
        restoring.await?;
        host::blocking(move || make_durably(&path).at(path)).await?;
        api.send(made, Some(cause)).await?;
        Ok(())
    })
}

/// Gives a volume that a rewind has asked for the data of the one that was deleted.
fn restore(
    host: &Host,
    api: Arc<dyn ApiWriter>,
    volume: Arc<Object>,
    path: PathBuf,
) -> impl Future<Output = Result<()>> + use<> {
    let settings = host.settings.clone();
    async move {
        let lost =
            Event::warning(&volume, "VolumeNotRestored", "The deleted volume is no longer kept, so this one is empty");
        if !host::blocking(move || kept::restore(&settings, &volume, &path)).await? {
            api.notify(lost, None);
        }
        Ok(())
    }
}

/// Any user that a pod runs as can write in it. The directory above keeps the host's users out.
fn make_durably(path: &Path) -> io::Result<()> {
    if !path.exists() {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o777))?;
    }
    path.ancestors().try_for_each(host::sync)
}

/// An empty directory in its place would look to the pod like a new volume.
pub fn require(volume: &Object, path: &Path) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let remedy = "put it back, or make it by hand to start again with an empty volume";
    Err(Error::refused(format!(
        "the directory {} of PersistentVolume {:?} is missing: {remedy}",
        path.display(),
        volume.key.name
    )))
}

/// Fails if `volume` is one of this node's directories, and has been lost.
pub fn check(volume: &Object, settings: &Settings) -> Result<()> {
    path(volume, settings).filter(|_| !is_unmade(volume)).map_or(Ok(()), |path| require(volume, &path))
}

pub async fn reclaim(actor_runtime: Runtime, host: Arc<Host>, api: Arc<dyn ApiWriter>) -> Result<(), ActorEnded> {
    Err(runner::run(&actor_runtime, Arc::new(Reclaimer { host, api }), futures::stream::pending()).await)
}

fn is_disposable(volume: &Object) -> bool {
    volume.field(&["status", "phase"]) == "Released"
        && volume.field(&["spec", "persistentVolumeReclaimPolicy"]) == "Delete"
}

struct Reclaimer {
    host: Arc<Host>,
    api: Arc<dyn ApiWriter>,
}

impl Reconciler for Reclaimer {
    type Key = Key;
    type Error = Error;

    const CONCURRENCY: usize = 2;

    fn name(&self) -> &'static str {
        "kubelet_local_volumes"
    }

    fn watches(&self, resource: &Resource) -> bool {
        resource.is::<PersistentVolume>()
    }

    fn wakes(&self, delta: &Delta, _: &Snapshot) -> Vec<Key> {
        let is_ours = |volume: &&Arc<Object>| is_directory_on(volume, &self.host.settings.node_name);
        delta.after.iter().filter(is_ours).map(|volume| volume.key.clone()).collect()
    }

    async fn reconcile(&self, request: ReconcileRequest<Key>) -> Result<Option<Duration>> {
        let Self { host, api } = self;
        let Some(volume) = request.cluster.get(&request.key) else { return Ok(None) };
        let Some((stated, directory)) = stated_path(volume, &host.settings).zip(path(volume, &host.settings)) else {
            return Ok(None);
        };
        if !is_disposable(volume) {
            // Its first pod may come later than the end of the undo window.
            if is_unmade(volume) {
                restore(host, api.clone(), volume.clone(), directory.clone()).await?;
            }
            if !directory.starts_with(host.settings.data_dir.join(VOLUMES_DIR))
                && let Err(error) = host::blocking(move || closing::close(&directory).at(directory)).await
            {
                let message = format!("The host's other users can reach it until you chmod 700 its parent: {error}");
                api.notify(Event::warning(volume, "VolumeNotPrivate", message), request.cause);
            }
            return Ok(None);
        }
        // This fails if the cache is behind, and someone has since chosen to keep the data.
        api.send(Action::on(volume, Verb::Get), request.cause).await?;
        let link = Some(stated).filter(|stated| stated.is_symlink());
        let remove = {
            let host = host.clone();
            let volume = volume.clone();
            move || {
                kept::keep(&host.settings, &volume, &directory, Timestamp::now())?;
                link.iter().try_for_each(|link| mounts::remove_tree(link))
            }
        };
        host::blocking(remove).await.inspect_err(|error| {
            api.notify(Event::warning(volume, "VolumeFailedDelete", error.to_string()), request.cause);
        })?;
        if !volume.meta.is_deleting() {
            api.send(Action::delete(volume), request.cause).await?;
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use troupe_kinds::fixture;
    use troupe_model::storage::DIRECTORY_NODE;

    use super::*;

    #[test]
    fn only_a_directory_of_this_node_that_bears_the_volumes_name_is_ours() {
        let cases = [("a", "/data/v", true), ("b", "/data/v", false), ("a", "/data", false), ("a", "v", false)];
        let settings = Settings { node_name: "a".into(), ..crate::rig::settings(Path::new("/nowhere")) };
        for (node, directory, is_ours) in cases {
            let metadata = json!({"name": "v", "annotations": {DIRECTORY_NODE: node}});
            let spec = json!({"hostPath": {"path": directory}});
            let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec});
            assert_eq!(
                path(&fixture::put(&mut Snapshot::default(), volume), &settings).is_some(),
                is_ours,
                "{node} {directory}"
            );
        }
    }
}
