//! API aggregation: an APIService hands one version of one group to an extension API server, its *backend*.
//!
//! Each api actor probes every backend in the background, so that no discovery request ever waits for one.

mod availability;
mod backend;
mod client;
pub mod discovery;
pub mod identity;
pub mod metrics;
pub mod objects;
pub mod openapi;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::availability::Findings;
pub use self::backend::{ApiService, Backend};
pub use self::client::BackendClient;
use self::client::Clients;
use crate::api::Api;
use crate::keyring::FromKeys;

/// Requests on the bus. Each controller bounds what it has in flight, so this is not reached in good health.
const MAX_ASKING: usize = 256;

#[derive(Default)]
pub struct Aggregator {
    clients: FromKeys<Arc<Clients>>,
    findings: Mutex<HashMap<Backend, Arc<Findings>>>,
}

impl Aggregator {
    /// `None` until this actor's first probe of `backend` has ended.
    pub fn findings(&self, backend: &Backend) -> Option<Arc<Findings>> {
        self.findings.lock().get(backend).cloned()
    }
}

pub fn start(api: &Arc<Api>) {
    let troupe_bus::Runtime { supervisor, bus, .. } = &api.runtime;
    supervisor.spawn("api/availability", api.clone(), availability::keep_probing);
    supervisor.serve(bus, MAX_ASKING, api.clone(), |api, request| async move { objects::list(&api, &request).await });
    supervisor.serve(bus, MAX_ASKING, api.clone(), |api, request| async move { metrics::read(&api, &request).await });
}
