//! How long a node's two certificates have left, and how often renewing them has failed.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::MetricSet;

#[derive(Clone, Debug, Default)]
pub struct NodeCertificates {
    /// A joined node's.
    pub client: Renewals,
    /// The kubelet's.
    pub server: Renewals,
}

/// When the one in use runs out, and the failures so far.
#[derive(Clone, Debug, Default)]
pub struct Renewals(Arc<Mutex<(Option<Timestamp>, i64)>>);

impl Renewals {
    /// Notes the `certificate` in use, which is PEM.
    pub fn holds(&self, certificate: &str) {
        let block = x509_parser::pem::parse_x509_pem(certificate.as_bytes()).ok();
        let second = block.and_then(|(_, block)| Some(block.parse_x509().ok()?.validity().not_after.timestamp()));
        self.0.lock().0 = second.and_then(|second| Timestamp::from_second(second).ok());
    }

    pub fn failed(&self) {
        self.0.lock().1 += 1;
    }
}

impl MetricSet for NodeCertificates {
    fn register(registry: &mut Registry) -> Self {
        let certificates = Self::default();
        registry.register_collector(Box::new(certificates.clone()));
        certificates
    }
}

impl Collector for NodeCertificates {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let of_client = "kubelet_certificate_manager_client_expiration_renew_errors";
        for (renewals, time_left, errors) in [
            (&self.client, "kubelet_certificate_manager_client_ttl_seconds", of_client),
            (&self.server, "kubelet_certificate_manager_server_ttl_seconds", "kubelet_server_expiration_renew_errors"),
        ] {
            let (Some(expires), failures) = *renewals.0.lock() else { continue };
            let left = expires.duration_since(Timestamp::now()).as_secs();
            // A counter would get `_total` after the name that rules read.
            for (name, help, value) in
                [(time_left, "Until it runs out.", left), (errors, "Renewals that failed.", failures)]
            {
                ConstGauge::new(value).encode(encoder.encode_descriptor(name, help, None, MetricType::Gauge)?)?;
            }
        }
        Ok(())
    }
}
