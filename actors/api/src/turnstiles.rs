//! Makes requests that have lost a race for one key retry in turn.
//!
//! Otherwise each of a thousand creates under one quota would be decided up to a thousand times.

use std::hash::{BuildHasher, RandomState};

use tokio::sync::{Mutex, MutexGuard};
use troupe_model::Key;

pub struct Turnstiles {
    hasher: RandomState,
    locks: [Mutex<()>; 256],
}

impl Default for Turnstiles {
    fn default() -> Self {
        Self { hasher: RandomState::new(), locks: std::array::from_fn(|_| Mutex::new(())) }
    }
}

impl Turnstiles {
    pub async fn enter(&self, contested: &Option<Key>) -> MutexGuard<'_, ()> {
        self.locks[self.hasher.hash_one(contested) as usize % self.locks.len()].lock().await
    }
}
