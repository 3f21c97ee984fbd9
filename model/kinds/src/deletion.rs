//! How objects of a kind are deleted. One that has a grace period or a finalizer is only marked, and goes later.

use serde_json::Value;
use troupe_model::command::Propagation;
use troupe_model::meta::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER};
use troupe_model::{Json, Timestamp, time};

pub struct Deletion {
    /// What becomes of its dependents, unless the request or the object says.
    pub(crate) propagation: Propagation,
    pub(crate) has_dependents: bool,
    /// For a request that leaves the propagation to the default.
    pub warning: Option<&'static str>,
    /// Whether a delete answers with the object rather than with a Status.
    pub returns_object: bool,
    /// How many seconds the object gets to end, given how many were asked for.
    pub(crate) grace: Option<fn(&Value, Option<i64>) -> i64>,
    /// For a kind whose contents must go first: records that they are going. It gets no grace period at all.
    pub(crate) begin: Option<fn(&mut Value, Timestamp)>,
    /// Whether something other than `metadata.finalizers` holds it back.
    pub(crate) is_held: fn(&Value) -> bool,
}

impl Deletion {
    pub(crate) const PLAIN: Self = Self {
        propagation: Propagation::Background,
        has_dependents: true,
        warning: None,
        returns_object: false,
        grace: None,
        begin: None,
        is_held: |_| false,
    };
    pub(crate) const RETURNS_OBJECT: Self = Self { returns_object: true, ..Self::PLAIN };

    /// Whether watchers must see every object begin to terminate, even one that then goes at once.
    pub fn is_graceful(&self) -> bool {
        self.grace.is_some()
    }

    /// Whether the object has been deleted, and nothing holds it back any more.
    pub fn is_due(&self, object: &Value) -> bool {
        let metadata = &object["metadata"];
        !metadata["deletionTimestamp"].is_null()
            && metadata["deletionGracePeriodSeconds"].integer() == 0
            && metadata["finalizers"].items().is_empty()
            && !(self.is_held)(object)
    }

    /// Records that deletion has been asked for. Asking again can bring the deadline forward, and never puts it back.
    pub fn mark(&self, object: &mut Value, asked_grace: Option<i64>, propagation: Option<Propagation>, now: Timestamp) {
        let deadline: Option<Timestamp> = object["metadata"]["deletionTimestamp"].text().parse().ok();
        let given = object["metadata"]["deletionGracePeriodSeconds"].integer();
        let grace = self.grace.map_or(0, |grace| grace(object, asked_grace));
        if deadline.is_some() && given > 0 && (asked_grace.is_none() || grace >= given) {
            return;
        }
        let metadata = object.slot("metadata");
        if self.has_dependents {
            choose_propagation(metadata, propagation, self.propagation);
        }
        match (deadline, self.begin) {
            (Some(deadline), _) if given > 0 => {
                metadata.set("deletionTimestamp", time::seconds(time::after(deadline, grace - given)));
                metadata.set("deletionGracePeriodSeconds", grace);
            }
            (Some(_), _) => {}
            (None, Some(begin)) => {
                metadata.set("deletionTimestamp", time::seconds(now));
                begin(object, now);
            }
            (None, None) => {
                metadata.set("deletionTimestamp", time::seconds(time::after(now, grace)));
                metadata.set("deletionGracePeriodSeconds", grace);
                metadata.set("generation", metadata["generation"].as_i64().map(|number| number.saturating_add(1)));
            }
        }
    }
}

/// Leaves the finalizer, if any, that tells the garbage collector what to do with dependents.
fn choose_propagation(metadata: &mut Value, asked: Option<Propagation>, default: Propagation) {
    let policies = [(ORPHAN_FINALIZER, Propagation::Orphan), (FOREGROUND_FINALIZER, Propagation::Foreground)];
    let policy_of = |finalizer: &str| policies.iter().find(|(name, _)| *name == finalizer).map(|(_, policy)| *policy);
    let held = metadata["finalizers"].texts().find_map(policy_of);
    let chosen = asked.or(held).unwrap_or(default);
    if held.unwrap_or(Propagation::Background) != chosen {
        let others = metadata["finalizers"].texts().filter(|finalizer| policy_of(finalizer).is_none());
        let ours = policies.iter().filter(|(_, policy)| *policy == chosen).map(|(name, _)| *name);
        let finalizers: Vec<Value> = others.chain(ours).map(Value::from).collect();
        metadata.set("finalizers", Some(finalizers).filter(|finalizers| !finalizers.is_empty()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kinds::pod::POD;

    #[test]
    fn asking_again_only_shortens_a_pods_grace() {
        let mut pod =
            json!({"metadata": {"generation": 1}, "spec": {"nodeName": "n", "terminationGracePeriodSeconds": 30}});
        for (second, asked, deadline, due) in [
            (0, None, 30, false),
            (5, Some(60), 30, false),
            (6, None, 30, false),
            (7, Some(10), 10, false),
            (8, Some(0), 0, true),
        ] {
            POD.deletion.mark(&mut pod, asked, None, Timestamp::from_second(second).unwrap());
            assert_eq!(pod["metadata"]["deletionTimestamp"], time::seconds(Timestamp::from_second(deadline).unwrap()));
            assert_eq!((POD.deletion.is_due(&pod), pod["metadata"]["generation"].integer()), (due, 2));
        }
    }

    #[test]
    fn the_request_then_the_object_then_the_kind_choose_the_propagation() {
        use Propagation::{Background, Foreground, Orphan};
        let cases = [
            (json!(["a"]), None, Orphan, json!(["a", "orphan"])),
            (json!(["foregroundDeletion"]), None, Orphan, json!(["foregroundDeletion"])),
            (json!(["orphan", "a"]), Some(Foreground), Background, json!(["a", "foregroundDeletion"])),
            (json!(["orphan"]), Some(Background), Orphan, Value::Null),
        ];
        for (held, propagation, default, expected) in cases {
            let mut job = json!({"metadata": {"finalizers": held}});
            Deletion { propagation: default, ..Deletion::PLAIN }.mark(
                &mut job,
                None,
                propagation,
                Timestamp::UNIX_EPOCH,
            );
            assert_eq!(job["metadata"]["finalizers"], expected);
        }
    }
}
