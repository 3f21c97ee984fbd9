//! The ways to connect to NATS. A connection that is lost is made again for ever.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Auth, AuthError, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use nkeys::KeyPair;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use troupe_model::node::NodeId;

use crate::accounts::{Account, Accounts};
use crate::requests::AccountRole;
use crate::tls::{ChangingCa, Trust};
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
        let (servers, options) = Logins::new(move || Ok(login.clone())).options()?;
        Self::open(servers, options, AccountRole::Guest).await
    }

    pub(crate) async fn log_in(accounts: &Accounts, account: Account) -> Result<Self, BusError> {
        let owner = accounts.clone();
        let (servers, options) = Logins::new(move || owner.own_login(account)).options()?;
        Self::open(servers, options, AccountRole::Owner(accounts.clone())).await
    }

    /// Connects as a joined node, always with the latest of `logins`. The server need not be up yet.
    ///
    /// `outdated` is notified when the server turns out to have another CA than that login.
    pub async fn connect_node(
        node: &NodeId,
        logins: watch::Receiver<Login>,
        outdated: Arc<Notify>,
    ) -> Result<Self, BusError> {
        let (servers, options) = Logins { outdated, ..Logins::new(move || Ok(logins.borrow().clone())) }.options()?;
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

/// Where each connection gets its login, and the CA with it. Both change when the bus key does.
struct Logins {
    latest: Box<dyn Fn() -> Result<Login, BusError> + Send + Sync>,
    outdated: Arc<Notify>,
}

impl Logins {
    fn new(latest: impl Fn() -> Result<Login, BusError> + Send + Sync + 'static) -> Self {
        Self { latest: Box::new(latest), outdated: Arc::default() }
    }

    fn options(self) -> Result<(Vec<ServerAddr>, ConnectOptions), BusError> {
        let servers = servers(&(self.latest)()?.url)?;
        let logins = Arc::new(self);
        let tls = Trust::Changing(logins.clone()).client().map_err(BusError::credentials)?.with_no_client_auth();
        let options = ConnectOptions::with_auth_callback(move |nonce| {
            std::future::ready((logins.latest)().map_err(AuthError::new).and_then(|login| login.answer(&nonce)))
        });
        // A server offers every address that it listens on, and its certificate need not name them all.
        Ok((servers, options.require_tls(true).tls_client_config(tls).ignore_discovered_servers()))
    }
}

impl fmt::Debug for Logins {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Logins").finish_non_exhaustive()
    }
}

impl ChangingCa for Logins {
    fn latest(&self) -> Result<String, rustls::Error> {
        (self.latest)().map(|login| login.ca).map_err(|error| rustls::Error::General(error.to_string()))
    }

    fn refused(&self) {
        self.outdated.notify_one();
    }
}
