//! TLS as every actor sets it up: one source of ciphers, and one notion of whom to trust.

mod algorithms;
mod ecdsa;
mod marked_as_ca;

use std::sync::Arc;

use base64::prelude::*;
use ring::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, WebPkiServerVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    SignatureScheme,
};

pub use self::algorithms::{is_signed_by, provider};

/// A P-256 key. Every client knows that curve, and it is many times faster than rcgen's default.
pub fn new_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn general(error: impl std::fmt::Display) -> Error {
    Error::General(error.to_string())
}

/// A chain of certificates and its private key, from PEM.
pub fn identity(
    certificates: &[u8],
    key: &[u8],
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), Error> {
    let chain = CertificateDer::pem_slice_iter(certificates).collect::<Result<_, _>>().map_err(general)?;
    Ok((chain, PrivateKeyDer::from_pem_slice(key).map_err(general)?))
}

/// The certificates in a PEM bundle, or if that is empty, this host's.
fn roots(bundle: &[u8]) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    match bundle {
        [] => roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
        bundle => roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).flatten()),
    };
    roots.into()
}

/// A server whose certificate is from `ca`, as its clients' may be. All three are PEM.
pub fn server(certificate: &str, key: &str, ca: &str) -> Result<ServerConfig, Error> {
    let (chain, key) = identity([certificate, ca].concat().as_bytes(), key.as_bytes())?;
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    builder.with_client_cert_verifier(clients_of(ca)?).with_single_cert(chain, key)
}

/// Accepts clients that have no certificate, or one from a CA in the PEM `bundle`.
pub fn clients_of(bundle: &str) -> Result<Arc<dyn ClientCertVerifier>, Error> {
    let clients = WebPkiClientVerifier::builder_with_provider(roots(bundle.as_bytes()), provider());
    clients.allow_unauthenticated().build().map_err(general)
}

/// The hash by which a client can know a certificate that it does not have yet.
fn pin(certificate: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, certificate))
}

/// That hash for the first certificate in a PEM `bundle`.
pub fn pin_of_first(bundle: &str) -> Result<String, Error> {
    Ok(pin(&CertificateDer::from_pem_slice(bundle.as_bytes()).map_err(general)?))
}

/// Whose certificates a client accepts.
#[derive(Debug)]
pub enum Trust {
    /// For probes and proxies to pods, whose certificates nobody vouches for. Never send credentials this way.
    Anyone,
    /// Certificates that `roots` vouch for, and those that are `listed` themselves: many webhooks serve with the very
    /// certificate that is their `caBundle`.
    Bundle { roots: Arc<WebPkiServerVerifier>, listed: Vec<CertificateDer<'static>> },
    /// Certificates from the CA with this [pin](pin_of_first), which the server sends after its own.
    Pinned(String),
    /// Those of the others that also have this common name.
    Named(Box<Self>, String),
    /// Those from a CA that may be replaced between two connections.
    Changing(Arc<dyn ChangingCa>),
}

pub trait ChangingCa: std::fmt::Debug + Send + Sync {
    /// As PEM.
    fn latest(&self) -> Result<String, Error>;
    /// Told of each server that the latest does not vouch for.
    fn refused(&self);
}

impl Trust {
    /// A PEM bundle, or if that is empty, this host's roots.
    pub fn bundle(pem: &[u8]) -> Result<Self, Error> {
        let roots = WebPkiServerVerifier::builder_with_provider(roots(pem), provider()).build().map_err(general)?;
        Ok(Self::Bundle { roots, listed: CertificateDer::pem_slice_iter(pem).flatten().collect() })
    }

    /// A client that still has to say whether it has a certificate of its own.
    pub fn client(self) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, Error> {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(self)))
    }
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    provider().signature_verification_algorithms
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let in_date =
            || x509_parser::parse_x509_certificate(certificate).is_ok_and(|(_, parsed)| parsed.validity().is_valid());
        match self {
            Self::Anyone => {}
            Self::Changing(ca) => {
                let trust = Self::bundle(ca.latest()?.as_bytes())?;
                let verdict = trust.verify_server_cert(certificate, intermediates, name, ocsp, now);
                return verdict.inspect_err(|_| ca.refused());
            }
            Self::Named(trust, wanted) => {
                let (_, parsed) =
                    x509_parser::parse_x509_certificate(certificate).or(Err(CertificateError::BadEncoding))?;
                if !parsed.subject().iter_common_name().map(|it| it.as_str().ok()).eq([Some(wanted.as_str())]) {
                    return Err(Error::General(format!("the server is not {wanted}")));
                }
                return trust.verify_server_cert(certificate, intermediates, name, ocsp, now);
            }
            Self::Bundle { listed, .. } if listed.contains(certificate) && in_date() => {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
            }
            Self::Pinned(wanted) => {
                let mut roots = RootCertStore::empty();
                let ca = intermediates.iter().find(|sent| pin(sent) == *wanted);
                roots.add(ca.ok_or(CertificateError::UnknownIssuer)?.clone())?;
                let roots = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
                return roots.map_err(general)?.verify_server_cert(certificate, intermediates, name, ocsp, now);
            }
            Self::Bundle { listed, .. } if marked_as_ca::is_vouched_for(certificate, intermediates, listed) => {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
            }
            Self::Bundle { roots, .. } => return roots.verify_server_cert(certificate, intermediates, name, ocsp, now),
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            // Nothing is believed of it, and rustls could not read one of version 1.
            Self::Anyone => Ok(HandshakeSignatureValid::assertion()),
            _ => crypto::verify_tls12_signature(message, certificate, signed, &algorithms()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            Self::Anyone => Ok(HandshakeSignatureValid::assertion()),
            _ => crypto::verify_tls13_signature(message, certificate, signed, &algorithms()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        algorithms().supported_schemes()
    }
}
