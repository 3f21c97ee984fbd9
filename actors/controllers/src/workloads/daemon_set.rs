//! DaemonSets: one pod on each node that will have it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet, DaemonSetSpec};
use k8s_openapi::api::core::v1::{Node, PodSpec, Toleration};
use serde_json::{Value, json};
use troupe_model::pod::Pod;
use troupe_model::pod::{self, NodeFilter};
use troupe_model::{Delta, Json, Key, Object, Snapshot, time};

use super::history::{Naming, REVISION_LABEL, Revisions};
use super::template::MAX_NAME_LENGTH;
use crate::framework::{
    Context, Controller, Plan, PlanResult, Report, SeenPod, Watch, annotation, ownership, pods, scaled, wake,
};
use crate::nodes;

/// A pod that its node refuses fails at once, so its replacement must not follow at once.
const MIN_LIFE_SECONDS: i64 = 10;

const NAMING: Naming = Naming { hash_label: REVISION_LABEL, max_length: MAX_NAME_LENGTH };

pub const CONTROLLER: Controller = Controller::of_objects(
    "daemonset-controller",
    &[
        Watch::on::<DaemonSet>(wake::itself),
        Watch::on::<Pod>(pods::claimants::<DaemonSet>),
        Watch::on::<ControllerRevision>(ownership::claimants::<DaemonSet>),
        Watch::on::<Node>(node_changed),
    ],
    decide,
)
.reporting();

fn node_changed(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let changed = wake::differs(delta, |object, node| (&object.meta.labels, nodes::taints(node)));
    if changed { wake::every::<DaemonSet>(cluster, None) } else { Vec::new() }
}

/// One node, and the set's pods on it.
#[derive(Default)]
struct Post<'a> {
    /// A pod belongs here.
    wanted: bool,
    /// A pod that is here already may stay.
    allowed: bool,
    /// The one that has been ready longest comes first, and is kept if there is one too many.
    pods: Vec<SeenPod<'a>>,
}

/// The nodes that are to get a pod, and the pods that are to go.
#[derive(Default)]
struct Moves<'a> {
    create: Vec<&'a str>,
    delete: Vec<SeenPod<'a>>,
}

fn decide(set: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let typed: &DaemonSet = set.decoded()?;
    let Some(spec) = &typed.spec else { return Ok(()) };
    let pods = ownership::adopt_pods::<DaemonSet>(set, context, plan, |_| true)?;
    let history = Revisions::of::<DaemonSet>(set, NAMING, context, plan)?;
    let (Some(pods), Some(history)) = (pods, history) else { return Ok(()) };
    let version = |object: &Object| object.meta.labels.get(REVISION_LABEL).map(str::to_owned);
    let latest = version(history.latest);
    let is_latest = |pod: SeenPod| pod.object.meta.labels.get(REVISION_LABEL) == latest.as_deref();
    let mut pod_spec = spec.template.spec.clone().unwrap_or_default();
    tolerate_node_troubles(&mut pod_spec);
    let posts = posts(&pod_spec, &pods, context)?;

    if !set.meta.is_deleting() {
        let in_use = |revision: &Object| pods.iter().any(|pod| version(pod.object) == version(revision));
        history.prune(spec.revision_history_limit, in_use, plan);
        let moves = moves(spec, &posts, is_latest, context, plan);
        moves.delete.into_iter().take(pods::BURST).for_each(|pod| pods::delete(plan, set, pod));
        plan.then();
        let mut pod = pods::from_template(set, pods::template(set));
        pod.slot("spec").set("tolerations", json!(pod_spec.tolerations));
        let labels = pod.slot("metadata").slot("labels");
        labels.set(REVISION_LABEL, latest.clone());
        labels.set("pod-template-generation", annotation(&typed.metadata, "deprecated.daemonset.template.generation"));
        let names = context.pod_names(&set.key.namespace, format!("{}-", set.key.name));
        for (node, name) in moves.create.into_iter().zip(names).take(pods::BURST) {
            pods::create(plan, set, &name, pinned(pod.clone(), node));
        }
    }

    let present = |wanted| {
        let posts = posts.values().filter(move |post| post.wanted == wanted);
        posts.filter_map(|post| post.pods.iter().copied().find(|pod| !pod.is_deleting()))
    };
    let desired = posts.values().filter(|post| post.wanted).count();
    let available = present(true).filter(|pod| pod.is_available(spec.min_ready_seconds, context.now, plan)).count();
    let mut report = Report::of(set, context.now);
    report.observe_generation();
    report.set("desiredNumberScheduled", desired);
    report.set("currentNumberScheduled", present(true).count());
    report.set("numberMisscheduled", present(false).count());
    report.set("numberReady", present(true).filter(|pod| pod.is_ready()).count());
    report.count("updatedNumberScheduled", present(true).filter(|pod| is_latest(*pod)).count());
    report.count("numberAvailable", available);
    report.count("numberUnavailable", desired - available);
    report.note(context.refusal());
    plan.status = report.action();
    Ok(())
}

fn posts<'a>(spec: &PodSpec, pods: &[SeenPod<'a>], context: &Context<'a>) -> PlanResult<BTreeMap<&'a str, Post<'a>>> {
    let filter = NodeFilter::of_pod(spec);
    let mut posts = BTreeMap::new();
    for (object, node) in context.all::<Node>(None)? {
        let name = object.key.name.as_str();
        let tolerates = |effect| pod::untolerated(spec, node, &[effect]).next().is_none();
        let allowed = spec.node_name.as_deref().is_none_or(|only| only == name)
            && filter.matches(name, &object.meta.labels)
            && tolerates("NoExecute");
        posts.insert(name, Post { wanted: allowed && tolerates("NoSchedule"), allowed, pods: Vec::new() });
    }
    for pod in pods {
        posts.entry(pod.node().or_else(|| pinned_to(pod.pod)).unwrap_or_default()).or_default().pods.push(*pod);
    }
    for post in posts.values_mut() {
        post.pods.sort_by_key(|pod| {
            (pod.node().is_none(), pod.ready_since().unwrap_or(Timestamp::MAX), pod.object.meta.created)
        });
    }
    Ok(posts)
}

fn moves<'a>(
    spec: &DaemonSetSpec,
    posts: &BTreeMap<&'a str, Post<'a>>,
    is_latest: impl Fn(SeenPod) -> bool,
    context: &Context,
    plan: &mut Plan,
) -> Moves<'a> {
    let desired = posts.values().filter(|post| post.wanted).count() as i64;
    let strategy = spec.update_strategy.as_ref();
    let rolls = strategy.is_none_or(|strategy| strategy.type_.as_deref() != Some("OnDelete"));
    let rolling = strategy.and_then(|strategy| strategy.rolling_update.as_ref()).filter(|_| rolls);
    let surge = scaled(rolling.and_then(|it| it.max_surge.as_ref()), desired, f64::ceil);
    let unavailable = scaled(rolling.and_then(|it| it.max_unavailable.as_ref()), desired, f64::ceil).max(1);
    // How many more nodes may be in mid-update: running two pods with a surge, and none that is available without.
    let mut room = if surge > 0 { surge } else { unavailable };

    let mut moves = Moves::default();
    let mut outdated = Vec::new();
    for (node, post) in posts {
        let mut old = None;
        let mut new = None;
        for pod in post.pods.iter().copied().filter(|pod| !pod.is_deleting()) {
            let slot = if is_latest(pod) { &mut new } else { &mut old };
            if post.allowed && !pod.is_finished() && slot.is_none() {
                *slot = Some(pod);
            } else if !pod.is_finished()
                || plan.has_come(time::after(pod.object.meta.created, MIN_LIFE_SECONDS), context.now)
            {
                moves.delete.push(pod);
            }
        }
        let mut is_available = |pod: SeenPod| pod.is_available(spec.min_ready_seconds, context.now, plan);
        match (old, new) {
            (Some(old), Some(new)) if surge == 0 || is_available(new) || !old.is_ready() => {
                moves.delete.push(old);
                room -= i64::from(!is_available(new));
            }
            (Some(_), Some(_)) => room -= 1,
            (Some(old), None) if rolls && (post.wanted || surge == 0) => outdated.push((is_available(old), *node, old)),
            (None, new) if post.wanted => {
                moves.create.extend(post.pods.is_empty().then_some(*node));
                room -= i64::from(!new.is_some_and(is_available));
            }
            _ => {}
        }
    }
    // A pod that is not available costs nothing to lose. With a surge, one that is ready is still not given up.
    outdated.sort_by_key(|(available, ..)| *available);
    for (available, node, old) in outdated {
        let is_expendable = if surge > 0 { !old.is_ready() } else { !available };
        if is_expendable || room > 0 {
            room -= 1;
            if surge > 0 && !is_expendable { moves.create.push(node) } else { moves.delete.push(old) }
        }
    }
    moves
}

/// Daemons often are what mends a node, so its troubles neither keep them off nor drive them away.
fn tolerate_node_troubles(spec: &mut PodSpec) {
    let stay = ["not-ready", "unreachable"].map(|trouble| (trouble, "NoExecute"));
    let come = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"].into_iter();
    let come = come.chain((spec.host_network == Some(true)).then_some("network-unavailable"));
    let tolerations = spec.tolerations.get_or_insert_default();
    for (trouble, effect) in stay.into_iter().chain(come.map(|trouble| (trouble, "NoSchedule"))) {
        let key = Some(format!("node.kubernetes.io/{trouble}"));
        let effect = Some(effect.to_owned());
        tolerations.retain(|own| (&own.key, &own.effect) != (&key, &effect));
        tolerations.push(Toleration { key, effect, operator: Some("Exists".into()), ..Toleration::default() });
    }
}

/// The scheduler still places the pod, so that it can make room for it.
fn pinned(mut pod: Value, node: &str) -> Value {
    let manager = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let affinity = pod.slot("spec").slot("affinity").slot("nodeAffinity");
    affinity.set("requiredDuringSchedulingIgnoredDuringExecution", json!({"nodeSelectorTerms": [manager]}));
    pod
}

fn pinned_to(pod: &Pod) -> Option<&str> {
    let affinity = pod.spec.as_ref()?.affinity.as_ref()?.node_affinity.as_ref()?;
    let manager = affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms.first()?;
    manager.match_fields.as_ref()?.first()?.values.as_ref()?.first().map(String::as_str)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::check::*;
    use crate::workloads::history;

    fn cluster<const N: usize>(spec: Value, others: [Value; N]) -> Vec<Value> {
        let fixed = [
            workload("DaemonSet", "web", spec),
            history::fixture("DaemonSet", "new", 1),
            node("a", "True"),
            node("b", "True"),
        ];
        fixed.into_iter().chain(others).collect()
    }

    fn daemon(node: &str, version: &str) -> Value {
        let pod = pod(&format!("{node}-{version}")).spec(json!({"nodeName": node}));
        pod.labelled(REVISION_LABEL, version).owned_by("DaemonSet", "web")
    }

    #[test]
    #[rustfmt::skip]
    fn each_node_has_one_pod() {
        let plain = || json!({});
        let surging = || json!({"updateStrategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}});
        let tainted = |name, key: &str, effect: &str| node(name, "True").spec(json!({"taints": [{"key": key, "effect": effect}]}));
        let unbound = pinned(daemon("b", "new").in_phase("Pending").spec(json!({"nodeName": null})), "b");
        let refused = daemon("b", "new").in_phase("Failed").with(json!({"metadata": {"creationTimestamp": ago(1)}}));
        check(&CONTROLLER, [
            ("cordoned or not", cluster(plain(), [tainted("a", "node.kubernetes.io/unschedulable", "NoSchedule"), tainted("b", "x", "NoSchedule")]),
                &["create values.0=a controller-revision-hash=new key=node.kubernetes.io/not-ready"]),
            ("only NoExecute drives out", cluster(plain(), [tainted("a", "x", "NoSchedule"), tainted("b", "x", "NoExecute"), daemon("a", "new"), daemon("b", "new")]),
                &["delete pods/b-new"]),
            ("an unbound pod counts", cluster(plain(), [daemon("a", "new"), unbound]), &["status currentNumberScheduled=2 numberReady=1 numberUnavailable=1"]),
            ("a refused pod is not replaced at once", cluster(plain(), [daemon("a", "new"), refused]), &["status", "wake 9s"]),
            ("one node is updated", cluster(plain(), [daemon("a", "old"), daemon("b", "old")]), &["delete pods/a-old"]),
            ("and waited for", cluster(plain(), [daemon("a", "old").deleting(), daemon("b", "old")]), &["status"]),
            ("a broken pod goes first", cluster(plain(), [daemon("a", "old"), daemon("b", "old").in_phase("Running")]), &["delete pods/b-old"]),
            ("a surge adds first", cluster(surging(), [daemon("a", "old"), daemon("b", "old")]), &["create values.0=a"]),
            ("though not beside a broken pod", cluster(surging(), [daemon("a", "old"), daemon("b", "old").in_phase("Running")]), &["delete pods/b-old"]),
            ("and waits", cluster(surging(), [daemon("a", "old"), daemon("a", "new").in_phase("Running"), daemon("b", "old")]), &["status"]),
            ("keeping the ready one of two outdated pods", cluster(surging(), [daemon("a", "bad").in_phase("Running"), daemon("a", "old"), daemon("b", "new")]),
                &["delete pods/a-bad", "then create values.0=a"]),
            ("and moves on", cluster(surging(), [daemon("a", "old"), daemon("a", "new"), daemon("b", "old")]), &["delete pods/a-old", "then create values.0=b"]),
            ("on delete", cluster(json!({"updateStrategy": {"type": "OnDelete"}}), [daemon("a", "old"), daemon("b", "old")]), &["status !updated"]),
        ]);
        check_after(&CONTROLLER, &Given::refused("FailedCreate"), [("refused", cluster(plain(), []), &["status ReplicaFailure.message=quota"])]);
    }
}
