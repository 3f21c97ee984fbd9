//! A write as the pipeline takes it, with no trace of whether it came by HTTPS or on the bus.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};
use troupe_model::command::Propagation;
use troupe_model::kinds::Subresource;
use troupe_model::store::Origin;
use troupe_model::{FieldPath, Json, Key, Object, Revision, Status, User};
use troupe_schema::body::FieldFault;

use crate::registry::Served;

pub struct Request {
    pub user: Arc<User>,
    pub origin: Origin,
    pub served: Arc<Served>,
    /// As the client named it. A create has no name here.
    pub key: Key,
    pub subresource: Option<Subresource>,
    pub operation: Operation,
    pub options: Options,
    /// What an actor's command assumed.
    pub assumed: Preconditions,
}

impl Request {
    /// What a client asks of an object itself, with the default options.
    pub fn new(user: Arc<User>, served: Arc<Served>, key: Key, operation: Operation) -> Self {
        let origin = Origin { author: user.name.clone(), impersonator: user.impersonator.clone(), ..Origin::default() };
        let (options, assumed) = Default::default();
        Self { user, origin, served, key, subresource: None, operation, options, assumed }
    }
}

pub struct Reply {
    pub code: u16,
    pub body: Value,
    /// A snapshot at this revision or later shows the result.
    pub revision: Revision,
    /// The revision of the write to the object itself, if there was one.
    pub written_at: Option<Revision>,
}

#[derive(Clone)]
pub enum Operation {
    Create(Value),
    Update(Value),
    Patch(PatchKind, Value),
    Delete(DeleteOptions),
    /// Opening a stream, such as `exec`, with its options. It is admitted, and nothing is written.
    Connect(Value),
}

impl Operation {
    /// The object, patch or options that were sent, or `null`.
    pub fn body(&self) -> &Value {
        match self {
            Self::Create(body) | Self::Update(body) | Self::Patch(_, body) | Self::Connect(body) => body,
            Self::Delete(_) => &Value::Null,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PatchKind {
    Json,
    Merge,
    Strategic,
    Apply { force: bool },
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub dry_run: bool,
    /// Who owns the fields that this write sets.
    pub manager: String,
    /// Whether `managedFields` are stored as they are sent, because an earlier version is being put back.
    pub keeps_managers: bool,
    pub validation: FieldValidation,
    /// Fields that the body had twice, which only its decoder could see.
    pub duplicates: Vec<FieldFault>,
    /// The body as it was sent, which gives the order of its faults.
    pub body: Bytes,
}

/// What to do about unknown and repeated fields.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FieldValidation {
    Ignore,
    #[default]
    Warn,
    Strict,
}

#[derive(Clone, Debug, Default)]
pub struct Preconditions {
    pub uid: Option<String>,
    pub revision: Option<String>,
}

impl Preconditions {
    pub fn check(&self, key: &Key, object: &Object) -> Result<(), Status> {
        let differs = |what, wanted: &Option<String>, found: &dyn ToString| match wanted {
            Some(wanted) if *wanted != found.to_string() => Err(Status::conflict(
                key,
                format_args!(
                    "Precondition failed: {what} in precondition: {wanted}, {what} in object meta: {}",
                    found.to_string()
                ),
            )),
            _ => Ok(()),
        };
        differs("UID", &self.uid, &object.meta.uid)?;
        differs("ResourceVersion", &self.revision, &object.revision)
    }
}

#[derive(Clone, Debug, Default)]
pub struct DeleteOptions {
    pub grace_seconds: Option<i64>,
    pub propagation: Option<Propagation>,
    pub preconditions: Preconditions,
    /// Whether to answer 202 if the object stays for now, as clients that send `orphanDependents: false` expect.
    pub accepts_later: bool,
}

impl DeleteOptions {
    /// Reads a `DeleteOptions` object.
    pub fn from_json(options: &Value) -> Result<Self, Status> {
        let path = FieldPath::new("propagationPolicy");
        let invalid = |error| Err(Status::invalid("meta.k8s.io", "DeleteOptions", "", &[error]));
        let propagation = match (options["propagationPolicy"].as_str(), options["orphanDependents"].as_bool()) {
            (Some(policy), Some(_)) => {
                return invalid(path.invalid(policy, "orphanDependents and deletionPropagation cannot be both set"));
            }
            (Some("Foreground"), _) => Some(Propagation::Foreground),
            (Some("Background"), _) | (_, Some(false)) => Some(Propagation::Background),
            (Some("Orphan"), _) | (_, Some(true)) => Some(Propagation::Orphan),
            (Some(other), _) => {
                return invalid(path.unsupported(other, &["Foreground", "Background", "Orphan", "nil"]));
            }
            (None, None) => None,
        };
        let wanted = |field: &str| options["preconditions"][field].as_str().map(String::from);
        let preconditions = Preconditions { uid: wanted("uid"), revision: wanted("resourceVersion") };
        Ok(Self {
            grace_seconds: options["gracePeriodSeconds"].as_i64(),
            propagation,
            preconditions,
            accepts_later: options["orphanDependents"] == false,
        })
    }

    /// As an admission webhook sees them.
    pub fn to_json(&self) -> Value {
        let mut options = json!({});
        options.set("gracePeriodSeconds", self.grace_seconds);
        options.set("propagationPolicy", json!(self.propagation));
        for (field, wanted) in [("uid", &self.preconditions.uid), ("resourceVersion", &self.preconditions.revision)] {
            if let Some(wanted) = wanted {
                options.slot("preconditions").set(field, wanted.as_str());
            }
        }
        options
    }
}
