//! The subresources that something else answers: a pod's logs and streams by its kubelet, `proxy` by its target.
//!
//! The request is authorized and admitted here, and then passed on. An upgraded connection is copied byte for byte.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::header::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONNECTION, HOST, LOCATION, UPGRADE};
use http::{StatusCode, Version};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::{Node, Pod, Service};
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;
use troupe_history::accesses;
use troupe_model::kinds::Subresource;
use troupe_model::{Json, Key, Snapshot, Status};

use super::caller::Caller;
use super::handler_chain::ResourceCall;
use super::links::Proxied;
use super::{Request, Response, header, respond};
use crate::api::Api;
use crate::outbound::{self, HttpClient, explain};
use crate::write;
use troupe_pipeline::auth::Access;
use troupe_pipeline::{Operation, Options};

const MAX_ERROR_BYTES: usize = 64 << 10;
/// What the API calls the streams of `exec` and `attach`, and what the kubelet does.
const STREAMS: [(&str, &str); 4] = [("stdin", "input"), ("stdout", "output"), ("stderr", "error"), ("tty", "tty")];

pub async fn open(
    call: &mut ResourceCall<'_>,
    mut request: Request,
    place: Arc<OwnedSemaphorePermit>,
) -> Result<Response, Status> {
    let api = call.api;
    let key = call.target.key.clone();
    let cluster = api.runtime.cache.catch_up().await?;
    if call.subresource == Some(Subresource::Proxy) {
        if key.is::<Node>() && request.headers().contains_key(UPGRADE) {
            // A stream begins with a GET, and the right to read must not be the right to run commands.
            api.pipeline.authorizer(&cluster).require(&call.user, Access::to("create", &key, "proxy"))?;
        }
        let (client, origin) = proxy_target(call, &cluster)?;
        admit(call, json!({"kind": format!("{}ProxyOptions", call.served.kind.name), "path": call.target.rest}))
            .await?;
        if key.is::<Node>() && (request.headers().contains_key(UPGRADE) || call.verb != "get") {
            record(call, call.target.rest.clone()).await?;
        }
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        let path = request.uri().path();
        let rest = &call.target.rest;
        if rest.is_empty() && call.verb == "get" && !request.headers().contains_key(UPGRADE) {
            // Without the slash, a page's relative links would lead out of the proxy.
            let mut moved = respond::text(301, "");
            moved.headers_mut().insert(LOCATION, format!("{path}/{query}").parse().map_err(Status::bad_request)?);
            return Ok(moved);
        }
        let prefix = path.strip_suffix(rest).unwrap_or(path).to_owned();
        let url = format!("{origin}/{}{query}", rest.trim_start_matches('/'));
        if header(request.headers(), ACCEPT).contains("text/html") {
            // The links in a compressed page could not be changed.
            request.headers_mut().remove(ACCEPT_ENCODING);
        }
        let response = forward(api, call.caller, &client, url, request, place).await?;
        return Proxied { origin: &origin, prefix: &prefix }.rewrite(response).await;
    }

    let spec = cluster.get(&key).ok_or_else(|| Status::not_found(&key))?.field(&["spec"]);
    let pod = format!("{}/{}", key.namespace, key.name);
    let mut query = Vec::new();
    let path = match call.subresource {
        Some(Subresource::Log) => {
            query.extend(call.query.pairs().filter(|(name, _)| *name != "container"));
            format!("containerLogs/{pod}/{}", container(call, &spec)?)
        }
        Some(Subresource::PortForward) => {
            admit(call, json!({"kind": "PodPortForwardOptions"})).await?;
            record(call, Vec::from_iter(call.query.all("ports")).join(",")).await?;
            query.extend(call.query.all("ports").map(|ports| ("port", ports)));
            format!("portForward/{pod}")
        }
        subresource => {
            let container = container(call, &spec)?;
            let exec = subresource == Some(Subresource::Exec);
            let streams = STREAMS.map(|names| call.query.flag(names.0).filter(|wanted| *wanted).map(|_| names));
            let mut options =
                json!({"kind": if exec { "PodExecOptions" } else { "PodAttachOptions" }, "container": container});
            call.query.all("command").for_each(|word| options.push("command", word));
            streams.iter().flatten().for_each(|(name, _)| options.set(name, true));
            let command = options["command"].as_array().map(|words| format!(": {}", json!(words))).unwrap_or_default();
            admit(call, options).await?;
            record(call, format!("{container}{command}")).await?;
            query.extend(
                call.query
                    .all("command")
                    .map(|word| ("command", word))
                    .chain(streams.iter().flatten().map(|(_, name)| (*name, "1"))),
            );
            format!("{}/{pod}/{container}", if exec { "exec" } else { "attach" })
        }
    };
    let node = match spec["nodeName"].as_str() {
        Some(node) => node,
        None if call.subresource == Some(Subresource::Log) => return Ok(respond::text(204, "")),
        None => return Err(Status::bad_request(format_args!("pod {} does not have a host assigned", key.name))),
    };
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    let (client, kubelet) = api.outbound.kubelets.of(&cluster, node)?;
    let response =
        forward(api, call.caller, &client, format!("https://{kubelet}/{path}?{query}"), request, place).await?;
    if response.status().as_u16() < 400 {
        return Ok(response);
    }
    // A kubelet refuses in plain text, and clients expect a Status.
    let code = response.status();
    let why = Limited::new(response.into_body(), MAX_ERROR_BYTES)
        .collect()
        .await
        .map(|body| body.to_bytes())
        .unwrap_or_default();
    let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
    Err(Status::new(code.as_u16(), &reason, String::from_utf8_lossy(&why).trim()))
}

async fn admit(call: &mut ResourceCall<'_>, mut options: Value) -> Result<(), Status> {
    options.set("apiVersion", "v1");
    let request = call.request(call.target.key.clone(), Operation::Connect(options), Options::default());
    write::run(call.api, &request, &mut call.warnings).await.map(drop)
}

async fn record(call: &ResourceCall<'_>, detail: String) -> Result<(), Status> {
    accesses::record(&call.api.runtime.bus, &call.user, &call.target.subresource, call.target.key.clone(), detail).await
}

/// The container that the query names, or the pod's only one.
fn container(call: &ResourceCall, spec: &Value) -> Result<String, Status> {
    let lists = ["initContainers", "containers", "ephemeralContainers"];
    let names: Vec<&str> =
        lists.iter().flat_map(|list| spec[list].items()).map(|container| container["name"].text()).collect();
    let pod = &call.target.key.name;
    match (call.query.text("container"), spec["containers"].items()) {
        ("", [only]) => Ok(only["name"].text().into()),
        ("", _) => Err(Status::bad_request(format_args!(
            "a container name must be specified for pod {pod}, choose one of: [{}]",
            names.join(" ")
        ))),
        (name, _) if names.contains(&name) => Ok(name.into()),
        (name, _) => Err(Status::bad_request(format_args!("container {name} is not valid for pod {pod}"))),
    }
}

/// An address that a user can write into a status, so the API's own host and its link are ruled out.
fn reachable(text: &str) -> Option<IpAddr> {
    text.parse().ok().map(|address: IpAddr| address.to_canonical()).filter(|address| {
        let local = match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        !(local || address.is_loopback() || address.is_unspecified() || address.is_multicast())
    })
}

/// Where `[scheme:]name[:port]` leads, and the client for it.
fn proxy_target(call: &ResourceCall, cluster: &Snapshot) -> Result<(HttpClient, String), Status> {
    let outbound = &call.api.outbound;
    let asked = &call.target.key;
    let malformed =
        || Status::bad_request(format_args!("invalid {} request {:?}", call.served.kind.singular, asked.name));
    let (scheme, name, port) = match asked.name.split(':').collect::<Vec<_>>()[..] {
        [name] => ("http", name, ""),
        [name, port] => ("http", name, port),
        [scheme @ ("http" | "https"), name, port] => (scheme, name, port),
        _ => return Err(malformed()),
    };
    let key = Key { name: name.into(), ..asked.clone() };
    if key.is::<Service>() {
        if cluster.get(&key).is_some_and(|service| service.field(&["spec", "type"]) == "ExternalName") {
            return Err(Status::unavailable(format_args!("no endpoints available for service {name:?}")));
        }
        return Ok((outbound.pods.clone(), format!("{scheme}://{}", outbound::endpoint(cluster, &key, port)?)));
    }
    let port =
        Some(port).filter(|port| !port.is_empty()).map(str::parse::<u16>).transpose().map_err(|_| malformed())?;
    let (address, port) = if key.is::<Pod>() {
        let pod = cluster.get(&key).ok_or_else(|| Status::not_found(&key))?.to_value()?;
        let declared = pod["spec"]["containers"]
            .items()
            .iter()
            .find_map(|container| container["ports"][0]["containerPort"].as_u64());
        let port =
            port.or(declared.and_then(|port| port.try_into().ok())).unwrap_or(if scheme == "https" { 443 } else { 80 });
        (reachable(pod["status"]["podIP"].text()), port)
    } else {
        let (client, kubelet) = outbound.kubelets.of(cluster, name)?;
        match port.filter(|port| *port != kubelet.port()) {
            Some(port) => (reachable(&kubelet.ip().to_string()), port),
            None => return Ok((client, format!("https://{kubelet}"))),
        }
    };
    let address = address.ok_or_else(|| Status::bad_request("address not allowed"))?;
    Ok((outbound.pods.clone(), format!("{scheme}://{}", SocketAddr::new(address, port))))
}

/// Passes `request` on to `url`, without its credentials.
pub async fn forward(
    api: &Api,
    caller: &Caller,
    client: &HttpClient,
    url: String,
    mut request: Request,
    place: Arc<OwnedSemaphorePermit>,
) -> Result<Response, Status> {
    let from_client = hyper::upgrade::on(&mut request);
    *request.uri_mut() = url.parse().map_err(Status::bad_request)?;
    *request.version_mut() = Version::HTTP_11;
    // The client's credentials are for the API alone.
    let private: Vec<_> =
        request.headers().keys().filter(|name| name.as_str().starts_with("impersonate-")).cloned().collect();
    for name in private.into_iter().chain([AUTHORIZATION, HOST]) {
        request.headers_mut().remove(name);
    }
    let sent = client.request(request.map(|body| body.map_err(std::io::Error::other).boxed_unsync())).await;
    let mut response = sent.map_err(|error| {
        Status::new(503, "ServiceUnavailable", format_args!("error trying to reach service: {}", explain(&error)))
    })?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let from_target = hyper::upgrade::on(&mut response);
        let revoked = caller.revoked(api);
        tokio::spawn(async move {
            if let Ok(ends) = tokio::try_join!(from_client, from_target) {
                let [mut client, mut target] = <[_; 2]>::from(ends).map(TokioIo::new);
                tokio::select! {
                    // Either side may just hang up, which is how these streams often end.
                    _ = tokio::io::copy_bidirectional(&mut client, &mut target) => {}
                    () = revoked => {}
                }
            }
            drop(place);
        });
    } else {
        response.headers_mut().remove(CONNECTION);
    }
    Ok(response.map(|body| body.map_err(std::io::Error::other).boxed_unsync()))
}
