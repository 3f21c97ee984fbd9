//! The entries of `status.conditions`, which every kind reads and sets in the same way.

use serde_json::{Value, json};

use crate::{Json, Timestamp, time};

#[derive(Clone, Debug)]
pub struct Condition {
    /// Its `type`.
    pub name: &'static str,
    /// `True`, `False` or `Unknown`.
    pub status: &'static str,
    pub reason: String,
    pub message: String,
}

impl Condition {
    pub fn new(name: &'static str, holds: bool, reason: &str, message: impl Into<String>) -> Self {
        Self { name, status: if holds { "True" } else { "False" }, reason: reason.into(), message: message.into() }
    }

    pub fn unknown(name: &'static str, reason: &str, message: impl Into<String>) -> Self {
        Self { status: "Unknown", ..Self::new(name, false, reason, message) }
    }

    /// Sets it in an object's `status`, and says whether that changed it. Its transition time moves only with its status.
    pub fn set_in(&self, status: &mut Value, now: Timestamp) -> bool {
        if find(status, self.name).is_null() {
            status.push("conditions", json!({"type": self.name}));
        }
        let Some(found) = find_mut(status, self.name) else { return false };
        let has_moved = found["status"] != self.status;
        if !has_moved && found["reason"].text() == self.reason && found["message"].text() == self.message {
            return false;
        }
        for (field, text) in [("status", self.status), ("reason", &self.reason), ("message", &self.message)] {
            found.set(field, Some(text).filter(|text| !text.is_empty()));
        }
        if has_moved {
            found.set("lastTransitionTime", time::seconds(now));
        }
        true
    }
}

/// The condition of this type in an object's `status`, or `null`.
pub fn find<'a>(status: &'a Value, name: &str) -> &'a Value {
    status["conditions"].items().iter().find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}

pub fn find_mut<'a>(status: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    status.items_mut("conditions").iter_mut().find(|condition| condition["type"] == name)
}

pub fn holds(status: &Value, name: &str) -> bool {
    find(status, name)["status"] == "True"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let mut status = json!({"conditions": [{"type": "Other", "status": "True"}]});
        let steps =
            [(1, true, "A", true, 1), (2, true, "A", false, 1), (3, true, "", true, 1), (4, false, "B", true, 4)];
        for (second, is_true, reason, changes, since) in steps {
            let at = |second| Timestamp::from_second(second).unwrap();
            assert_eq!(Condition::new("Ready", is_true, reason, "").set_in(&mut status, at(second)), changes);
            let ready = find(&status, "Ready");
            assert_eq!(ready["lastTransitionTime"], time::seconds(at(since)));
            assert_eq!((holds(&status, "Ready"), ready["reason"].text()), (is_true, reason));
        }
        assert_eq!(status["conditions"].items().len(), 2);
    }
}
