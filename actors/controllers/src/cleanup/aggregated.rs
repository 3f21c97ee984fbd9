//! Garbage collection where the owner or the dependent is an aggregated API server's. Their changes wake nobody, so
//! it sweeps.
//!
//! A listing misses an owner that was made just after it, and a later one cannot. So a step is taken only when two
//! sweeps in a row agree on it.

use std::collections::BTreeMap;

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use troupe_model::aggregation::has_backends;
use troupe_model::kinds::group_of;
use troupe_model::meta::Owner;
use troupe_model::{Action, Key, Object, time};

use super::garbage;
use crate::framework::{Aggregated, Context, Controller, MAX_DELETIONS, Plan, PlanResult, Watch};

const PERIOD_SECONDS: i64 = 10;

pub const CONTROLLER: Controller = Controller::of_keys(
    "aggregated-garbage-collector",
    &[Watch::on::<APIService>(|_, _| vec![Key::of::<APIService>("", "")])],
    decide,
);

fn decide(_: &Key, context: &Context, plan: &mut Plan) -> PlanResult {
    if !has_backends(context.cluster) {
        return Ok(());
    }
    let Some(first) = plan.aggregated("", context) else { return Ok(()) };
    let suspected = sweep(first);
    if !suspected.is_empty() {
        let Some(second) = plan.aggregated("", context) else { return Ok(()) };
        let agreed =
            sweep(second).into_iter().filter(|(key, it)| suspected.get(key).is_some_and(|was| was.is_like(it)));
        for (_, verdict) in agreed.take(MAX_DELETIONS) {
            plan.act(verdict.action);
        }
    }
    // What was done may have left more to do.
    plan.wake_at(time::after(context.now, if plan.has_steps() { 1 } else { PERIOD_SECONDS }));
    Ok(())
}

/// What to do to one object, given that it has these owners.
struct Verdict<'a> {
    action: Action,
    owners: &'a [Owner],
}

impl Verdict<'_> {
    /// The revision may differ, or an object that is written all the time would never be collected.
    fn is_like(&self, other: &Self) -> bool {
        self.owners == other.owners && self.action.uid == other.action.uid && self.action.verb == other.action.verb
    }
}

/// What the garbage collector makes of the aggregated objects, and of the local ones that they may own.
fn sweep(aggregated: &Aggregated) -> BTreeMap<&Key, Verdict<'_>> {
    let Aggregated { cluster, objects, groups, .. } = aggregated;
    let mut plan = Plan::default();
    for object in objects.iter().filter(|object| object.meta.is_deleting()) {
        let release = garbage::finalize_among(object, aggregated, &mut plan);
        plan.act_if(release);
    }
    let is_aggregated = |group: &str| groups.contains(group);
    let is_concerned = |object: &Object| {
        is_aggregated(&object.key.resource.group)
            || object.meta.owners.iter().any(|owner| is_aggregated(group_of(&owner.api_version)))
    };
    // Most backends only serve metrics, and then the cluster is not searched.
    let everything = cluster.resources().filter(|_| !groups.is_empty()).flat_map(|it| cluster.list(it, None));
    for object in everything.filter(|object| !object.meta.is_deleting() && is_concerned(object)) {
        garbage::collect(object, cluster, &mut plan);
    }
    let verdicts = plan.stages.into_iter().flatten().filter_map(|step| {
        let object = cluster.get(&step.action.target)?;
        Some((&object.key, Verdict { action: step.action, owners: &object.meta.owners }))
    });
    verdicts.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use troupe_model::meta::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER};

    use super::*;
    use crate::framework::check::*;

    fn map(name: &str) -> Value {
        object("ConfigMap", name, json!({}))
    }

    fn of_goose(dependent: Value) -> Value {
        let owner = json!({"apiVersion": "farm.test/v1", "kind": "Goose", "name": "g", "uid": "uid-g"});
        dependent.with(json!({"metadata": {"ownerReferences": [owner]}}))
    }

    #[test]
    #[rustfmt::skip]
    fn dependents_follow_their_owners_across_servers() {
        let gosling = || goose("d").owned_by("ConfigMap", "a");
        let orphaning = || goose("g").deleting().held_by(ORPHAN_FINALIZER);
        let cases: [(_, Vec<Value>, Vec<Value>, &[&str]); _] = [
            ("a local owner keeps them", vec![map("a")], vec![gosling()], &["wake 10s"]),
            ("without it they go", vec![], vec![gosling()], &["delete geese/d"]),
            ("also while it waits", vec![map("a").deleting().held_by(FOREGROUND_FINALIZER)], vec![gosling()], &["delete geese/d"]),
            ("an aggregated owner keeps them", vec![of_goose(map("b"))], vec![goose("g")], &["wake 10s"]),
            ("and takes them along", vec![of_goose(map("b"))], vec![of_goose(goose("d"))], &["delete configmaps/b", "delete geese/d"]),
            ("or lets them go", vec![of_goose(map("b"))], vec![orphaning()], &["patch configmaps/b ownerReferences=[]"]),
            ("and then goes itself", vec![], vec![orphaning()], &["patch geese/g finalizers=[]"]),
            ("what is all local is another's work", vec![map("b").owned_by("ConfigMap", "a")], vec![], &["wake 10s"]),
        ];
        for (name, local, geese, expected) in cases {
            let given = Given::aggregated(&local, [Some(&geese), Some(&geese)]);
            check_after(&CONTROLLER, &given, [(name, vec![api_service()], expected)]);
        }
    }

    #[test]
    fn one_listing_proves_nothing() {
        let local = [of_goose(map("b"))];
        let check = |name, given, expected| check_after(&CONTROLLER, &given, [(name, vec![api_service()], expected)]);
        check("it is repeated", Given::aggregated(&local, [Some(&[])]), &["ask aggregated"]);
        check("the owner was new", Given::aggregated(&local, [Some(&[]), Some(&[goose("g")])]), &["wake 10s"]);
        check("the backend has died", Given::aggregated(&local, [Some(&[]), None]), &["wake 10s"]);
    }

    #[test]
    fn without_a_backend_nothing_is_asked() {
        check(&CONTROLLER, [("local", vec![api_service().spec(json!({"service": null}))], &[])]);
    }
}
