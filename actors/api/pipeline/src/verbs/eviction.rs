//! Deletes a pod if its disruption budget allows it, and charges the budget in the same commit.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use serde_json::Value;
use troupe_model::{Condition, Json, Object, Selector, Status, condition, time};

use super::binding::set_pod_condition;
use super::delete;
use crate::admission::{self, AdmissionVerb};
use crate::attempt::{Attempt, Handled};
use crate::request::DeleteOptions;

/// A budget remembers each pod that it let go until its controller has seen that; this bounds the list.
const MAX_DISRUPTED_PODS: usize = 2000;

pub async fn evict(attempt: &mut Attempt<'_>, body: &Value) -> Result<Handled, Status> {
    let mut eviction = attempt.receive(body.clone())?;
    admission::admit(attempt, AdmissionVerb::Create, None, &mut eviction).await?;
    let options = DeleteOptions::from_json(&eviction["deleteOptions"])?;
    let (stored, old) = attempt.existing().await?;
    options.preconditions.check(&attempt.key, &stored)?;
    if !stored.meta.is_deleting() && !matches!(old["status"]["phase"].text(), "Pending" | "Succeeded" | "Failed") {
        charge_budget(attempt, &stored, &old)?;
    }
    let mut pod = old.clone();
    set_pod_condition(&mut pod, "DisruptionTarget", "EvictionByEvictionAPI", "Eviction API: evicting", attempt);
    delete::remove(attempt, &stored, &old, pod, &options).await?;
    Ok(Handled::success(201, "code", 201))
}

fn charge_budget(attempt: &mut Attempt, stored: &Object, pod: &Value) -> Result<(), Status> {
    let cluster = attempt.cluster.clone();
    let mut budgets = cluster.all::<PodDisruptionBudget>(Some(&stored.key.namespace)).filter(|budget| {
        let selector = budget.field(&["spec", "selector"]);
        !selector.is_null() && Selector::from_json(&selector).matches(&stored.meta.labels)
    });
    let Some(found) = budgets.next() else { return Ok(()) };
    if budgets.next().is_some() {
        return Err(Status::new(
            500,
            "",
            "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.",
        ));
    }
    let mut budget = found.to_value()?;
    let count = |field: &str| budget["status"][field].integer();
    let healthy = count("currentHealthy");
    let needed = count("desiredHealthy");
    let allowed = count("disruptionsAllowed");

    // A pod that is not ready is not counted as healthy, so it may go for free.
    let ready = condition::holds(&pod["status"], "Ready");
    if !ready && (budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow" || (healthy >= needed && needed > 0)) {
        return Ok(());
    }
    let refusal = |why: String| {
        Status::new(429, "TooManyRequests", "Cannot evict pod as it would violate the pod's disruption budget.")
            .with_cause("DisruptionBudget", "", format_args!("The disruption budget {} {why}", found.key.name))
    };
    if count("observedGeneration") < found.meta.generation {
        attempt.refusal_may_pass = true;
        return Err(refusal("is still being processed by the server.".into()).retry_after(10));
    } else if budget["status"]["disruptedPods"].entries().count() > MAX_DISRUPTED_PODS {
        return Err(Status::forbidden(&found.key, "too many evictions are not yet confirmed by its controller"));
    } else if allowed <= 0 {
        return Err(refusal(format!("needs {needed} healthy pods and has {healthy} currently")));
    }
    let status = budget.slot("status");
    status.set("disruptionsAllowed", allowed - 1);
    status.slot("disruptedPods").set(&stored.key.name, time::seconds(attempt.now));
    if allowed == 1 {
        Condition::new("DisruptionAllowed", false, "InsufficientPods", "").set_in(status, attempt.now);
    }
    attempt.store_also(found, Object::encode(&budget));
    Ok(())
}
