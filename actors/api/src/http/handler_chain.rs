//! The handler chain, which every request passes first: who is it from, may they, is it served, and is there room for it?

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderMap;
use http::header::ACCEPT;
use http_body_util::{BodyExt, Limited};
use tokio::sync::OwnedSemaphorePermit;
use tracing::Instrument;
use tracing::field::Empty;
use troupe_history::accesses;
use troupe_kinds::field_selector::{self, FieldTerm};
use troupe_model::kinds::Subresource;
use troupe_model::node::JOIN_PATH;
use troupe_model::{Key, Status, User, names};

use super::caller::Caller;
use super::query::Query;
use super::route::Target;
use super::websocket::{self, WatchSocket};
use super::{
    Request, Response, accept, aggregated, gzip, header, history, reads, respond, system, tunnel, usage, writes,
};
use crate::api::Api;
use crate::authn::Certified;
use crate::limits::Lane;
use crate::read::view::{Encoding, View};
use crate::{metrics, nodes};
use troupe_pipeline::auth::Access;
use troupe_pipeline::registry::Served;

const MAX_JOIN_REQUEST_BYTES: usize = 16 << 10;
const JOIN_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// An authorized request for a resource that is served.
pub struct ResourceCall<'a> {
    pub api: &'a Arc<Api>,
    pub caller: &'a Caller,
    pub user: Arc<User>,
    pub served: Arc<Served>,
    pub verb: &'static str,
    pub target: Target,
    pub subresource: Option<Subresource>,
    pub query: Query,
    /// The field selector.
    pub terms: Vec<FieldTerm>,
    pub warnings: Vec<String>,
    /// In its lane. An answer that is sent piece by piece keeps it.
    pub place: Arc<OwnedSemaphorePermit>,
}

impl ResourceCall<'_> {
    pub fn view(&self, headers: &HeaderMap) -> Result<View, Status> {
        let answer = accept::Answer::to(self.verb, &self.served);
        accept::view(header(headers, ACCEPT), self.query.text("includeObject"), answer)
    }

    /// Puts it on record if the answer shows a person the values of Secrets. Unrecorded, it must not be sent.
    pub async fn record_read(&self) -> Result<(), Status> {
        if !self.served.declaration.is_sealed || !accesses::may_be_a_person(&self.user) {
            return Ok(());
        }
        let mut key = self.target.key.clone();
        if key.name.is_empty() {
            key.name = field_selector::pinned(&self.terms, "metadata.name").unwrap_or_default().into();
        }
        let selectors = ["labelSelector", "fieldSelector"].map(|name| self.query.text(name));
        let detail = Vec::from_iter(selectors.into_iter().filter(|selector| !selector.is_empty())).join(" ");
        accesses::record(&self.api.runtime.bus, &self.user, self.verb, key, detail).await
    }
}

pub async fn handle(api: &Arc<Api>, certified: Option<Arc<Certified>>, mut request: Request) -> Response {
    let began = Instant::now();
    let mut measured = metrics::RequestLabels::of_method(request.method());
    certified.iter().for_each(|certified| api.metrics.record_certificate(certified.until));
    let method = request.method().as_str();
    let asked = request.uri().path();
    let span = tracing::info_span!("request", method, path = asked, user = Empty, revision = Empty, code = Empty);
    let answer = async {
        if request.uri().path() == JOIN_PATH {
            return join(api, certified.as_deref(), request).await;
        }
        websocket::lift_token(&mut request)?;
        let caller = &Caller::of(api, certified, request.headers()).await?;
        match Target::parse(request.uri().path()) {
            Some(target) => resource(api, caller, request, target, &mut measured).await,
            None if request.uri().path().starts_with(history::PREFIX) => inquire(api, caller, request).await,
            None => path(api, caller, &request).await,
        }
    };
    let response = answer.instrument(span.clone()).await.unwrap_or_else(|status| respond::refusal(&status));
    span.record("code", response.status().as_u16());
    tracing::debug!(parent: &span, "answered");
    api.metrics.record(measured, response.status().as_u16(), began.elapsed());
    response
}

/// The one path that needs no user: a join request brings its own proof.
async fn join(api: &Api, certified: Option<&Certified>, request: Request) -> Result<Response, Status> {
    if request.method() != http::Method::POST {
        return Err(not_allowed());
    }
    let body =
        tokio::time::timeout(JOIN_REQUEST_TIMEOUT, Limited::new(request.into_body(), MAX_JOIN_REQUEST_BYTES).collect());
    let body = body.await.map_err(Status::bad_request)?.map_err(Status::bad_request)?.to_bytes();
    let join_response = nodes::join::admit(api, certified, serde_json::from_slice(&body).map_err(Status::bad_request)?);
    respond::value(200, Encoding::Json, &serde_json::json!(join_response.await?))
}

/// Troupe's own paths, which authorize by the objects that they show.
async fn inquire(api: &Arc<Api>, caller: &Caller, request: Request) -> Result<Response, Status> {
    let user = api.decide(|cluster| caller.identify(api, cluster, request.headers())).await?;
    let (encoding, answer) = history::serve(api, &user, request).await?;
    respond::value(200, encoding, &answer)
}

async fn path(api: &Arc<Api>, caller: &Caller, request: &Request) -> Result<Response, Status> {
    let verb = request.method().as_str().to_lowercase();
    let access = Access::Path { verb: &verb, path: request.uri().path() };
    api.decide(|cluster| {
        api.pipeline.authorizer(cluster).require(&*caller.identify(api, cluster, request.headers())?, access)
    })
    .await?;
    if !matches!(&*verb, "get" | "head") {
        return Err(not_allowed());
    }
    let response = system::serve(api, request).await?;
    if gzip::is_accepted(request.headers()) { gzip::compress(response).await } else { Ok(response) }
}

async fn resource(
    api: &Arc<Api>,
    caller: &Caller,
    mut request: Request,
    target: Target,
    measured: &mut metrics::RequestLabels,
) -> Result<Response, Status> {
    let query = Query::parse(request.uri());
    let verb = target.verb(request.method(), query.flag("watch") == Some(true));
    let selects = matches!(verb, "list" | "watch" | "deletecollection");
    let terms = field_selector::terms(if selects { query.text("fieldSelector") } else { "" });
    let user = {
        // A list that is pinned to one name needs only the right to that name.
        let pinned = |field| {
            terms
                .as_ref()
                .ok()
                .and_then(|terms| field_selector::pinned(terms, field))
                .filter(|_| verb != "deletecollection")
        };
        let name = pinned("metadata.name").filter(|_| target.key.name.is_empty()).unwrap_or(&target.key.name);
        let key = Key { name: name.into(), ..target.key.clone() };
        let access =
            Access::Resource { verb, key: &key, subresource: &target.subresource, on_node: pinned("spec.nodeName") };
        api.decide(|cluster| {
            let user = caller.identify(api, cluster, request.headers())?;
            api.pipeline.authorizer(cluster).require(&user, access).map(|()| user)
        })
        .await?
    };
    if let Some(backend) = aggregated::backend(api, &target).await? {
        *measured = metrics::RequestLabels::of_aggregated(request.method(), verb, &target.key, &target.version);
        return aggregated::proxy(api, caller, &user, &backend, request).await;
    }
    let served = match usage::find(&target) {
        Some(served) => served,
        None => {
            api.decide(|cluster| api.pipeline.registry.find(cluster, &target.key.resource, Some(&target.version)))
                .await?
        }
    };
    let subresource = check_shape(&served, &target, verb)?;
    let resource = &served.kind.resource;
    *measured = metrics::RequestLabels::of_resource(request.method(), verb, &target.key, &target.version, subresource);

    let tunnels = matches!(
        subresource,
        Some(
            Subresource::Log | Subresource::Exec | Subresource::Attach | Subresource::PortForward | Subresource::Proxy
        )
    );
    let lane = match verb {
        _ if tunnels || verb == "watch" => Lane::Stream,
        "list" => Lane::Read,
        "deletecollection" => Lane::Write,
        "get" => Lane::Read.unless_heartbeat(resource, &target.subresource),
        _ => Lane::Write.unless_heartbeat(resource, &target.subresource),
    };
    let place = Arc::new(api.lanes.enter(lane)?);
    let socket = if verb == "watch" { WatchSocket::asked_for(&mut request)? } else { None };
    let compresses = lane != Lane::Stream && gzip::is_accepted(request.headers());
    let warnings = served.deprecation().into_iter().collect();
    let mut call = ResourceCall {
        api,
        caller,
        user,
        served,
        verb,
        target,
        subresource,
        query,
        terms: terms?,
        warnings,
        place: place.clone(),
    };
    let answered = match verb {
        _ if tunnels => tunnel::open(&mut call, request, place.clone()).await,
        _ if usage::find(&call.target).is_some() => usage::read(&call, request.headers()).await,
        "get" => reads::get(&call, request.headers()).await,
        "list" => reads::list(&call, request.headers()).await,
        "watch" => reads::watch(&call, request.headers()).await,
        _ => writes::write(&mut call, request).await,
    };
    if answered.is_ok() && matches!(verb, "get" | "list" | "watch" | "deletecollection") {
        call.record_read().await?;
    }
    let mut response = answered.unwrap_or_else(|status| respond::refusal(&status));
    respond::warn(&mut response, &call.warnings);
    if lane != Lane::Stream {
        return if compresses { gzip::compress(response).await } else { Ok(response) };
    }
    let response = respond::holding(response, place);
    Ok(match socket.filter(|_| response.status().is_success()) {
        Some(socket) => socket.carry(response, caller.revoked(api)),
        None => response,
    })
}

fn not_allowed() -> Status {
    Status::method_not_allowed("the server does not allow this method on the requested resource")
}

/// Whether the resource has such a path and takes such a verb. Gives the subresource.
fn check_shape(served: &Served, target: &Target, verb: &str) -> Result<Option<Subresource>, Status> {
    let key = &target.key;
    let kind = &served.kind;
    let subresource = served.subresource(&target.subresource);
    let misplaced =
        if kind.namespaced { key.namespace.is_empty() && !key.name.is_empty() } else { !key.namespace.is_empty() };
    let dangling = target.rest.len() > 1 && subresource != Some(Subresource::Proxy);
    if misplaced
        || dangling
        || (target.watch && subresource.is_some())
        || (!target.subresource.is_empty() && (subresource.is_none() || key.name.is_empty()))
    {
        return Err(Status::no_such_path());
    }
    for part in [&key.namespace, &key.name] {
        names::path_segment(part)
            .map_err(|why| Status::bad_request(format_args!("the name {part:?} is invalid: {why}")))?;
    }
    let fits = match verb {
        _ if subresource.is_some() => true,
        "create" | "deletecollection" => key.name.is_empty() && kind.namespaced != key.namespace.is_empty(),
        "update" | "patch" => !key.name.is_empty(),
        _ => true,
    };
    // A proxy also passes the methods that have no verb, such as OPTIONS.
    let known = subresource.map_or(kind.verbs, Subresource::verbs).contains(&verb)
        || (verb.is_empty() && subresource == Some(Subresource::Proxy));
    if fits && known { Ok(subresource) } else { Err(not_allowed()) }
}
