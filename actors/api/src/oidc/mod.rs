//! Sign-in with an OpenID Connect provider: its ID tokens are checked against the keys that it publishes.

mod claims;
mod keys;

use std::path::PathBuf;

use base64::prelude::*;
use jsonwebtoken::{Algorithm, Validation};
use serde::Deserialize;
use serde_json::Value;
use troupe_model::{Timestamp, User};

use self::claims::BadClaim;
use self::keys::PublishedKeys;
use crate::outbound::Outbound;

/// The `[oidc]` table of the settings.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OidcSettings {
    pub issuer_url: String,
    /// The audience that a token must have.
    pub client_id: String,
    /// What vouches for the provider, if not this host's roots.
    pub ca_file: Option<PathBuf>,
    pub username_claim: Option<String>,
    pub username_prefix: Option<String>,
    pub groups_claim: Option<String>,
    #[serde(default)]
    pub groups_prefix: String,
    /// Each is `CLAIM=VALUE`, with commas between them.
    #[serde(default)]
    pub required_claims: String,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("issuer_url must be an https URL")]
    Issuer,
    #[error("client_id cannot be empty")]
    ClientId,
    #[error("required_claims must be such as hd=example.com,tier=staff")]
    RequiredClaims,
    #[error("cannot read {}: {}", .0.display(), .1)]
    CaFile(PathBuf, std::io::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum BadIdToken {
    #[error("it is not valid for this cluster ({0})")]
    Invalid(#[from] jsonwebtoken::errors::Error),
    #[error("it is signed with a shared secret")]
    Symmetric,
    #[error("the provider does not list the key that signed it")]
    UnknownKey,
    /// The cause is for the log, and not for a stranger.
    #[error("the provider's keys cannot be fetched")]
    NoKeys,
    #[error(transparent)]
    Claim(#[from] BadClaim),
}

pub struct Provider {
    settings: OidcSettings,
    keys: PublishedKeys,
}

impl Provider {
    /// It is not asked for anything until a token comes, so a cluster starts while its provider is away.
    pub fn new(settings: OidcSettings) -> Result<Self, SettingsError> {
        if keys::https(&settings.issuer_url).is_err() {
            return Err(SettingsError::Issuer);
        } else if settings.client_id.is_empty() {
            return Err(SettingsError::ClientId);
        } else if settings.required_claims.split_terminator(',').any(|claim| !claim.contains('=')) {
            return Err(SettingsError::RequiredClaims);
        }
        let read = |path: &PathBuf| std::fs::read(path).map_err(|error| SettingsError::CaFile(path.clone(), error));
        let ca = settings.ca_file.as_ref().map(read).transpose()?.unwrap_or_default();
        Ok(Self { keys: PublishedKeys::new(settings.issuer_url.clone(), ca), settings })
    }

    /// Whether `token` says that it is from this provider.
    pub fn is_named_in(&self, token: &str) -> bool {
        let claims = token.split('.').nth(1).and_then(|claims| BASE64_URL_SAFE_NO_PAD.decode(claims).ok());
        let claims = claims.and_then(|claims| serde_json::from_slice::<Value>(&claims).ok());
        claims.is_some_and(|claims| claims["iss"] == self.settings.issuer_url)
    }

    pub async fn user(&self, outbound: &Outbound, token: &str) -> Result<User, BadIdToken> {
        let header = jsonwebtoken::decode_header(token)?;
        if matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512) {
            return Err(BadIdToken::Symmetric);
        }
        let mut rules = Validation::new(header.alg);
        rules.set_required_spec_claims(&["exp", "iss", "aud"]);
        rules.set_issuer(&[&self.settings.issuer_url]);
        rules.set_audience(&[&self.settings.client_id]);
        rules.validate_exp = false;
        rules.validate_nbf = true;
        let mut verdict = Err(BadIdToken::UnknownKey);
        for key in self.keys.named(outbound, header.kid.as_deref()).await.ok_or(BadIdToken::NoKeys)? {
            verdict = verdict.or_else(|_| Ok(jsonwebtoken::decode::<Value>(token, &key, &rules)?.claims));
        }
        Ok(claims::user(&self.settings, &verdict?, Timestamp::now())?)
    }
}
