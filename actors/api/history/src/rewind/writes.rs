//! Tries a rewind's writes on a copy of the cluster, and then makes them.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, Service, ServiceAccount};
use serde_json::{Value, json};
use troupe_model::command::Propagation;
use troupe_model::{Json, Key, Object, Revision, Snapshot, Status};
use troupe_pipeline::registry::Served;
use troupe_pipeline::{DeleteOptions, Operation, PatchKind, Pipeline, Preconditions, Request};

use super::Writer;
use super::plan::{Plan, load};
use super::step::Step;
use crate::asked::REWINDING_TO;
use crate::inquiry::Inquiry;

/// A status that is written at the same time makes an update conflict.
const MAX_ATTEMPTS: usize = 8;

/// Fails if any write would be refused. Each sees the ones before it, and webhooks are called as for a dry run.
pub async fn rehearse(inquiry: &Inquiry<'_>, plan: &mut Plan) -> Result<(), Status> {
    // A pipeline keeps what it has worked out from its snapshots, so the cluster's own must not see this one.
    let pipeline = Pipeline::new(inquiry.sources.pipeline.settings.clone());
    let mut fork = inquiry.cluster.clone();
    let mut holders = HashMap::new();
    for step in &mut plan.steps {
        if step.key.is::<Service>() && has_lost_addresses(&inquiry.cluster, &mut holders, step) {
            give_up_addresses(&mut step.then);
            plan.notes
                .push(format!("{} cannot have its old address or node port, which another has taken.", step.subject()));
        }
        let mut request = request(inquiry, &step.served, &step.key, operation(inquiry, &fork, step, &step.now), None);
        request.options.dry_run = true;
        let outcome = pipeline.rehearse(&request, &mut fork, inquiry.sources.env).await;
        outcome.map_err(|status| refused(status, step, "nothing was written"))?;
    }
    Ok(())
}

/// A dry run takes no address, and so does not find one taken. `holders` is filled at the first call.
fn has_lost_addresses(cluster: &Snapshot, holders: &mut HashMap<String, Key>, step: &Step) -> bool {
    let Some(allocation) = &step.served.declaration.allocation else { return false };
    if holders.is_empty() {
        for service in cluster.all::<Service>(None) {
            let held = (allocation.reservations)(&json!({"spec": service.field(&["spec"])}));
            holders.extend(held.into_iter().map(|reservation| (reservation, service.key.clone())));
        }
    }
    let wanted = (allocation.reservations)(&step.body(&step.now));
    wanted.iter().any(|reservation| holders.get(reservation).is_some_and(|holder| *holder != step.key))
}

fn give_up_addresses(service: &mut Value) {
    let spec = service.slot("spec");
    if spec["clusterIP"] != "None" {
        spec.remove("clusterIP");
        spec.remove("clusterIPs");
    }
    spec.remove("healthCheckNodePort");
    spec.items_mut("ports").iter_mut().for_each(|port| drop(port.remove("nodePort")));
}

/// Gives the revision just before the first write.
pub async fn make(inquiry: &Inquiry<'_>, writer: &impl Writer, plan: &Plan) -> Result<Option<Revision>, Status> {
    let mut first = None;
    for (done, step) in plan.steps.iter().enumerate() {
        let written = write(inquiry, writer, step, first).await.map_err(|status| {
            let total = plan.steps.len();
            refused(
                status,
                step,
                &format!("{done} of {total} changes are made; --revision {} does the rest", plan.revision),
            )
        })?;
        first = first.or(written);
    }
    for step in plan.steps.iter().filter(|step| step.precedes_its_owners()) {
        give_back_to_owners(inquiry, writer, step, first).await?;
    }
    finish(inquiry, writer, first).await?;
    Ok(first.map(|first| Revision(first.0 - 1)))
}

async fn write(
    inquiry: &Inquiry<'_>,
    writer: &impl Writer,
    step: &Step,
    cause: Option<Revision>,
) -> Result<Option<Revision>, Status> {
    let mut attempt = 1;
    loop {
        let cluster = writer.snapshot().await?;
        let current = load(inquiry, &step.served, cluster.get(&step.key)).await?;
        let essence = step.essence(&current);
        // A new namespace's controllers make its default service account at the same time.
        let is_in_new_namespace = !step.key.namespace.is_empty() && inquiry.cluster.get(&inquiry.key).is_none();
        let is_expected = essence == step.asked_now() || (is_in_new_namespace && step.key.is::<ServiceAccount>());
        if essence == step.asked_then() {
            return Ok(None);
        } else if !is_expected {
            return Err(Status::conflict(&step.key, "it has changed since it was shown"));
        }
        let operation = operation(inquiry, &cluster, step, &current);
        match writer.write(&request(inquiry, &step.served, &step.key, operation, cause)).await {
            Err(status) if status.code == 409 && attempt < MAX_ATTEMPTS => attempt += 1,
            outcome => return outcome.map(|reply| reply.written_at),
        }
    }
}

/// Unless one has adopted it meanwhile.
async fn give_back_to_owners(
    inquiry: &Inquiry<'_>,
    writer: &impl Writer,
    step: &Step,
    cause: Option<Revision>,
) -> Result<(), Status> {
    let cluster = writer.snapshot().await?;
    let mut metadata = json!({"ownerReferences": step.then["metadata"]["ownerReferences"]});
    mend_owners(inquiry, &cluster, &step.key, &mut metadata);
    let owners = metadata["ownerReferences"].items().len();
    if cluster.get(&step.key).is_none_or(|claim| claim.meta.owners.len() >= owners) {
        return Ok(());
    }
    let patch = Operation::Patch(PatchKind::Merge, json!({"metadata": metadata}));
    writer.write(&request(inquiry, &step.served, &step.key, patch, cause)).await.map(drop)
}

/// Takes the mark off a Namespace that has been filled again.
async fn finish(inquiry: &Inquiry<'_>, writer: &impl Writer, cause: Option<Revision>) -> Result<(), Status> {
    let key = &inquiry.key;
    let cluster = writer.snapshot().await?;
    let is_marked = |it: &Arc<Object>| !it.field(&["metadata", "annotations", REWINDING_TO]).is_null();
    if !key.is::<Namespace>() || !cluster.get(key).is_some_and(is_marked) || !inquiry.may("update", key) {
        return Ok(());
    }
    let served = inquiry.sources.pipeline.registry.find(&cluster, &key.resource, None)?;
    let patch = Operation::Patch(PatchKind::Merge, json!({"metadata": {"annotations": {REWINDING_TO: null}}}));
    writer.write(&request(inquiry, &served, key, patch, cause)).await.map(drop)
}

fn operation(inquiry: &Inquiry<'_>, cluster: &Snapshot, step: &Step, current: &Value) -> Operation {
    if step.then.is_null() {
        let metadata = &current["metadata"];
        let preconditions = Preconditions { uid: metadata["uid"].as_str().map(String::from), revision: None };
        let propagation = Some(Propagation::Background);
        return Operation::Delete(DeleteOptions { propagation, preconditions, ..DeleteOptions::default() });
    }
    let mut body = step.body(current);
    mend_owners(inquiry, cluster, &step.key, body.slot("metadata"));
    if current.is_null() { Operation::Create(body) } else { Operation::Update(body) }
}

/// An owner that was made anew has another UID. For one that is gone, the garbage collector would delete the object.
fn mend_owners(inquiry: &Inquiry<'_>, cluster: &Snapshot, key: &Key, metadata: &mut Value) {
    for mut owner in metadata.remove("ownerReferences").items().iter().cloned() {
        let [api_version, kind, name] = ["apiVersion", "kind", "name"].map(|field| owner[field].text());
        let found = inquiry.owner_key(&key.namespace, api_version, kind, name).and_then(|key| cluster.get(&key));
        if let Some(found) = found {
            owner.set("uid", found.meta.uid.as_str());
            metadata.push("ownerReferences", owner);
        }
    }
}

fn request(
    inquiry: &Inquiry<'_>,
    served: &Arc<Served>,
    key: &Key,
    operation: Operation,
    cause: Option<Revision>,
) -> Request {
    let name = if matches!(operation, Operation::Create(_)) { "" } else { &key.name };
    let key = key.resource.key(&key.namespace, name);
    let mut request = Request::new(Arc::new(inquiry.user.clone()), served.clone(), key, operation);
    request.origin.cause = cause;
    request.options.keeps_managers = true;
    request
}

fn refused(mut status: Status, step: &Step, outcome: &str) -> Status {
    status.message = format!("cannot {} {}, so {outcome}: {}", step.verb().name(), step.subject(), status.message);
    status
}
