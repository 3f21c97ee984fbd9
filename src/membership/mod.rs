//! A joined host's credentials: getting them with a token, keeping them on disk, and renewing them in time.

mod join_request;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use rcgen::CertificateParams;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use troupe_bus::metrics::NodeCertificates;
use troupe_bus::tls::{self, Trust};
use troupe_bus::{Backoff, Cache, Login, Runtime};
use troupe_model::node::{JoinRequest, JoinResponse, JoinToken};
use troupe_model::pki::PublicKeys;
use troupe_model::{Json, Snapshot};

pub use self::join_request::JoinError;
use crate::directory::{self, DataDirectory};
use crate::error::{Error, Result};

const FILE: &str = "membership.json";
/// Far more often than needed, since a timer does not count the time that a host is asleep.
const RENEW_AT_LEAST_EVERY: Duration = Duration::from_secs(3600);
const BETWEEN_EARLY_RENEWALS: Duration = Duration::from_secs(2);
const RETRY: Backoff = Backoff { first: Duration::from_millis(250), max: Duration::from_secs(30) };

/// It has no `Debug`, because it holds private keys.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Membership {
    /// The api actor that answered last.
    pub server: SocketAddr,
    /// Every api actor that the cluster listed when this node last heard.
    #[serde(default)]
    replicas: BTreeSet<SocketAddr>,
    pin: String,
    #[serde(rename = "admission")]
    pub join_response: JoinResponse,
    key: String,
    bus_seed: String,
}

impl Membership {
    pub fn exists(directory: &DataDirectory) -> bool {
        directory.join(directory::SECRETS).join(FILE).exists()
    }

    /// A cluster of the directory's own would take the node's pods for leftovers, and destroy them.
    pub fn refuse(directory: &DataDirectory) -> Result<()> {
        if Self::exists(directory) { Err(Error::JoinedDataDir(directory.path().into())) } else { Ok(()) }
    }

    pub fn load(directory: &DataDirectory) -> Result<Option<Self>> {
        let path = directory.join(directory::SECRETS).join(FILE);
        directory::read(&path)?.map(|text| serde_json::from_str(&text).map_err(Error::file("read", &path))).transpose()
    }

    /// The membership in `directory` if it is still good, and otherwise a new one for `token`.
    pub async fn obtain(directory: &DataDirectory, name: &str, token: Option<JoinToken>) -> Result<Self> {
        let (kept, token) = match (Self::load(directory)?, token) {
            (None, None) => return Err(JoinError::NoToken.into()),
            (Some(kept), None) => return Ok(kept),
            (kept, Some(token)) => (kept, token),
        };
        let home = kept.as_ref().map(|kept| kept.server);
        let kept = kept.map(|kept| Self { server: token.server, ..kept });
        // This comes first, because a token has another pin than the host once the CA is being rotated.
        if let Some(kept) = &kept
            && let Ok(renewed) = kept.renew().await
            && renewed.pin == token.pin
        {
            return renewed.save(directory);
        }
        if let Some(home) = home.filter(|_| kept.as_ref().is_some_and(|kept| kept.pin != token.pin)) {
            return Err(JoinError::Member(home).into());
        }
        match (Self::apply(token.server, &token.pin, name, Proof::Token(token.secret)).await, kept) {
            // Static pods must start even while the control plane is away.
            (Err(JoinError::Unreachable { .. }), Some(kept)) => Ok(kept),
            (joined, _) => joined?.save(directory),
        }
    }

    pub fn login(&self) -> Login {
        let JoinResponse { bus_url: url, bus_ca: ca, bus_jwt: jwt, .. } = self.join_response.clone();
        Login { url, ca, jwt, seed: self.bus_seed.clone() }
    }

    /// Renews the credentials for as long as the server will, and hands each new login on.
    ///
    /// That is due early when the cluster's CAs change, and when the bus says that the login is `outdated`.
    pub async fn keep(
        mut self,
        directory: &DataDirectory,
        Runtime { cache, metrics, .. }: &Runtime,
        logins: watch::Sender<Login>,
        outdated: &Notify,
    ) -> Result<Infallible> {
        let renewals = metrics.get::<NodeCertificates>().client;
        let mut failures = 0;
        let mut slices = cache.follow(|resource| resource.is::<EndpointSlice>());
        loop {
            renewals.holds(&self.join_response.certificate);
            let mut due = pin!(renewal_due(self.join_response.clone(), failures, cache, outdated));
            loop {
                tokio::select! {
                    () = &mut due => break,
                    changes = slices.next() => self.remember(directory, api_actors(&changes.cluster)),
                }
            }
            match self.renew().await.map_err(Error::from).and_then(|renewed| renewed.save(directory)) {
                Ok(renewed) => {
                    logins.send_replace(renewed.login());
                    self = renewed;
                    failures = 0;
                }
                Err(Error::Join(JoinError::Refused { code: 401, .. })) => {
                    return Err(JoinError::Revoked(self.join_response.node.name.into()).into());
                }
                Err(error) => {
                    failures += 1;
                    renewals.failed();
                    tracing::warn!(%error, "this node's credentials were not renewed");
                }
            }
        }
    }

    /// Keeps the addresses on disk too, for a host that starts when its usual api actor is gone.
    fn remember(&mut self, directory: &DataDirectory, replicas: BTreeSet<SocketAddr>) {
        if !replicas.is_empty() && replicas != self.replicas {
            self.replicas = replicas;
            if let Err(error) = self.write(directory) {
                tracing::warn!(%error, "the API's addresses were not saved");
            }
        }
    }

    /// Asks one api actor after another, until one of this cluster's answers.
    async fn renew(&self) -> Result<Self, JoinError> {
        let ask = |server| Self::apply(server, &self.pin, &self.join_response.node.name, Proof::Certificate(self));
        let mut answer = ask(self.server).await;
        for other in self.replicas.iter().filter(|other| **other != self.server) {
            if let Err(JoinError::Unreachable { .. } | JoinError::Impostor(_)) = answer {
                answer = ask(*other).await;
            }
        }
        answer.map(|renewed| Self { replicas: self.replicas.clone(), ..renewed })
    }

    /// Makes new keys, and has the server vouch for them.
    async fn apply(server: SocketAddr, pin: &str, name: &str, proof: Proof<'_>) -> Result<Self, JoinError> {
        let key = tls::new_key().map_err(JoinError::keys)?;
        let request = CertificateParams::default().serialize_request(&key).and_then(|request| request.pem());
        let (bus_key, bus_seed) = Login::new_key().map_err(JoinError::keys)?;
        let client = Trust::Pinned(pin.into()).client().map_err(JoinError::keys)?;
        let (client, secret) = match proof {
            Proof::Token(secret) => (client.with_no_client_auth(), Some(secret)),
            Proof::Certificate(held) => {
                let identity = tls::identity(held.join_response.certificate.as_bytes(), held.key.as_bytes());
                let client = identity.and_then(|(chain, key)| client.with_client_auth_cert(chain, key));
                (client.map_err(JoinError::keys)?, None)
            }
        };
        let join_request =
            JoinRequest { name: name.into(), secret, request: request.map_err(JoinError::keys)?, bus_key };
        let join_response = join_request::send(server, client, &join_request).await?;
        Ok(Self {
            server,
            replicas: BTreeSet::new(),
            pin: tls::pin_of_first(&join_response.ca).map_err(JoinError::keys)?,
            join_response,
            key: key.serialize_pem(),
            bus_seed,
        })
    }

    fn save(self, directory: &DataDirectory) -> Result<Self> {
        self.write(directory).map(|()| self)
    }

    fn write(&self, directory: &DataDirectory) -> Result<()> {
        let path = directory.subdirectory(directory::SECRETS)?.join(FILE);
        let text = serde_json::to_string_pretty(self).map_err(Error::file("write", &path))?;
        directory::write_durably(&path, &text)
    }
}

async fn renewal_due(held: JoinResponse, failures: u32, cache: &Cache, outdated: &Notify) {
    if failures > 0 {
        return sleep(RETRY.after(failures)).await;
    }
    let left = Duration::try_from(held.expires.duration_since(Timestamp::now())).unwrap_or_default();
    let rotated = async {
        sleep(BETWEEN_EARLY_RENEWALS).await;
        tokio::select! {
            () = outdated.notified() => {}
            () = cache.until([PublicKeys::key()], |cluster| PublicKeys::differ(cluster, &held.ca)) => {}
        }
    };
    let _ = timeout((left / 2).clamp(RETRY.first, RENEW_AT_LEAST_EVERY), rotated).await;
}

/// The addresses behind the `kubernetes` Service.
fn api_actors(cluster: &Snapshot) -> BTreeSet<SocketAddr> {
    let Some(slice) = cluster.find::<EndpointSlice>("default", "kubernetes") else { return BTreeSet::new() };
    let endpoints = slice.field(&["endpoints"]);
    let port = slice.field(&["ports"])[0]["port"].integer();
    let addresses = endpoints.items().iter().flat_map(|endpoint| endpoint["addresses"].texts());
    addresses.filter_map(|ip| Some(SocketAddr::new(ip.parse().ok()?, port.try_into().ok()?))).collect()
}

enum Proof<'a> {
    Token(String),
    Certificate(&'a Membership),
}
