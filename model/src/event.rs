//! What an actor tells users about an object. Repeats are counted, and floods are dropped.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use serde_json::{Value, json};
use smol_str::SmolStr;

use crate::meta::Uid;
use crate::{Action, Json, Key, Object, Verb, time};

/// An object may get this many Events of one reason at once, and then one every [`REFILL_SECONDS`].
const BURST: i64 = 25;
const REFILL_SECONDS: i64 = 300;
/// Between one and two times this many subjects are remembered.
const REMEMBERED: usize = 2048;
const MAX_MESSAGE_LENGTH: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub about: Key,
    pub uid: Uid,
    pub api_version: SmolStr,
    pub kind: SmolStr,
    /// A part of the object, such as `spec.containers{web}`.
    pub field_path: Option<String>,
    pub warning: bool,
    pub reason: SmolStr,
    pub message: String,
}

impl Event {
    pub fn normal(about: &Object, reason: &str, message: impl Into<String>) -> Self {
        let (api_version, kind) = about.type_meta();
        Self {
            about: about.key.clone(),
            uid: about.meta.uid.clone(),
            api_version: api_version.into(),
            kind: kind.into(),
            field_path: None,
            warning: false,
            reason: reason.into(),
            message: message.into(),
        }
    }

    pub fn warning(about: &Object, reason: &str, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(about, reason, message) }
    }

    pub fn at(self, field_path: impl Into<String>) -> Self {
        Self { field_path: Some(field_path.into()), ..self }
    }
}

/// Stands for a text. What is remembered outlives its object, and small strings would each pin a page of memory.
type Digest = u64;

struct Series {
    message: Digest,
    first: Timestamp,
    count: u32,
    /// The second at which the subject's allowance is whole again.
    rested_at: i64,
}

/// Turns one actor's Events into writes.
pub struct Correlator {
    component: SmolStr,
    host: Option<SmolStr>,
    digests: RandomState,
    /// By subject: an object, or a part of one, and a reason.
    recent: HashMap<Digest, Series>,
    older: HashMap<Digest, Series>,
}

impl Correlator {
    pub fn new(component: SmolStr, host: Option<SmolStr>) -> Self {
        Self { component, host, digests: RandomState::new(), recent: HashMap::new(), older: HashMap::new() }
    }

    /// The write that records `event`, or `None` if its object has had too many like it.
    pub fn record(&mut self, mut event: Event, now: Timestamp) -> Option<Action> {
        event.message.truncate(event.message.floor_char_boundary(MAX_MESSAGE_LENGTH));
        if self.recent.len() >= REMEMBERED {
            self.older = std::mem::take(&mut self.recent);
        }
        let subject = self.digests.hash_one((&event.uid, &event.field_path, &event.reason));
        let message = self.digests.hash_one(&event.message);
        let earlier = self.older.remove(&subject);
        let series = self.recent.entry(subject).or_insert(earlier.unwrap_or(Series {
            message,
            first: now,
            count: 0,
            rested_at: 0,
        }));
        if series.message != message {
            series.message = message;
            series.first = now;
            series.count = 0;
        }
        series.count = series.count.saturating_add(1);
        let rested_at = series.rested_at.max(now.as_second()) + REFILL_SECONDS;
        if rested_at > now.as_second() + BURST * REFILL_SECONDS {
            return None;
        }
        series.rested_at = rested_at;
        let first = series.first;
        let count = series.count;

        // The time in the name makes a list of Events come out in the order that they happened.
        let stem = &event.about.name[..event.about.name.floor_char_boundary(230)];
        let name = format!("{stem}.{:x}", first.as_nanosecond());
        let namespace = if event.about.namespace.is_empty() { "default" } else { &event.about.namespace };
        let target = Key::of::<v1::Event>(namespace, &name);
        Some(Action::new(target, Verb::Replace(self.event(event, first, now, count))))
    }

    fn event(&self, event: Event, first: Timestamp, now: Timestamp, count: u32) -> Value {
        let mut about = json!({
            "apiVersion": event.api_version, "kind": event.kind, "uid": event.uid,
            "namespace": event.about.namespace, "name": event.about.name,
        });
        about.set("fieldPath", event.field_path);
        let host = self.host.as_deref().unwrap_or_default();
        json!({
            "involvedObject": about, "type": if event.warning { "Warning" } else { "Normal" },
            "reason": event.reason, "message": event.message, "count": count,
            "firstTimestamp": time::seconds(first), "lastTimestamp": time::seconds(now),
            "source": {"component": self.component, "host": host},
            "reportingComponent": self.component, "reportingInstance": host,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Resource, Revision};

    #[test]
    fn repeats_are_counted_and_a_flood_is_dropped() {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web", "uid": "u"}});
        let pod = Object::new(Resource::new("", "pods").key("default", "web"), Revision(1), Object::encode(&pod));
        let mut correlator = Correlator::new("kubelet".into(), None);
        let mut record = |message: &str, second: i64| {
            correlator.record(Event::warning(&pod, "BackOff", message), Timestamp::from_second(second).unwrap())
        };
        let [first, again, other] = [("a", 1), ("a", 2), ("b", 3)].map(|(text, second)| record(text, second).unwrap());
        assert_eq!((&again.target, &again.body()["count"]), (&first.target, &json!(2)));
        assert!(other.target > first.target);

        assert_eq!((0..100).filter_map(|_| record("b", 4)).count() as i64, BURST - 3);
        assert_eq!(record("b", 4 + REFILL_SECONDS).unwrap().body()["count"], 102);
    }
}
