//! Deletes a finished Job when its `ttlSecondsAfterFinished` have passed.

use k8s_openapi::api::batch::v1::Job;
use troupe_model::command::Propagation;
use troupe_model::{Action, Object, Verb, time};

use crate::framework::{Context, Controller, Plan, PlanResult, Watch, wake};

pub const CONTROLLER: Controller =
    Controller::of_objects("ttl-after-finished-controller", &[Watch::on::<Job>(wake::itself)], decide);

fn decide(object: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let job: &Job = object.decoded()?;
    let lifetime = job.spec.as_ref().and_then(|spec| spec.ttl_seconds_after_finished);
    let finished = super::ending(job).and_then(|ending| ending.last_transition_time.as_ref());
    if let (Some(lifetime), Some(finished)) = (lifetime, finished)
        && !object.meta.is_deleting()
        && plan.has_come(time::after(finished.0, lifetime.into()), context.now)
    {
        plan.act(Action::on(object, Verb::Delete { grace_seconds: None, propagation: Some(Propagation::Foreground) }));
    }
    Ok(())
}
