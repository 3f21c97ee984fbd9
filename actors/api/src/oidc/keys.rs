//! The keys that a provider signs with, found through its discovery document.

use std::time::Duration;

use http::{StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::Jwk;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;
use troupe_model::Json;
use troupe_pki::KeyError;

use crate::outbound::{Outbound, explain};

/// A key that the provider withdraws is accepted for this long.
const MAX_AGE: Duration = Duration::from_secs(600);
/// Anyone can name a key that is not known, and must not be able to flood the provider through the API.
const BETWEEN_FETCHES: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("{0:?} is not an https URL")]
    Url(String),
    #[error("its discovery document names the issuer {0}")]
    Issuer(Value),
    #[error(transparent)]
    Trust(#[from] KeyError),
    #[error("{0} answered {1}")]
    Code(Uri, StatusCode),
    #[error("{0}")]
    Call(String),
}

pub struct PublishedKeys {
    issuer: String,
    ca: Vec<u8>,
    /// They stay in use while the provider is away.
    known: Mutex<Option<Fetched>>,
    /// When the last fetch ended. It is locked during one.
    tried: tokio::sync::Mutex<Option<Instant>>,
}

struct Fetched {
    at: Instant,
    keys: Vec<(Option<String>, DecodingKey)>,
}

pub fn https(text: &str) -> Result<Uri, FetchError> {
    text.parse().ok().filter(|url: &Uri| url.scheme_str() == Some("https")).ok_or_else(|| FetchError::Url(text.into()))
}

impl PublishedKeys {
    pub fn new(issuer: String, ca: Vec<u8>) -> Self {
        Self { issuer, ca, known: Mutex::default(), tried: Default::default() }
    }

    /// The keys that have this ID, or all of them. `None` if the provider has never answered.
    pub async fn named(&self, outbound: &Outbound, id: Option<&str>) -> Option<Vec<DecodingKey>> {
        let look = || {
            let known = self.known.lock();
            let Fetched { at, keys } = known.as_ref()?;
            let named = keys.iter().filter(|(name, _)| id.is_none() || name.as_deref() == id);
            Some((at.elapsed(), Vec::from_iter(named.map(|(_, key)| key.clone()))))
        };
        let tried = match look().filter(|(_, keys)| !keys.is_empty()) {
            Some((age, keys)) if age < MAX_AGE => return Some(keys),
            // Only one request waits for keys that are merely old.
            Some(_) => self.tried.try_lock().ok(),
            None => Some(self.tried.lock().await),
        };
        if let Some(mut tried) = tried.filter(|tried| tried.is_none_or(|then| then.elapsed() >= BETWEEN_FETCHES)) {
            // A client that hangs up drops this, and that must count as a try too.
            *tried = Some(Instant::now());
            let fetched = tokio::time::timeout(FETCH_TIMEOUT, self.fetch(outbound)).await;
            match fetched.unwrap_or_else(|late| Err(FetchError::Call(late.to_string()))) {
                Ok(fetched) => *self.known.lock() = Some(fetched),
                Err(error) => tracing::warn!(%error, "the OpenID provider's keys were not fetched"),
            }
            *tried = Some(Instant::now());
        }
        look().map(|(_, keys)| keys)
    }

    async fn fetch(&self, outbound: &Outbound) -> Result<Fetched, FetchError> {
        let discovery = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
        let mut discovered = self.get(outbound, &discovery).await?;
        if discovered["issuer"] != self.issuer {
            return Err(FetchError::Issuer(discovered.remove("issuer")));
        }
        let set = self.get(outbound, discovered["jwks_uri"].text()).await?;
        // A set may also have keys of other types, and for other uses.
        let for_signing = set["keys"].items().iter().filter(|key| key["use"] != "enc");
        let keys = for_signing.filter_map(|key| {
            let key = Jwk::deserialize(key).ok()?;
            Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?))
        });
        Ok(Fetched { at: Instant::now(), keys: keys.collect() })
    }

    async fn get(&self, outbound: &Outbound, url: &str) -> Result<Value, FetchError> {
        let failed = |error: &(dyn std::error::Error + 'static)| FetchError::Call(format!("{url}: {}", explain(error)));
        let url = https(url)?;
        let client =
            outbound.trusting(self.ca.clone(), url.host().unwrap_or_default().trim_matches(['[', ']']).into())?;
        let response = client.get(url.clone()).await.map_err(|error| failed(&error))?;
        if !response.status().is_success() {
            return Err(FetchError::Code(url, response.status()));
        }
        let body = Limited::new(response.into_body(), MAX_DOCUMENT_BYTES).collect().await;
        serde_json::from_slice(&body.map_err(|error| failed(&*error))?.to_bytes()).map_err(|error| failed(&error))
    }
}
