//! Create, update, patch and apply. They differ only in how the wanted object comes about.

use std::sync::Arc;

use serde_json::Value;
use troupe_kinds::allocation::{AllocationError, Allocator};
use troupe_model::kinds::Subresource;
use troupe_model::{FieldPath, Json, Key, Object, Revision, Status, names, time};
use troupe_schema::managed::{self, Manager};
use troupe_schema::{Schema, body, patch};

use super::scale;
use crate::admission::{self, AdmissionVerb, Attributes};
use crate::attempt::{Attempt, Handled};
use crate::auth::Access;
use crate::request::{Operation, PatchKind, Preconditions};

const NAME_ATTEMPTS: usize = 8;
const STALE: &str = "the object has been modified; please apply your changes to the latest version and try again";

pub async fn write(attempt: &mut Attempt<'_>) -> Result<Handled, Status> {
    let request = attempt.request;
    let served = &attempt.request.served;
    let stored = if matches!(request.operation, Operation::Create(_)) { None } else { attempt.find()? };
    let old = match &stored {
        Some(stored) => Some(served.load(attempt.env, stored).await?),
        None => may_create(attempt).map(|()| None)?,
    };
    let mut converted = old.as_ref().filter(|_| served.declaration.converts()).cloned();
    converted.iter_mut().try_for_each(|old| served.to_requested(old))?;
    let shown = converted.as_ref().or(old.as_ref());

    let mut object = wanted(attempt, &served.schema, shown)?;
    match &stored {
        Some(stored) => require_current(attempt, stored, &object)?,
        None => require_new(attempt, &object)?,
    }
    attempt.warnings.extend(troupe_kinds::drop_repeated_owners(&mut object));
    served.declaration.default(&mut object);
    served.schema.apply_defaults(&mut object)?;
    served.schema.normalize(&mut object)?;
    if !matches!(request.operation, Operation::Patch(PatchKind::Apply { .. }, _)) && !request.options.keeps_managers {
        managed::record_update(&served.schema, shown, &mut object, &manager(attempt));
    }
    served.to_working(&mut object)?;

    let change = Attributes::new(
        request,
        if old.is_some() { AdmissionVerb::Update } else { AdmissionVerb::Create },
        old.as_ref(),
    );
    admission::mutate(attempt, &change, &mut object).await?;
    attempt.identify(object.slot("metadata"))?;
    prepare(attempt, old.as_ref(), &mut object)?;
    admission::validate(attempt, &change, &object).await?;
    let mut answer = match stored.zip(old) {
        Some((stored, old)) => replace(attempt, &stored, old, object).await?,
        None => create(attempt, object).await?,
    };
    served.to_requested(&mut answer.body)?;
    Ok(answer)
}

/// Whether this request may go on although there is no such object.
fn may_create(attempt: &Attempt) -> Result<(), Status> {
    let request = attempt.request;
    let creates = match request.operation {
        Operation::Create(_) => return Ok(()),
        Operation::Update(_) => request.served.declaration.creates_on_update,
        Operation::Patch(kind, _) => matches!(kind, PatchKind::Apply { .. }),
        Operation::Delete(_) | Operation::Connect(_) => false,
    };
    if !creates || request.subresource.is_some() {
        return Err(Status::not_found(&attempt.key));
    }
    attempt.authorizer().require(&request.user, Access::to("create", &attempt.key, ""))
}

/// The object that the client wants, given the one that it would be `shown` now.
pub fn wanted(attempt: &mut Attempt, schema: &Schema, shown: Option<&Value>) -> Result<Value, Status> {
    let patched = |apply: &dyn Fn(&mut Value) -> Result<(), Status>| {
        let mut object = shown.cloned().unwrap_or_default();
        apply(&mut object).and_then(|()| body::check_maps(&object, shown)).map(|()| object)
    };
    body::check_maps(attempt.request.operation.body(), shown)?;
    let object = match &attempt.request.operation {
        Operation::Create(body) | Operation::Update(body) => body.clone(),
        Operation::Patch(PatchKind::Json, operations) => patched(&|object| patch::json(object, operations))?,
        Operation::Patch(PatchKind::Strategic, change) => patched(&|object| patch::strategic(schema, object, change))?,
        Operation::Patch(PatchKind::Merge, change) => patched(&|object| {
            patch::merge(object, change);
            Ok(())
        })?,
        Operation::Patch(PatchKind::Apply { force }, applied) => {
            attempt.require_typed(applied)?;
            let merged = managed::apply(schema, shown, applied.clone(), &manager(attempt), *force)?;
            body::check_maps(&merged, shown).map(|()| merged)?
        }
        Operation::Delete(_) | Operation::Connect(_) => {
            return Err(Status::method_not_allowed("this request has no object"));
        }
    };
    attempt.receive(object)
}

pub fn manager<'a>(attempt: &Attempt<'a>) -> Manager<'a> {
    let request = attempt.request;
    let resets = request.served.declaration.resets(request.subresource, request.served.kind.has(Subresource::Status));
    let subresource = request.subresource.map_or("", Subresource::name);
    let name = &request.options.manager;
    Manager { name, api_version: &request.served.kind.api_version, subresource, now: attempt.now, resets }
}

/// Refuses an object that was made from an older state than `stored`, or from another object of the same name.
pub fn require_current(attempt: &Attempt, stored: &Object, object: &Value) -> Result<(), Status> {
    let request = attempt.request;
    let metadata = &object["metadata"];
    let replaces = matches!(request.operation, Operation::Update(_));
    if replaces {
        let uid = metadata["uid"].as_str().map(String::from);
        Preconditions { uid, revision: None }.check(&attempt.key, stored)?;
    }
    let invalid = |value: Value, why: &str| {
        let resource = &attempt.key.resource;
        let error = FieldPath::new("metadata.resourceVersion").invalid(value, why);
        Err(Status::invalid(&resource.group, &resource.plural, &attempt.key.name, &[error]))
    };
    let needed = replaces
        && request.subresource != Some(Subresource::Scale)
        && request.served.declaration.needs_version_to_update;
    match metadata["resourceVersion"].text() {
        "" | "0" if needed => invalid(0.into(), "must be specified for an update"),
        "" | "0" => Ok(()),
        given => match Revision::parse(given) {
            Some(revision) if revision == stored.revision => Ok(()),
            Some(_) => Err(Status::conflict(&attempt.key, STALE)),
            None => invalid(given.into(), "must be a resourceVersion that the server gave"),
        },
    }
}

/// An update or apply that names a UID is for an object that has since been deleted, and does not make another.
fn require_new(attempt: &Attempt, object: &Value) -> Result<(), Status> {
    match object["metadata"]["uid"].as_str() {
        Some(uid) if !matches!(attempt.request.operation, Operation::Create(_)) => Err(Status::conflict(
            &attempt.key,
            format_args!("uid mismatch: the provided object specified UID {uid}, and no existing object was found"),
        )),
        _ => Ok(()),
    }
}

/// Sets what only the server may set, applies the kind's own rules, and validates the result.
pub fn prepare(attempt: &mut Attempt, old: Option<&Value>, object: &mut Value) -> Result<(), Status> {
    let request = attempt.request;
    let served = &attempt.request.served;
    let subresource = request.subresource.filter(|subresource| *subresource != Subresource::Scale);
    match old {
        Some(old) => keep_metadata(&old["metadata"], object.slot("metadata")),
        None => first_metadata(attempt, object.slot("metadata")),
    }
    match (subresource, old) {
        (Some(Subresource::Status), Some(old)) => {
            let mut asked = std::mem::replace(object, old.clone());
            object.set("status", asked.remove("status"));
            if served.custom.is_none() {
                object.set("metadata", asked.remove("metadata"));
            } else {
                object.slot("metadata").set("managedFields", asked.slot("metadata").remove("managedFields"));
            }
        }
        (None, None) if served.declaration.creates_with_status => {}
        (None, _) if served.kind.has(Subresource::Status) => object.set("status", old.map(|old| old["status"].clone())),
        _ => {}
    }
    let write = troupe_kinds::WriteContext {
        old,
        sent: request.operation.body(),
        subresource,
        user: &request.user,
        requested_version: &served.kind.api_version,
        now: attempt.now,
    };
    served.declaration.prepare(&write, object);
    allocate(attempt, old, object)?;
    served.working_schema.normalize(object)?;

    let mut errors = served.declaration.validate(&write, object, served.kind.namespaced);
    errors.extend(served.working_schema.validate(object, old));
    errors.extend(scale::validate_paths(served, object));
    if !errors.is_empty() {
        return Err(Status::invalid(&served.kind.resource.group, &served.kind.name, &attempt.key.name, &errors));
    }
    attempt.warnings.extend(served.declaration.warnings(&write, object));
    // The default status went with the one that the client may not set. Reads copy what is stored, so it must be there.
    if served.kind.has(Subresource::Status) && object["status"].is_null() {
        served.working_schema.apply_defaults(object)?;
    }
    Ok(())
}

fn allocate(attempt: &Attempt, old: Option<&Value>, object: &mut Value) -> Result<(), Status> {
    let request = attempt.request;
    let Some(allocation) = request.served.declaration.allocation.as_ref().filter(|_| request.subresource.is_none())
    else {
        return Ok(());
    };
    let allocator = Allocator {
        cluster: &attempt.cluster,
        key: &attempt.key,
        old: old.unwrap_or(&Value::Null),
        service_cidr: attempt.pipeline.settings.service_cidr,
        dry_run: request.options.dry_run,
        entropy: &|| attempt.env.entropy() as u32,
    };
    match (allocation.allocate)(&allocator, object) {
        Ok(()) => Ok(()),
        Err(AllocationError::Invalid(error)) => attempt.require_valid(&[error]),
        Err(full @ AllocationError::Full(_)) => Err(Status::internal(full)),
    }
}

fn first_metadata(attempt: &mut Attempt, metadata: &mut Value) {
    for field in ["deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"] {
        metadata.remove(field);
    }
    metadata.set("uid", attempt.new_uid());
    metadata.set("creationTimestamp", time::seconds(attempt.now));
    if let ("", Some(prefix)) = (metadata["name"].text(), metadata["generateName"].as_str()) {
        for _ in 0..NAME_ATTEMPTS {
            attempt.key.name = names::generate(prefix, attempt.env.entropy() as u64).into();
            if attempt.cluster.get(&attempt.stored_key()).is_none() {
                break;
            }
        }
        metadata.set("name", attempt.key.name.as_str());
    }
}

fn keep_metadata(old: &Value, metadata: &mut Value) {
    metadata.remove("selfLink");
    for field in ["resourceVersion", "creationTimestamp", "generation"] {
        metadata.set(field, old[field].clone());
    }
    if !old["deletionTimestamp"].is_null() {
        metadata.set("deletionTimestamp", old["deletionTimestamp"].clone());
    }
    // These are filled in only if left out, so that an attempt to change them is refused and not ignored.
    for field in ["uid", "deletionGracePeriodSeconds"] {
        metadata.set_default(field, old[field].clone());
    }
}

async fn create(attempt: &mut Attempt<'_>, mut object: Value) -> Result<Handled, Status> {
    let request = attempt.request;
    if !matches!(request.operation, Operation::Create(_)) {
        object.slot("metadata").remove("resourceVersion");
    } else if Revision::parse(object["metadata"]["resourceVersion"].text()) > Some(Revision(0))
        && !request.options.dry_run
    {
        return Err(Status::bad_request("resourceVersion should not be set on objects to be created"));
    }
    if attempt.cluster.get(&attempt.stored_key()).is_some() {
        return Err(Status::already_exists(&attempt.key));
    }
    if let Some(custom) = &request.served.custom {
        guard_crd(attempt, &custom.crd.key)?;
    }
    attempt.store(None, Some(&object)).await?;
    Ok(Handled::written(201, object))
}

/// A custom resource must not be made after its CRD's clean-up has begun, or it would be left behind.
fn guard_crd(attempt: &mut Attempt, crd: &Key) -> Result<(), Status> {
    let found = attempt.cluster.get(crd).ok_or_else(Status::no_such_path)?;
    if found.meta.is_deleting() {
        return Err(attempt.forbid("create not allowed while custom resource definition is terminating"));
    }
    attempt.guard(troupe_model::store::Guard { key: crd.clone(), revision: Some(found.revision) });
    Ok(())
}

/// Stores `object` over `old`. A write that changes nothing makes no revision, and one that removes the last thing
/// that held a deletion back completes it.
pub async fn replace(
    attempt: &mut Attempt<'_>,
    stored: &Arc<Object>,
    old: Value,
    mut object: Value,
) -> Result<Handled, Status> {
    if attempt.request.served.declaration.deletion.is_due(&object) {
        attempt.store(Some((stored, &old)), None).await?;
        return Ok(Handled::plain(200, object));
    }
    managed::keep_times_if_unchanged(&old, &mut object);
    if old == object && !attempt.request.served.is_outdated(attempt.env, stored) {
        return Ok(Handled::plain(200, old));
    }
    attempt.store(Some((stored, &old)), Some(&object)).await?;
    Ok(Handled::written(200, object))
}
