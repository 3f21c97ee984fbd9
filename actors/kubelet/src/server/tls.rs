//! Who the kubelet is. Its key is made in memory and goes nowhere.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rcgen::CertificateParams;
use tokio_rustls::TlsAcceptor;
use troupe_bus::Runtime;
use troupe_bus::metrics::NodeCertificates;
use troupe_model::pki::{PublicKeys, ReadCa, SignNodeCertificate};

use crate::Settings;
use crate::error::{Error, Result};

/// Far more often than a certificate runs out, so that many renewals in a row may fail.
const RENEW_EVERY: Duration = Duration::from_secs(6 * 3600);
const BETWEEN_RENEWALS: Duration = Duration::from_secs(1);

pub struct ServingIdentity(Mutex<Issued>);

struct Issued {
    acceptor: TlsAcceptor,
    ca: String,
}

impl ServingIdentity {
    pub async fn obtain(Runtime { bus, metrics, .. }: &Runtime, settings: &Settings) -> Result<Self> {
        let key = troupe_bus::tls::new_key().map_err(Error::refused)?;
        let request =
            CertificateParams::default().serialize_request(&key).and_then(|it| it.pem()).map_err(Error::refused)?;
        let signing =
            SignNodeCertificate { node: settings.node_name.clone(), addresses: vec![settings.address], request };
        let (ca, certificate) = tokio::try_join!(bus.ask(ReadCa), bus.ask(signing))?;
        let config = troupe_bus::tls::server(&certificate, &key.serialize_pem(), &ca)
            .map_err(|error| Error::refused(format!("the node's certificate: {error}")))?;
        metrics.get::<NodeCertificates>().server.holds(&certificate);
        Ok(Self(Mutex::new(Issued { acceptor: Arc::new(config).into(), ca })))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.0.lock().acceptor.clone()
    }

    /// Renews the certificate now and then, and as soon as the cluster has other CAs than it was issued with.
    pub async fn renew(&self, runtime: &Runtime, settings: &Settings) -> Infallible {
        loop {
            let ca = self.0.lock().ca.clone();
            let rotated = runtime.cache.until([PublicKeys::key()], |cluster| PublicKeys::differ(cluster, &ca));
            let _ = tokio::time::timeout(RENEW_EVERY, rotated).await;
            match Self::obtain(runtime, settings).await {
                Ok(fresh) => *self.0.lock() = fresh.0.into_inner(),
                Err(error) => {
                    runtime.metrics.get::<NodeCertificates>().server.failed();
                    tracing::warn!(%error, "the node's certificate was not renewed");
                }
            }
            tokio::time::sleep(BETWEEN_RENEWALS).await;
        }
    }
}
