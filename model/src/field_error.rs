//! What is wrong with one field of an object, in the form that `kubectl` prints.

use std::fmt::{self, Write};

use serde::Serialize;
use serde_json::Value;

/// After this many errors the rest of an object is not looked at.
pub const MAX_ERRORS: usize = 1000;
/// Of an error's field, its value and its detail, each.
const MAX_TEXT_BYTES: usize = 8192;

/// A path such as `spec.containers[0].name`. It lives on the stack, and becomes text only when there is an error.
#[derive(Clone, Copy, Debug, Default)]
pub enum FieldPath<'a> {
    #[default]
    Root,
    Child(&'a FieldPath<'a>, &'a str),
    Index(&'a FieldPath<'a>, usize),
    Key(&'a FieldPath<'a>, &'a str),
}

impl FieldPath<'static> {
    /// A path from the root. `name` may have dots: `FieldPath::new("spec.selector")`.
    pub const fn new(name: &'static str) -> Self {
        Self::Child(&FieldPath::Root, name)
    }
}

impl FieldPath<'_> {
    pub fn child<'a>(&'a self, name: &'a str) -> FieldPath<'a> {
        FieldPath::Child(self, name)
    }

    pub fn index(&self, index: usize) -> FieldPath<'_> {
        FieldPath::Index(self, index)
    }

    /// An entry of a map: `data[name]`.
    pub fn key<'a>(&'a self, key: &'a str) -> FieldPath<'a> {
        FieldPath::Key(self, key)
    }

    pub fn required(&self, detail: impl fmt::Display) -> FieldError {
        self.error(Problem::Required, None, detail)
    }

    pub fn invalid(&self, value: impl Serialize, detail: impl fmt::Display) -> FieldError {
        self.error(Problem::Invalid, serde_json::to_value(value).ok(), detail)
    }

    pub fn forbidden(&self, detail: impl fmt::Display) -> FieldError {
        self.error(Problem::Forbidden, None, detail)
    }

    pub fn duplicate(&self, value: impl Serialize) -> FieldError {
        self.error(Problem::Duplicate, serde_json::to_value(value).ok(), "")
    }

    pub fn not_found(&self, value: impl Serialize) -> FieldError {
        self.error(Problem::NotFound, serde_json::to_value(value).ok(), "")
    }

    pub fn unsupported(&self, value: impl Serialize, supported: &[&str]) -> FieldError {
        self.unsupported_among(value, supported.iter())
    }

    pub fn unsupported_among<T: AsRef<str>>(
        &self,
        value: impl Serialize,
        supported: impl Iterator<Item = T> + Clone,
    ) -> FieldError {
        let detail = fmt::from_fn(|formatter| {
            formatter.write_str("supported values: ")?;
            let separators = std::iter::once("").chain(std::iter::repeat(", "));
            supported
                .clone()
                .zip(separators)
                .try_for_each(|(it, before)| write!(formatter, "{before}{:?}", it.as_ref()))
        });
        self.error(Problem::NotSupported, serde_json::to_value(value).ok(), detail)
    }

    pub fn too_long(&self, bytes: usize) -> FieldError {
        let unit = if bytes == 1 { "byte" } else { "bytes" };
        self.error(Problem::TooLong, None, format_args!("may not be more than {bytes} {unit}"))
    }

    pub fn too_many(&self, found: usize, most: usize) -> FieldError {
        let unit = if most == 1 { "item" } else { "items" };
        self.error(Problem::TooMany, Some(found.into()), format_args!("must have at most {most} {unit}"))
    }

    pub fn error(&self, problem: Problem, value: Option<Value>, detail: impl fmt::Display) -> FieldError {
        let value = value.map(|value| match clipped(&value) {
            text if text.len() > MAX_TEXT_BYTES => text.into(),
            _ => value,
        });
        FieldError { problem, field: clipped(self), value, detail: clipped(detail) }
    }
}

/// The beginning of `text`. The rest is never formatted.
fn clipped(text: impl fmt::Display) -> String {
    struct Clip(String);
    impl Write for Clip {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            let end = piece.floor_char_boundary(MAX_TEXT_BYTES - self.0.len());
            self.0.push_str(&piece[..end]);
            if end == piece.len() { Ok(()) } else { Err(fmt::Error) }
        }
    }
    let mut clip = Clip(String::new());
    if write!(clip, "{text}").is_err() { clip.0 + " ..." } else { clip.0 }
}

impl fmt::Display for FieldPath<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Child(Self::Root, name) => formatter.write_str(name),
            Self::Child(parent, name) => write!(formatter, "{parent}.{name}"),
            Self::Index(parent, index) => write!(formatter, "{parent}[{index}]"),
            Self::Key(parent, key) => write!(formatter, "{parent}[{key}]"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    Required,
    Invalid,
    TypeInvalid,
    NotSupported,
    Forbidden,
    Duplicate,
    NotFound,
    TooLong,
    TooMany,
    Internal,
}

impl Problem {
    /// The `reason` of a Status cause, and the words that a message starts with.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Required => ("FieldValueRequired", "Required value"),
            Self::Invalid => ("FieldValueInvalid", "Invalid value"),
            Self::TypeInvalid => ("FieldValueTypeInvalid", "Invalid value"),
            Self::NotSupported => ("FieldValueNotSupported", "Unsupported value"),
            Self::Forbidden => ("FieldValueForbidden", "Forbidden"),
            Self::Duplicate => ("FieldValueDuplicate", "Duplicate value"),
            Self::NotFound => ("FieldValueNotFound", "Not found"),
            Self::TooLong => ("FieldValueTooLong", "Too long"),
            Self::TooMany => ("FieldValueTooMany", "Too many"),
            Self::Internal => ("InternalError", "Internal error"),
        }
    }

    pub fn reason(self) -> &'static str {
        self.names().0
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {}", self.message())]
pub struct FieldError {
    pub problem: Problem,
    pub field: String,
    /// Shown to the user, so never a Secret's value.
    pub value: Option<Value>,
    pub detail: String,
}

impl FieldError {
    /// The error without its field: `Invalid value: -1: must be greater than or equal to 0`.
    pub fn message(&self) -> String {
        let value = self.value.as_ref().map(Value::to_string);
        let parts = [self.problem.names().1, value.as_deref().unwrap_or_default(), &self.detail];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_read_as_kubectl_users_know_them() {
        let spec = FieldPath::new("spec");
        let error = spec.child("containers").index(0).child("limits").key("cpu").invalid("x", "must be a quantity");
        assert_eq!(error.to_string(), r#"spec.containers[0].limits[cpu]: Invalid value: "x": must be a quantity"#);
        assert_eq!(spec.required("").to_string(), "spec: Required value");
    }
}
