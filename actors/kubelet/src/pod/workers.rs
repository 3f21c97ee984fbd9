//! The table of workers, which is all that the node's other actors know of its pods.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use troupe_model::meta::Uid;
use troupe_model::{Event, Object};

use super::worker::{Worker, WorkerStatus};
use crate::api::ApiWriter;
use crate::lifecycle::Why;
use crate::wakes::Wakes;

pub struct Workers {
    by_uid: Mutex<HashMap<Uid, Arc<Worker>>>,
    pub(super) wakes: Wakes<Uid>,
    api: Arc<dyn ApiWriter>,
}

impl Workers {
    pub(super) fn new(api: Arc<dyn ApiWriter>) -> Self {
        Self { by_uid: Mutex::default(), wakes: Wakes::default(), api }
    }

    pub fn lock(&self) -> MutexGuard<'_, HashMap<Uid, Arc<Worker>>> {
        self.by_uid.lock()
    }

    /// The worker for `uid`, which is made if there is none.
    pub(super) fn enlist(&self, uid: &Uid) -> Arc<Worker> {
        self.lock().entry(uid.clone()).or_default().clone()
    }

    /// What the worker for `uid` last saw and decided.
    pub fn status_of(&self, uid: &Uid) -> Option<WorkerStatus> {
        self.lock().get(uid).map(|worker| worker.status.lock().clone())
    }

    /// Every pod that has a worker, with what the worker last saw and decided.
    pub fn roster(&self) -> Vec<(Arc<Object>, WorkerStatus)> {
        let workers = self.lock();
        let worker_status = workers.values().map(|worker| worker.status.lock().clone());
        worker_status.filter_map(|worker_status| Some((worker_status.object.clone()?, worker_status))).collect()
    }

    pub fn wake_all(&self) {
        self.lock().keys().for_each(|uid| self.wakes.wake(uid.clone()));
    }

    /// Has `pod` end as Failed, unless it is condemned already.
    pub fn condemn(&self, pod: &Object, why: Why) {
        let Some(worker) = self.lock().get(&pod.meta.uid).cloned() else { return };
        let mut worker_status = worker.status.lock();
        if worker_status.verdict.is_none() {
            self.api.notify(Event::warning(pod, &why.reason, &why.message), None);
            worker_status.verdict = Some(why);
            self.wakes.wake(pod.meta.uid.clone());
        }
    }
}
