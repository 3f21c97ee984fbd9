//! What all requests share.

use std::net::SocketAddr;

use base64::prelude::*;
use troupe_bus::Runtime;
use troupe_model::pki::MASTERS;
use troupe_model::{Snapshot, Status};
use troupe_pipeline::Pipeline;
use troupe_pki::ca::CertificateProfile;
use troupe_pki::{KeyError, Keys};

use crate::limits::Lanes;
use crate::metrics::Metrics;
use crate::outbound::Outbound;
use crate::settings::Settings;
use crate::turnstiles::Turnstiles;

pub struct Api {
    pub runtime: Runtime,
    pub settings: Settings,
    pub keys: Keys,
    pub pipeline: Pipeline,
    pub lanes: Lanes,
    pub turnstiles: Turnstiles,
    pub outbound: Outbound,
    pub metrics: Metrics,
}

impl Api {
    pub fn new(runtime: Runtime, settings: Settings, keys: Keys) -> Result<Self, KeyError> {
        Ok(Self {
            pipeline: Pipeline::new(troupe_pipeline::Settings {
                service_cidr: settings.service_cidr,
                cluster_domain: settings.cluster_domain.clone(),
            }),
            lanes: Lanes::new(&settings.limits),
            turnstiles: Turnstiles::default(),
            outbound: Outbound::new(&keys.ca, runtime.cache.clone(), settings.advertise)?,
            metrics: Metrics::new(),
            runtime,
            settings,
            keys,
        })
    }

    /// Decides on the cache as it is, and if that refuses, once more on a cache that has caught up: nothing is refused
    /// for want of an object whose write has been answered.
    pub async fn decide<T>(&self, decide: impl Fn(&Snapshot) -> Result<T, Status>) -> Result<T, Status> {
        match decide(&self.runtime.cache.snapshot().await) {
            Err(_) => decide(&self.runtime.cache.catch_up().await?),
            allowed => allowed,
        }
    }

    /// Where other hosts reach this api actor.
    pub fn advertised(&self) -> SocketAddr {
        SocketAddr::new(self.settings.advertise, self.settings.listen.port())
    }

    pub fn admin_kubeconfig(&self) -> Result<String, KeyError> {
        let ca = &self.keys.ca;
        let admin = ca.issue(CertificateProfile::client("troupe-admin", MASTERS))?;
        let [ca, certificate, key] = [ca.pem(), &admin.certificate, &admin.key].map(|pem| BASE64_STANDARD.encode(pem));
        let server = SocketAddr::new(self.settings.admin_address, self.settings.listen.port());
        Ok(format!(
            "apiVersion: v1
kind: Config
current-context: troupe
contexts:
- name: troupe
  context: {{cluster: troupe, user: troupe-admin}}
clusters:
- name: troupe
  cluster:
    server: https://{server}
    certificate-authority-data: {ca}
users:
- name: troupe-admin
  user:
    client-certificate-data: {certificate}
    client-key-data: {key}
"
        ))
    }
}
