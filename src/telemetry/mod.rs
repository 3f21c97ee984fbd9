//! Sends the span of each request and reconcile to an OpenTelemetry collector, as OTLP over HTTP with JSON.
//!
//! Work never waits for the collector: when it is slow or away, spans are dropped.

mod spans;

use std::time::Duration;

use http::{Request, Uri};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use troupe_bus::tls::Trust;

pub use self::spans::Spans;
use self::spans::attribute;
use crate::error::{Error, Result};
use crate::host;
use crate::web::Web;

const MOST_WAITING: usize = 8192;
const MOST_IN_BATCH: usize = 1024;
/// How long a span waits for others to share its request.
const GATHERING: Duration = Duration::from_millis(500);

/// A layer whose spans go to the collector at `endpoint`, such as `http://localhost:4318`.
pub fn export_to(endpoint: &str) -> Result<Spans> {
    let url = format!("{}/v1/traces", endpoint.trim_end_matches('/').trim_end_matches("/v1/traces"));
    let trust = match url.parse::<Uri>().ok().as_ref().and_then(Uri::scheme_str) {
        Some("https") => Trust::bundle(&[]),
        // There is no certificate to check, and this host need not have any roots.
        Some("http") => Ok(Trust::Anyone),
        _ => return Err(Error::Settings("otlp_endpoint must be a URL such as http://localhost:4318".into())),
    };
    let tls = trust.and_then(Trust::client).map_err(Error::system("trust the collector"))?;
    let resource = [
        ("service.name", "troupe".into()),
        ("service.version", env!("CARGO_PKG_VERSION").into()),
        ("host.name", host::name()?),
    ];
    let resource = json!({"attributes": resource.map(|(key, text)| attribute(key, json!({"stringValue": text})))});
    let (finished, waiting) = mpsc::channel(MOST_WAITING);
    tokio::spawn(send(Web::new(tls.with_no_client_auth()), url, resource, waiting));
    Ok(Spans { finished })
}

async fn send(web: Web, url: String, resource: Value, mut waiting: mpsc::Receiver<Value>) {
    let mut is_failing = false;
    while let Some(first) = waiting.recv().await {
        if waiting.len() < MOST_IN_BATCH {
            tokio::time::sleep(GATHERING).await;
        }
        let others = std::iter::from_fn(|| waiting.try_recv().ok());
        let spans: Vec<Value> = std::iter::once(first).chain(others).take(MOST_IN_BATCH).collect();
        let body = json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": "troupe"}, "spans": spans}]}]});
        let request = Request::post(&url).header("content-type", "application/json");
        let failure = match web.exchange(request, body.to_string().into()).await {
            Ok((code, _)) => (!code.is_success()).then(|| code.to_string()),
            Err(cause) => Some(cause.to_string()),
        };
        if let Some(error) = failure.as_ref().filter(|_| !is_failing) {
            tracing::warn!(error, "spans are being dropped: the collector does not take them");
        }
        is_failing = failure.is_some();
    }
}
