//! The handle by which the request pipeline knows a kind's fields.

use std::fmt;

use serde_json::{Value, json};
use troupe_model::Status;

use crate::normalize::{self, Unreadable};
use crate::shape::Shape;
use crate::table::{self, Message};

/// The fields of one kind in one API version. It is cheap to clone.
#[derive(Clone)]
pub struct Schema {
    message: &'static Message,
    shape: Shape,
}

impl Schema {
    pub fn built_in(api_version: &str, kind: &str) -> Option<Self> {
        table::kind(api_version, kind).map(|message| Self { message, shape: message.shape() })
    }

    /// Gives `object` the form that kube-apiserver stores and returns, and names the unknown fields that it removed.
    pub fn normalize(&self, object: &mut Value) -> Result<Vec<String>, Status> {
        // An empty list asks to forget the owners, but would be dropped as empty. This asks the same, and is kept.
        let entries = object.get_mut("metadata").and_then(|metadata| metadata.get_mut("managedFields"));
        if let Some(entries) = entries.and_then(Value::as_array_mut).filter(|entries| entries.is_empty()) {
            entries.push(json!({}));
        }
        normalize::object(&self.shape, object).map_err(|cause| self.refusal(&cause))
    }

    pub(crate) fn shape(&self) -> &Shape {
        &self.shape
    }

    fn refusal(&self, cause: &Unreadable) -> Status {
        let (kind, version) = (self.message.short_name, self.message.name.rsplit('.').nth(1).unwrap_or_default());
        Status::bad_request(format_args!("{kind} in version {version:?} cannot be handled as a {kind}: {cause}"))
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.message.name)
    }
}
