//! A diagnosis, as a colour and a sentence.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Event, Pod};
use serde::Serialize;
use troupe_model::Object;
use troupe_model::history::Subject;

use crate::diagnosis::{Examiner, Severity};

/// What deserves a look most comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Unwell,
    /// Something names it, and it does not exist.
    Missing,
    /// It is starting or ending.
    Changing,
    Well,
    /// It has finished, or is at rest because someone asked for that.
    Idle,
    /// Something names it, and the user may not see it.
    Hidden,
}

#[derive(Clone, Debug, Serialize)]
pub struct Rated {
    pub object: Subject,
    pub health: Health,
    /// It reads after the object's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl Rated {
    pub fn of(examiner: &Examiner, object: &Arc<Object>) -> Self {
        let trouble = examiner.examine(object);
        let health = match &trouble {
            Some(trouble) if trouble.is_unwell(examiner.now) => Health::Unwell,
            Some(trouble) if trouble.severity == Severity::Intended => Health::Idle,
            Some(_) => Health::Changing,
            None if object.key.is::<Pod>() && object.field(&["status", "phase"]) == "Succeeded" => Health::Idle,
            None if object.key.is::<Event>() && object.field(&["type"]) == "Warning" => Health::Unwell,
            None => Health::Well,
        };
        Self { object: Subject::of(object), health, message: trouble.map(|trouble| trouble.message()) }
    }
}
