//! What the api actor asks of aggregated API servers for itself and for the controllers.
//!
//! Each api actor probes every backend in the background, so that no discovery request ever waits for one.

mod availability;
pub mod metrics;
pub mod objects;

use std::sync::Arc;

use crate::api::Api;

/// Requests on the bus. Each controller bounds what it has in flight, so this is not reached in good health.
const MAX_ASKING: usize = 256;

pub fn start(api: &Arc<Api>) {
    let troupe_bus::Runtime { supervisor, bus, .. } = &api.runtime;
    supervisor.spawn("api/availability", api.clone(), availability::keep_probing);
    supervisor.serve(bus, MAX_ASKING, api.clone(), |api, request| async move { objects::list(&api, &request).await });
    supervisor.serve(bus, MAX_ASKING, api.clone(), |api, request| async move { metrics::read(&api, &request).await });
}
