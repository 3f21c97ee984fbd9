//! Recounts what each ResourceQuota has used. Admission charges it, and only this gives anything back.
//!
//! A charge is written in the same commit as the object that it is for, so a recount that missed one conflicts.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::ResourceQuota;
use serde_json::{Value, json};
use troupe_model::pod::Pod;
use troupe_model::{Delta, Json, Key, Object, Snapshot, pod, quota};

use crate::framework::{Context, Controller, Plan, PlanResult, Report, Watch, wake};

pub const CONTROLLER: Controller =
    Controller::of_objects("resourcequota-controller", &[Watch::on_everything(wakes)], decide).reporting();

fn wakes(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let resource = &delta.key.resource;
    let concerned = cluster.all::<ResourceQuota>(Some(&delta.key.namespace)).filter(|quota| {
        let hard = quota.decoded::<ResourceQuota>().ok().and_then(|quota| quota.spec.as_ref()?.hard.as_ref());
        let tracks = || hard.into_iter().flatten().any(|(name, _)| quota::consumer(name).as_ref() == Some(resource));
        quota.key == delta.key || (tracks() && may_cost_differently(delta))
    });
    concerned.map(|quota| quota.key.clone()).collect()
}

fn may_cost_differently(delta: &Delta) -> bool {
    if delta.key.is::<Pod>() {
        return wake::differs(delta, |object, pod| {
            (object.meta.generation, object.meta.deleted, pod::is_finished(pod))
        });
    }
    quota::reads_objects(&delta.key.resource) || delta.sides().count() == 1
}

fn decide(object: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let quota = object.to_value()?;
    let hard = &quota["spec"]["hard"];
    let names = || hard.entries().filter_map(|(name, _)| Some((name, quota::consumer(name)?)));
    let mut used: quota::QuotaUsage = names().map(|(name, _)| (name.to_owned(), Default::default())).collect();
    for resource in names().map(|(_, resource)| resource).collect::<BTreeSet<_>>() {
        for counted in context.cluster.list(&resource, Some(&object.key.namespace)) {
            let value = if quota::reads_objects(&resource) { counted.to_value()? } else { Value::Null };
            if !quota::in_scope(&quota, &resource, &value) {
                continue;
            }
            for (name, amount) in quota::usage(&resource, &value, context.now) {
                used.entry(name).and_modify(|total| *total = *total + amount);
            }
            // A pod's charge ends with its grace period, even if its node never confirms that it has stopped.
            if let Some(grace_ends) = counted.meta.deleted.filter(|moment| *moment > context.now) {
                plan.wake_at(grace_ends);
            }
        }
    }
    let mut report = Report::of(object, context.now);
    report.set("hard", hard.clone());
    if quota::amounts(report.get("used")) != used {
        report
            .set("used", json!(used.iter().map(|(name, total)| (name, total.to_string())).collect::<BTreeMap<_, _>>()));
    }
    plan.status = report.action();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::check::*;

    #[test]
    #[rustfmt::skip]
    fn usage_is_recounted() {
        let hard = json!({"pods": "9", "requests.memory": "1Gi", "count/configmaps": "9"});
        let quota = object("ResourceQuota", "q", json!({"spec": {"hard": hard}}));
        let sized = |name| pod(name).spec(json!({"containers": [{"resources": {"requests": {"memory": "60Mi"}}}]}));
        let counted = json!({"hard": hard, "used": {"pods": "1", "requests.memory": "60Mi", "count/configmaps": "0"}});
        let departing = sized("a").with(json!({"metadata": {"deletionTimestamp": ago(-30)}}));
        check(&CONTROLLER, [
            ("new", vec![quota.clone(), sized("a"), sized("b"), sized("c").in_phase("Succeeded"), object("ConfigMap", "m", json!({}))],
                &["status hard.pods=9 used.pods=2 used.requests.memory=120Mi used.count/configmaps=1 !used.memory"]),
            ("given back", vec![quota.clone().status(counted.clone())], &["status used.pods=0 !hard"]),
            ("held through the grace period", vec![quota.clone().status(counted), departing], &["wake 30s"]),
            ("out of scope", vec![quota.spec(json!({"scopes": ["BestEffort"]})), sized("a"), pod("b")], &["status used.pods=1"]),
        ]);
    }
}
