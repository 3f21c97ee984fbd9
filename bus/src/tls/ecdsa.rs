//! The ECDSA that Go accepts and ring lacks: the curve P-521, and SHA-512 with any curve.

use std::sync::Arc;

use p521::ecdsa::signature::Signer as _;
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::pkcs8::{DecodePrivateKey, EncodePublicKey};
use ring::digest::{self, digest};
use rustls::crypto::KeyProvider;
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer,
    alg_id,
};
use rustls::sign::{Signer, SigningKey};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};

pub static P521_SHA512: Ecdsa = Ecdsa(Curve::P521, Hash::Sha512);
pub static P521_SHA384: Ecdsa = Ecdsa(Curve::P521, Hash::Sha384);
pub static P521_SHA256: Ecdsa = Ecdsa(Curve::P521, Hash::Sha256);
pub static P384_SHA512: Ecdsa = Ecdsa(Curve::P384, Hash::Sha512);
pub static P256_SHA512: Ecdsa = Ecdsa(Curve::P256, Hash::Sha512);

#[derive(Debug)]
pub struct Ecdsa(Curve, Hash);

#[derive(Debug)]
enum Curve {
    P256,
    P384,
    P521,
}

#[derive(Debug)]
enum Hash {
    Sha256,
    Sha384,
    Sha512,
}

impl SignatureVerificationAlgorithm for Ecdsa {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let hash = match self.1 {
            Hash::Sha256 => digest(&digest::SHA256, message),
            Hash::Sha384 => digest(&digest::SHA384, message),
            Hash::Sha512 => digest(&digest::SHA512, message),
        };
        macro_rules! verify_on {
            ($curve:ident) => {
                $curve::ecdsa::VerifyingKey::from_sec1_bytes(key)
                    .and_then(|key| key.verify_prehash(hash.as_ref(), &$curve::ecdsa::Signature::from_der(signature)?))
            };
        }
        let verdict = match self.0 {
            Curve::P256 => verify_on!(p256),
            Curve::P384 => verify_on!(p384),
            Curve::P521 => verify_on!(p521),
        };
        verdict.or(Err(InvalidSignature))
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        match self.0 {
            Curve::P256 => alg_id::ECDSA_P256,
            Curve::P384 => alg_id::ECDSA_P384,
            Curve::P521 => alg_id::ECDSA_P521,
        }
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        match self.1 {
            Hash::Sha256 => alg_id::ECDSA_SHA256,
            Hash::Sha384 => alg_id::ECDSA_SHA384,
            Hash::Sha512 => alg_id::ECDSA_SHA512,
        }
    }
}

/// Loads what another provider does, and keys on P-521.
#[derive(Debug)]
pub struct WithP521(pub &'static dyn KeyProvider);

impl KeyProvider for WithP521 {
    fn load_private_key(&self, der: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        let key = match &der {
            PrivateKeyDer::Pkcs8(key) => p521::SecretKey::from_pkcs8_der(key.secret_pkcs8_der()).ok(),
            PrivateKeyDer::Sec1(key) => p521::SecretKey::from_sec1_der(key.secret_sec1_der()).ok(),
            _ => None,
        };
        key.map_or_else(|| self.0.load_private_key(der), |key| Ok(Arc::new(P521Key(key.into()))))
    }
}

#[derive(Clone, Debug)]
struct P521Key(p521::ecdsa::SigningKey);

impl SigningKey for P521Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&self.scheme()).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(self.0.verifying_key().to_public_key_der().ok()?.into_vec().into())
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for P521Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let signature: p521::ecdsa::DerSignature = self.0.try_sign(message).map_err(super::general)?;
        Ok(signature.as_bytes().into())
    }

    fn scheme(&self) -> SignatureScheme {
        SignatureScheme::ECDSA_NISTP521_SHA512
    }
}
