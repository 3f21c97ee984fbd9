//! What running actors have worked out from the cache, for a simulation in the same process to start from.
//!
//! It only saves time. Whoever finds nothing here works the same out from a snapshot.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct Originals(Arc<Mutex<HashMap<String, Weak<dyn Any + Send + Sync>>>>);

impl Originals {
    /// The offer ends when `original` is dropped.
    pub fn offer<T: Any + Send + Sync>(&self, name: &str, original: &Arc<T>) {
        self.0.lock().insert(name.into(), Arc::<T>::downgrade(original));
    }

    pub fn find<T: Any + Send + Sync>(&self, name: &str) -> Option<Arc<T>> {
        self.0.lock().get(name)?.upgrade()?.downcast().ok()
    }
}
