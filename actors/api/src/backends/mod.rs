//! An APIService hands one version of one group to an aggregated API server, its *backend*. This is how each is
//! called, and what is known of it.

mod api_service;
mod client;
pub mod discovery;
pub mod identity;
pub mod openapi;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use troupe_model::{Snapshot, Status};

pub use self::api_service::{AVAILABLE, ApiService, Backend};
use self::client::Clients;
pub use self::client::{BackendClient, path_of};
use self::discovery::Resources;
use self::openapi::Documents;
use crate::keyring::{FromKeys, Keyring};
use crate::outbound::{self, Outbound};

pub struct Backends {
    keyring: Arc<Keyring>,
    outbound: Arc<Outbound>,
    clients: FromKeys<Arc<Clients>>,
    findings: Mutex<HashMap<Backend, Arc<Findings>>>,
}

/// What the probes of one backend have found. One that fails leaves what the last good one learned.
#[derive(Clone, Default)]
pub struct Findings {
    pub has_passed: bool,
    pub resources: Arc<Resources>,
    pub openapi: Documents,
}

impl Backends {
    pub fn new(keyring: Arc<Keyring>, outbound: Arc<Outbound>) -> Self {
        Self { keyring, outbound, clients: FromKeys::default(), findings: Mutex::default() }
    }

    pub fn client(&self, cluster: &Snapshot, backend: &Backend) -> Result<BackendClient, Status> {
        let endpoint = outbound::endpoint(cluster, &backend.service, &backend.port.to_string());
        // A missing Service must not pass for a missing object of the backend's.
        let origin = format!("https://{}", endpoint.map_err(Status::unavailable)?);
        let http = self.clients.get(&self.keyring, Clients::new).and_then(|it| it.of(&self.outbound, backend));
        Ok(BackendClient { http: http.map_err(Status::unavailable)?, origin })
    }

    /// `None` until this actor's first probe of `backend` has ended.
    pub fn findings(&self, backend: &Backend) -> Option<Arc<Findings>> {
        self.findings.lock().get(backend).cloned()
    }

    pub fn has_group(&self, group: &str) -> bool {
        self.findings.lock().keys().any(|backend| backend.group == group)
    }

    pub fn record(&self, backend: Backend, findings: Findings) {
        self.findings.lock().insert(backend, findings.into());
    }

    pub fn forget_all_but(&self, backends: &HashSet<Backend>) {
        self.findings.lock().retain(|backend, _| backends.contains(backend));
    }
}
