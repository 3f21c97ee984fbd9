//! What the clients saw, and what the database says that it did.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

/// A register is a ConfigMap with one value, which no two writes share.
pub const REGISTER: &str = "register-";
/// A holder of the lease makes ConfigMaps that name its epoch.
pub const FENCED: &str = "fenced-";
/// How many Services the namespace with a quota may have.
pub const QUOTA: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    pub revision: i64,
    pub value: String,
}

pub type Registers = BTreeMap<String, Version>;

/// Replaces the version `over`. With none it creates, and with no `value` it deletes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Swap {
    pub key: String,
    pub over: Option<i64>,
    pub value: Option<String>,
}

#[derive(Debug)]
pub enum Call {
    Got(String, Option<Version>),
    Listed(i64, Registers),
    /// The answer to a deletion names no revision.
    Swapped(Swap, Option<i64>),
    Refused(Swap),
    /// It may have happened, or may yet.
    Unanswered(Swap),
}

/// Times are in microseconds, on one clock.
#[derive(Debug)]
pub struct Operation {
    pub began: u128,
    pub ended: u128,
    pub call: Call,
}

/// One client's watch of the registers, however often it was resumed.
#[derive(Debug, Default)]
pub struct Watched {
    /// The revision, the event's type, the key and the value.
    pub events: Vec<(i64, String, String, String)>,
    /// The revision of the last event or bookmark.
    pub reached: i64,
}

#[derive(Debug, Default)]
pub struct History {
    pub namespace: String,
    pub operations: Vec<Operation>,
    pub watches: Vec<Watched>,
    /// The epoch of each grant of the lease, and the revision at which it was made.
    pub grants: Vec<(i64, i64)>,
    /// How often each kind of answer came.
    pub tally: BTreeMap<String, usize>,
    /// Failures that were neither a 503 nor a 429 with a time to retry.
    pub odd_answers: Vec<String>,
}

/// A row of the database's log. The checker takes it as a claim, to be held against what the clients saw.
#[derive(Debug, Deserialize)]
pub struct Change {
    pub revision: i64,
    pub resource: String,
    pub namespace: String,
    pub name: String,
    /// Null for a deletion.
    pub body: Value,
}

/// Reads the log with `sql`, which runs a query.
pub fn read_log(sql: impl Fn(&str) -> String) -> Vec<Change> {
    let rows = sql("SELECT row_to_json(c) FROM (
                        SELECT revision, resource, namespace, name,
                            CASE WHEN resource IN ('configmaps', 'services', 'pods') THEN troupe.whole(body)::json END AS body
                        FROM troupe.changes ORDER BY revision) c");
    rows.lines().map(|row| serde_json::from_str(row).unwrap()).collect()
}
