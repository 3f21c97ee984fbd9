//! Where a pod's files are. Everything is keyed by UID, so a pod never inherits from another of the same name.

use std::path::{Path, PathBuf};

use troupe_model::Object;
use troupe_model::meta::Uid;

use super::{entries, mounts, name_of};
use crate::Settings;
use crate::error::Result;

#[derive(Clone)]
pub struct Layout {
    pub home: PathBuf,
    logs: PathBuf,
    /// What plugins share with the kubelet. Their manifests mount it from the host, so it is not in the data directory.
    plugins: PathBuf,
}

impl Layout {
    pub fn new(settings: &Settings) -> Self {
        let home = settings.data_dir.join("kubelet");
        let logs = settings.tuning.pod_logs_dir.clone().unwrap_or_else(|| home.join("logs"));
        Self { home, logs, plugins: settings.tuning.plugin_dir.clone() }
    }

    /// A directory on the disk that holds the images. That of another runtime is taken to be the kubelet's own.
    pub fn images(&self) -> PathBuf {
        Some(self.home.with_file_name("containerd"))
            .filter(|directory| directory.exists())
            .unwrap_or_else(|| self.home.clone())
    }

    pub fn device_plugins(&self) -> PathBuf {
        self.plugins.join("device-plugins")
    }

    pub fn plugin_registry(&self) -> PathBuf {
        self.plugins.join("plugins_registry")
    }

    /// Every directory that the kubelet makes for plugins, each before the one that it is in.
    pub fn plugin_directories(&self) -> [PathBuf; 5] {
        let [plugins, pods] = ["plugins", "pods"].map(|name| self.plugins.join(name));
        [self.device_plugins(), self.plugin_registry(), plugins, pods, self.plugins.clone()]
    }

    /// Where a driver mounts a volume for the node.
    pub fn csi_staging(&self, driver: &str, digest: &str) -> PathBuf {
        self.plugins.join(format!("plugins/kubernetes.io/csi/{driver}/{digest}/globalmount"))
    }

    /// Where a driver mounts a volume for a pod. `volume` names the PersistentVolume, or an inline one in the pod.
    pub fn csi_target(&self, uid: &str, volume: &str) -> PathBuf {
        self.plugins.join(format!("pods/{uid}/volumes/kubernetes.io~csi/{volume}/mount"))
    }

    pub fn pod(&self, uid: &str) -> PathBuf {
        self.home.join("pods").join(uid)
    }

    pub fn volumes(&self, uid: &str) -> PathBuf {
        self.pod(uid).join("volumes")
    }

    /// Holds the bind mounts of `subPath`.
    pub fn sub_paths(&self, uid: &str) -> PathBuf {
        self.pod(uid).join("sub-paths")
    }

    pub fn termination_message(&self, uid: &str, container: &str, attempt: u32) -> PathBuf {
        self.pod(uid).join("messages").join(format!("{container}.{attempt}"))
    }

    /// `NAMESPACE_NAME_UID`, which is what log collectors parse.
    pub fn logs(&self, pod: &Object) -> PathBuf {
        const MAX_NAME_LENGTH: usize = 150;
        let name = &pod.key.name[..pod.key.name.floor_char_boundary(MAX_NAME_LENGTH)];
        self.logs.join(format!("{}_{name}_{}", pod.key.namespace, pod.meta.uid))
    }

    /// The log of one run, below [`Self::logs`].
    pub fn log_name(container: &str, attempt: u32) -> PathBuf {
        Path::new(container).join(format!("{attempt}.log"))
    }

    /// The pods that have files here.
    pub fn pods(&self) -> Result<Vec<Uid>> {
        Ok(entries(&self.home.join("pods"))?.iter().map(|directory| name_of(directory).into()).collect())
    }

    /// The pod's own directory goes last: while it is there, the pod is known to have left something.
    pub fn remove_pod(&self, uid: &str) -> Result<()> {
        let logs =
            entries(&self.logs)?.into_iter().filter(|directory| name_of(directory).rsplit('_').next() == Some(uid));
        logs.chain([self.pod(uid)]).try_for_each(|directory| mounts::remove_tree(&directory))
    }
}
