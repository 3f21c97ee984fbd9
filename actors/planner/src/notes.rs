//! What a plan cannot foresee, and what the API would warn of.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use troupe_model::kinds::group_of;
use troupe_model::plan::PlannedChange;
use troupe_model::rewind::WriteVerb;
use troupe_model::{Delta, Json};

use crate::outcome::{Outcome, ends};

pub fn all(outcome: &Outcome, deltas: &[Delta], changes: &[PlannedChange]) -> Vec<String> {
    let mut notes = BTreeSet::from_iter(changes.iter().filter_map(|change| limit_of(outcome, change)));
    let webhooks = outcome.fork.env().uncalled_webhooks.lock();
    notes.extend(webhooks.iter().map(|address| format!("The webhook at {address} is new, and was not called.")));
    let pods = deltas.iter().filter_map(|delta| ends(delta).0).filter(|it| it.key.is::<Pod>());
    for pod in pods.filter(|pod| outcome.disruption_of(pod).is_some() && outcome.may_get(&pod.key)) {
        let name = &pod.key.name;
        if pod.field(&["spec", "volumes"]).items().iter().any(|volume| volume["emptyDir"].is_object()) {
            notes.insert(format!("Pod {name} loses what is in its emptyDir volumes."));
        }
        if let Some(owner) =
            pod.meta.controller().filter(|it| !["", "apps", "batch"].contains(&group_of(&it.api_version)))
        {
            notes.insert(format!(
                "Whether the operator of {} {} replaces its pods is not foreseen.",
                owner.kind, owner.name
            ));
        }
    }
    outcome.warnings.iter().map(|warning| format!("Warning: {warning}")).chain(notes).collect()
}

fn limit_of(outcome: &Outcome, PlannedChange { verb, object, is_proposed, .. }: &PlannedChange) -> Option<String> {
    let cluster = outcome.fork.cluster();
    let served =
        || outcome.fork.pipeline().registry.of_kind(cluster, group_of(&object.api_version), &object.kind, None);
    let is_custom = || served().is_none_or(|served| served.custom.is_some());
    Some(match (object.kind.as_str(), verb) {
        ("Pod", WriteVerb::Create) => {
            "New pods are taken to start and stay up: pulls, crashes and probes are not foreseen.".into()
        }
        (kind, _) if *is_proposed && is_custom() => format!("What an operator does about a {kind} is not foreseen."),
        (_, WriteVerb::Delete) => return None,
        ("Job", _) => "A Job is followed until its first pods run.".into(),
        ("CronJob", _) => "The runs of a CronJob are not foreseen.".into(),
        ("HorizontalPodAutoscaler", _) => "An autoscaler keeps to its bounds here, but sees no load.".into(),
        ("NetworkPolicy", _) => "Which connections a NetworkPolicy cuts is not foreseen.".into(),
        _ => return None,
    })
}
