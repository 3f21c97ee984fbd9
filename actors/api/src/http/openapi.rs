//! Serves the OpenAPI documents. They are large and seldom read, so each is made when asked for and kept by the client.

use std::sync::Arc;

use http::HeaderValue;
use http::header::{ACCEPT, CACHE_CONTROL, ETAG, IF_NONE_MATCH};
use serde_json::{Value, json};
use troupe_model::{Json, Snapshot, Status};
use troupe_schema::openapi;

use super::discovery::groups;
use super::query::Query;
use super::{Request, Response, header, respond, whole};
use crate::api::Api;
use crate::read::view::Encoding;
use troupe_pipeline::registry::Served;
use troupe_pki::sealer::fingerprint;

const V2_PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";

type Render = fn(&[openapi::DescribedKind]) -> Vec<u8>;

pub async fn serve(api: &Api, segments: &[&str], request: &Request) -> Result<Response, Status> {
    let cluster = api.runtime.cache.catch_up().await?;
    let mut all = api.pipeline.registry.all(&cluster);
    let (content_type, render): (_, Render) = match segments {
        ["v3"] => return respond::value(200, Encoding::Json, &index(&all, &cluster)),
        ["v3", path @ ..] => {
            all.retain(|served| path_of(&served.kind.api_version) == path.join("/"));
            ("application/json", openapi::v3)
        }
        ["v2"] if header(request.headers(), ACCEPT).contains("+protobuf") => {
            (V2_PROTOBUF, |all| openapi::v2_protobuf(&openapi::v2(all)))
        }
        ["v2"] => ("application/json", |all| openapi::v2(all).to_string().into_bytes()),
        _ => return Err(Status::no_such_path()),
    };
    if all.is_empty() {
        return Err(Status::no_such_path());
    }
    let hash = hash(all.iter().map(Arc::as_ref), &cluster);
    let tag = format!("\"{hash}-{}\"", fingerprint(content_type.as_bytes()));
    let mut response = if header(request.headers(), IF_NONE_MATCH) == tag {
        respond::with(304, content_type, whole(""))
    } else {
        let document = tokio::task::spawn_blocking(move || {
            let schemas: Vec<_> = all.iter().map(|served| custom_schema(served, &cluster)).collect();
            let described = all
                .iter()
                .zip(&schemas)
                .map(|(served, schema)| openapi::DescribedKind { kind: &served.kind, custom: schema.as_ref() });
            render(&described.collect::<Vec<_>>())
        });
        respond::with(200, content_type, whole(document.await.map_err(Status::internal)?))
    };
    response.headers_mut().insert(ETAG, tag.parse().map_err(Status::internal)?);
    if Query::parse(request.uri()).text("hash") == hash {
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("public, max-age=31536000, immutable"));
    }
    Ok(response)
}

fn path_of(api_version: &str) -> String {
    format!("{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

fn index(all: &[Arc<Served>], cluster: &Snapshot) -> Value {
    let mut index = json!({});
    for version in groups(all).iter().flat_map(|group| &group.versions) {
        let path = path_of(version.api_version);
        let hash = hash(version.served.iter().copied(), cluster);
        index.slot("paths").set(&path, json!({"serverRelativeURL": format!("/openapi/v3/{path}?hash={hash}")}));
    }
    index
}

/// Names what a document is made from: this release, and the CRDs of the custom resources in it.
fn hash<'a>(described: impl Iterator<Item = &'a Served>, cluster: &Snapshot) -> String {
    let crds = described.filter_map(|served| cluster.get(&served.custom.as_ref()?.crd.key));
    let sources: String = crds.map(|crd| format!(" {}@{}", crd.meta.uid, crd.revision)).collect();
    fingerprint(format!("{}{sources}", env!("CARGO_PKG_VERSION")).as_bytes())
}

fn custom_schema(served: &Served, cluster: &Snapshot) -> Option<Value> {
    let mut spec = cluster.get(&served.custom.as_ref()?.crd.key)?.field(&["spec"]);
    let version = spec.items_mut("versions").iter_mut().find(|version| version["name"] == *served.kind.version)?;
    Some(version.slot("schema").remove("openAPIV3Schema"))
}
