//! The real world, for the pipeline.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::Value;
use troupe_model::token::TokenClaims;
use troupe_model::{Timestamp, User};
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
        Ok(self.keyring.get().secrets.seal(value, context)?)
    }

    fn unseal<'a>(&'a self, sealed: &'a str, context: &'a str) -> BoxFuture<'a, Result<Vec<u8>, EnvError>> {
        let open = async {
            // A watch may be older than the key.
            self.keyring.catch_up(&self.runtime.cache.snapshot().await).await?;
            Ok(self.keyring.get().secrets.open(sealed, context)?)
        };
        open.boxed()
    }

    fn is_superseded(&self, sealed: &str) -> bool {
        self.keyring.get().secrets.is_superseded(sealed)
    }

    fn sign_token(&self, claims: &TokenClaims) -> Result<String, EnvError> {
        Ok(self.keyring.get().tokens.sign(claims)?)
    }

    fn read_token(&self, token: &str) -> Option<Arc<TokenClaims>> {
        self.keyring.get().tokens.read(token)
    }

    fn oidc_user<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Option<Result<User, EnvError>>> {
        async {
            let provider = self.oidc.as_ref().filter(|provider| provider.is_named_in(token))?;
            Some(provider.user(&self.outbound, token).await.map_err(EnvError::from))
        }
        .boxed()
    }

    fn call_webhook<'a>(&'a self, call: WebhookCall<'a>, request: Value) -> BoxFuture<'a, Result<Value, EnvError>> {
        async move { Ok(self.outbound.call_webhook(&self.runtime.cache.snapshot().await, &call, request).await?) }
            .boxed()
    }
}
