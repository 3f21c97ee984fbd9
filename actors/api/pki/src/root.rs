//! The root keys, which seal the cluster's other keys. The first seals; the rest still open what they once sealed.

use crate::KeyError;
use crate::sealer::Sealer;

pub struct RootKeys(Sealer);

impl RootKeys {
    pub fn new(keys: &[[u8; 32]]) -> Result<Self, KeyError> {
        Sealer::new(keys).map(Self)
    }

    /// `name` is that of the key which is being sealed.
    pub fn seal(&self, key: Vec<u8>, name: &str) -> Result<String, KeyError> {
        self.0.seal(key, name)
    }

    pub fn open(&self, sealed: &str, name: &str) -> Result<Vec<u8>, KeyError> {
        self.0.open(sealed, name).map_err(|why| KeyError::RootKey(why.into()))
    }

    /// The same key, under the first root key.
    pub fn seal_again(&self, sealed: &str, name: &str) -> Result<String, KeyError> {
        self.seal(self.open(sealed, name)?, name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_sealed_again_no_longer_needs_the_old_root() {
        let [old, both, new] =
            [&[[1; 32]][..], &[[2; 32], [1; 32]], &[[2; 32]]].map(|keys| RootKeys::new(keys).unwrap());
        let before = old.seal(b"key".to_vec(), "tokens").unwrap();
        let after = both.seal_again(&before, "tokens").unwrap();
        assert_eq!(new.open(&after, "tokens").unwrap(), b"key");
        assert!(new.open(&before, "tokens").is_err() && old.open(&after, "tokens").is_err());
    }
}
