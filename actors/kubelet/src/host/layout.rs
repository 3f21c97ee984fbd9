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
}

impl Layout {
    pub fn new(settings: &Settings) -> Self {
        let home = settings.data_dir.join("kubelet");
        Self { logs: settings.tuning.pod_logs_dir.clone().unwrap_or_else(|| home.join("logs")), home }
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
        const LONGEST_NAME: usize = 150;
        let name = &pod.key.name[..pod.key.name.floor_char_boundary(LONGEST_NAME)];
        self.logs.join(format!("{}_{name}_{}", pod.key.namespace, pod.meta.uid))
    }

    /// The log of one run, below [`Self::logs`].
    pub fn log_name(container: &str, attempt: u32) -> PathBuf {
        Path::new(container).join(format!("{attempt}.log"))
    }

    /// The pods that have files here.
    pub fn pods(&self) -> Result<Vec<Uid>> {
        Ok(entries(&self.home.join("pods"))?.iter().map(|folder| name_of(folder).into()).collect())
    }

    /// The pod's own folder goes last: while it is there, the pod is known to have left something.
    pub fn remove_pod(&self, uid: &str) -> Result<()> {
        let logs = entries(&self.logs)?.into_iter().filter(|folder| name_of(folder).rsplit('_').next() == Some(uid));
        logs.chain([self.pod(uid)]).try_for_each(|folder| mounts::remove_tree(&folder))
    }
}
