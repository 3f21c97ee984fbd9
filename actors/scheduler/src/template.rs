//! All that scheduling needs to know of a pod. Pods that agree on it share one copy, and with it their decisions' work.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Container, Namespace, PodSpec, PreferredSchedulingTerm, Taint, Toleration};
use smol_str::SmolStr;
use troupe_model::meta::{Labels, Owner};
use troupe_model::pod::Pod;
use troupe_model::pod::{self, CPU, HostPort, MEMORY, NodeFilter, NodeTerm, Resources};
use troupe_model::quantity::Notation;
use troupe_model::{Object, Quantity, Snapshot};

use crate::pvcs::PvcName;
use crate::terms::Terms;

/// What a container that asks for nothing is taken to use, so that such pods do not all score alike.
const ASSUMED_CPU_MILLIS: i64 = 100;
const ASSUMED_MEMORY: i64 = 200 << 20;

#[derive(Debug, PartialEq)]
pub struct Template {
    pub namespace: SmolStr,
    pub namespace_labels: Labels,
    pub labels: Labels,
    pub controller: Option<Owner>,
    pub terminating: bool,
    pub priority: i32,
    pub may_preempt: bool,
    pub requests: Resources,
    /// The requests, with a small figure in place of each one that a container leaves out.
    pub expected_use: Resources,
    pub host_ports: Vec<HostPort>,
    pub tolerations: Vec<Toleration>,
    pub required_nodes: NodeFilter,
    pub preferred_nodes: Vec<(i64, NodeTerm)>,
    pub terms: Terms,
    /// One for each container.
    pub images: Vec<SmolStr>,
    pub pvcs: Vec<PvcName>,
}

impl Template {
    pub fn new(object: &Object, pod: &Pod, spec: &PodSpec, snapshot: &Snapshot) -> Self {
        let namespace = snapshot.find::<Namespace>("", &object.key.namespace);
        Self {
            namespace: object.key.namespace.clone(),
            namespace_labels: namespace.map(|namespace| namespace.meta.labels.clone()).unwrap_or_default(),
            labels: object.meta.labels.clone(),
            controller: object.meta.controller().cloned(),
            terminating: object.meta.is_deleting(),
            priority: spec.priority.unwrap_or_default(),
            may_preempt: spec.preemption_policy.as_deref() != Some("Never"),
            requests: Resources::of_pod(pod),
            expected_use: pod::total(spec, expected_use).into(),
            host_ports: pod::host_ports(spec).collect(),
            tolerations: spec.tolerations.clone().unwrap_or_default(),
            required_nodes: NodeFilter::of_pod(spec),
            preferred_nodes: preferred_nodes(spec).map(|it| (it.weight.into(), (&it.preference).into())).collect(),
            terms: Terms::of(object, spec),
            images: pod::containers(spec).map(|it| it.image.as_deref().unwrap_or_default().into()).collect(),
            pvcs: PvcName::all_of(object, spec),
        }
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| pod::tolerates(toleration, taint))
    }
}

fn expected_use(container: &Container) -> pod::Amounts {
    let mut requests = pod::amounts(container.resources.as_ref().and_then(|resources| resources.requests.as_ref()));
    requests.entry(CPU.into()).or_insert(Quantity::from_millis(ASSUMED_CPU_MILLIS));
    requests.entry(MEMORY.into()).or_insert(Quantity::from_units(ASSUMED_MEMORY, Notation::Binary));
    requests
}

fn preferred_nodes(spec: &PodSpec) -> impl Iterator<Item = &PreferredSchedulingTerm> {
    let affinity = spec.affinity.iter().filter_map(|affinity| affinity.node_affinity.as_ref());
    affinity.flat_map(|affinity| affinity.preferred_during_scheduling_ignored_during_execution.iter().flatten())
}

impl Eq for Template {}

/// By the parts that most often tell templates apart.
impl Hash for Template {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.namespace, &self.labels, &self.requests, &self.required_nodes, &self.images, &self.pvcs).hash(state);
        self.controller.as_ref().map(|owner| &owner.uid).hash(state);
    }
}

/// The one copy of a template. It compares and hashes by address, which is quick.
#[derive(Clone, Debug)]
pub struct SharedTemplate(Arc<Template>);

impl Deref for SharedTemplate {
    type Target = Template;

    fn deref(&self) -> &Template {
        &self.0
    }
}

impl PartialEq for SharedTemplate {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for SharedTemplate {}

impl Hash for SharedTemplate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

#[derive(Clone, Default)]
pub struct Templates {
    known: HashSet<Arc<Template>>,
    /// Unused templates are dropped whenever the set has doubled.
    sweep_at: usize,
}

impl Templates {
    pub fn share(&mut self, template: Template) -> SharedTemplate {
        if let Some(known) = self.known.get(&template) {
            return SharedTemplate(known.clone());
        }
        if self.known.len() >= self.sweep_at {
            self.known.retain(|known| Arc::strong_count(known) > 1);
            self.sweep_at = self.known.len() * 2;
        }
        let template = Arc::new(template);
        self.known.insert(template.clone());
        SharedTemplate(template)
    }
}
