//! A Deployment and its ReplicaSets, as they stand.

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, ReplicaSet, ReplicaSetStatus};
use serde_json::Value;
use troupe_model::{Json, Object};

use super::sizes::{RolloutBounds, Size};
use crate::framework::{PlanResult, annotation, pods, scaled};
use crate::workloads::template;

pub const HASH_LABEL: &str = "pod-template-hash";
pub const REVISION: &str = "deployment.kubernetes.io/revision";
/// The revisions that a set had before it was rolled back to.
pub const REVISION_HISTORY: &str = "deployment.kubernetes.io/revision-history";
/// The Deployment's `replicas`, and that plus its surge, when the set was last sized.
pub const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
pub const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";

pub struct OwnedReplicaSet<'a> {
    pub object: &'a Object,
    pub typed: &'a ReplicaSet,
}

impl OwnedReplicaSet<'_> {
    pub fn name(&self) -> &str {
        &self.object.key.name
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        annotation(&self.typed.metadata, name)?.parse().ok().filter(|number| *number >= 0)
    }

    pub fn revision(&self) -> i64 {
        self.number(REVISION).unwrap_or_default()
    }

    pub fn wanted(&self) -> i64 {
        self.typed.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or_default().into()
    }

    pub fn counted(&self, field: fn(&ReplicaSetStatus) -> Option<i32>) -> i64 {
        self.typed.status.as_ref().and_then(field).unwrap_or_default().into()
    }

    pub fn pods(&self) -> i64 {
        self.counted(|status| Some(status.replicas))
    }

    pub fn size(&self) -> Size {
        let available = self.counted(|status| status.available_replicas);
        Size { replicas: self.wanted(), available, out_of: self.number(MAX_REPLICAS).unwrap_or_default() }
    }

    /// Whether its controller has acted on its present size, and its status is about that.
    pub fn is_observed(&self) -> bool {
        self.typed.status.as_ref().and_then(|status| status.observed_generation) >= Some(self.object.meta.generation)
    }

    /// It wants no pod, has none, and its controller is not about to make one for an earlier size.
    pub fn is_empty(&self) -> bool {
        self.wanted() == 0 && self.pods() == 0 && self.is_observed()
    }
}

pub struct Rollout<'a> {
    pub object: &'a Object,
    pub typed: &'a Deployment,
    pub spec: &'a DeploymentSpec,
    pub template: Value,
    pub hash: String,
    pub bounds: RolloutBounds,
    /// The set that has the Deployment's template, or was made from it.
    pub new: Option<OwnedReplicaSet<'a>>,
    /// The others, oldest first.
    pub old: Vec<OwnedReplicaSet<'a>>,
}

impl<'a> Rollout<'a> {
    pub fn of(object: &'a Object, sets: Vec<&'a Object>) -> PlanResult<Option<Self>> {
        let typed: &Deployment = object.decoded()?;
        let Some(spec) = &typed.spec else { return Ok(None) };
        let sets = sets.into_iter().map(|object| Ok(OwnedReplicaSet { object, typed: object.decoded()? }));
        let mut old = sets.collect::<PlanResult<Vec<_>>>()?;
        old.sort_by_key(|set| (set.object.meta.created, set.revision()));
        let template = unhashed_template(object);
        let hash = template::hash(&template, template::collisions(object));
        // A webhook may have edited the set that was made from this template, and would edit the next one too.
        let made_from_it = || old.iter().position(|set| set.object.meta.labels.get(HASH_LABEL) == Some(&hash));
        let place = old.iter().position(|set| unhashed_template(set.object) == template).or_else(made_from_it);
        let new = place.map(|place| old.remove(place));
        Ok(Some(Self { object, typed, spec, template, hash, bounds: bounds(spec), new, old }))
    }

    /// The old sets, then the new one.
    pub fn sets(&self) -> impl Iterator<Item = &OwnedReplicaSet<'a>> {
        self.old.iter().chain(&self.new)
    }

    pub fn total(&self, count: impl Fn(&OwnedReplicaSet<'a>) -> i64) -> i64 {
        self.sets().map(count).sum()
    }

    pub fn is_paused(&self) -> bool {
        self.spec.paused == Some(true)
    }

    pub fn is_complete(&self) -> bool {
        let counts = [
            self.total(OwnedReplicaSet::pods),
            self.total(OwnedReplicaSet::wanted),
            self.total(|set| set.size().available),
        ];
        self.new.as_ref().is_some_and(|new| new.pods() == self.bounds.replicas) && counts == [self.bounds.replicas; 3]
    }

    /// The revision that the new set has, or is to get.
    pub fn revision(&self) -> i64 {
        let next = self.old.iter().map(OwnedReplicaSet::revision).max().unwrap_or_default().saturating_add(1);
        next.max(self.new.as_ref().map_or(0, OwnedReplicaSet::revision))
    }
}

pub fn recreates(spec: &DeploymentSpec) -> bool {
    spec.strategy.as_ref().is_some_and(|strategy| strategy.type_.as_deref() == Some("Recreate"))
}

pub fn unhashed_template(owner: &Object) -> Value {
    let mut template = pods::template(owner);
    template.slot("metadata").slot("labels").remove(HASH_LABEL);
    template
}

fn bounds(spec: &DeploymentSpec) -> RolloutBounds {
    let replicas = spec.replicas.unwrap_or(1).into();
    let Some(rolling) = spec.strategy.as_ref().and_then(|it| it.rolling_update.as_ref()).filter(|_| !recreates(spec))
    else {
        return RolloutBounds { replicas, surge: 0, unavailable: 0 };
    };
    let surge = scaled(rolling.max_surge.as_ref(), replicas, f64::ceil);
    // Percentages can both round to nothing, and then no step could be taken.
    let unavailable = scaled(rolling.max_unavailable.as_ref(), replicas, f64::floor).max((surge == 0).into());
    RolloutBounds { replicas, surge, unavailable: unavailable.min(replicas) }
}
