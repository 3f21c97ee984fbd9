//! What an actor asks of the API. A command takes the same pipeline as a user's request.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::kinds::Subresource;
use crate::meta::Uid;
use crate::request::Request;
use crate::store::Origin;
use crate::{Json, Key, Object, Revision, Status, json};

/// One thing to do to one object, with what its sender assumed. If that no longer holds, the answer is 409.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    pub target: Key,
    pub subresource: Option<Subresource>,
    pub verb: Verb,
    pub uid: Option<Uid>,
    pub revision: Option<Revision>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verb {
    /// A consistent read. Secrets come unsealed.
    Get,
    /// The target gives `apiVersion`, `kind`, the namespace and the name, unless the body has them.
    Create(Value),
    /// Only for objects that the sender alone writes: replacing drops fields that the sender does not know.
    Replace(Value),
    MergePatch(Value),
    StrategicPatch(Value),
    Delete {
        grace_seconds: Option<i64>,
        propagation: Option<Propagation>,
    },
}

/// What becomes of the dependents of a deleted object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Propagation {
    Background,
    Foreground,
    Orphan,
}

impl Action {
    /// An action that assumes nothing.
    pub fn new(target: Key, verb: Verb) -> Self {
        Self { target, subresource: None, verb, uid: None, revision: None }
    }

    /// An action that happens only if `object` is still exactly as seen.
    pub fn on(object: &Object, verb: Verb) -> Self {
        Self {
            uid: Some(object.meta.uid.clone()),
            revision: Some(object.revision),
            ..Self::new(object.key.clone(), verb)
        }
    }

    pub fn create(target: Key, object: Value) -> Self {
        Self::new(target, Verb::Create(object))
    }

    pub fn patch(object: &Object, merge_patch: Value) -> Self {
        Self::on(object, Verb::MergePatch(merge_patch))
    }

    pub fn delete(object: &Object) -> Self {
        Self::on(object, Verb::Delete { grace_seconds: None, propagation: None })
    }

    /// Patches the status from `before` to `after`. `None` if they are the same.
    pub fn set_status<S: Serialize>(object: &Object, before: &S, after: &S) -> Option<Self> {
        let patch = json::merge_difference(&json!(before), &json!(after))?;
        Some(Self::patch(object, json!({"status": patch})).through(Subresource::Status))
    }

    /// Removes one of `metadata.finalizers`.
    pub fn remove_finalizer(object: &Object, finalizer: &str) -> Self {
        let rest: Vec<_> = object.meta.finalizers.iter().filter(|held| *held != finalizer).collect();
        Self::patch(object, json!({"metadata": {"finalizers": rest}}))
    }

    pub fn through(self, subresource: Subresource) -> Self {
        Self { subresource: Some(subresource), ..self }
    }

    /// Keeps the UID but drops the revision: for a decision that other changes to the object cannot make wrong.
    pub fn at_any_revision(self) -> Self {
        Self { revision: None, ..self }
    }

    /// The body, or `null` for a verb that has none.
    pub fn body(&self) -> &Value {
        match &self.verb {
            Verb::Create(body) | Verb::Replace(body) | Verb::MergePatch(body) | Verb::StrategicPatch(body) => body,
            Verb::Get | Verb::Delete { .. } => &Value::Null,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub origin: Origin,
    pub action: Action,
}

impl Request for Command {
    const SUBJECT: &'static str = "troupe.api.command";
    type Reply = Result<Answer, Status>;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// A snapshot at this revision or later shows what the command did.
    pub revision: Revision,
    /// What an HTTPS client would have got.
    pub object: Value,
}

impl Answer {
    pub fn name(&self) -> &str {
        self.object["metadata"]["name"].text()
    }
}
