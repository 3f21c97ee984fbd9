//! The bus side: actors' commands, which take the same pipeline as users' requests, and their certificates.

use std::pin::pin;
use std::sync::Arc;

use tracing::Instrument;
use tracing::field::Empty;
use troupe_model::command::{Answer, Command};
use troupe_model::kinds::Subresource;
use troupe_model::pki::{ReadCa, SignCsr, SignNodeCertificate};
use troupe_model::store::Origin;
use troupe_model::user::NODE_PREFIX;
use troupe_model::{Action, Status};
use troupe_pipeline::{Translated, role_verb};
use troupe_pki::ca::{CertificateProfile, SigningRequest};

use crate::api::Api;
use crate::limits::Lane;
use crate::{aggregation, write};

/// Of the API server's own writes.
pub const AUTHOR: &str = "system:troupe:api";

/// Commands wait here for their lane. Senders bound what they have in flight, so this is not reached in good health.
pub const MAX_WAITING: usize = 32_768;

pub fn start(api: &Arc<Api>) {
    let troupe_bus::Runtime { supervisor, bus, .. } = &api.runtime;
    supervisor.serve(bus, MAX_WAITING, api.clone(), |api, command| async move { carry_out(&api, command).await });
    supervisor.serve(
        bus,
        MAX_WAITING,
        api.clone(),
        |api, ReadCa| async move { Ok(api.keyring.get().ca.bundle().into()) },
    );
    supervisor.serve(
        bus,
        MAX_WAITING,
        api.clone(),
        |api, request| async move { sign_node_certificate(&api, &request) },
    );
    supervisor.serve(bus, MAX_WAITING, api.clone(), |api, SignCsr { spec }| async move {
        Ok(troupe_pki::signer::sign(&api.keyring.get().ca, &spec))
    });
}

/// A write of the api actor's own. Another may get there first, which is as good.
pub async fn act(api: &Api, action: Action) -> Result<(), Status> {
    let origin = Origin { author: AUTHOR.into(), ..Origin::default() };
    match carry_out(api, Command { origin, action }).await {
        Err(error) if error.code != 409 => Err(error),
        _ => Ok(()),
    }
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

async fn obey(api: &Api, command: Command) -> Result<Answer, Status> {
    if let Some(answer) = aggregation::objects::carry_out(api, &command).await {
        return answer;
    }
    let Action { target, subresource, .. } = &command.action;
    let lane = Lane::Command.unless_heartbeat(&target.resource, subresource.map_or("", Subresource::name));
    let _place = api.lanes.queue(lane).await?;
    let served = api.decide(|cluster| api.pipeline.authorize_command(cluster, &command)).await?;
    match served.translate(command) {
        Translated::Read(action) => {
            let cluster = api.runtime.cache.catch_up().await?;
            Ok(Answer { revision: cluster.revision(), object: served.read(api, &cluster, &action).await? })
        }
        Translated::Write(request) => {
            let stored = write::stored_bytes(api, &served, &request.key).await;
            let reply = api.uploads.work(stored, pin!(write::run(api, &request, &mut Vec::new()))).await?;
            Ok(Answer { revision: reply.revision, object: reply.body })
        }
    }
}

pub fn sign_node_certificate(api: &Api, asked: &SignNodeCertificate) -> Result<String, Status> {
    let request = SigningRequest::from_pem(asked.request.as_bytes()).map_err(Status::bad_request)?;
    let profile = CertificateProfile::server(&format!("{NODE_PREFIX}{}", asked.node), &[&asked.node], &asked.addresses);
    api.keyring.get().ca.certify(profile, &request).map_err(Status::internal)
}
