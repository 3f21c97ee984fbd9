//! The keys as the store has them: each generation of each, sealed under the root key, with a name such as `tokens/2`.
//!
//! A generation never changes. So a rotation only adds and removes rows, and actors that race agree on the outcome.

use std::collections::BTreeMap;

use troupe_bus::tls;
use troupe_model::pki::PublicKeys;
use troupe_model::store::UpdateKeys;

use crate::KeyError;
use crate::ca::Ca;
use crate::root::RootKeys;
use crate::sealer::Sealer;
use crate::tokens::Tokens;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyName {
    Ca,
    FrontProxyCa,
    Tokens,
    Secrets,
}

impl KeyName {
    const ALL: [Self; 4] = [Self::Ca, Self::FrontProxyCa, Self::Tokens, Self::Secrets];

    fn row(self, generation: u32) -> String {
        let name = match self {
            Self::Ca => "authority",
            Self::FrontProxyCa => "front-proxy",
            Self::Tokens => "tokens",
            Self::Secrets => "secrets",
        };
        if generation == 1 { name.into() } else { format!("{name}/{generation}") }
    }

    fn generate(self, generation: u32, predecessors: &[Vec<u8>]) -> Result<Vec<u8>, KeyError> {
        let ca = |name: &str| {
            let predecessor = (!predecessors.is_empty()).then(|| Ca::new(predecessors)).transpose()?;
            // Clients look for a certificate's issuer by name, so each generation has its own.
            Ca::generate(&format!("{name}-{generation}"), predecessor.as_ref())
        };
        match self {
            Self::Ca => ca("troupe"),
            Self::FrontProxyCa => ca("troupe-front-proxy"),
            Self::Tokens => Ok(tls::new_key()?.serialize_der()),
            Self::Secrets => Ok(rand::random::<[u8; 32]>().into()),
        }
    }
}

pub struct Keys {
    pub ca: Ca,
    /// Vouches for the API to aggregated API servers, which believe its word on who a user is.
    pub front_proxy_ca: Ca,
    pub tokens: Tokens,
    /// Seals the values of Secrets.
    pub secrets: Sealer,
    rows: Vec<String>,
}

impl Keys {
    pub fn public(&self) -> PublicKeys {
        let mut token_keys = self.tokens.key_ids().map(String::from);
        PublicKeys {
            ca: self.ca.bundle().into(),
            token_key: token_keys.next().unwrap_or_default(),
            previous_token_key: token_keys.next().unwrap_or_default(),
            secrets_key: self.secrets.name().into(),
        }
    }

    /// Whether these are the very keys that are `stored`.
    pub fn are(&self, stored: &StoredKeys) -> bool {
        self.rows.iter().eq(stored.0.keys())
    }
}

pub struct StoredKeys(pub BTreeMap<String, String>);

impl StoredKeys {
    /// Newest first.
    fn generations(&self, name: KeyName) -> Vec<u32> {
        let generation = |row: &String| {
            let number = row.split_once('/').map_or(Some(1), |(_, number)| number.parse().ok())?;
            (name.row(number) == *row).then_some(number)
        };
        let mut found: Vec<u32> = self.0.keys().filter_map(generation).collect();
        found.sort_by(|left, right| right.cmp(left));
        found
    }

    fn open_all(&self, name: KeyName, root: &RootKeys) -> Result<Vec<Vec<u8>>, KeyError> {
        let rows = self.generations(name).into_iter().map(|generation| name.row(generation));
        rows.map(|row| root.open(&self.0[&row], &row)).collect()
    }

    pub fn open(&self, root: &RootKeys) -> Result<Keys, KeyError> {
        Ok(Keys {
            ca: Ca::new(&self.open_all(KeyName::Ca, root)?)?,
            front_proxy_ca: Ca::new(&self.open_all(KeyName::FrontProxyCa, root)?)?,
            tokens: Tokens::new(&self.open_all(KeyName::Tokens, root)?)?,
            secrets: Sealer::new(&self.open_all(KeyName::Secrets, root)?)?,
            rows: self.0.keys().cloned().collect(),
        })
    }

    /// Adds the keys of which there is no generation yet.
    pub fn complete(&self, root: &RootKeys) -> Result<UpdateKeys, KeyError> {
        // With the wrong root key, what was added could be opened by no actor that has the right one.
        self.0.iter().try_for_each(|(row, sealed)| root.open(sealed, row).map(drop))?;
        self.rotate(&Vec::from_iter(KeyName::ALL.into_iter().filter(|name| self.generations(*name).is_empty())), root)
    }

    /// Adds a generation of each of `names`.
    pub fn rotate(&self, names: &[KeyName], root: &RootKeys) -> Result<UpdateKeys, KeyError> {
        let next = |name: &KeyName| {
            let generations = self.generations(*name);
            if generations.len() > 1 && *name != KeyName::Secrets {
                return Err(KeyError::Unfinished);
            }
            let generation = generations.first().map_or(1, |latest| latest + 1);
            let row = name.row(generation);
            let sealed = root.seal(name.generate(generation, &self.open_all(*name, root)?)?, &row)?;
            Ok((row, sealed))
        };
        Ok(UpdateKeys { add: names.iter().map(next).collect::<Result<_, _>>()?, remove: Vec::new() })
    }

    /// Removes all but the newest generation of each of `names`.
    pub fn retire(&self, names: &[KeyName]) -> UpdateKeys {
        let older = |&name: &KeyName| self.generations(name).into_iter().skip(1).map(move |it| name.row(it));
        UpdateKeys { add: BTreeMap::new(), remove: names.iter().flat_map(older).collect() }
    }
}

#[cfg(test)]
mod tests {
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::UnixTime;
    use troupe_bus::tls::Trust;
    use troupe_model::token::TokenClaims;

    use super::*;
    use crate::ca::CertificateProfile;

    /// The keys at first, while `name` is being rotated, and afterwards.
    fn stages(name: KeyName) -> [Keys; 3] {
        let root = RootKeys::new(&[[1; 32]]).unwrap();
        let mut stored = StoredKeys(BTreeMap::new());
        stored.0.extend(stored.complete(&root).unwrap().add);
        let before = stored.open(&root).unwrap();
        stored.0.extend(stored.rotate(&[name], &root).unwrap().add);
        let during = stored.open(&root).unwrap();
        assert_eq!(stored.rotate(&[name], &root).is_ok(), name == KeyName::Secrets);
        stored.retire(&[name]).remove.iter().for_each(|row| drop(stored.0.remove(row)));
        assert!(stored.complete(&root).unwrap().add.is_empty() && !during.are(&stored));
        [before, during, stored.open(&root).unwrap()]
    }

    /// For each stage that checks, whether it accepts what each stage made.
    fn accepted<T>(name: KeyName, make: impl Fn(&Keys) -> T, check: impl Fn(&Keys, &T) -> bool) -> [[bool; 3]; 3] {
        let stages = stages(name);
        let made = stages.each_ref().map(make);
        stages.each_ref().map(|keys| made.each_ref().map(|thing| check(keys, thing)))
    }

    #[test]
    fn whoever_trusts_only_the_old_ca_accepts_the_new_one_and_not_the_other_way_round() {
        let issue = |keys: &Keys| {
            let issued = keys.ca.issue(CertificateProfile::server("api", &["api"], &[])).unwrap();
            tls::identity(issued.certificate.as_bytes(), issued.key.as_bytes()).unwrap().0
        };
        let verified = accepted(KeyName::Ca, issue, |keys, chain| {
            let trust = Trust::bundle(keys.ca.bundle().as_bytes()).unwrap();
            trust.verify_server_cert(&chain[0], &chain[1..], &"api".try_into().unwrap(), &[], UnixTime::now()).is_ok()
        });
        assert_eq!(verified, [[true; 3], [true; 3], [false, true, true]]);
    }

    #[test]
    fn an_old_token_holds_until_its_key_is_retired() {
        let sign = |keys: &Keys| keys.tokens.sign(&TokenClaims::default()).unwrap();
        let read = accepted(KeyName::Tokens, sign, |keys, token| keys.tokens.read(token).is_some());
        assert_eq!(read, [[true, false, false], [true; 3], [false, true, true]]);
    }

    #[test]
    fn a_secret_opens_after_a_rotation_and_is_known_to_need_sealing_again() {
        let [before, during, _] = stages(KeyName::Secrets);
        let [old, new] = [&before, &during].map(|keys| keys.secrets.seal(b"value".into(), "here").unwrap());
        assert_eq!(during.secrets.open(&old, "here").unwrap(), b"value");
        assert!(during.secrets.is_superseded(&old) && !during.secrets.is_superseded(&new));
        assert!(!before.secrets.is_superseded(&new), "an actor that is behind must not seal it back");
    }

    #[test]
    fn nothing_is_added_under_the_wrong_root_key() {
        let [right, wrong] = [1, 2].map(|byte| RootKeys::new(&[[byte; 32]]).unwrap());
        let stored = StoredKeys(StoredKeys(BTreeMap::new()).rotate(&[KeyName::Tokens], &right).unwrap().add);
        assert!(matches!(stored.complete(&wrong), Err(KeyError::RootKey(_))));
    }
}
