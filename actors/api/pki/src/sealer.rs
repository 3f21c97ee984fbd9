//! Authenticated encryption of small values, as text: `KEY-NAME:base64(nonce, ciphertext, tag)`, with AES-256-GCM.

use base64::prelude::*;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};

use crate::KeyError;

/// The first key seals. The others still open what they once sealed.
pub struct Sealer {
    current: NamedKey,
    earlier: Vec<NamedKey>,
}

struct NamedKey {
    /// A fingerprint, so that a ciphertext says which key opens it.
    name: String,
    key: LessSafeKey,
}

/// A short name for a key that gives nothing of it away.
pub fn fingerprint(key: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, key).as_ref()[..9])
}

impl Sealer {
    pub fn new(keys: &[impl AsRef<[u8]>]) -> Result<Self, KeyError> {
        let mut keys = keys.iter().map(AsRef::as_ref).map(|key| {
            let unbound = UnboundKey::new(&AES_256_GCM, key).map_err(|_| KeyError::unreadable("it is not 32 bytes"))?;
            Ok(NamedKey { name: fingerprint(key), key: LessSafeKey::new(unbound) })
        });
        let current = keys.next().ok_or(KeyError::Missing)??;
        Ok(Self { current, earlier: keys.collect::<Result<_, KeyError>>()? })
    }

    /// The fingerprint of the key that seals.
    pub fn name(&self) -> &str {
        &self.current.name
    }

    /// Whether one of the earlier keys sealed this.
    pub fn is_superseded(&self, sealed: &str) -> bool {
        sealed.split_once(':').is_some_and(|(name, _)| self.earlier.iter().any(|key| key.name == name))
    }

    /// `context` says what the value is for. Opening needs the same, so a ciphertext cannot be moved elsewhere.
    pub fn seal(&self, mut value: Vec<u8>, context: &str) -> Result<String, KeyError> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let NamedKey { name, key } = &self.current;
        let sealed = key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(context), &mut value);
        sealed.map_err(KeyError::unreadable)?;
        Ok(format!("{name}:{}", BASE64_STANDARD.encode([&nonce[..], &value].concat())))
    }

    pub fn open(&self, sealed: &str, context: &str) -> Result<Vec<u8>, KeyError> {
        let (name, encoded) = sealed.split_once(':').ok_or(KeyError::Damaged)?;
        let found = [&self.current].into_iter().chain(&self.earlier).find(|key| key.name == name);
        let NamedKey { key, .. } =
            found.ok_or_else(|| KeyError::OtherKey { found: name.into(), expected: self.name().into() })?;
        let mut bytes = BASE64_STANDARD.decode(encoded).map_err(|_| KeyError::Damaged)?;
        let (nonce, ciphertext) = bytes.split_first_chunk_mut().ok_or(KeyError::Damaged)?;
        let value = key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(context), ciphertext);
        value.map(|value| value.to_vec()).map_err(|_| KeyError::Damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_key_and_context_open_a_value() {
        let ours = Sealer::new(&[[1; 32]]).unwrap();
        let theirs = Sealer::new(&[[2; 32]]).unwrap();
        let sealed = ours.seal(b"value".to_vec(), "a").unwrap();
        assert_eq!(ours.open(&sealed, "a").unwrap(), b"value");
        assert_ne!(ours.seal(b"value".to_vec(), "a").unwrap(), sealed);
        assert!(matches!(ours.open(&sealed, "b"), Err(KeyError::Damaged)));
        assert!(matches!(ours.open(&sealed[..16], "a"), Err(KeyError::Damaged)));
        assert!(matches!(theirs.open(&sealed, "a"), Err(KeyError::OtherKey { .. })));
    }
}
