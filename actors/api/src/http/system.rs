//! The paths that are not resources: health, version, metrics, and the documents that describe the API.

use std::time::Duration;

use http::header::ACCEPT;
use serde_json::json;
use troupe_bus::metrics::{self, Endpoint};
use troupe_model::Status;
use troupe_model::store::ReadCompactionLag;

use super::query::Query;
use super::{Request, Response, discovery, header, openapi, respond, whole};
use crate::api::Api;
use crate::read::view::Encoding;

const GIT_VERSION: &str = concat!("v1.34.3+troupe.", env!("CARGO_PKG_VERSION"));
const PATHS: [&str; 11] = [
    "/.well-known/openid-configuration",
    "/api",
    "/apis",
    "/healthz",
    "/livez",
    "/metrics",
    "/openapi/v2",
    "/openapi/v3",
    "/openid/v1/jwks",
    "/readyz",
    "/version",
];

pub async fn serve(api: &Api, request: &Request) -> Result<Response, Status> {
    let segments: Vec<&str> = request.uri().path().trim_matches('/').split('/').collect();
    let accept = header(request.headers(), ACCEPT);
    let json = |value| respond::value(200, Encoding::Json, &value);
    match segments[..] {
        [""] => json(json!({"paths": PATHS})),
        ["version"] => json(version()),
        [probe @ ("healthz" | "livez" | "readyz"), ref only @ ..] => {
            health(api, probe, only, &Query::parse(request.uri())).await
        }
        ["metrics"] => {
            // The other metrics matter most when the store is away.
            let lag = tokio::time::timeout(Duration::from_secs(1), api.runtime.bus.ask(ReadCompactionLag)).await;
            let cluster = api.runtime.cache.snapshot().await;
            let page = api.metrics.of_cluster(&cluster, &api.lanes, lag.ok().and_then(Result::ok), GIT_VERSION);
            let page = page.and_then(|page| Ok(page + &api.runtime.metrics.page(Endpoint::Api)?));
            Ok(respond::with(200, metrics::CONTENT_TYPE, whole(page.map_err(Status::internal)?)))
        }
        [".well-known", "openid-configuration"] => json(json!({
            "issuer": api.pipeline.issuer(), "jwks_uri": format!("{}/openid/v1/jwks", jwks_origin(api)),
            "response_types_supported": ["id_token"], "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["ES256"],
        })),
        ["openid", "v1", "jwks"] => {
            Ok(respond::with(200, "application/jwk-set+json", whole(api.keyring.get().tokens.key_set().to_string())))
        }
        ["api" | "apis", ..] => discovery::serve(api, &segments, accept).await,
        ["openapi", ref rest @ ..] => openapi::serve(api, rest, request).await,
        _ => Err(Status::no_such_path()),
    }
}

/// An issuer that is set is where outsiders look for the keys.
fn jwks_origin(api: &Api) -> String {
    let issuer = api.settings.issuers.first().map(|issuer| issuer.trim_end_matches('/').into());
    issuer.unwrap_or_else(|| format!("https://{}", api.advertised()))
}

fn version() -> serde_json::Value {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    json!({
        "major": "1", "minor": "34", "emulationMajor": "1", "emulationMinor": "34",
        "minCompatibilityMajor": "1", "minCompatibilityMinor": "33",
        "gitVersion": GIT_VERSION, "gitCommit": "", "gitTreeState": "",
        "buildDate": "", "goVersion": "", "compiler": "rustc", "platform": format!("linux/{architecture}"),
    })
}

/// Liveness does not ask the store: restarting an api actor cannot mend an outage of Postgres.
async fn health(api: &Api, probe: &str, only: &[&str], query: &Query) -> Result<Response, Status> {
    let wanted =
        |check: &str| (only.is_empty() || only == [check]) && !query.all("exclude").any(|excluded| excluded == check);
    let mut checks = Vec::from_iter(wanted("ping").then_some(("ping", true)));
    if probe != "livez" && wanted("store") {
        checks.push(("store", api.runtime.cache.catch_up().await.is_ok()));
    }
    let passed = checks.iter().all(|(_, passed)| *passed);
    if checks.is_empty() && !only.is_empty() {
        return Err(Status::no_such_path());
    } else if passed && query.flag("verbose").is_none() {
        return Ok(respond::text(200, "ok"));
    }
    let lines: String = checks
        .iter()
        .map(|(name, passed)| if *passed { format!("[+]{name} ok\n") } else { format!("[-]{name} failed\n") })
        .collect();
    let (code, outcome) = if passed { (200, "passed") } else { (500, "failed") };
    Ok(respond::text(code, format!("{lines}{probe} check {outcome}\n")))
}
