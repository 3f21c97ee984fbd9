//! A joined host's credentials: getting them with a token, keeping them on disk, and renewing them in time.

mod application;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use rcgen::CertificateParams;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use troupe_bus::tls::{self, Trust};
use troupe_bus::{Backoff, Login};
use troupe_model::node::{Admission, Application, JoinToken};

pub use self::application::JoinError;
use crate::error::{Error, Result};
use crate::folder::{self, DataFolder};

const FILE: &str = "membership.json";
/// Far more often than needed, since a timer does not count the time that a host is asleep.
const RENEW_AT_LEAST_EVERY: Duration = Duration::from_secs(3600);
const RETRY: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(30) };

/// It has no `Debug`, because it holds private keys.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Membership {
    pub server: SocketAddr,
    pin: String,
    pub admission: Admission,
    key: String,
    bus_seed: String,
}

impl Membership {
    pub fn load(folder: &DataFolder) -> Result<Option<Self>> {
        let path = folder.join(folder::SECRETS).join(FILE);
        folder::read(&path)?.map(|text| serde_json::from_str(&text).map_err(Error::file("read", &path))).transpose()
    }

    /// The membership in `folder` if it is still good, and otherwise a new one for `token`.
    pub async fn obtain(folder: &DataFolder, name: &str, token: Option<JoinToken>) -> Result<Self> {
        let (kept, token) = match (Self::load(folder)?, token) {
            (None, None) => return Err(JoinError::NoToken.into()),
            (Some(kept), None) => return Ok(kept),
            (Some(kept), Some(token)) if kept.pin != token.pin => return Err(JoinError::Member(kept.server).into()),
            (kept, Some(token)) => (kept.map(|kept| Self { server: token.server, ..kept }), token),
        };
        if let Some(kept) = &kept
            && let Ok(renewed) = kept.renew().await
        {
            return renewed.save(folder);
        }
        match (Self::apply(token.server, &token.pin, name, Proof::Token(token.secret)).await, kept) {
            // Static pods must start even while the control plane is away.
            (Err(JoinError::Unreachable { .. }), Some(kept)) => Ok(kept),
            (joined, _) => joined?.save(folder),
        }
    }

    pub fn login(&self) -> Login {
        let Admission { bus_url: url, bus_authority: authority, bus_jwt: jwt, .. } = self.admission.clone();
        Login { url, authority, jwt, seed: self.bus_seed.clone() }
    }

    /// Renews the credentials for as long as the server will, and hands each new login on.
    pub async fn keep(mut self, folder: &DataFolder, logins: watch::Sender<Login>) -> Result<Infallible> {
        let mut failures = 0;
        loop {
            let left = Duration::try_from(self.admission.expires.duration_since(Timestamp::now())).unwrap_or_default();
            let wait = if failures == 0 { (left / 2).min(RENEW_AT_LEAST_EVERY) } else { RETRY.after(failures) };
            tokio::time::sleep(wait.max(RETRY.first)).await;
            match self.renew().await.map_err(Error::from).and_then(|renewed| renewed.save(folder)) {
                Ok(renewed) => {
                    logins.send_replace(renewed.login());
                    (self, failures) = (renewed, 0);
                }
                Err(Error::Join(JoinError::Refused { code: 401, .. })) => {
                    return Err(JoinError::Revoked(self.admission.node.name.into()).into());
                }
                Err(error) => {
                    failures += 1;
                    tracing::warn!(%error, "this node's credentials were not renewed");
                }
            }
        }
    }

    async fn renew(&self) -> Result<Self, JoinError> {
        Self::apply(self.server, &self.pin, &self.admission.node.name, Proof::Certificate(self)).await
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
                let identity = tls::identity(held.admission.certificate.as_bytes(), held.key.as_bytes());
                let client = identity.and_then(|(chain, key)| client.with_client_auth_cert(chain, key));
                (client.map_err(JoinError::keys)?, None)
            }
        };
        let application =
            Application { name: name.into(), secret, request: request.map_err(JoinError::keys)?, bus_key };
        let admission = application::send(server, client, &application).await?;
        Ok(Self { server, pin: pin.into(), admission, key: key.serialize_pem(), bus_seed })
    }

    fn save(self, folder: &DataFolder) -> Result<Self> {
        let path = folder.subfolder(folder::SECRETS)?.join(FILE);
        let text = serde_json::to_string_pretty(&self).map_err(Error::file("write", &path))?;
        folder::write_durably(&path, &text).map(|()| self)
    }
}

enum Proof<'a> {
    Token(String),
    Certificate(&'a Membership),
}
