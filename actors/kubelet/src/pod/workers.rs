//! The table of workers, which is all that the node's other actors know of its pods.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use troupe_model::meta::Uid;
use troupe_model::{Notice, Object};

use super::worker::{Shown, Worker};
use crate::api::ControlPlane;
use crate::lifecycle::Why;
use crate::wakes::Wakes;

pub struct Workers {
    by_uid: Mutex<HashMap<Uid, Arc<Worker>>>,
    pub(super) wakes: Wakes<Uid>,
    api: Arc<dyn ControlPlane>,
}

impl Workers {
    pub(super) fn new(api: Arc<dyn ControlPlane>) -> Self {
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
    pub fn shown(&self, uid: &Uid) -> Option<Shown> {
        self.lock().get(uid).map(|worker| worker.shown.lock().clone())
    }

    /// Every pod that has a worker, with what the worker last saw and decided.
    pub fn roster(&self) -> Vec<(Arc<Object>, Shown)> {
        let workers = self.lock();
        let shown = workers.values().map(|worker| worker.shown.lock().clone());
        shown.filter_map(|shown| Some((shown.object.clone()?, shown))).collect()
    }

    pub fn wake_all(&self) {
        self.lock().keys().for_each(|uid| self.wakes.wake(uid.clone()));
    }

    /// Has `pod` end as Failed, unless it is condemned already.
    pub fn condemn(&self, pod: &Object, why: Why) {
        let Some(worker) = self.lock().get(&pod.meta.uid).cloned() else { return };
        let mut shown = worker.shown.lock();
        if shown.verdict.is_none() {
            self.api.notify(Notice::warning(pod, &why.reason, &why.message), None);
            shown.verdict = Some(why);
            self.wakes.wake(pod.meta.uid.clone());
        }
    }
}
