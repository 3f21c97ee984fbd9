//! How full a volume is.

use std::time::Duration;

use super::Prepared;
use crate::host::{self, FileSystem};

const TIMEOUT: Duration = Duration::from_secs(3);

pub struct VolumeUsage {
    /// The file system that it is on, which it may share.
    pub disk: FileSystem,
    /// Of the volume's own files if the kubelet made it, and else of the whole file system: a PVC may be far too large
    /// to walk at each scrape.
    pub used_bytes: i64,
}

impl Prepared {
    /// `None` for a block device, and for a volume that does not answer in time.
    pub async fn usage(&self) -> Option<VolumeUsage> {
        let path = Some(self.path.clone()).filter(|_| !self.is_device)?;
        let is_own = self.is_own;
        let measure = async {
            // A server that is gone holds the thread for good, so a volume gets one at a time.
            let turn = self.measuring.clone().lock_owned().await;
            host::blocking(move || {
                let _turn = turn;
                let disk = FileSystem::at(&path)?;
                let used_bytes = if is_own { host::disk_usage(&path) } else { disk.bytes.used() };
                Ok(VolumeUsage { disk, used_bytes })
            })
            .await
        };
        tokio::time::timeout(TIMEOUT, measure).await.ok()?.ok()
    }
}
