//! The ways to connect to NATS. A connection that is lost is made again for ever.

use std::time::Duration;

use async_nats::{Auth, AuthError, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use nkeys::KeyPair;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use troupe_model::node::NodeId;

use crate::accounts::Accounts;
use crate::requests::AccountRole;
use crate::tls::Trust;
use crate::{Backoff, Bus, BusError, node_rpc};

/// How often a server is pinged, and how long it has to accept a connection. Three pings without an answer end one.
const WITH_ONE_SERVER: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(5));
/// Where there are others to move to, a silent server is left soon.
const WITH_SEVERAL: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(2));

/// All that a client needs. It has no `Debug`, because the seed is secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    pub url: String,
    /// The certificate that vouches for the server, as PEM.
    #[serde(rename = "authority")]
    pub ca: String,
    pub jwt: String,
    /// The private key of the user that the JWT names.
    pub seed: String,
}

impl Login {
    /// A new user's public key, and its seed.
    pub fn new_key() -> Result<(String, String), BusError> {
        let key = KeyPair::new_user();
        Ok((key.public_key(), key.seed().map_err(BusError::credentials)?))
    }

    /// The user's public key, by which it can be revoked.
    pub fn user(&self) -> Result<String, BusError> {
        Ok(KeyPair::from_seed(&self.seed).map_err(BusError::credentials)?.public_key())
    }

    /// The JWT and the seed, as the `.creds` file that every NATS client reads.
    pub fn credentials_file(&self) -> String {
        let block = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n");
        [block("NATS USER JWT", &self.jwt), block("USER NKEY SEED", &self.seed)].join("\n")
    }

    fn answer(&self, challenge: &[u8]) -> Result<Auth, AuthError> {
        let signature = KeyPair::from_seed(&self.seed).and_then(|key| key.sign(challenge)).map_err(AuthError::new)?;
        let mut auth = Auth::new();
        auth.jwt = Some(self.jwt.clone());
        auth.signature = Some(signature);
        Ok(auth)
    }
}

impl Bus {
    /// Connects to a server that has none of Troupe's accounts. `url` may list several, and carry a user and password.
    pub async fn connect(url: &str) -> Result<Self, BusError> {
        let servers = servers(url)?;
        let mut options = ConnectOptions::new();
        if let Some((user, password)) = servers.iter().find_map(|server| server.username().zip(server.password())) {
            let [user, password] =
                [user, password].map(|text| percent_encoding::percent_decode_str(text).decode_utf8_lossy());
            options = options.user_and_password(user.into(), password.into());
        }
        Self::open(servers, options, AccountRole::Guest).await
    }

    /// Connects with a login that someone else issued.
    pub async fn connect_as(login: Login) -> Result<Self, BusError> {
        let (servers, options) = presenting(watch::channel(login).1)?;
        Self::open(servers, options, AccountRole::Guest).await
    }

    pub(crate) async fn log_in(login: Login, accounts: Accounts) -> Result<Self, BusError> {
        let (servers, options) = presenting(watch::channel(login).1)?;
        Self::open(servers, options, AccountRole::Owner(accounts)).await
    }

    /// Connects as a joined node, always with the latest of `logins`. The server need not be up yet.
    pub async fn connect_node(node: &NodeId, logins: watch::Receiver<Login>) -> Result<Self, BusError> {
        let (servers, options) = presenting(logins)?;
        let options = options.custom_inbox_prefix(node_rpc::inbox(node)).retry_on_initial_connect();
        Self::open(servers, options, AccountRole::Node(node_rpc::outbox(node))).await
    }

    async fn open(servers: Vec<ServerAddr>, options: ConnectOptions, standing: AccountRole) -> Result<Self, BusError> {
        let (changed, losses) = watch::channel(0);
        let (ping_interval, to_connect) = if servers.len() > 1 { WITH_SEVERAL } else { WITH_ONE_SERVER };
        let options = options
            .name("troupe")
            .connection_timeout(to_connect)
            .subscription_capacity(16_384)
            .ping_interval(ping_interval)
            .reconnect_delay_callback(|attempts| Backoff::RECONNECT.after(attempts.try_into().unwrap_or(u32::MAX)))
            .event_callback(move |delta| {
                if matches!(delta, Event::Connected | Event::Disconnected) {
                    changed.send_modify(|losses| *losses += u64::from(delta == Event::Disconnected));
                }
                std::future::ready(())
            });
        let nats = match options.clone().connect(servers.clone()).await {
            // They may all be merely slow, and a process that cannot connect does not start.
            Err(error) if error.kind() == ConnectErrorKind::TimedOut && servers.len() > 1 => {
                options.connection_timeout(WITH_ONE_SERVER.1).connect(servers.clone()).await
            }
            connected => connected,
        };
        let nats = nats.map_err(BusError::unavailable)?;
        let servers = servers.len();
        let (local, calls, discoveries) = Default::default();
        Ok(Self { nats, local, calls, discoveries, servers, losses, standing: standing.into() })
    }
}

fn servers(url: &str) -> Result<Vec<ServerAddr>, BusError> {
    url.split(',').map(str::parse).collect::<Result<_, _>>().map_err(BusError::unavailable)
}

fn presenting(logins: watch::Receiver<Login>) -> Result<(Vec<ServerAddr>, ConnectOptions), BusError> {
    let Login { url, ca, .. } = logins.borrow().clone();
    let tls = Trust::bundle(ca.as_bytes()).and_then(Trust::client).map_err(BusError::credentials)?;
    let options = ConnectOptions::with_auth_callback(move |nonce| std::future::ready(logins.borrow().answer(&nonce)));
    // A server offers every address that it listens on, and its certificate need not name them all.
    let options = options.require_tls(true).tls_client_config(tls.with_no_client_auth()).ignore_discovered_servers();
    Ok((servers(&url)?, options))
}
