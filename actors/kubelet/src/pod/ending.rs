//! The end of a pod: deciding that it has come, and giving back what the pod held.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PodStatus;
use troupe_model::{pod, time};

use super::worker::SyncPass;
use crate::error::Result;
use crate::host::{self, mounts};
use crate::lifecycle::Observed;
use crate::lifecycle::Why;
use crate::lifecycle::plan;
use crate::static_pods;

impl SyncPass<'_> {
    pub fn decide_whether_to_stop(&mut self, observed: &Observed, previous: &PodStatus) {
        let desired = self.desired;
        let now = Timestamp::now();
        let is_over = matches!(previous.phase.as_deref(), Some("Succeeded" | "Failed"))
            || pod::is_finished(desired.pod)
            || plan::is_over(desired, observed);
        if let Some(seconds) = desired.spec.active_deadline_seconds.filter(|_| !is_over && !self.memory.gone) {
            let deadline = time::after(previous.start_time.as_ref().map_or(now, |start| start.0), seconds);
            if now < deadline {
                self.again_at(deadline);
            } else {
                let why = Why::new("DeadlineExceeded", "Pod was active on the node longer than the specified deadline");
                self.context.workers.condemn(desired.object, why);
            }
        }
        let verdict = self.worker.status.lock().verdict.clone();
        if is_over || verdict.is_some() || self.memory.gone || desired.object.meta.is_deleting() {
            // A pod that vanishes was deleted by force, unless it is static. An eviction cannot wait either.
            let forced = self.memory.gone && !static_pods::is_static(desired.object)
                || verdict.is_some_and(|why| why.reason == "Evicted");
            let by = time::after(now, if forced { 0 } else { desired.grace_seconds() });
            let by = *self.memory.stop_by.insert(self.memory.stop_by.map_or(by, |earlier| earlier.min(by)));
            self.worker.status.lock().stopping = true;
            self.memory.pulls.clear();
            self.memory.volumes.abandon();
            if now < by && observed.running().next().is_some() {
                self.again_at(by);
            }
        }
    }

    /// Gives back what a pod that has ended holds. Its containers and logs stay until it is deleted.
    pub async fn release(&mut self, observed: &Observed) -> Result<()> {
        let context = self.context;
        let object = self.desired.object;
        let uid = self.desired.uid();
        // The containers are the only record of the exit codes until the control plane has stored them.
        let is_recorded = pod::is_finished(self.desired.pod);
        let is_evicted = self.worker.status.lock().verdict.as_ref().is_some_and(|why| why.reason == "Evicted");
        let clear = self.memory.gone || is_recorded && (object.meta.is_deleting() || is_evicted);
        if clear {
            for sandbox in &observed.sandboxes {
                context.runtime.remove_sandbox(&sandbox.id).await?;
            }
        }
        context.host.cgroups.remove_pod(uid).await?;
        // A `subPath` holds its volume open, so those go first.
        let sub_paths = context.host.layout.sub_paths(uid);
        let volumes = context.host.layout.volumes(uid);
        host::blocking(move || mounts::remove_tree(&sub_paths).and_then(|()| mounts::remove_tree(&volumes))).await?;
        let unpublished = context.csi.release(uid).await;
        if unpublished.inspect_err(|error| self.warn("FailedUnmount", error.to_string()))? {
            context.node_wakes.wake(());
        }
        context.devices.release(uid)?;
        if clear {
            let layout = context.host.layout.clone();
            let uid = uid.to_owned();
            host::blocking(move || layout.remove_pod(&uid)).await?;
        }
        (self.memory.sources, self.memory.volumes) = Default::default();
        let mut worker_status = self.worker.status.lock();
        worker_status.allocation = None;
        worker_status.volumes = Default::default();
        worker_status.cleared = clear;
        drop(worker_status);
        if self.memory.gone {
            context.workers.lock().remove(uid);
            if context.static_pods.lock().values().any(|pod| pod.meta.uid == uid) {
                self.again_in(Duration::ZERO);
            }
        } else if clear {
            context.report_wakes.wake(object.key.clone());
        }
        Ok(())
    }
}
