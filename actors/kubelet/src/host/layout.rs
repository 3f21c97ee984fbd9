//! Where a pod's files are. Everything is keyed by UID, so a pod never inherits from another of the same name.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use troupe_model::Object;
use troupe_model::meta::Uid;

use super::log_links::LogLinks;
use super::{entries, mounts, name_of};
use crate::Settings;
use crate::error::{At, Result};

#[derive(Clone)]
pub struct Layout {
    pub home: PathBuf,
    logs: PathBuf,
    /// Where an earlier Troupe kept logs. The pods that it started go on writing there.
    former_logs: PathBuf,
    pub log_links: LogLinks,
    /// What plugins share with the kubelet. Their manifests mount it from the host, so it is not in the data directory.
    plugins: PathBuf,
}

impl Layout {
    pub fn new(settings: &Settings) -> Self {
        let home = settings.data_dir.join("kubelet");
        Self {
            logs: settings.tuning.pod_logs_dir.clone(),
            former_logs: home.join("logs"),
            log_links: LogLinks(settings.tuning.container_logs_dir.clone()),
            plugins: settings.tuning.plugin_dir.clone(),
            home,
        }
    }

    /// Makes the directories that the host's other users are to be kept out of.
    pub fn create(&self) -> Result<()> {
        [(&self.home, 0o700), (&self.logs, 0o750), (&self.log_links.0, 0o750)].into_iter().try_for_each(
            |(directory, mode)| std::fs::DirBuilder::new().recursive(true).mode(mode).create(directory).at(directory),
        )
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
        let name = format!("{}_{name}_{}", pod.key.namespace, pod.meta.uid);
        Some(self.former_logs.join(&name)).filter(|former| former.exists()).unwrap_or_else(|| self.logs.join(name))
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
        let mut logs = [entries(&self.logs)?, entries(&self.former_logs)?].concat();
        logs.retain(|directory| name_of(directory).rsplit('_').next() == Some(uid));
        logs.iter().try_for_each(|directory| self.log_links.remove(directory))?;
        logs.into_iter().chain([self.pod(uid)]).try_for_each(|directory| mounts::remove_tree(&directory))
    }
}
