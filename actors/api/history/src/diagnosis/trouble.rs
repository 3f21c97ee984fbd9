//! What is wrong with an object, and where its cause lies.

use std::sync::Arc;

use troupe_model::{Key, Object, Timestamp, time};

/// For so long, a start or a deletion that is under way does not count as unwell.
const GRACE_SECONDS: i64 = 20;
const MAX_TEXT_LENGTH: usize = 1000;

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Broken,
    /// It has failed for good. An owner that has replaced it is none the worse.
    Ended,
    /// It should pass by itself.
    Transient,
    /// It was asked for, as a pause is.
    Intended,
}

/// The run of a container whose last lines would tell more.
#[derive(Clone, Debug, PartialEq)]
pub struct FailedRun {
    pub container: String,
    pub is_previous: bool,
}

#[derive(Clone, Debug)]
pub struct Trouble {
    /// The objects that suffer from the root's trouble, the nearest first.
    pub affected: Vec<Arc<Object>>,
    /// Reads after the name of the last of them: `is stuck in a rollout`.
    pub symptom: String,
    pub root: Arc<Object>,
    /// One word for programs, such as `ImagePullFailed`.
    pub reason: String,
    /// Reads after the root's name: `cannot pull the image web:2`.
    pub cause: String,
    /// What others reported, in their own words.
    pub evidence: Vec<String>,
    pub advice: String,
    pub severity: Severity,
    pub since: Timestamp,
    /// Other objects whose change could have done it.
    pub suspects: Vec<Key>,
    pub failed_run: Option<FailedRun>,
}

impl Trouble {
    pub fn new(root: &Arc<Object>, reason: &str, cause: impl Into<String>) -> Self {
        Self {
            affected: Vec::new(),
            symptom: String::new(),
            root: root.clone(),
            reason: bounded(reason),
            cause: bounded(&cause.into()),
            evidence: Vec::new(),
            advice: String::new(),
            severity: Severity::Broken,
            since: root.meta.created,
            suspects: Vec::new(),
            failed_run: None,
        }
    }

    pub fn quoting(mut self, evidence: &str) -> Self {
        self.evidence.extend(Some(evidence.trim()).filter(|text| !text.is_empty()).map(bounded));
        self
    }

    pub fn advising(self, advice: impl Into<String>) -> Self {
        Self { advice: advice.into(), ..self }
    }

    pub fn rated(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    /// An absent or unreadable time changes nothing.
    pub fn since(self, time: &str) -> Self {
        Self { since: time.parse().unwrap_or(self.since), ..self }
    }

    pub fn suspecting(mut self, suspects: impl IntoIterator<Item = Key>) -> Self {
        self.suspects.extend(suspects);
        self
    }

    /// The same trouble, as `object` suffers from it.
    pub fn affecting(mut self, object: &Arc<Object>, symptom: impl Into<String>) -> Self {
        self.affected.push(object.clone());
        Self { symptom: bounded(&symptom.into()), ..self }
    }

    /// The object that was examined.
    pub fn subject(&self) -> &Arc<Object> {
        self.affected.last().unwrap_or(&self.root)
    }

    pub fn is_unwell(&self, now: Timestamp) -> bool {
        match self.severity {
            Severity::Broken | Severity::Ended => true,
            Severity::Transient => now >= time::after(self.since, GRACE_SECONDS),
            Severity::Intended => false,
        }
    }

    /// What is wrong and why, to follow the subject's name.
    pub fn message(&self) -> String {
        match self.affected.is_empty() {
            true => self.cause.clone(),
            false => format!("{}, because {} {}", self.symptom, named(&self.root), self.cause),
        }
    }
}

/// Users write much of what is quoted, at any length.
fn bounded(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_LENGTH)].into()
}

/// `Pod web-0`.
pub fn named(object: &Object) -> String {
    format!("{} {}", object.type_meta().1, object.key.name)
}
