//! Takes the tracking finalizer off pods that no Job is going to count.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use troupe_model::{Action, Delta, Key, Object, Snapshot};

use super::attempt::TRACKING_FINALIZER;
use super::{ending, is_managed_here};
use crate::framework::{Context, Controller, Plan, PlanResult, Watch, wake};

pub const CONTROLLER: Controller = Controller::of_objects(
    "job-pod-releaser",
    &[Watch::on::<Pod>(|delta, _| wake::itself_if(delta, is_tracked)), Watch::on::<Job>(abandoned)],
    decide,
);

fn is_tracked(pod: &Object) -> bool {
    pod.meta.has_finalizer(TRACKING_FINALIZER)
}

fn has_stopped_counting(object: &Object, job: &Job) -> bool {
    job.spec.as_ref().is_none_or(is_managed_here) && (object.meta.is_deleting() || ending(job).is_some())
}

fn abandoned(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let job = delta.before.iter().filter(|_| wake::differs(delta, has_stopped_counting));
    job.flat_map(|job| cluster.dependents(&job.meta.uid))
        .filter(|pod| is_tracked(pod))
        .map(|pod| pod.key.clone())
        .collect()
}

fn decide(pod: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let job = match pod.meta.controller() {
        Some(owner) => {
            context.find::<Job>(&pod.key.namespace, &owner.name)?.filter(|(job, _)| job.meta.uid == owner.uid)
        }
        None => None,
    };
    if is_tracked(pod) && job.is_none_or(|(object, job)| has_stopped_counting(object, job)) {
        plan.act(Action::remove_finalizer(pod, TRACKING_FINALIZER));
    }
    Ok(())
}
