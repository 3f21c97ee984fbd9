//! Serves the OpenAPI documents. They are large and seldom read, so each is made when it is first asked for.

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
use crate::backends::openapi::{Documents, V2};
use crate::backends::{ApiService, Backend};
use crate::limits::Lane;
use crate::read::view::Encoding;
use troupe_pipeline::registry::Served;
use troupe_pki::sealer::fingerprint;

const V2_PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";

type Render = fn(&[openapi::DescribedKind], &[Arc<V2>]) -> Vec<u8>;

pub async fn serve(api: &Api, segments: &[&str], request: &Request) -> Result<Response, Status> {
    let cluster = api.runtime.cache.catch_up().await?;
    let services = ApiService::all(&cluster);
    let mut all = api.pipeline.registry.all(&cluster);
    all.retain(|served| ApiService::find(&cluster, &served.kind.resource.group, &served.kind.version).is_none());
    let mut merged = Vec::new();
    let (content_type, render): (_, Render) = match segments {
        ["v3"] => return respond::value(200, Encoding::Json, &index(api, &all, &services, &cluster)),
        ["v3", path @ ..] => {
            if let ["apis", group, version] = path
                && let Some(service) = ApiService::find(&cluster, group, version)
            {
                return of_backend(api, &cluster, &service.available()?).await;
            }
            all.retain(|served| path_of(&served.kind.api_version) == path.join("/"));
            ("application/json", |all, _| openapi::v3(all))
        }
        ["v2"] => {
            merged.extend(services.iter().filter_map(|service| documents(api, &service.backend).v2));
            match header(request.headers(), ACCEPT).contains("+protobuf") {
                true => (V2_PROTOBUF, |all, merged| openapi::v2_protobuf(&v2(all, merged))),
                false => ("application/json", |all, merged| v2(all, merged).to_string().into_bytes()),
            }
        }
        _ => return Err(Status::no_such_path()),
    };
    if all.is_empty() {
        return Err(Status::no_such_path());
    }
    let hash = hash(all.iter().map(Arc::as_ref), &cluster);
    let variant: String = merged.iter().map(|document| document.hash.as_str()).chain([content_type]).collect();
    let tag = format!("\"{hash}-{}\"", fingerprint(variant.as_bytes()));
    let mut response = if header(request.headers(), IF_NONE_MATCH) == tag {
        respond::with(304, content_type, whole(""))
    } else {
        let document = api.documents.get(format!("{} {content_type}", segments.join("/")), &tag, move || {
            let schemas: Vec<_> = all.iter().map(|served| custom_schema(served, &cluster)).collect();
            let described = all
                .iter()
                .zip(&schemas)
                .map(|(served, schema)| openapi::DescribedKind { kind: &served.kind, custom: schema.as_ref() });
            render(&described.collect::<Vec<_>>(), &merged)
        });
        respond::with(200, content_type, whole(document.await?))
    };
    response.headers_mut().insert(ETAG, tag.parse().map_err(Status::internal)?);
    if Query::parse(request.uri()).text("hash") == hash {
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("public, max-age=31536000, immutable"));
    }
    Ok(response)
}

fn v2(all: &[openapi::DescribedKind], merged: &[Arc<V2>]) -> Value {
    let mut document = openapi::v2(all);
    merged.iter().for_each(|of_backend| of_backend.merge_into(&mut document));
    document
}

fn documents(api: &Api, backend: &Backend) -> Documents {
    api.backends.findings(backend).map(|findings| findings.openapi.clone()).unwrap_or_default()
}

/// A backend's own version 3 document.
async fn of_backend(api: &Api, cluster: &Snapshot, backend: &Backend) -> Result<Response, Status> {
    let _place = api.lanes.enter(Lane::Stream)?;
    let document = api.backends.client(cluster, backend)?.get(&format!("/openapi/v3{}", backend.path())).await?;
    respond::value(200, Encoding::Json, &document)
}

fn path_of(api_version: &str) -> String {
    format!("{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

fn index(api: &Api, all: &[Arc<Served>], services: &[ApiService], cluster: &Snapshot) -> Value {
    let mut index = json!({});
    for version in groups(all, services).iter().flat_map(|group| &group.versions) {
        let path = path_of(&version.api_version);
        let url = match version.aggregated {
            Some(service) => documents(api, &service.backend).v3_url.filter(|_| service.is_available),
            None => Some(format!("/openapi/v3/{path}?hash={}", hash(version.served.iter().copied(), cluster))),
        };
        index.slot("paths").set(&path, url.map(|url| json!({"serverRelativeURL": url})));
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
