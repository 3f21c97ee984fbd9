//! Who may use NATS, and for what.
//!
//! Subject permissions do not confine a JetStream user, so each kind of user has an account of its own. Every key is
//! derived from one secret, the bus key, because NATS has to be running before any store can be asked for anything.

mod claims;

use std::path::Path;

use jiff::Timestamp;
use nkeys::{KeyPair, KeyPairType};
use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer};
use ring::hmac;
use serde_json::{Value, json};

pub use self::claims::Permit;
use crate::{Bus, BusError, Login, tls};

/// What comes before the 32 bytes of an Ed25519 key in PKCS #8 (RFC 8410).
const ED25519_KEY: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    /// The control plane's actors, and the stream of changes.
    Control,
    /// Joined nodes, and the api actors that answer them. It has no JetStream.
    Nodes,
    /// Subscribers to the feed, and its stream.
    Feed,
    /// The server's own.
    System,
}

impl Account {
    const ALL: [Self; 4] = [Self::Control, Self::Nodes, Self::Feed, Self::System];

    fn name(self) -> &'static str {
        match self {
            Self::Control => "control",
            Self::Nodes => "nodes",
            Self::Feed => "feed",
            Self::System => "system",
        }
    }
}

/// The power to log in to any account, and to let others.
#[derive(Clone)]
pub struct Accounts {
    key: hmac::Key,
    /// Where this process reaches the server.
    url: String,
    /// Where other hosts do.
    public_url: String,
}

impl Accounts {
    pub fn new(bus_key: &[u8; 32], url: String, public_url: String) -> Self {
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, bus_key), url, public_url }
    }

    pub fn public_url(&self) -> &str {
        &self.public_url
    }

    /// A connection that may do anything in `account`.
    pub async fn connect(&self, account: Account) -> Result<Bus, BusError> {
        let login = self.login(account, &Permit { name: "troupe".into(), ..Permit::default() })?;
        Bus::log_in(Login { url: self.url.clone(), ..login }, self.clone()).await
    }

    /// A login for someone on any host, with a key that is made here.
    pub fn login(&self, account: Account, permit: &Permit) -> Result<Login, BusError> {
        let (user, seed) = Login::new_key()?;
        let jwt = self.admit(account, &user, permit)?;
        Ok(Login { url: self.public_url.clone(), ca: self.ca()?, jwt, seed })
    }

    /// The JWT that admits whoever has the private half of the key `user`.
    pub fn admit(&self, account: Account, user: &str, permit: &Permit) -> Result<String, BusError> {
        if !KeyPair::from_public_key(user).is_ok_and(|key| key.key_pair_type() == KeyPairType::User) {
            return Err(BusError::credentials("that is not the public key of a NATS user"));
        }
        claims::user(&self.account_key(account)?, user, permit)
    }

    /// Cuts off and refuses these users of `account`, by their public keys. The list replaces the last one.
    pub async fn revoke(&self, account: Account, users: &[String]) -> Result<(), BusError> {
        let update = self.account_claims(account, Timestamp::now().as_second(), users)?;
        let system = self.connect(Account::System).await?;
        let answer = system.nats.request("$SYS.REQ.CLAIMS.UPDATE", update.into()).await;
        match serde_json::from_slice::<Value>(&answer.map_err(BusError::unavailable)?.payload) {
            Ok(answer) if answer["error"].is_null() => Ok(()),
            Ok(answer) => Err(BusError::credentials(&answer["error"]["description"])),
            Err(error) => Err(BusError::Garbled(error.to_string())),
        }
    }

    /// The certificate that vouches for the servers, as PEM. It is the same every time.
    pub fn ca(&self) -> Result<String, BusError> {
        let (params, key) = self.ca_parts()?;
        Ok(params.self_signed(&key).map_err(BusError::credentials)?.pem())
    }

    /// A certificate for a server with these names and addresses, and then its key, as PEM.
    pub fn server_identity(&self, hosts: Vec<String>) -> Result<String, BusError> {
        let (params, key) = self.ca_parts()?;
        let issue = || {
            let mut server = CertificateParams::new(hosts)?;
            let own = tls::new_key()?;
            server.distinguished_name.push(DnType::CommonName, "nats-server");
            server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
            Ok::<_, rcgen::Error>(server.signed_by(&own, &Issuer::new(params, key))?.pem() + &own.serialize_pem())
        };
        issue().map_err(BusError::credentials)
    }

    /// The lines of a server's configuration that admit these accounts and nobody else.
    ///
    /// `identity` is a file with a [`Self::server_identity`]. The server keeps revocations in the directory `accounts`.
    pub fn server_settings(&self, identity: &Path, accounts: &Path) -> Result<String, BusError> {
        let system = self.account_key(Account::System)?.public_key();
        let operator = claims::operator(&self.nats_key(KeyPairType::Operator, "operator")?, &system)?;
        let mut known = String::new();
        for account in Account::ALL {
            let key = self.account_key(account)?.public_key();
            let claims = self.account_claims(account, 1, &[])?;
            known += &format!("  {key}: \"{claims}\"\n");
        }
        let [identity, accounts] = [identity, accounts].map(|path| json!(path.to_string_lossy()));
        Ok(format!(
            "max_payload: 8MB
tls {{ cert_file: {identity}, key_file: {identity}, timeout: 10 }}
authorization {{ timeout: 10 }}
operator: \"{operator}\"
system_account: {system}
resolver {{ type: full, dir: {accounts} }}
resolver_preload {{\n{known}}}\n"
        ))
    }

    fn account_claims(&self, account: Account, issued: i64, revoked: &[String]) -> Result<String, BusError> {
        let operator = self.nats_key(KeyPairType::Operator, "operator")?;
        let key = self.account_key(account)?;
        let has_streams = matches!(account, Account::Control | Account::Feed);
        claims::account(&operator, (account.name(), &key.public_key()), has_streams, issued, revoked)
    }

    fn ca_parts(&self) -> Result<(CertificateParams, rcgen::KeyPair), BusError> {
        let key = [&ED25519_KEY[..], &self.derive("authority")].concat();
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "troupe-bus");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
        Ok((params, rcgen::KeyPair::try_from(key).map_err(BusError::credentials)?))
    }

    fn account_key(&self, account: Account) -> Result<KeyPair, BusError> {
        self.nats_key(KeyPairType::Account, account.name())
    }

    fn nats_key(&self, kind: KeyPairType, purpose: &str) -> Result<KeyPair, BusError> {
        KeyPair::new_from_raw(kind, self.derive(purpose)).map_err(BusError::credentials)
    }

    fn derive(&self, purpose: &str) -> [u8; 32] {
        let tag = hmac::sign(&self.key, purpose.as_bytes());
        std::array::from_fn(|index| tag.as_ref()[index])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bus_key_alone_decides_what_clients_and_servers_trust() {
        let trusted = |key| {
            let accounts = Accounts::new(&[key; 32], String::new(), String::new());
            (accounts.ca().unwrap(), accounts.server_settings(Path::new("a"), Path::new("b")).unwrap())
        };
        assert_eq!(trusted(1), trusted(1));
        assert!(trusted(1).0 != trusted(2).0 && trusted(1).1 != trusted(2).1);
    }

    #[test]
    fn only_a_user_is_admitted() {
        let accounts = Accounts::new(&[1; 32], String::new(), String::new());
        let admitted = |key: &str| accounts.admit(Account::Nodes, key, &Permit::default()).is_ok();
        assert!(admitted(&Login::new_key().unwrap().0));
        assert!(!admitted(&KeyPair::new_account().public_key()) && !admitted("") && !admitted("U"));
    }
}
