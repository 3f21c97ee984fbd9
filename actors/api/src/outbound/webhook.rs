//! One call of a webhook.

use std::time::Duration;

use base64::prelude::*;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::api::core::v1::Service;
use serde_json::{Value, json};
use troupe_model::{Json, Key, Snapshot, Status};
use troupe_pipeline::WebhookCall;
use uuid::Uuid;

use super::{Outbound, endpoint, explain};
use crate::body::whole;
use troupe_pki::KeyError;

/// A conversion answers for a whole list at once.
const MAX_ANSWER_BYTES: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum WebhookError {
    #[error("it accepts no version of the review that this server sends")]
    Version,
    #[error("its caBundle or host name cannot be used: {0}")]
    Trust(#[from] KeyError),
    #[error("failed to call webhook: {0}")]
    Service(#[from] Status),
    #[error("failed to call webhook: {0}")]
    Call(String),
    /// Clients match on these words, which are Go's.
    #[error("failed to call webhook: Post {0:?}: context deadline exceeded")]
    Timeout(String),
    #[error("failed to call webhook: it answered {0}")]
    Code(StatusCode),
    #[error("received invalid webhook response: {0}")]
    Answer(String),
}

/// The URL as its configuration has it, which for a Service is not the one that is dialled.
fn configured_url(call: &WebhookCall) -> String {
    let service = &call.client_config["service"];
    let [name, namespace, path] = ["name", "namespace", "path"].map(|field| service[field].text());
    let of_service = || format!("https://{name}.{namespace}.svc:{}{path}", service["port"]);
    format!("{}?timeout={}s", call.client_config["url"].as_str().map_or_else(of_service, String::from), call.seconds)
}

impl Outbound {
    /// Sends `request` in a review, and returns the review's `response`.
    pub async fn call_webhook(
        &self,
        cluster: &Snapshot,
        call: &WebhookCall<'_>,
        mut request: Value,
    ) -> Result<Value, WebhookError> {
        let version =
            call.versions.texts().find(|version| matches!(*version, "v1" | "v1beta1")).ok_or(WebhookError::Version)?;
        let uid = Uuid::new_v4().to_string();
        let (group, kind) = call.review;
        request.set("uid", uid.as_str());
        let review = json!({"apiVersion": format!("{group}/{version}"), "kind": kind, "request": request});
        let answered = tokio::time::timeout(
            Duration::from_secs(call.seconds),
            self.post_review(cluster, call, review.to_string()),
        )
        .await;
        match answered.map_err(|_| WebhookError::Timeout(configured_url(call)))??.remove("response") {
            Value::Null => Err(WebhookError::Answer("webhook response was absent".into())),
            response if version == "v1" && response["uid"] != uid => {
                Err(WebhookError::Answer(format!("expected response.uid={uid:?}, got {}", response["uid"])))
            }
            response => Ok(response),
        }
    }

    async fn post_review(
        &self,
        cluster: &Snapshot,
        call: &WebhookCall<'_>,
        review: String,
    ) -> Result<Value, WebhookError> {
        let failed = |error: &(dyn std::error::Error + 'static)| WebhookError::Call(explain(error));
        let service = &call.client_config["service"];
        let (url, name) = if let Some(url) = call.client_config["url"].as_str() {
            (url.to_owned(), None)
        } else {
            let key = Key::of::<Service>(service["namespace"].text(), service["name"].text());
            let address = endpoint(cluster, &key, &service["port"].to_string())?;
            (
                format!("https://{address}{}", service["path"].text()),
                Some(format!("{}.{}.svc", key.name, key.namespace)),
            )
        };
        let url: Uri = format!("{url}?timeout={}s", call.seconds).parse().map_err(|error| failed(&error))?;
        let name = name.unwrap_or_else(|| url.host().unwrap_or_default().trim_matches(['[', ']']).into());
        let bundle = BASE64_STANDARD.decode(call.client_config["caBundle"].text()).map_err(KeyError::unreadable)?;
        let request = Request::post(url).header(CONTENT_TYPE, "application/json").header(ACCEPT, "application/json");
        let request = request.body(whole(review)).map_err(|error| failed(&error))?;
        let response = self.trusting(bundle, name)?.request(request).await.map_err(|error| failed(&error))?;
        if !response.status().is_success() {
            return Err(WebhookError::Code(response.status()));
        }
        let body =
            Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await.map_err(|error| failed(&*error))?;
        serde_json::from_slice(&body.to_bytes()).map_err(|error| WebhookError::Answer(error.to_string()))
    }
}
