//! One try at a request: the snapshot that it decides on, and the commit that it builds up.

use std::fmt::Display;
use std::sync::Arc;

use serde_json::{Value, json};
use troupe_model::object::Body;
use troupe_model::store::{Commit, Guard, Write};
use troupe_model::{FieldError, FieldPath, Json, Key, Object, Snapshot, Status, Timestamp, kinds};
use troupe_schema::body::{self, FieldFault};
use troupe_schema::{Malformed, Schema};
use uuid::{Builder, Uuid};

use crate::auth::Authorizer;
use crate::env::Env;
use crate::pipeline::Pipeline;
use crate::request::{FieldValidation, Operation, PatchKind, Request};

/// The largest stored object, and so the largest request body.
pub const MAX_OBJECT_BYTES: usize = 3 << 20;

pub struct Attempt<'a> {
    pub pipeline: &'a Pipeline,
    pub env: &'a dyn Env,
    pub request: &'a Request,
    pub cluster: Snapshot,
    /// Whether `cluster` is known to show every write that was answered before the request came.
    pub is_fresh: bool,
    pub now: Timestamp,
    /// The request's key, with the name filled in once a body has given it.
    pub key: Key,
    pub warnings: Vec<String>,
    /// Set with a refusal that a controller is about to lift, such as for a new namespace's service account.
    pub refusal_may_pass: bool,
    /// Set if the object that is written is to be deleted right after.
    pub then_deletes: bool,
    writes: Vec<Write>,
    guards: Vec<Guard>,
    reservations: Vec<String>,
    releases: Vec<String>,
}

pub struct Handled {
    pub code: u16,
    pub body: Value,
    /// Whether `body` takes the revision of the write as its `resourceVersion`.
    pub shows_the_write: bool,
}

impl Handled {
    pub fn written(code: u16, body: Value) -> Self {
        Self { code, body, shows_the_write: true }
    }

    pub fn plain(code: u16, body: Value) -> Self {
        Self { code, body, shows_the_write: false }
    }

    /// A Status that says only that it worked, with one more field.
    pub fn success(code: u16, field: &str, value: impl Into<Value>) -> Self {
        let mut status = json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success"});
        status.set(field, value);
        Self::plain(code, status)
    }
}

impl<'a> Attempt<'a> {
    pub fn new(
        pipeline: &'a Pipeline,
        env: &'a dyn Env,
        request: &'a Request,
        cluster: Snapshot,
        is_fresh: bool,
    ) -> Self {
        Self {
            pipeline,
            env,
            request,
            cluster,
            is_fresh,
            now: env.now(),
            key: request.key.clone(),
            warnings: Vec::new(),
            refusal_may_pass: false,
            then_deletes: false,
            writes: Vec::new(),
            guards: Vec::new(),
            reservations: Vec::new(),
            releases: Vec::new(),
        }
    }

    pub fn authorizer(&self) -> Authorizer<'_> {
        self.pipeline.authorizer(&self.cluster)
    }

    /// A random UUID.
    pub fn new_uid(&self) -> String {
        Builder::from_random_bytes(self.env.entropy().to_be_bytes()).into_uuid().to_string()
    }

    /// Where the request's object is kept.
    pub fn stored_key(&self) -> Key {
        Key { resource: self.request.served.stored_as.clone(), ..self.key.clone() }
    }

    /// The request's object, if it exists and is what the sender assumed.
    pub fn find(&self) -> Result<Option<Arc<Object>>, Status> {
        let assumed = &self.request.assumed;
        match self.cluster.get(&self.stored_key()) {
            Some(found) => assumed.check(&self.key, found).map(|()| Some(found.clone())),
            None if assumed.uid.is_some() => Err(Status::not_found(&self.key)),
            None => Ok(None),
        }
    }

    /// The request's object, as stored and in the working version.
    pub async fn existing(&self) -> Result<(Arc<Object>, Value), Status> {
        let stored = self.find()?.ok_or_else(|| Status::not_found(&self.key))?;
        let value = self.request.served.load(self.env, &stored).await?;
        Ok((stored, value))
    }

    /// The `apiVersion` and `kind` of the request's body.
    pub fn body_type(&self) -> (&'a str, &'a str) {
        let kind = &self.request.served.kind;
        self.request.subresource.and_then(kinds::Subresource::body).unwrap_or((&kind.api_version, &kind.name))
    }

    pub fn body_schema(&self) -> Result<Schema, Status> {
        match self.request.subresource.and_then(kinds::Subresource::body) {
            Some((api_version, kind)) => Schema::built_in(api_version, kind).ok_or_else(Status::no_such_path),
            None => Ok(self.request.served.schema.clone()),
        }
    }

    /// Takes in a body, or what a patch has made: checks its type and whose it is, and deals with unknown fields.
    pub fn receive(&mut self, mut body: Value) -> Result<Value, Status> {
        let (api_version, kind) = self.body_type();
        if !body.is_object() && !body.is_null() {
            return Err(Status::bad_request(format_args!("the body must be a {kind} object")));
        }
        let own = &self.request.served.kind;
        let patches_scale = kind == "Scale" && matches!(self.request.operation, Operation::Patch(..));
        for (field, expected, own) in [("apiVersion", api_version, &own.api_version), ("kind", kind, &own.name)] {
            match &body[field] {
                found if found == expected => {}
                found if (found.is_null() || found == "") && self.request.served.custom.is_none() => {
                    body.set(field, expected)
                }
                // Some clients, such as Ansible, name the workload in a patch to its Scale.
                found if patches_scale && found == own.as_str() => body.set(field, expected),
                // The policy group has had Eviction in two versions, and old clients still send the first.
                found if found == "policy/v1beta1" && kind == "Eviction" => body.set(field, expected),
                Value::String(found) if field == "kind" && self.request.served.custom.is_some() && kind != "Scale" => {
                    let error = FieldPath::new("kind").invalid(found, format_args!("must be {expected}"));
                    return Err(Status::invalid(
                        kinds::group_of(api_version),
                        kind,
                        body["metadata"]["name"].text(),
                        &[error],
                    ));
                }
                found => {
                    let why =
                        format!("the {field} in the data ({found}) does not match the expected {field} ({expected})");
                    return Err(self.invalid_patch(&why).unwrap_or_else(|| Status::bad_request(why)));
                }
            }
        }
        let unknown = self.body_schema()?.normalize(&mut body).map_err(|error| self.refuse_malformed(error))?;
        match self.request.options.validation {
            FieldValidation::Ignore => {}
            FieldValidation::Warn => self.warnings.extend(self.faults(unknown)),
            FieldValidation::Strict => {
                let faults = self.faults(unknown).join(", ");
                if !faults.is_empty() {
                    let cause = format_args!("strict decoding error: {faults}");
                    return Err(self.refuse_malformed(Malformed::new(kind, api_version, cause)));
                }
            }
        }
        self.identify(body.slot("metadata"))?;
        Ok(body)
    }

    /// The body's duplicate and `unknown` fields. Only for a whole object of a built-in kind does kube-apiserver find
    /// both in one reading, and so tell them in the body's order.
    fn faults(&self, unknown: Vec<FieldFault>) -> Vec<String> {
        let Request { served, operation, options, .. } = self.request;
        let mut faults: Vec<_> = options.duplicates.iter().cloned().chain(unknown).collect();
        if served.custom.is_none() && !matches!(operation, Operation::Patch(..)) {
            body::sort_as_sent(&mut faults, &options.body);
        }
        faults.iter().map(FieldFault::to_string).collect()
    }

    /// What is applied must say what it is, since the live object would fill in what it left out.
    pub fn require_typed(&self, applied: &Value) -> Result<(), Status> {
        let (api_version, kind) = self.body_type();
        if applied["apiVersion"] == api_version && applied["kind"] == kind {
            return Ok(());
        }
        Err(Status::bad_request(format_args!(
            "invalid object type: apply needs apiVersion {api_version} and kind {kind}"
        )))
    }

    /// A body that does not fit its schema is a bad request, but a patch that makes one is an invalid patch.
    fn refuse_malformed(&self, error: Malformed) -> Status {
        self.invalid_patch(&error.cause).unwrap_or_else(|| error.into())
    }

    fn invalid_patch(&self, why: &str) -> Option<Status> {
        let is_patch = matches!(
            self.request.operation,
            Operation::Patch(PatchKind::Json | PatchKind::Merge | PatchKind::Strategic, _)
        );
        is_patch.then(|| Status::invalid("", "", "", &[FieldPath::new("patch").invalid("", why)]))
    }

    /// Makes the metadata and the request agree on the namespace and name.
    pub fn identify(&mut self, metadata: &mut Value) -> Result<(), Status> {
        let namespace = metadata["namespace"].text();
        let wanted = &self.request.key;
        if !wanted.namespace.is_empty() && !namespace.is_empty() && namespace != wanted.namespace {
            return Err(Status::bad_request(
                "the namespace of the provided object does not match the namespace sent on the request",
            ));
        }
        metadata.set("namespace", Some(wanted.namespace.as_str()).filter(|namespace| !namespace.is_empty()));
        match metadata["name"].text() {
            name if wanted.name.is_empty() => self.key.name = name.into(),
            name if name == wanted.name => {}
            "" if matches!(self.request.operation, Operation::Create(_)) => metadata.set("name", wanted.name.as_str()),
            "" => {
                return Err(Status::bad_request(format_args!(
                    "the name of the object ({} based on URL) was undeterminable: name must be provided",
                    wanted.name
                )));
            }
            name => {
                return Err(Status::bad_request(format_args!(
                    "the name of the object ({name}) does not match the name on the URL ({})",
                    wanted.name
                )));
            }
        }
        Ok(())
    }

    pub fn forbid(&self, why: impl Display) -> Status {
        Status::forbidden(&self.key, why)
    }

    /// Refuses the body if there are `errors` in it.
    pub fn require_valid(&self, errors: &[FieldError]) -> Result<(), Status> {
        let (api_version, kind) = self.body_type();
        if errors.is_empty() {
            Ok(())
        } else {
            Err(Status::invalid(kinds::group_of(api_version), kind, &self.key.name, errors))
        }
    }

    /// Makes the commit depend on `guard`.
    pub fn guard(&mut self, guard: Guard) {
        if !self.guards.contains(&guard) {
            self.guards.push(guard);
        }
    }

    /// Writes the request's own object over `old`, or with no `new` deletes it.
    pub async fn store(&mut self, old: Option<(&Object, &Value)>, new: Option<&Value>) -> Result<(), Status> {
        let key = self.stored_key();
        let body = match new {
            Some(new) => Some(self.request.served.encode(self.env, &key, new).await?),
            None => None,
        };
        if body.as_ref().is_some_and(|body| body.len() > MAX_OBJECT_BYTES) {
            return Err(Status::too_large(format_args!("the stored object would exceed {MAX_OBJECT_BYTES} bytes")));
        }
        let allocation = self.request.served.declaration.allocation.as_ref();
        let reserved = |side: Option<&Value>| allocation.zip(side).map(|(it, side)| (it.reservations)(side));
        let [held, wanted] = [old.map(|(_, old)| old), new].map(|side| reserved(side).unwrap_or_default());
        self.reservations = wanted.difference(&held).cloned().collect();
        self.releases = held.difference(&wanted).cloned().collect();
        self.writes.insert(0, Write { over: Guard { key, revision: old.map(|(stored, _)| stored.revision) }, body });
        Ok(())
    }

    /// Writes another object in the same commit, such as the quota that is charged.
    pub fn store_also(&mut self, old: &Object, body: Body) {
        self.writes
            .push(Write { over: Guard { key: old.key.clone(), revision: Some(old.revision) }, body: Some(body) });
    }

    pub fn into_commit(self) -> Option<Commit> {
        let Self { env, request, writes, guards, reservations, releases, .. } = self;
        (!writes.is_empty()).then(|| Commit {
            id: commit_id(env),
            origin: request.origin.clone(),
            writes,
            guards,
            reservations,
            releases,
        })
    }
}

/// Ordered by time, so that the store's index of recent commits grows at one end.
pub fn commit_id(env: &dyn Env) -> Uuid {
    let [random @ .., _, _, _, _, _, _] = env.entropy().to_be_bytes();
    Builder::from_unix_timestamp_millis(env.now().as_millisecond().unsigned_abs(), &random).into_uuid()
}
