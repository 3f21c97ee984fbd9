//! Who may use NATS, and for what.
//!
//! Subject permissions do not confine a JetStream user, so each kind of user has an account of its own. Every key is
//! derived from one secret, the bus key, because NATS has to be running before any store can be asked for anything.
//! That key is read anew for each use, so a process follows its rotation by merely connecting again.

mod claims;

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use nkeys::{KeyPair, KeyPairType};
use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer};
use ring::hmac;
use serde_json::{Value, json};
use uuid::Uuid;

pub use self::claims::Permit;
use crate::{Bus, BusError, Login, tls};

/// Among the revoked users of an account, all of them.
pub const EVERYONE: &str = "*";
/// What comes before the 32 bytes of an Ed25519 key in PKCS #8 (RFC 8410).
const ED25519_KEY: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    /// The control plane's actors, and the stream of changes.
    Control,
    /// Joined nodes, and the api actors that answer them. It has no JetStream.
    Nodes,
    /// The feed as `troupe feed tail` reads it.
    Feed,
    /// One login to the feed, with a stream of its own.
    Subscriber(Uuid),
    /// The server's own.
    System,
}

impl Account {
    /// Those that a server knows from its configuration.
    const FIXED: [Self; 4] = [Self::Control, Self::Nodes, Self::Feed, Self::System];

    fn name(self) -> String {
        match self {
            Self::Control => "control".into(),
            Self::Nodes => "nodes".into(),
            Self::Feed => "feed".into(),
            Self::Subscriber(id) => format!("feed-{id}"),
            Self::System => "system".into(),
        }
    }
}

/// The power to log in to any account, and to let others.
#[derive(Clone)]
pub struct Accounts {
    read_key: Arc<dyn Fn() -> Result<[u8; 32], BusError> + Send + Sync>,
    /// Where this process reaches the server.
    url: String,
    /// Where other hosts do.
    public_url: String,
}

impl Accounts {
    pub fn new(
        read_key: impl Fn() -> Result<[u8; 32], BusError> + Send + Sync + 'static,
        url: String,
        public_url: String,
    ) -> Self {
        Self { read_key: Arc::new(read_key), url, public_url }
    }

    /// A public name for the present bus key. No login outlives it.
    pub fn issuer(&self) -> Result<String, BusError> {
        Ok(self.nats_key(KeyPairType::Operator, "operator")?.public_key())
    }

    pub fn public_url(&self) -> &str {
        &self.public_url
    }

    /// A connection that may do anything in `account`.
    pub async fn connect(&self, account: Account) -> Result<Bus, BusError> {
        Bus::log_in(self, account).await
    }

    pub(crate) fn own_login(&self, account: Account) -> Result<Login, BusError> {
        let login = self.login(account, &Permit { name: "troupe".into(), ..Permit::default() })?;
        Ok(Login { url: self.url.clone(), ..login })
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

    /// Makes `account` known to the servers. They cut off and refuse the `revoked` users, which are public keys or
    /// [`EVERYONE`]. The list replaces the last one.
    pub async fn announce(&self, account: Account, revoked: &[String]) -> Result<(), BusError> {
        let update = self.account_claims(account, Timestamp::now().as_second(), revoked)?;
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
            // Strict clients, such as Python's from 3.13 on, insist on these two.
            server.use_authority_key_identifier_extension = true;
            server.is_ca = IsCa::ExplicitNoCa;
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
        for account in Account::FIXED {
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
        let has_streams = matches!(account, Account::Control | Account::Feed | Account::Subscriber(_));
        claims::account(&operator, (&account.name(), &key.public_key()), has_streams, issued, revoked)
    }

    fn ca_parts(&self) -> Result<(CertificateParams, rcgen::KeyPair), BusError> {
        let key = [&ED25519_KEY[..], &self.derive("authority")?].concat();
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "troupe-bus");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
        Ok((params, rcgen::KeyPair::try_from(key).map_err(BusError::credentials)?))
    }

    fn account_key(&self, account: Account) -> Result<KeyPair, BusError> {
        self.nats_key(KeyPairType::Account, &account.name())
    }

    fn nats_key(&self, kind: KeyPairType, purpose: &str) -> Result<KeyPair, BusError> {
        KeyPair::new_from_raw(kind, self.derive(purpose)?).map_err(BusError::credentials)
    }

    fn derive(&self, purpose: &str) -> Result<[u8; 32], BusError> {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &(self.read_key)()?), purpose.as_bytes());
        Ok(std::array::from_fn(|index| tag.as_ref()[index]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bus_key_alone_decides_what_clients_and_servers_trust() {
        let trusted = |key| {
            let accounts = Accounts::new(move || Ok([key; 32]), String::new(), String::new());
            (accounts.ca().unwrap(), accounts.server_settings(Path::new("a"), Path::new("b")).unwrap())
        };
        assert_eq!(trusted(1), trusted(1));
        assert!(trusted(1).0 != trusted(2).0 && trusted(1).1 != trusted(2).1);
    }

    #[test]
    fn only_a_user_is_admitted() {
        let accounts = Accounts::new(|| Ok([1; 32]), String::new(), String::new());
        let admitted = |key: &str| accounts.admit(Account::Nodes, key, &Permit::default()).is_ok();
        assert!(admitted(&Login::new_key().unwrap().0));
        assert!(!admitted(&KeyPair::new_account().public_key()) && !admitted("") && !admitted("U"));
    }
}
