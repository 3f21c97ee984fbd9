//! Why the API refused a request. HTTPS clients and actors get the same thing.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{FieldError, Json, Key, Undecodable};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Status {
    pub code: u16,
    /// `NotFound`, `Conflict` and so on. A webhook may give any word, or none.
    pub reason: String,
    pub message: String,
    pub details: Option<Box<Details>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Details {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kind: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_seconds: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cause {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub field: String,
}

impl Status {
    pub fn new(code: u16, reason: &str, message: impl Display) -> Self {
        Self { code, reason: reason.into(), message: message.to_string(), details: None }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub fn unauthorized() -> Self {
        Self::new(401, "Unauthorized", "Unauthorized")
    }

    pub fn forbidden(key: &Key, why: impl Display) -> Self {
        let message = match key.name.as_str() {
            "" => format!("{} is forbidden: {why}", key.resource),
            name => format!("{} {name:?} is forbidden: {why}", key.resource),
        };
        Self::new(403, "Forbidden", message).about(key)
    }

    pub fn not_found(key: &Key) -> Self {
        Self::new(404, "NotFound", format_args!("{} {:?} not found", key.resource, key.name)).about(key)
    }

    /// For a path that names no resource.
    pub fn no_such_path() -> Self {
        Self::new(404, "NotFound", "the server could not find the requested resource").detailed(|_| ())
    }

    pub fn method_not_allowed(message: impl Display) -> Self {
        Self::new(405, "MethodNotAllowed", message)
    }

    pub fn already_exists(key: &Key) -> Self {
        Self::new(409, "AlreadyExists", format_args!("{} {:?} already exists", key.resource, key.name)).about(key)
    }

    pub fn conflict(key: &Key, why: impl Display) -> Self {
        let message = format!("Operation cannot be fulfilled on {} {:?}: {why}", key.resource, key.name);
        Self::new(409, "Conflict", message).about(key)
    }

    pub fn expired(message: impl Display) -> Self {
        Self::new(410, "Expired", message)
    }

    pub fn too_large(message: impl Display) -> Self {
        Self::new(413, "RequestEntityTooLarge", format_args!("Request entity too large: {message}"))
    }

    /// `errors` in the object `name` of the given kind.
    pub fn invalid(group: &str, kind: &str, name: &str, errors: &[FieldError]) -> Self {
        let mut lines: Vec<String> = errors.iter().map(FieldError::to_string).collect();
        lines.dedup();
        let listed = if lines.len() == 1 { lines.concat() } else { format!("[{}]", lines.join(", ")) };
        let dot = if group.is_empty() { "" } else { "." };
        let causes = errors.iter().map(|error| Cause {
            reason: error.problem.reason().into(),
            message: error.message(),
            field: error.field.clone(),
        });
        Self::new(422, "Invalid", format_args!("{kind}{dot}{group} {name:?} is invalid: {listed}")).detailed(
            |details| {
                details.group = group.into();
                details.kind = kind.into();
                details.name = name.into();
                details.causes = causes.collect();
            },
        )
    }

    pub fn too_many_requests(message: impl Display) -> Self {
        Self::new(429, "TooManyRequests", message).retry_after(1)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(500, "InternalError", format_args!("Internal error occurred: {message}")).with_cause("", "", message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(503, "ServiceUnavailable", message).retry_after(1)
    }

    pub fn with_cause(self, reason: &str, field: &str, message: impl Display) -> Self {
        let cause = Cause { reason: reason.into(), message: message.to_string(), field: field.into() };
        self.detailed(|details| details.causes.push(cause))
    }

    pub fn retry_after(self, seconds: u32) -> Self {
        self.detailed(|details| details.retry_after_seconds = Some(seconds))
    }

    pub fn is_not_found(&self) -> bool {
        self.code == 404
    }

    /// The object changed, or exists already: the sender decided on an old snapshot.
    pub fn is_conflict(&self) -> bool {
        self.code == 409
    }

    pub fn has_cause(&self, reason: &str) -> bool {
        self.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == reason)
    }

    /// The `Status` object that HTTPS clients get.
    pub fn to_value(&self) -> Value {
        let mut status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "code": self.code,
        });
        status.set("reason", Some(self.reason.as_str()).filter(|reason| !reason.is_empty()));
        status.set("details", json!(self.details));
        status
    }

    fn about(self, key: &Key) -> Self {
        self.detailed(|details| {
            details.name = key.name.to_string();
            details.group = key.resource.group.to_string();
            details.kind = key.resource.plural.to_string();
        })
    }

    fn detailed(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(self.details.get_or_insert_default());
        self
    }
}

impl From<Undecodable> for Status {
    fn from(error: Undecodable) -> Self {
        Self::internal(error)
    }
}
