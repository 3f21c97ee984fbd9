//! What `troupe why` finds wrong. `-o json` prints these, so fields are only ever added.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::history::Subject;
use crate::request::Request;
use crate::store::StoreError;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub object: Subject,
    /// Where the cause lies. It may be the object itself.
    pub root: Subject,
    /// One word, such as `ImagePullFailed`.
    pub reason: String,
    /// What is wrong and why. It reads after the object's name.
    pub message: String,
    /// What a kubelet, a controller or a registry reported.
    pub evidence: Vec<String>,
    pub advice: String,
    pub since: Timestamp,
}

/// All that is unwell in a namespace or the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    pub problems: Vec<Problem>,
    /// How many more there are than one answer holds.
    pub omitted: usize,
    /// Resources that were not looked at, because the user may not list them.
    pub hidden: Vec<String>,
}

/// Replaces the rows of the SQL view `problems`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordProblems {
    pub problems: Vec<Problem>,
    /// Of the namespaces that they are in, by name.
    pub namespace_uids: BTreeMap<String, String>,
}

impl Request for RecordProblems {
    const SUBJECT: &'static str = "troupe.store.record-problems";
    type Reply = Result<(), StoreError>;
}
