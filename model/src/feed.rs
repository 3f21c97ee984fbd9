//! The feed's subjects and events. They are a public contract: a change that a subscriber could notice needs a new
//! version in the names here.

use std::fmt::Write;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::diff::differences;
use crate::history::{ChangeVerb, Entry};
use crate::{Revision, time};

pub const STREAM: &str = "FEED_V1";
/// Every event. In full, a subject is `k8s.v1.GROUP.KIND.NAMESPACE.NAME.VERB`.
pub const EVENTS: &str = "k8s.v1.>";
/// Where a subscriber asks for the objects as they are now.
pub const LIST: &str = "k8s.list.v1";
pub const CONTENT_TYPE: &str = "application/cloudevents+json";
const TYPE_PREFIX: &str = "troupe.k8s.v1.";

/// Some kinds allow names of any length, and NATS drops a client whose subject is too long.
const MAX_TOKEN_LENGTH: usize = 512;
const MAX_CHANGED_FIELDS: usize = 8;
const MAX_PATH_LENGTH: usize = 256;

/// A subject, or with parts left out, a filter for many.
#[derive(Clone, Copy, Debug, Default)]
pub struct Address<'a> {
    pub group: Option<&'a str>,
    pub kind: Option<&'a str>,
    pub namespace: Option<&'a str>,
    pub name: Option<&'a str>,
    pub verb: Option<ChangeVerb>,
}

impl Address<'_> {
    pub fn subject(self) -> String {
        let group = self.group.map(|it| if it.is_empty() { "core" } else { it });
        let kind = self.kind.map(str::to_lowercase);
        let parts = [group, kind.as_deref(), self.namespace, self.name, self.verb.map(ChangeVerb::name)];
        format!("k8s.v1.{}", parts.map(|part| part.map_or("*".into(), token)).join("."))
    }
}

/// Any text as one token of a subject: a dot becomes `_`, and what is unusual in a name is percent-encoded.
/// No object can be named `.`, so `_` alone is free to mean no text.
fn token(text: &str) -> String {
    let mut token = String::from(if text.is_empty() { "_" } else { "" });
    for byte in text.bytes() {
        match byte {
            _ if token.len() >= MAX_TOKEN_LENGTH => break,
            b'.' => token.push('_'),
            b'-' | b':' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => token.push(byte.into()),
            // Writing to a String cannot fail.
            _ => drop(write!(token, "%{byte:02X}")),
        }
    }
    token
}

/// One change, as a CloudEvent. Revisions are strings, because the integers of CloudEvents have only 32 bits.
#[derive(Debug, Serialize, Deserialize)]
pub struct CloudEvent {
    pub specversion: String,
    pub id: String,
    pub source: String,
    pub r#type: String,
    /// The object's key, such as `deployments.apps/default/web`.
    pub subject: String,
    pub time: String,
    pub revision: String,
    /// Of this object's change before this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previousrevision: Option<String>,
    pub author: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub impersonator: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The fields that an update changed, with commas between them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed: Option<String>,
    pub datacontenttype: String,
    pub data: Box<RawValue>,
}

fn changed_fields(entry: &Entry) -> Option<String> {
    let [before, after] = [entry.previous.as_ref()?, &entry.body].map(|text| serde_json::from_str(text).ok());
    let found = differences(&before?, &after?);
    let paths = found.iter().map(|it| &it.path[..it.path.floor_char_boundary(MAX_PATH_LENGTH)]);
    let mut paths = Vec::from_iter(paths.filter(|path| *path != "metadata.generation"));
    // What was asked for tells more than what was reported of it.
    paths.sort_by_key(|path| (path.starts_with("status"), path.starts_with("metadata")));
    if paths.len() > MAX_CHANGED_FIELDS {
        paths.splice(MAX_CHANGED_FIELDS.., ["..."]);
    }
    (!paths.is_empty()).then(|| paths.join(", "))
}

impl CloudEvent {
    /// `data` is the entry's object as the API would give it.
    pub fn new(source: &str, entry: &Entry, previous: Option<Revision>, data: Box<RawValue>) -> Self {
        Self {
            specversion: "1.0".into(),
            id: entry.revision.to_string(),
            source: source.into(),
            r#type: format!("{TYPE_PREFIX}{}", entry.verb.name()),
            subject: entry.key.to_string(),
            time: time::microseconds(entry.at),
            revision: entry.revision.to_string(),
            previousrevision: previous.map(|revision| revision.to_string()),
            author: entry.author.to_string(),
            impersonator: entry.impersonator.as_ref().map(ToString::to_string),
            cause: entry.cause.map(|revision| revision.to_string()),
            changed: changed_fields(entry),
            datacontenttype: "application/json".into(),
            data,
        }
    }

    pub fn verb(&self) -> &str {
        self.r#type.trim_start_matches(TYPE_PREFIX)
    }

    /// Its revision and time, if it is well formed.
    pub fn position(&self) -> Option<(Revision, Timestamp)> {
        Revision::parse(&self.revision).zip(self.time.parse().ok())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn subject(group: &str, kind: &str, namespace: &str, name: &str) -> String {
        let [group, kind, namespace, name] = [group, kind, namespace, name].map(Some);
        Address { group, kind, namespace, name, verb: Some(ChangeVerb::Created) }.subject()
    }

    #[test]
    fn subjects_are_as_the_manual_has_them() {
        assert_eq!(subject("", "Pod", "default", "web-0"), "k8s.v1.core.pod.default.web-0.created");
        assert_eq!(
            subject("rbac.authorization.k8s.io", "ClusterRole", "", "a:b.c_d *>é"),
            "k8s.v1.rbac_authorization_k8s_io.clusterrole._.a:b_c%5Fd%20%2A%3E%C3%A9.created"
        );
        assert_eq!(Address { kind: Some("Pod"), ..Address::default() }.subject(), "k8s.v1.*.pod.*.*.*");
        assert!(subject("", "Role", "", &"é".repeat(10_000)).len() < 600);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn each_name_is_one_token_of_its_own(a in "[a._%*> \n2E]{2,4}", b in "[a._%*> \n2E]{2,4}") {
            prop_assert!(!token(&a).contains(['.', '*', '>', ' ', '\n']));
            prop_assert_eq!(token(&a) == token(&b), a == b);
        }
    }
}
