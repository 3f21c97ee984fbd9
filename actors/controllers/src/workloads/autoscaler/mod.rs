//! HorizontalPodAutoscalers: as many replicas as bring each metric to its target.

mod demand;
mod pace;
mod source;
#[cfg(test)]
mod tests;

use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscaler, HorizontalPodAutoscalerSpec};
use serde_json::json;
use troupe_model::kinds::{self, Subresource};
use troupe_model::{Action, Delta, Event, Json, Key, Object, Snapshot, time};

use self::demand::{Demand, Obstacle};
use self::pace::ScalingHistory;
use self::source::Reading;
use crate::framework::{Context, Controller, Plan, PlanResult, Report, Scale, Watch, wake};
use troupe_model::Condition;

/// Metrics have no events, so they are looked at this often.
const PERIOD_SECONDS: i64 = 15;
const ABLE: &str = "AbleToScale";
const ACTIVE: &str = "ScalingActive";

pub const CONTROLLER: Controller =
    Controller::of_objects("horizontal-pod-autoscaler", &[Watch::on::<HorizontalPodAutoscaler>(edited)], decide)
        .reporting();

/// Its own status must not wake it, since every look at the usage gives another.
fn edited(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let edited = wake::differs(delta, |_, autoscaler: &HorizontalPodAutoscaler| &autoscaler.spec);
    if edited { wake::itself(delta, cluster) } else { Vec::new() }
}

struct Autoscaler<'a> {
    object: &'a Object,
    spec: &'a HorizontalPodAutoscalerSpec,
    report: Report<'a>,
    history: ScalingHistory,
}

fn decide(object: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let spec = object.decoded::<HorizontalPodAutoscaler>()?.spec.as_ref();
    let Some(spec) = spec.filter(|_| !object.meta.is_deleting()) else { return Ok(()) };
    let history = context.recall::<ScalingHistory>().filter(|history| history.of == object.meta.uid).cloned();
    let history = history.unwrap_or_else(|| ScalingHistory::new(object.meta.uid.clone()));
    let mut autoscaler = Autoscaler { object, spec, report: Report::of(object, context.now), history };
    match target(object, spec, context.cluster) {
        Ok((target, scale)) => autoscaler.steer(target, &scale, context, plan)?,
        Err(why) => {
            let message = format!("the HPA controller was unable to get the target's current scale: {why}");
            autoscaler.report.set_condition(Condition::new(ABLE, false, "FailedGetScale", message));
            plan.notify(Event::warning(object, "FailedGetScale", why));
        }
    }
    plan.status = autoscaler.report.action();
    plan.remember(autoscaler.history);
    plan.wake_at(time::after(context.now, PERIOD_SECONDS));
    Ok(())
}

fn target<'a>(
    autoscaler: &Object,
    spec: &HorizontalPodAutoscalerSpec,
    cluster: &'a Snapshot,
) -> Result<(&'a Object, Scale), String> {
    let named = &spec.scale_target_ref;
    let group = kinds::group_of(named.api_version.as_deref().unwrap_or_default());
    let kind = &named.kind;
    let (resource, _) = troupe_kinds::resource_of(cluster, group, kind)
        .ok_or_else(|| format!("no matches for kind {kind:?} in group {group:?}"))?;
    let target = cluster.get(&resource.key(&autoscaler.key.namespace, &named.name));
    let target = target.ok_or_else(|| format!("{resource} {:?} not found", named.name))?;
    let scale = Scale::of(target, cluster).ok_or_else(|| format!("{resource} have no scale subresource"))?;
    Ok((&**target, scale))
}

impl Autoscaler<'_> {
    fn steer(&mut self, target: &Object, scale: &Scale, context: &Context, plan: &mut Plan) -> PlanResult {
        let fewest = i64::from(self.spec.min_replicas.unwrap_or(1));
        let most = i64::from(self.spec.max_replicas);
        let current = scale.replicas;
        let mut able = Condition::new(
            ABLE,
            true,
            "SucceededGetScale",
            "the HPA controller was able to get the target's current scale",
        );
        // It comes first among the conditions, whatever it turns out to be.
        if self.report.condition(ABLE).is_null() {
            self.report.set_condition(able.clone());
        }
        let (desired, why) = if current == 0 && fewest > 0 {
            let message = "scaling is disabled since the replica count of the target is zero";
            self.report.set_condition(Condition::new(ACTIVE, false, "ScalingDisabled", message));
            (0, String::new())
        } else if current > most {
            (most, "Current number of replicas above Spec.MaxReplicas".into())
        } else if current < fewest {
            (fewest, "Current number of replicas below Spec.MinReplicas".into())
        } else {
            let Some(readings) = self.read(scale, context, plan) else { return Ok(()) };
            match self.measure(scale, &readings, context, plan)? {
                None => (current, String::new()),
                Some(Demand { replicas, metric, .. }) => {
                    let pace = self.history.pace(self.spec, current, replicas, context.now);
                    able = pace.stabilized;
                    self.report.set_condition(pace.limited);
                    let rises = pace.replicas > current;
                    (
                        pace.replicas,
                        if rises { format!("{metric} above target") } else { "All metrics below target".into() },
                    )
                }
            }
        };

        if let Some(last) = self.history.last_change() {
            self.report.set("lastScaleTime", time::seconds(last));
            if context.now < time::after(last, PERIOD_SECONDS) {
                let message = format!("the HPA controller was able to update the target scale to {current}");
                able = Condition::new(ABLE, true, "SucceededRescale", message);
            }
        }
        if let Some(refusal) = context.refusal() {
            let message = format!("the HPA controller was unable to update the target scale: {}", refusal.status);
            able = Condition::new(ABLE, false, "FailedUpdateScale", message);
        }
        self.report.set_condition(able);
        self.report.count("currentReplicas", current);
        self.report.set("desiredReplicas", desired);
        if desired != current {
            self.history.record_change(desired - current, context.now);
            let message = format!("New size: {desired}; reason: {why}");
            plan.act(Action::patch(target, json!({"spec": {"replicas": desired}})).through(Subresource::Scale))
                .on_success(self.object, "SuccessfulRescale", &message)
                .on_failure(self.object, "FailedRescale", format!("{message}; error"));
        }
        Ok(())
    }

    /// One for each metric. On `None`, return, as for [`Plan::ask`].
    fn read<'w>(&self, scale: &Scale, context: &Context<'w>, plan: &mut Plan) -> Option<Vec<Reading<'w>>> {
        let Some(pods) = &scale.selector else { return Some(Vec::new()) };
        let metrics = self.spec.metrics.iter().flatten();
        metrics.map(|metric| source::read(metric, &self.object.key.namespace, pods, context, plan)).collect()
    }

    /// The greatest demand among the metrics. One that cannot be read might ask for more, so it allows no shrinking.
    fn measure(
        &mut self,
        scale: &Scale,
        readings: &[Reading],
        context: &Context,
        plan: &mut Plan,
    ) -> PlanResult<Option<Demand>> {
        let mut demands = Vec::new();
        let mut obstacles = Vec::new();
        match (&scale.selector, self.rival(context)?) {
            (None, _) => {
                obstacles.push(Obstacle::new("InvalidSelector", "the HPA target's scale is missing a selector"))
            }
            (_, Some(rival)) => {
                let message = format!("the same target is also scaled by the HPA {rival:?}");
                obstacles.push(Obstacle::new("AmbiguousSelector", message));
            }
            (Some(selector), None) => {
                let pods = context.pods_matching(&self.object.key.namespace, selector)?;
                for (metric, reading) in self.spec.metrics.iter().flatten().zip(readings) {
                    match demand::of(metric, scale.replicas, &pods, reading, context.now) {
                        Ok(demand) => demands.push(demand),
                        Err(obstacle) => obstacles.push(obstacle),
                    }
                }
            }
        }
        let shown = self.spec.metrics.iter().flatten().map(|metric| {
            let found = demands.iter().find(|demand| demand.of == *metric);
            // `kubectl` pairs these with the spec's by their place, so one that is unknown keeps its own.
            found.map_or(json!({"type": ""}), |demand| demand.status.clone())
        });
        let shown: Vec<_> = shown.collect();
        if self.report.get("currentMetrics").items() != shown.as_slice() {
            self.report.set("currentMetrics", shown);
        }
        for Obstacle { reason, message } in &obstacles {
            plan.notify(Event::warning(self.object, reason, message));
        }
        let greatest = demands.into_iter().max_by_key(|demand| demand.replicas);
        let greatest = greatest.filter(|demand| obstacles.is_empty() || demand.replicas >= scale.replicas);
        if let Some(Demand { metric, .. }) = &greatest {
            let message = format!("the HPA was able to successfully calculate a replica count from {metric}");
            self.report.set_condition(Condition::new(ACTIVE, true, "ValidMetricFound", message));
        } else if let Some(Obstacle { reason, message }) = obstacles.first() {
            let message = format!("the HPA was unable to compute the replica count: {message}");
            self.report.set_condition(Condition::new(ACTIVE, false, reason, message));
        }
        Ok(greatest)
    }

    /// Two autoscalers of one target would undo each other's work.
    fn rival<'w>(&self, context: &Context<'w>) -> PlanResult<Option<&'w str>> {
        let own = &self.spec.scale_target_ref;
        let all = context.all::<HorizontalPodAutoscaler>(Some(&self.object.key.namespace))?;
        let rival = all.into_iter().find(|(other, typed)| {
            let target = typed.spec.as_ref().map(|spec| &spec.scale_target_ref);
            other.key != self.object.key && target.is_some_and(|it| it.kind == own.kind && it.name == own.name)
        });
        Ok(rival.map(|(other, _)| other.key.name.as_str()))
    }
}
