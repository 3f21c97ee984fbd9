//! A pod's rules about other pods, parsed once: affinity terms and spread constraints.

use std::fmt;

use k8s_openapi::api::core::v1::{PodAffinityTerm, PodSpec, TopologySpreadConstraint, WeightedPodAffinityTerm};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use smol_str::SmolStr;
use troupe_model::selector::Requirement;
use troupe_model::{Object, Selector};

use crate::template::Template;

/// Some pods, and the node label whose values say which nodes are near them.
#[derive(Clone, Debug, PartialEq)]
pub struct AffinityTerm {
    pub topology_key: SmolStr,
    /// `None` selects no pod.
    pods: Option<Selector>,
    namespaces: Vec<SmolStr>,
    namespace_selector: Option<Selector>,
}

impl AffinityTerm {
    /// The pods of one namespace.
    pub fn within(namespace: &str, pods: Option<Selector>, topology_key: &str) -> Self {
        Self { topology_key: topology_key.into(), pods, namespaces: vec![namespace.into()], namespace_selector: None }
    }

    fn of_affinity(owner: &Object, term: &PodAffinityTerm) -> Self {
        let keys = [("In", &term.match_label_keys), ("NotIn", &term.mismatch_label_keys)];
        let own = Self::within(&owner.key.namespace, selector(owner, &term.label_selector, &keys), &term.topology_key);
        let namespaces: Vec<SmolStr> = term.namespaces.iter().flatten().map(Into::into).collect();
        match term.namespace_selector.as_ref().map(Selector::from) {
            None if namespaces.is_empty() => own,
            namespace_selector => Self { namespaces, namespace_selector, ..own },
        }
    }

    pub fn selects(&self, pod: &Template) -> bool {
        let by_labels = || self.namespace_selector.as_ref().is_some_and(|it| it.matches(&pod.namespace_labels));
        (self.namespaces.contains(&pod.namespace) || by_labels())
            && self.pods.as_ref().is_some_and(|pods| pods.matches(&pod.labels))
    }
}

/// `pod with app=web`.
impl fmt::Display for AffinityTerm {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pods {
            Some(pods) if pods.is_empty() => formatter.write_str("pod"),
            Some(pods) => write!(formatter, "pod with {pods}"),
            None => formatter.write_str("pod that a term without a labelSelector selects"),
        }
    }
}

/// `written`, narrowed by the owner's values for the listed label keys, unless the API has merged those in already.
fn selector(
    owner: &Object,
    written: &Option<LabelSelector>,
    keys: &[(&str, &Option<Vec<String>>)],
) -> Option<Selector> {
    let mut requirements = Selector::from(written.as_ref()?).requirements().to_vec();
    for (operator, keys) in keys {
        for key in keys.iter().flatten() {
            if let Some(value) = owner.meta.labels.get(key)
                && requirements.iter().all(|requirement| requirement.key != key)
            {
                requirements.push(Requirement::expression(key, operator, [value]));
            }
        }
    }
    Some(requirements.into_iter().collect())
}

/// One of `topologySpreadConstraints`.
#[derive(Clone, Debug, PartialEq)]
pub struct Spread {
    pub term: AffinityTerm,
    pub max_skew: i64,
    pub min_domains: usize,
    pub honours_node_affinity: bool,
    pub honours_taints: bool,
}

impl Spread {
    pub fn new(term: AffinityTerm, max_skew: i64) -> Self {
        Self { term, max_skew, min_domains: 1, honours_node_affinity: true, honours_taints: false }
    }

    fn of(owner: &Object, written: &TopologySpreadConstraint) -> Self {
        let pods = selector(owner, &written.label_selector, &[("In", &written.match_label_keys)]);
        Self {
            term: AffinityTerm::within(&owner.key.namespace, pods, &written.topology_key),
            max_skew: written.max_skew.into(),
            min_domains: written.min_domains.and_then(|least| least.try_into().ok()).unwrap_or(1),
            honours_node_affinity: written.node_affinity_policy.as_deref() != Some("Ignore"),
            honours_taints: written.node_taints_policy.as_deref() == Some("Honor"),
        }
    }

    /// Pods on their way out do not count, and an empty selector counts none.
    pub fn counts(&self, pod: &Template) -> bool {
        !pod.terminating && self.term.pods.as_ref().is_some_and(|pods| !pods.is_empty()) && self.term.selects(pod)
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Terms {
    pub affinity: Vec<AffinityTerm>,
    pub anti_affinity: Vec<AffinityTerm>,
    /// Each with its weight, which is negative for anti-affinity.
    pub preferences: Vec<(i64, AffinityTerm)>,
    pub required_spread: Vec<Spread>,
    pub preferred_spread: Vec<Spread>,
}

impl Terms {
    pub fn of(owner: &Object, spec: &PodSpec) -> Self {
        let mut terms = Self::default();
        let required = |list: &Option<Vec<PodAffinityTerm>>| {
            list.iter().flatten().map(|term| AffinityTerm::of_affinity(owner, term)).collect()
        };
        let mut prefer = |list: &Option<Vec<WeightedPodAffinityTerm>>, sign: i64| {
            terms.preferences.extend((list.iter().flatten()).map(|weighted| {
                (sign * i64::from(weighted.weight), AffinityTerm::of_affinity(owner, &weighted.pod_affinity_term))
            }));
        };
        if let Some(near) = spec.affinity.as_ref().and_then(|affinity| affinity.pod_affinity.as_ref()) {
            terms.affinity = required(&near.required_during_scheduling_ignored_during_execution);
            prefer(&near.preferred_during_scheduling_ignored_during_execution, 1);
        }
        if let Some(apart) = spec.affinity.as_ref().and_then(|affinity| affinity.pod_anti_affinity.as_ref()) {
            terms.anti_affinity = required(&apart.required_during_scheduling_ignored_during_execution);
            prefer(&apart.preferred_during_scheduling_ignored_during_execution, -1);
        }
        for written in spec.topology_spread_constraints.iter().flatten() {
            match written.when_unsatisfiable.as_str() {
                "ScheduleAnyway" => terms.preferred_spread.push(Spread::of(owner, written)),
                _ => terms.required_spread.push(Spread::of(owner, written)),
            }
        }
        terms
    }

    /// Whether `pod` taking a place could open one up for the owner of these terms.
    pub fn awaits(&self, pod: &Template) -> bool {
        self.affinity.iter().any(|term| term.selects(pod)) || self.required_spread.iter().any(|it| it.counts(pod))
    }
}
