//! The real world, for the pipeline.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::Value;
use troupe_model::Timestamp;
use troupe_model::token::TokenClaims;
use troupe_pipeline::{Env, EnvError, WebhookCall};

use crate::api::Api;

impl Env for Api {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn entropy(&self) -> u128 {
        rand::random()
    }

    fn seal(&self, value: Vec<u8>, context: &str) -> Result<String, EnvError> {
        Ok(self.keys.secrets.seal(value, context)?)
    }

    fn unseal(&self, sealed: &str, context: &str) -> Result<Vec<u8>, EnvError> {
        Ok(self.keys.secrets.open(sealed, context)?)
    }

    fn sign_token(&self, claims: &TokenClaims) -> Result<String, EnvError> {
        Ok(self.keys.tokens.sign(claims)?)
    }

    fn read_token(&self, token: &str) -> Option<Arc<TokenClaims>> {
        self.keys.tokens.read(token)
    }

    fn call_webhook<'a>(&'a self, call: WebhookCall<'a>, request: Value) -> BoxFuture<'a, Result<Value, EnvError>> {
        async move { Ok(self.outbound.call_webhook(&self.runtime.cache.snapshot().await, &call, request).await?) }
            .boxed()
    }
}
