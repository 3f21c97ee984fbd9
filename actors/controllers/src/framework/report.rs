//! An object's status, changed field by field and sent as a patch of only what differs.

use jiff::Timestamp;
use serde_json::{Value, json};
use troupe_model::kinds::Subresource;
use troupe_model::{Action, Condition, Json, Object, condition, json::merge_difference, time};

use super::Refusal;

/// The condition of a workload whose pods the API refuses.
pub const REPLICA_FAILURE: &str = "ReplicaFailure";

pub struct Report<'a> {
    object: &'a Object,
    now: Timestamp,
    before: Value,
    after: Value,
}

impl<'a> Report<'a> {
    pub fn of(object: &'a Object, now: Timestamp) -> Self {
        Self::over(object, object.field(&["status"]), now)
    }

    /// For a caller that has the stored status at hand.
    pub fn over(object: &'a Object, before: Value, now: Timestamp) -> Self {
        Self { object, now, after: before.clone(), before }
    }

    /// A field as it stands: as it is stored, until it is set.
    pub fn get(&self, field: &str) -> &Value {
        &self.after[field]
    }

    /// Setting `null` removes the field.
    pub fn set(&mut self, field: &str, value: impl Into<Value>) {
        self.after.set(field, value);
    }

    /// Sets a number that the API leaves out when it is zero.
    pub fn count(&mut self, field: &str, number: impl TryInto<i64>) {
        let number = number.try_into().unwrap_or(i64::MAX).min(i32::MAX.into());
        if self.after[field].integer() != number {
            self.set(field, number);
        }
    }

    pub fn observe_generation(&mut self) {
        self.set("observedGeneration", self.object.meta.generation);
    }

    /// The condition as it stands in this report, or `null`.
    pub fn condition(&self, name: &str) -> &Value {
        condition::find(&self.after, name)
    }

    /// Sets a condition, and says whether that changed it.
    pub fn set_condition(&mut self, wanted: Condition) -> bool {
        wanted.set_in(&mut self.after, self.now)
    }

    /// [`Self::set_condition`] for kinds whose conditions also say, in `field`, when they last changed at all.
    pub fn set_stamped_condition(&mut self, wanted: Condition, field: &str) -> bool {
        let name = wanted.name;
        let changed = self.set_condition(wanted);
        if changed {
            self.stamp(name, field);
        }
        changed
    }

    /// Sets one of a condition's times to now.
    pub fn stamp(&mut self, name: &str, field: &str) {
        self.set_in_condition(name, field, time::seconds(self.now));
    }

    pub fn set_in_condition(&mut self, name: &str, field: &str, value: impl Into<Value>) {
        if let Some(found) = condition::find_mut(&mut self.after, name) {
            found.set(field, value);
        }
    }

    pub fn remove_condition(&mut self, name: &str) {
        if let Some(Value::Array(conditions)) = self.after.get_mut("conditions") {
            conditions.retain(|condition| condition["type"] != name);
        }
    }

    /// Keeps the [`REPLICA_FAILURE`] condition for as long as the API refuses the workload's steps.
    pub fn note(&mut self, refusal: Option<&Refusal>) {
        match refusal {
            // Each refusal names another pod. Writing each one would wake the key, and so defeat its back-off.
            Some(refusal) if self.condition(REPLICA_FAILURE)["reason"] == *refusal.reason => {}
            Some(refusal) => {
                self.set_condition(Condition::new(REPLICA_FAILURE, true, &refusal.reason, &refusal.status.message));
            }
            None => self.remove_condition(REPLICA_FAILURE),
        }
    }

    /// The write that stores this report, unless it says nothing new.
    pub fn action(&self) -> Option<Action> {
        let patch = merge_difference(&self.before, &self.after)?;
        Some(Action::patch(self.object, json!({"status": patch})).through(Subresource::Status))
    }
}
