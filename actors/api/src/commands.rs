//! The bus side: actors' commands, which take the same pipeline as users' requests, and their certificates.

use std::sync::Arc;

use tracing::Instrument;
use tracing::field::Empty;
use troupe_model::command::{Answer, Command};
use troupe_model::kinds::Subresource;
use troupe_model::pki::{ReadAuthority, SignNodeCertificate};
use troupe_model::{Action, Json, Status, Verb};

use crate::api::Api;
use crate::auth::{Access, NODE_PREFIX, User};
use crate::keys::authority::{Profile, SigningRequest};
use crate::limits::Lane;
use crate::pipeline::{self, DeleteOptions, FieldValidation, Operation, Options, PatchKind, Preconditions, scale};
use crate::read;

/// Commands wait here for their lane. Senders bound what they have in flight, so this is not reached in good health.
pub const MOST_WAITING: usize = 32_768;

pub fn start(api: &Arc<Api>) {
    let troupe_bus::Stage { supervisor, bus, .. } = &api.stage;
    supervisor.serve(bus, MOST_WAITING, api.clone(), |api, command| async move { carry_out(&api, command).await });
    supervisor
        .serve(bus, MOST_WAITING, api.clone(), |api, ReadAuthority| async move { Ok(api.keys.authority.pem().into()) });
    supervisor.serve(
        bus,
        MOST_WAITING,
        api.clone(),
        |api, request| async move { sign_node_certificate(&api, &request) },
    );
}

pub async fn carry_out(api: &Api, command: Command) -> Result<Answer, Status> {
    let Command { origin, action } = &command;
    let span = tracing::info_span!(
        "request",
        verb = role_verb(&action.verb),
        key = %action.target,
        user = origin.author.as_str(),
        cause = origin.cause.map(|cause| cause.0),
        revision = Empty,
        code = Empty,
    );
    let answer = obey(api, command).instrument(span.clone()).await;
    span.record("code", answer.as_ref().map_or_else(|status| status.code, |_| 200));
    tracing::debug!(parent: &span, "answered");
    answer
}

async fn obey(api: &Api, Command { origin, action }: Command) -> Result<Answer, Status> {
    let Action { target: key, subresource, verb, uid, revision } = action;
    let (user, subresource_name) = (Arc::new(User::actor(&origin.author)), subresource.map_or("", Subresource::name));
    let _place = api.lanes.queue(Lane::Command.unless_heartbeat(&key.resource, subresource_name)).await?;
    let access = Access::to(role_verb(&verb), &key, subresource_name);
    let served = api
        .decide(|cluster| {
            api.authorizer(cluster)
                .require(&user, access)
                .and_then(|()| api.registry.find(cluster, &key.resource, None))
        })
        .await?;
    let verbs = subresource.map_or(served.kind.verbs, |found| if served.kind.has(found) { found.verbs() } else { &[] });
    if !verbs.contains(&role_verb(&verb)) || served.kind.namespaced == key.namespace.is_empty() {
        return Err(Status::method_not_allowed(format_args!("cannot {} {key} {subresource_name}", role_verb(&verb))));
    }

    let assumed = Preconditions { uid: uid.map(String::from), revision: revision.map(|revision| revision.to_string()) };
    let completed = |mut body: serde_json::Value| {
        let (api_version, kind) =
            subresource.and_then(Subresource::body).unwrap_or((&served.kind.api_version, &served.kind.name));
        body.set_default("apiVersion", api_version);
        body.set_default("kind", kind);
        body.slot("metadata").set_default("name", key.name.as_str());
        body
    };
    let operation = match verb {
        Verb::Get => {
            let cluster = api.stage.cache.catch_up().await?;
            let stored = read::find(&cluster, &served, &key)?;
            assumed.check(&key, &stored)?;
            let object = served.load(api, &stored).await?;
            let object = if subresource == Some(Subresource::Scale) { scale::view(&served, &object) } else { object };
            return Ok(Answer { revision: cluster.revision(), object });
        }
        Verb::Create(body) => Operation::Create(completed(body)),
        Verb::Replace(body) => Operation::Update(completed(body)),
        Verb::MergePatch(patch) => Operation::Patch(PatchKind::Merge, patch),
        Verb::StrategicPatch(patch) => Operation::Patch(PatchKind::Strategic, patch),
        Verb::Delete { grace_seconds, propagation } => {
            Operation::Delete(DeleteOptions { grace_seconds, propagation, ..DeleteOptions::default() })
        }
    };
    let manager = if user.node().is_some() { "kubelet" } else { origin.author.rsplit(':').next().unwrap_or_default() };
    // An actor of a later release may send fields that this one does not know.
    let options = Options { manager: manager.into(), validation: FieldValidation::Ignore, ..Options::default() };
    let request = pipeline::Request { user, origin, served, key, subresource, operation, options, assumed };
    let reply = pipeline::run(api, &request, &mut Vec::new()).await?;
    Ok(Answer { revision: reply.revision, object: reply.body })
}

fn role_verb(verb: &Verb) -> &'static str {
    match verb {
        Verb::Get => "get",
        Verb::Create(_) => "create",
        Verb::Replace(_) => "update",
        Verb::MergePatch(_) | Verb::StrategicPatch(_) => "patch",
        Verb::Delete { .. } => "delete",
    }
}

pub fn sign_node_certificate(api: &Api, asked: &SignNodeCertificate) -> Result<String, Status> {
    let request = SigningRequest::from_pem(asked.request.as_bytes()).map_err(Status::bad_request)?;
    let profile = Profile::server(&format!("{NODE_PREFIX}{}", asked.node), &[&asked.node], &asked.addresses);
    api.keys.authority.certify(profile, &request.public_key).map_err(Status::internal)
}
