//! The pipeline's world in a simulation: seeded chance, no keys, and no webhook that can be reached.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{self, BoxFuture};
use parking_lot::Mutex;
use rand::RngExt;
use serde_json::Value;
use troupe_model::token::TokenClaims;
use troupe_model::{Timestamp, User};
use troupe_pipeline::{Env, EnvError, WebhookCall};

use crate::Random;

pub struct SimulatedEnv {
    pub now: Timestamp,
    pub random: Mutex<Random>,
}

impl Env for SimulatedEnv {
    fn now(&self) -> Timestamp {
        self.now
    }

    fn entropy(&self) -> u128 {
        self.random.lock().random()
    }

    /// Nothing leaves memory, so nothing needs hiding.
    fn seal(&self, value: Vec<u8>, _: &str) -> Result<String, EnvError> {
        Ok(String::from_utf8(value)?)
    }

    fn unseal<'a>(&'a self, sealed: &'a str, _: &'a str) -> BoxFuture<'a, Result<Vec<u8>, EnvError>> {
        future::ready(Ok(sealed.into())).boxed()
    }

    fn is_superseded(&self, _: &str) -> bool {
        false
    }

    fn sign_token(&self, claims: &TokenClaims) -> Result<String, EnvError> {
        Ok(serde_json::to_string(claims)?)
    }

    fn read_token(&self, token: &str) -> Option<Arc<TokenClaims>> {
        serde_json::from_str(token).ok()
    }

    fn oidc_user<'a>(&'a self, _: &'a str) -> BoxFuture<'a, Option<Result<User, EnvError>>> {
        future::ready(None).boxed()
    }

    fn call_webhook<'a>(&'a self, _: WebhookCall<'a>, _: Value) -> BoxFuture<'a, Result<Value, EnvError>> {
        future::ready(Err("a simulation calls no webhook".into())).boxed()
    }
}
