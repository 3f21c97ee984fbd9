//! Deletes Events that last happened longer ago than their lifetime.
//!
//! No Event wakes this: one that is written after a sweep cannot expire before the next, a lifetime later at most.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Namespace};
use troupe_model::{Action, Json, Object, Typed, time};

use crate::framework::MAX_DELETIONS;
use crate::framework::{Context, Controller, Plan, PlanResult, Watch, wake};

/// A namespace is swept at most this often in one lifetime.
const SWEEPS: i64 = 60;

pub const CONTROLLER: Controller =
    Controller::of_objects("event-expiry", &[Watch::on::<Namespace>(wake::itself)], decide);

fn decide(namespace: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let lifetime = context.settings.event_lifetime.as_secs().try_into().unwrap_or(i64::MAX).max(1);
    let mut next = time::after(context.now, lifetime);
    let mut deleted = 0;
    for event in context.cluster.list(&Event::RESOURCE, Some(&namespace.key.name)).filter(|it| !it.meta.is_deleting()) {
        let mut expires = time::after(event.meta.created, lifetime);
        if expires <= context.now {
            expires = time::after(last_happened(event, context.now), lifetime);
        }
        if expires <= context.now && deleted < MAX_DELETIONS {
            plan.act(Action::delete(event));
            deleted += 1;
        } else {
            next = next.min(expires);
        }
    }
    plan.wake_at(if next <= context.now { next } else { next.max(time::after(context.now, lifetime / SWEEPS)) });
    Ok(())
}

/// Times in the future are ignored, or an Event could make itself immortal.
fn last_happened(event: &Object, now: Timestamp) -> Timestamp {
    let stated = [event.field(&["lastTimestamp"]), event.field(&["series", "lastObservedTime"])];
    let stated = stated.iter().filter_map(|moment| moment.text().parse().ok());
    stated.filter(|moment| *moment <= now).fold(event.meta.created, Timestamp::max)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::framework::check::*;

    #[test]
    #[rustfmt::skip]
    fn events_last_a_lifetime_after_their_last_repeat() {
        let cluster = |made, repeated| vec![
            object("Namespace", "default", json!({})),
            object("Event", "e", json!({"metadata": {"creationTimestamp": ago(made)}, "lastTimestamp": ago(repeated)})),
        ];
        check(&CONTROLLER, [
            ("young", cluster(600, 600), &["wake 3000s"]),
            ("sweeps are spaced", cluster(3599, 3599), &["wake 60s"]),
            ("repeated", cluster(9000, 100), &["wake 3500s"]),
            ("old", cluster(9000, 3600), &["delete events/e"]),
            ("dated ahead", cluster(9000, -9000), &["delete events/e"]),
        ]);
    }
}
