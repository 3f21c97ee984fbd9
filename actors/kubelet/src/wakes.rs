//! Keys on their way to an actor. Repeats merge, so what waits is bounded by the number of keys.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Clone, Default)]
pub struct Wakes<K>(Arc<(Mutex<HashSet<K>>, Notify)>);

impl<K: Eq + Hash + Send + 'static> Wakes<K> {
    pub fn wake(&self, key: K) {
        self.0.0.lock().insert(key);
        self.0.1.notify_one();
    }

    /// For the one actor that these keys are meant for.
    pub fn stream(&self) -> impl Stream<Item = K> + Send + use<K> {
        let batches = stream::unfold(self.0.clone(), async |shared| {
            shared.1.notified().await;
            let keys = std::mem::take(&mut *shared.0.lock());
            Some((stream::iter(keys), shared))
        });
        batches.flatten()
    }
}
