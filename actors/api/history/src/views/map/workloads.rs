//! Gathers a namespace's pods under the last of their controllers, whatever kind that is.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{Pod, ReplicationController};
use serde::Serialize;
use serde_json::Value;
use troupe_model::meta::{Labels, Uid};
use troupe_model::{Json, Key, Object, Resource, Selector, Snapshot, Typed};

use crate::diagnosis::Examiner;
use crate::scene::Scene;
use crate::views::health::{Health, Rated};

/// Users write owner references, so a chain of them can have any length, or be a circle.
const MAX_OWNERS: usize = 8;

pub static POD: Resource = Pod::RESOURCE;
/// These are drawn even while they have no pod.
pub static KINDS: [Resource; 7] = [
    Deployment::RESOURCE,
    StatefulSet::RESOURCE,
    DaemonSet::RESOURCE,
    CronJob::RESOURCE,
    Job::RESOURCE,
    ReplicaSet::RESOURCE,
    ReplicationController::RESOURCE,
];

pub struct Workload<'a> {
    /// A pod that nothing controls is its own.
    pub top: &'a Arc<Object>,
    pub pods: Vec<&'a Arc<Object>>,
    /// Each set that its pods, or its templates, have.
    labels: HashSet<Labels>,
    /// The pod templates of the top and of the other workloads that it controls, if no controller above them has one.
    templates: Vec<Value>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MapPod {
    pub name: String,
    pub node: Option<String>,
    pub health: Health,
    pub message: Option<String>,
    /// Whether a rollout is to replace it.
    pub is_outdated: bool,
}

pub struct Drawing {
    pub pods: Vec<MapPod>,
    pub tally: BTreeMap<Health, usize>,
    pub images: Vec<String>,
    /// What its templates and the pods that are drawn name.
    pub needs: Vec<Key>,
}

/// By name. A controller that the user may not list ends the chain.
pub fn gather<'a>(scene: &Scene<'a>, namespace: &str) -> Vec<Workload<'a>> {
    let cluster = scene.cluster();
    let listed = |resource: &Resource| {
        scene.lists(resource, namespace).then(|| cluster.list(resource, Some(namespace))).into_iter().flatten()
    };
    let mut controllers = HashMap::<&Uid, Option<&Arc<Object>>>::new();
    let mut controller_of = |object: &'a Arc<Object>| {
        let owner = object.meta.controller()?;
        *controllers.entry(&owner.uid).or_insert_with(|| {
            let registry = &scene.viewer.pipeline.registry;
            let key = registry.owner_key(cluster, namespace, &owner.api_version, &owner.kind, &owner.name)?;
            let is_shown = key.namespace == namespace && scene.lists(&key.resource, namespace);
            cluster.get(&key).filter(|found| is_shown && found.meta.uid == owner.uid)
        })
    };
    let mut workloads = BTreeMap::new();
    for object in KINDS.iter().chain([&POD]).flat_map(listed) {
        let chain = Vec::from_iter(std::iter::successors(Some(object), |it| controller_of(it)).take(MAX_OWNERS));
        let top = chain[chain.len() - 1];
        let workload = workloads.entry((&top.key.name, &top.key.resource)).or_insert_with(|| Workload {
            top,
            pods: Vec::new(),
            labels: HashSet::new(),
            templates: Vec::new(),
        });
        if object.key.is::<Pod>() {
            workload.add_pod(object);
        } else if !chain[1..].iter().any(|above| KINDS.contains(&above.key.resource)) {
            workload.add_template(object);
        }
    }
    workloads.into_values().collect()
}

impl<'a> Workload<'a> {
    fn add_pod(&mut self, pod: &'a Arc<Object>) {
        if !self.labels.contains(&pod.meta.labels) {
            self.labels.insert(pod.meta.labels.clone());
        }
        self.pods.push(pod);
    }

    fn add_template(&mut self, object: &Object) {
        let template = match object.key.is::<CronJob>() {
            true => object.field(&["spec", "jobTemplate", "spec", "template"]),
            false => object.field(&["spec", "template"]),
        };
        self.labels.insert(template["metadata"]["labels"].entries().map(|(name, it)| (name, it.text())).collect());
        self.templates.push(template);
    }

    pub fn is_selected_by(&self, selector: &Selector) -> bool {
        self.labels.iter().any(|labels| selector.matches(labels))
    }

    /// Of its pods, the worst `max_pods` are drawn.
    pub fn draw(&self, examiner: &Examiner, max_pods: usize) -> Drawing {
        let mut rated = Vec::from_iter(self.pods.iter().map(|pod| (*pod, Rated::of(examiner, pod))));
        let mut tally = BTreeMap::new();
        rated.iter().for_each(|(_, it)| *tally.entry(it.health).or_default() += 1);
        rated.sort_by_key(|(_, it)| it.health);
        rated.truncate(max_pods);
        rated.sort_by_key(|(pod, _)| (pod.meta.created, &pod.key.name));

        let specs = Vec::from_iter(rated.iter().map(|(pod, _)| pod.field(&["spec"])));
        let templates = self.templates.iter().map(|template| &template["spec"]);
        let mut needs = Vec::from_iter(
            rated.iter().zip(&specs).flat_map(|((pod, _), spec)| troupe_kinds::named_by(&pod.key, spec)),
        );
        // The claim of an ephemeral volume is named after a pod, so a template cannot name it.
        let nameless = Key::of::<Pod>(&self.top.key.namespace, "");
        let by_templates = templates.clone().flat_map(|spec| troupe_kinds::named_by(&nameless, spec));
        needs.extend(by_templates.filter(|key| !key.name.starts_with('-')));
        let containers = templates.chain(&specs).take(1).flat_map(|spec| spec["containers"].items());
        let images = containers.map(|container| container["image"].text().into()).collect();

        let current = current_pods(examiner.cluster, self.top);
        let pods = rated.into_iter().zip(&specs).map(|((pod, rated), spec)| MapPod {
            name: rated.object.name,
            node: spec["nodeName"].as_str().map(Into::into),
            health: rated.health,
            message: rated.message,
            is_outdated: current.as_ref().is_some_and(|(label, value)| pod.meta.labels.get(label) != Some(value)),
        });
        Drawing { pods: pods.collect(), tally, images, needs }
    }
}

/// The label that the pods of a workload's latest template have.
fn current_pods(cluster: &Snapshot, top: &Object) -> Option<(&'static str, String)> {
    let annotation =
        |object: &Object, name| object.field(&["metadata", "annotations", name]).as_str().map(String::from);
    if top.key.is::<Deployment>() {
        let number = |object: &Object| annotation(object, "deployment.kubernetes.io/revision")?.parse::<i64>().ok();
        let latest = cluster.dependents(&top.meta.uid).max_by_key(|set| number(set))?;
        Some(("pod-template-hash", latest.meta.labels.get("pod-template-hash")?.into()))
    } else if top.key.is::<StatefulSet>() {
        Some(("controller-revision-hash", top.field(&["status", "updateRevision"]).as_str()?.into()))
    } else if top.key.is::<DaemonSet>() {
        Some(("pod-template-generation", annotation(top, "deprecated.daemonset.template.generation")?))
    } else {
        None
    }
}
