//! All that a decision may depend on. The time and chance come in as values, so any decision can be replayed.

use std::any::Any;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::Value;
use troupe_model::pki::Signed;
use troupe_model::pod::Pod;
use troupe_model::usage::{MetricValue, PodUsage, ReadMetric};
use troupe_model::{Key, Object, Selector, Snapshot, Status, Typed, names};

use super::{Aggregated, Index, PlanResult, Refusal, SeenPod};
use crate::Settings;

/// Shares no factor with the number of suffixes, so stepping by it repeats none.
const NAME_STRIDE: u64 = 7_368_787;

pub type UsageResult = Result<Vec<PodUsage>, Status>;
pub type MetricResult = Result<Vec<MetricValue>, Status>;
pub type Memory = Arc<dyn Any + Send + Sync>;

/// What a reconcile knows besides the snapshot.
#[derive(Default)]
pub struct Learned {
    /// For [`super::Plan::ask`].
    pub answers: Vec<Value>,
    pub usage: Option<UsageResult>,
    pub metrics: Vec<(ReadMetric, MetricResult)>,
    /// For [`super::Plan::aggregated`].
    pub aggregated: Vec<Aggregated>,
    pub certificate: Option<Signed>,
    pub refusal: Option<Refusal>,
    pub memory: Option<Memory>,
}

pub struct Context<'a> {
    pub cluster: &'a Snapshot,
    pub index: &'a Index,
    pub now: Timestamp,
    pub entropy: u64,
    pub learned: &'a Learned,
    pub settings: &'a Settings,
}

impl<'a> Context<'a> {
    /// The step that has just failed, when the controller is asked for its status.
    pub fn refusal(&self) -> Option<&'a Refusal> {
        self.learned.refusal.as_ref().filter(|refusal| refusal.is_worth_telling())
    }

    /// What the key's last reconcile chose to remember. A new leader remembers nothing, so nothing may depend on this.
    pub fn recall<T: Any>(&self) -> Option<&'a T> {
        self.learned.memory.as_ref()?.downcast_ref()
    }

    pub fn get(&self, key: &Key) -> PlanResult<Option<&'a Object>> {
        let object = self.cluster.get(key);
        // Only an object whose metadata could not be read has no UID.
        if let Some(damaged) = object.filter(|object| object.meta.uid.is_empty()) {
            damaged.to_value()?;
        }
        Ok(object.map(|object| &**object))
    }

    pub fn find<K: Typed>(&self, namespace: &str, name: &str) -> PlanResult<Option<(&'a Object, &'a K)>> {
        self.cluster.find::<K>(namespace, name).map(|object| Ok((&**object, object.decoded()?))).transpose()
    }

    pub fn all<K: Typed>(&self, namespace: Option<&str>) -> PlanResult<Vec<(&'a Object, &'a K)>> {
        self.cluster.all::<K>(namespace).map(|object| Ok((&**object, object.decoded()?))).collect()
    }

    /// The objects of one kind that `owner` is the controller of.
    pub fn children<K: Typed>(&self, owner: &'a Object) -> impl Iterator<Item = &'a Object> + use<'a, K> {
        self.cluster.dependents(&owner.meta.uid).map(|child| &**child).filter(|child| {
            child.key.is::<K>()
                && child.key.namespace == owner.key.namespace
                && child.meta.controller().is_some_and(|controller| controller.uid == owner.meta.uid)
        })
    }

    pub fn pods_matching(&self, namespace: &str, selector: &Selector) -> PlanResult<Vec<SeenPod<'a>>> {
        self.index.pods_matching(namespace, selector).into_iter().map(SeenPod::of).collect()
    }

    pub fn pods_on(&self, node: &str) -> PlanResult<Vec<SeenPod<'a>>> {
        self.index.pods_on(node).map(SeenPod::of).collect()
    }

    pub fn pods_using(&self, pvc: &Key) -> PlanResult<Vec<SeenPod<'a>>> {
        self.index.pods_using(pvc).map(SeenPod::of).collect()
    }

    /// Distinct, unused names for pods, as `generateName` would make them.
    pub fn pod_names(&self, namespace: &'a str, prefix: String) -> impl Iterator<Item = String> + use<'a> {
        let cluster = self.cluster;
        let first = self.entropy >> 8;
        let names = (0..u64::from(u16::MAX)).map(move |step| names::generate(&prefix, first + step * NAME_STRIDE));
        names.filter(move |name| cluster.find::<Pod>(namespace, name).is_none())
    }
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(name).map(String::as_str)
}

/// A number, or a percentage of `total` that `round` makes whole.
pub fn scaled(amount: Option<&IntOrString>, total: i64, round: fn(f64) -> f64) -> i64 {
    match amount {
        None => 0,
        Some(IntOrString::Int(number)) => (*number).into(),
        Some(IntOrString::String(text)) => {
            let percent: i32 = text.trim_end_matches('%').parse().unwrap_or_default();
            round(f64::from(percent) * total as f64 / 100.0).min(i32::MAX.into()) as i64
        }
    }
}
