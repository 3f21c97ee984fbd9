//! Service account tokens: JWTs signed with ES256, bound to the objects that they were issued for.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::*;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use parking_lot::RwLock;
use rcgen::KeyPair;
use serde_json::{Value, json};
use troupe_model::token::TokenClaims;

use crate::KeyError;
use crate::sealer::fingerprint;

/// Checking a signature costs more than the rest of a request, so this many checked tokens are remembered.
const REMEMBERED: usize = 4096;

pub struct Tokens {
    signing: EncodingKey,
    /// Of every key whose tokens are accepted, the signing one first.
    public: Vec<PublicKey>,
    checked: RwLock<HashMap<String, Arc<TokenClaims>>>,
}

struct PublicKey {
    id: String,
    /// An uncompressed curve point: one byte, then x and y.
    point: Vec<u8>,
}

impl Tokens {
    /// Each key is PKCS #8. The first signs.
    pub fn new(keys: &[Vec<u8>]) -> Result<Self, KeyError> {
        let public = |key: &Vec<u8>| {
            let point = KeyPair::try_from(&key[..])?.public_key_raw().to_vec();
            Ok(PublicKey { id: fingerprint(&point), point })
        };
        Ok(Self {
            signing: EncodingKey::from_ec_der(keys.first().ok_or(KeyError::Missing)?),
            public: keys.iter().map(public).collect::<Result<_, KeyError>>()?,
            checked: RwLock::default(),
        })
    }

    /// The signing key's comes first.
    pub fn key_ids(&self) -> impl Iterator<Item = &str> {
        self.public.iter().map(|key| key.id.as_str())
    }

    pub fn sign(&self, claims: &TokenClaims) -> Result<String, KeyError> {
        let header =
            Header { kid: self.key_ids().next().map(String::from), typ: None, ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(&header, claims, &self.signing).map_err(KeyError::unreadable)
    }

    /// The claims of a token that this cluster signed. Whether they still hold is for the caller to say.
    pub fn read(&self, token: &str) -> Option<Arc<TokenClaims>> {
        if let Some(claims) = self.checked.read().get(token) {
            return Some(claims.clone());
        }
        let id = jsonwebtoken::decode_header(token).ok()?.kid?;
        let key = DecodingKey::from_ec_der(&self.public.iter().find(|key| key.id == id)?.point);
        let mut signature_only = Validation::new(Algorithm::ES256);
        signature_only.validate_exp = false;
        signature_only.validate_aud = false;
        let decoded = jsonwebtoken::decode(token, &key, &signature_only).ok()?;
        let mut checked = self.checked.write();
        if checked.len() >= REMEMBERED {
            checked.clear();
        }
        Some(checked.entry(token.into()).or_insert(Arc::new(decoded.claims)).clone())
    }

    /// The JSON Web Key Set with which others check these tokens.
    pub fn key_set(&self) -> Value {
        let describe = |PublicKey { id, point }: &PublicKey| {
            let mut coordinates = point[1..].chunks(32).map(|half| BASE64_URL_SAFE_NO_PAD.encode(half));
            json!({
                "use": "sig", "kty": "EC", "kid": id, "crv": "P-256", "alg": "ES256",
                "x": coordinates.next(), "y": coordinates.next(),
            })
        };
        json!({"keys": Value::from_iter(self.public.iter().map(describe))})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_signer_of_a_token_reads_it() {
        let claims = TokenClaims { aud: vec!["api".into()], exp: 100, ..TokenClaims::default() };
        let [ours, theirs] =
            [(); 2].map(|()| Tokens::new(&[troupe_bus::tls::new_key().unwrap().serialize_der()]).unwrap());
        let signed = ours.sign(&claims).unwrap();
        assert_eq!((ours.read(&signed).as_deref(), theirs.read(&signed)), (Some(&claims), None));
    }
}
