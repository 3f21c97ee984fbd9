//! The one source of ciphers and signature algorithms.

use std::sync::{Arc, LazyLock};

use rustls::SignatureScheme;
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::SignatureVerificationAlgorithm;
use x509_parser::asn1_rs::ToDer;
use x509_parser::x509::{AlgorithmIdentifier, SubjectPublicKeyInfo};

use super::ecdsa::{P256_SHA512, P384_SHA512, P521_SHA256, P521_SHA384, P521_SHA512, WithP521};

type Algorithms = &'static [&'static dyn SignatureVerificationAlgorithm];

/// TLS 1.3 ties a scheme to one curve, and so takes only the first. TLS 1.2 takes any.
static WITH_SHA512: Algorithms = &[&P521_SHA512, &P384_SHA512, &P256_SHA512];
static WITH_SHA384: Algorithms = &[&P521_SHA384];
static WITH_SHA256: Algorithms = &[&P521_SHA256];

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but NATS and Postgres connections use it already")]
pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        let ring = crypto::ring::default_provider();
        let WebPkiSupportedAlgorithms { all, mapping } = ring.signature_verification_algorithms;
        let widen = |&(scheme, known): &(SignatureScheme, Algorithms)| match scheme {
            SignatureScheme::ECDSA_NISTP256_SHA256 => (scheme, &*[known, WITH_SHA256].concat().leak()),
            SignatureScheme::ECDSA_NISTP384_SHA384 => (scheme, &*[known, WITH_SHA384].concat().leak()),
            _ => (scheme, known),
        };
        let mapping = mapping.iter().map(widen).chain([(SignatureScheme::ECDSA_NISTP521_SHA512, WITH_SHA512)]);
        let signature_verification_algorithms = WebPkiSupportedAlgorithms {
            all: [all, WITH_SHA256, WITH_SHA384, WITH_SHA512].concat().leak(),
            mapping: Vec::from_iter(mapping).leak(),
        };
        let key_provider = Box::leak(Box::new(WithP521(ring.key_provider)));
        CryptoProvider { signature_verification_algorithms, key_provider, ..ring }.into()
    });
    PROVIDER.clone()
}

/// Whether `key` made `signature` over `message`, as in a certificate or a request for one.
pub fn is_signed_by(key: &SubjectPublicKeyInfo, how: &AlgorithmIdentifier, message: &[u8], signature: &[u8]) -> bool {
    let encode = |id: &AlgorithmIdentifier| {
        let parameters = id.parameters.as_ref().map_or(Ok(Vec::new()), ToDer::to_der_vec);
        Some([id.algorithm.to_der_vec().ok()?, parameters.ok()?].concat())
    };
    let Some((kind, how)) = encode(&key.algorithm).zip(encode(how)) else { return false };
    let mut known = provider().signature_verification_algorithms.all.iter();
    let found = known.find(|it| *it.public_key_alg_id() == *kind && *it.signature_alg_id() == *how);
    found.is_some_and(|algorithm| algorithm.verify_signature(&key.subject_public_key.data, message, signature).is_ok())
}
