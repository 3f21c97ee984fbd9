//! Empties a namespace that is being deleted, and then lets it go.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Namespace, Pod};
use troupe_model::aggregation::has_backends;
use troupe_model::kinds::{CRDS, Subresource};
use troupe_model::{Action, Delta, Json, Key, Object, Resource, Snapshot, Verb, time};

use super::AGGREGATED_POLL_SECONDS;
use crate::framework::MAX_DELETIONS;
use crate::framework::{Context, Controller, Plan, PlanResult, Report, Watch};
use troupe_model::Condition;

const FINALIZER: &str = "kubernetes";

pub const CONTROLLER: Controller =
    Controller::of_objects("namespace-controller", &[Watch::on_everything(wakes)], decide).reporting();

fn wakes(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let name = if delta.key.is::<Namespace>() { &delta.key.name } else { &delta.key.namespace };
    let closing = cluster.find::<Namespace>("", name).filter(|namespace| namespace.meta.is_deleting());
    closing.map(|namespace| namespace.key.clone()).into_iter().collect()
}

fn decide(namespace: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let finalizers = namespace.field(&["spec", "finalizers"]);
    if !namespace.meta.is_deleting() || !finalizers.texts().any(|finalizer| finalizer == FINALIZER) {
        return Ok(());
    }
    let served = context.cluster.resources().filter(|resource| is_served(resource, context.cluster));
    let mut content: Vec<&Object> =
        served.flat_map(|resource| context.cluster.list(resource, Some(&namespace.key.name))).map(|it| &**it).collect();
    // Pods go first, so that none runs on without the policies and settings that it was started under.
    let has_pods = content.iter().any(|object| object.key.is::<Pod>());
    if !has_pods && has_backends(context.cluster) {
        // What a backend that is down keeps is left out, so that it holds no namespace up.
        let Some(aggregated) = plan.aggregated(&namespace.key.name, context) else { return Ok(()) };
        content.extend(aggregated.objects.iter().map(|it| &**it).filter(|it| it.key.namespace == namespace.key.name));
        if !aggregated.objects.is_empty() {
            plan.wake_at(time::after(context.now, AGGREGATED_POLL_SECONDS));
        }
    }
    let status = status(namespace, &content, context);
    let rest: Vec<_> = finalizers.texts().filter(|finalizer| *finalizer != FINALIZER).collect();
    // A namespace that something else keeps must not go on saying that it has content.
    let lingers = !rest.is_empty() || !namespace.meta.finalizers.is_empty();
    if content.is_empty() && !(lingers && status.is_some()) {
        // This subresource takes no patch. The stored text is sent back whole, so no field is dropped.
        let mut finalized = namespace.to_value()?;
        finalized.slot("spec").set("finalizers", rest);
        plan.act(Action::on(namespace, Verb::Replace(finalized)).through(Subresource::Finalize));
        return Ok(());
    }
    let due = content.iter().filter(|object| !object.meta.is_deleting() && object.key.is::<Pod>() == has_pods);
    for object in due.take(MAX_DELETIONS) {
        plan.delete(object);
    }
    plan.status = status;
    Ok(())
}

fn status(namespace: &Object, content: &[&Object], context: &Context) -> Option<Action> {
    let mut report = Report::of(namespace, context.now);
    let failure = context.refusal().map(|refusal| format!("Failed to delete all resource types: {}", refusal.status));
    let resources =
        content.iter().map(|object| format!("{}.{}", object.key.resource.plural, object.key.resource.group));
    let resources = tally("Some resources are remaining", resources, "has");
    let holders = content.iter().flat_map(|object| &object.meta.finalizers).map(|finalizer| finalizer.to_string());
    let holders = tally("Some content in the namespace has finalizers remaining", holders, "in");
    // The cache holds every local kind, and a backend that fails is left out, so there is no discovery that could fail.
    for (name, reason, message) in [
        ("NamespaceDeletionDiscoveryFailure", "ResourcesDiscovered", "All resources successfully discovered"),
        (
            "NamespaceDeletionGroupVersionParsingFailure",
            "ParsedGroupVersions",
            "All legacy kube types successfully parsed",
        ),
    ] {
        report.set_condition(Condition::new(name, false, reason, message));
    }
    for (name, trouble, bad, good, all_well) in [
        (
            "NamespaceDeletionContentFailure",
            failure,
            "ContentDeletionFailed",
            "ContentDeleted",
            "All content successfully deleted, may be waiting on finalization",
        ),
        (
            "NamespaceContentRemaining",
            resources,
            "SomeResourcesRemain",
            "ContentRemoved",
            "All content successfully removed",
        ),
        (
            "NamespaceFinalizersRemaining",
            holders,
            "SomeFinalizersRemain",
            "ContentHasNoFinalizers",
            "All content-preserving finalizers finished",
        ),
    ] {
        report.set_condition(match trouble {
            Some(message) => Condition::new(name, true, bad, message),
            None => Condition::new(name, false, good, all_well),
        });
    }
    report.action()
}

/// Objects outlive their CRD if its finalizer is removed by hand, and then nobody can delete them.
fn is_served(resource: &Resource, cluster: &Snapshot) -> bool {
    troupe_kinds::declaration_of(resource).is_some() || cluster.get(&CRDS.key("", &resource.to_string())).is_some()
}

/// `heading: pods. has 2 resource instances`, or `None` if there are no `names`.
fn tally(heading: &str, names: impl Iterator<Item = String>, link: &str) -> Option<String> {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    let parts: Vec<_> =
        counts.iter().map(|(name, count)| format!("{name} {link} {count} resource instances")).collect();
    (!parts.is_empty()).then(|| format!("{heading}: {}", parts.join(", ")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::framework::check::*;

    #[test]
    #[rustfmt::skip]
    fn a_namespace_is_emptied_and_let_go() {
        let open = object("Namespace", "default", json!({"spec": {"finalizers": ["kubernetes", "other"]}}));
        let closing = open.clone().deleting();
        let map = object("ConfigMap", "m", json!({}));
        let elsewhere = pod("far").with(json!({"metadata": {"namespace": "default2"}}));
        let undefined = json!({"apiVersion": "farm.test/v1", "kind": "Duck", "metadata": {"name": "d"}});
        check(&CONTROLLER, [
            ("an open one is left alone", vec![open, map.clone()], &[]),
            ("pods go first", vec![closing.clone(), map.clone(), pod("a")], &["delete pods/a"]),
            ("then the rest", vec![closing.clone(), map.clone()], &["delete configmaps/m"]),
            ("finalizers are waited for", vec![closing.clone(), map.deleting().held_by("x")],
                &["status NamespaceContentRemaining.status=True NamespaceFinalizersRemaining.status=True"]),
            ("one that another holds says that it is empty", vec![closing.clone()], &["status NamespaceContentRemaining.status=False"]),
            ("an empty one is let go", vec![closing.spec(json!({"finalizers": ["kubernetes"]})), elsewhere, undefined], &["finalize finalizers=[]"]),
        ]);
    }

    #[test]
    fn aggregated_objects_go_too_unless_their_backend_is_down() {
        let closing = object("Namespace", "default", json!({"spec": {"finalizers": ["kubernetes"]}})).deleting();
        let check = |name, given, expected| {
            check_after(&CONTROLLER, &given, [(name, vec![closing.clone(), api_service()], expected)]);
        };
        check("they are asked for", Given::default(), &["ask aggregated default"]);
        check("and deleted", Given::aggregated(&[], [Some(&[goose("g")])]), &["delete geese/g"]);
        check("a dead backend", Given::aggregated(&[], [None]), &["finalize finalizers=[]"]);
    }
}
