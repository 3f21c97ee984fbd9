//! The handle by which the request pipeline knows a kind's fields.

use std::fmt;
use std::sync::Arc;

use serde_json::{Value, json};
use troupe_model::{FieldError, Json, Status};

use crate::body::FieldFault;
use crate::custom::{self, CustomSchema};
use crate::normalize;
use crate::shape::Shape;
use crate::table::{self, Message};

/// The fields of one kind in one API version. It is cheap to clone.
#[derive(Clone)]
pub struct Schema(SchemaSource);

#[derive(Clone)]
enum SchemaSource {
    BuiltIn(&'static Message, Shape),
    Custom(Arc<CustomSchema>),
}

impl Schema {
    pub fn built_in(api_version: &str, kind: &str) -> Option<Self> {
        table::kind(api_version, kind).map(|message| Self(SchemaSource::BuiltIn(message, message.shape())))
    }

    /// From an `openAPIV3Schema` in which [`custom::check_schema`] finds nothing wrong.
    pub fn custom(open_api_v3: &Value) -> Self {
        Self(SchemaSource::Custom(Arc::new(CustomSchema::new(open_api_v3))))
    }

    /// Gives `object` the form that kube-apiserver stores and returns, and names the unknown fields that it removed.
    pub fn normalize(&self, object: &mut Value) -> Result<Vec<FieldFault>, Malformed> {
        // An empty list asks to forget the owners, but would be dropped as empty. This asks the same, and is kept.
        let entries = object.get_mut("metadata").and_then(|metadata| metadata.get_mut("managedFields"));
        if let Some(entries) = entries.and_then(Value::as_array_mut).filter(|entries| entries.is_empty()) {
            entries.push(json!({}));
        }
        match &self.0 {
            SchemaSource::BuiltIn(message, shape) => normalize::object(shape, object)
                .map_err(|cause| Malformed::new(message.short_name, message.version(), cause)),
            SchemaSource::Custom(custom) => custom::prune(&custom.schema, object)
                .map_err(|cause| Malformed::new(object["kind"].text(), object["apiVersion"].text(), cause)),
        }
    }

    /// Adds the defaults of a custom resource. Those of built-in kinds are not in the table.
    pub fn apply_defaults(&self, object: &mut Value) -> Result<(), Status> {
        match &self.0 {
            SchemaSource::BuiltIn(..) => Ok(()),
            SchemaSource::Custom(custom) => custom::apply_defaults(&custom.schema, object),
        }
    }

    /// What a custom resource's schema finds wrong with `new`. Built-in kinds are validated elsewhere.
    pub fn validate(&self, new: &Value, old: Option<&Value>) -> Vec<FieldError> {
        match &self.0 {
            SchemaSource::BuiltIn(..) => Vec::new(),
            SchemaSource::Custom(custom) => custom.validate(new, old),
        }
    }

    pub(crate) fn shape(&self) -> &Shape {
        match &self.0 {
            SchemaSource::BuiltIn(_, shape) => shape,
            SchemaSource::Custom(custom) => &custom.shape,
        }
    }
}

/// An object that does not fit its schema.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{kind} in version {version:?} cannot be handled as a {kind}: {cause}")]
pub struct Malformed {
    kind: String,
    version: String,
    pub cause: String,
}

impl Malformed {
    pub fn new(kind: &str, api_version: &str, cause: impl fmt::Display) -> Self {
        let version = api_version.rsplit('/').next().unwrap_or_default();
        Self { kind: kind.into(), version: version.into(), cause: cause.to_string() }
    }
}

impl From<Malformed> for Status {
    fn from(malformed: Malformed) -> Self {
        Self::bad_request(malformed)
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match &self.0 {
            SchemaSource::BuiltIn(message, _) => message.name,
            SchemaSource::Custom(_) => "custom",
        })
    }
}
