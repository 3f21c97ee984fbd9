//! Who the kubelet is, and who may call it. Its key is made in memory and goes nowhere.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rcgen::{CertificateParams, KeyPair};
use rustls::pki_types::CertificateDer;
use tokio_rustls::TlsAcceptor;
use troupe_bus::Bus;
use troupe_model::Status;
use troupe_model::pki::{MASTERS, ReadAuthority, SignNodeCertificate};
use x509_parser::parse_x509_certificate;

use crate::Settings;
use crate::error::{Error, Result};

/// Far more often than a certificate runs out, so that many renewals in a row may fail.
const RENEW_EVERY: Duration = Duration::from_secs(6 * 3600);

pub struct Identity(Mutex<TlsAcceptor>);

impl Identity {
    pub async fn obtain(bus: &Bus, settings: &Settings) -> Result<Self> {
        let key = KeyPair::generate().map_err(Error::refused)?;
        let request =
            CertificateParams::default().serialize_request(&key).and_then(|it| it.pem()).map_err(Error::refused)?;
        let signing =
            SignNodeCertificate { node: settings.node_name.clone(), addresses: vec![settings.address], request };
        let (authority, certificate) = tokio::try_join!(bus.ask(ReadAuthority), bus.ask(signing))?;
        let config = troupe_bus::tls::server(&certificate, &key.serialize_pem(), &authority)
            .map_err(|error| Error::refused(format!("the node's certificate: {error}")))?;
        Ok(Self(Mutex::new(Arc::new(config).into())))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.0.lock().clone()
    }

    pub async fn renew(&self, bus: &Bus, settings: &Settings) -> Infallible {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            match Self::obtain(bus, settings).await {
                Ok(fresh) => *self.0.lock() = fresh.acceptor(),
                Err(error) => tracing::warn!(%error, "the node's certificate was not renewed"),
            }
        }
    }
}

/// `chain` has been verified by the handshake. Only administrators, of whom the API server is one, are let in.
pub fn authorize(chain: Option<&[CertificateDer]>) -> Result<(), Status> {
    let leaf = chain.and_then(<[_]>::first).and_then(|leaf| parse_x509_certificate(leaf).ok());
    let (_, leaf) = leaf.ok_or_else(Status::unauthorized)?;
    match leaf.subject().iter_organization().any(|group| group.as_str() == Ok(MASTERS)) {
        true => Ok(()),
        false => Err(Status::new(403, "Forbidden", format!("Forbidden: the kubelet serves only the group {MASTERS}"))),
    }
}

#[cfg(test)]
mod tests {
    use rcgen::DnType;

    use super::*;

    #[test]
    fn only_the_administrators_group_is_let_in() {
        let code = |attribute: DnType, value: &str| {
            let mut subject = CertificateParams::default();
            subject.distinguished_name.push(attribute, value);
            let certificate = subject.self_signed(&KeyPair::generate().unwrap()).unwrap();
            authorize(Some(&[certificate.der().clone()])).err().map(|status| status.code)
        };
        assert_eq!(code(DnType::OrganizationName, MASTERS), None);
        assert_eq!(code(DnType::OrganizationName, "system:nodes"), Some(403));
        assert_eq!(code(DnType::CommonName, MASTERS), Some(403));
        assert_eq!(authorize(None).unwrap_err().code, 401);
    }
}
