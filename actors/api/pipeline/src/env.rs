//! All that the pipeline needs of the world.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::Value;
use troupe_model::token::TokenClaims;
use troupe_model::{Timestamp, User};

/// Why the world could not do what was asked. It is only ever shown.
pub type EnvError = Box<dyn std::error::Error + Send + Sync>;

pub trait Env: Sync {
    fn now(&self) -> Timestamp;
    /// Random bits, for names, UIDs and allocations.
    fn entropy(&self) -> u128;
    /// Encrypts `value`. Opening it needs the same `context`, so a ciphertext cannot be moved elsewhere.
    fn seal(&self, value: Vec<u8>, context: &str) -> Result<String, EnvError>;
    fn unseal<'a>(&'a self, sealed: &'a str, context: &'a str) -> BoxFuture<'a, Result<Vec<u8>, EnvError>>;
    /// Whether the key that sealed this has been replaced since.
    fn is_superseded(&self, sealed: &str) -> bool;
    fn sign_token(&self, claims: &TokenClaims) -> Result<String, EnvError>;
    /// The claims of a token that this cluster signed, whether or not they still hold.
    fn read_token(&self, token: &str) -> Option<Arc<TokenClaims>>;
    /// The bearer of an ID token. `None` unless the token says that it is from the cluster's OpenID provider.
    fn oidc_user<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Option<Result<User, EnvError>>>;
    /// Sends `request` in a review, and returns the review's `response`.
    fn call_webhook<'a>(&'a self, call: WebhookCall<'a>, request: Value) -> BoxFuture<'a, Result<Value, EnvError>>;
}

/// Admission and conversion differ only in the name of the review that they send.
pub struct WebhookCall<'a> {
    pub client_config: &'a Value,
    /// Its group and kind.
    pub review: (&'static str, &'static str),
    /// The versions of it that the webhook accepts, best first.
    pub versions: &'a Value,
    pub seconds: u64,
}
