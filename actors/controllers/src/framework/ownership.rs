//! Objects that pick others by label: whom a change wakes, and adoption and release.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ReplicationController, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use serde_json::json;
use troupe_model::meta::Owner;
use troupe_model::pod::Pod;
use troupe_model::{Action, Delta, Key, Object, Selector, Snapshot, Typed};

use super::{Context, Plan, PlanResult, SeenPod, wake};

pub trait Selects: Typed {
    /// `None` picks nothing.
    fn selector(&self) -> Option<Selector>;
}

macro_rules! selects {
    ($($($kind:ty),+: |$spec:ident| $selector:expr;)*) => {$($(
        impl Selects for $kind {
            fn selector(&self) -> Option<Selector> {
                self.spec.as_ref().and_then(|$spec| $selector)
            }
        }
    )+)*};
}

selects! {
    DaemonSet, Deployment, ReplicaSet, StatefulSet: |spec| Some(Selector::from(&spec.selector));
    Job, PodDisruptionBudget: |spec| spec.selector.as_ref().map(Selector::from);
    ReplicationController, Service: |spec| spec.selector.as_ref().map(Selector::from_labels).filter(|it| !it.is_empty());
}

/// Every `K` that picks the object, before or after.
pub fn selectors<K: Selects>(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let picking = cluster.all::<K>(Some(&delta.key.namespace)).filter(|candidate| {
        let selector = candidate.decoded().ok().and_then(K::selector);
        selector.is_some_and(|selector| delta.sides().any(|side| selector.matches(&side.meta.labels)))
    });
    picking.map(|found| found.key.clone()).collect()
}

/// The object's controller if that is a `K`, and every `K` that could newly adopt it.
pub fn claimants<K: Selects>(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let mut keys = wake::controller::<K>(delta, cluster);
    let [before, after] = [&delta.before, &delta.after].map(|side| {
        side.as_ref().filter(|object| object.meta.controller().is_none()).map(|it| (&it.meta.uid, &it.meta.labels))
    });
    if after.is_some() && before != after {
        keys.extend(selectors::<K>(delta, cluster));
    }
    keys
}

/// The `C`s that belong to `owner`, a `K`. `None` if some must first be adopted or released, which is then planned.
///
/// Besides matching the selector, a child must be `eligible`.
pub fn adopt<'a, K: Selects, C: Typed>(
    owner: &'a Object,
    context: &Context<'a>,
    plan: &mut Plan,
    eligible: impl Fn(&Object) -> bool,
) -> PlanResult<Option<Vec<&'a Object>>> {
    let selector = owner.decoded::<K>()?.selector();
    let fits = |child: &Object| selector.as_ref().is_some_and(|it| it.matches(&child.meta.labels)) && eligible(child);
    let (kept, mut strays): (Vec<_>, Vec<_>) = context.children::<C>(owner).partition(|child| fits(child));
    if owner.meta.is_deleting() {
        return Ok(Some(kept));
    }
    let namespace = &owner.key.namespace;
    let mut orphans: Vec<&Object> = match C::RESOURCE.is::<Pod>() {
        true => context.index.uncontrolled_pods(namespace).collect(),
        false => context
            .cluster
            .all::<C>(Some(namespace))
            .map(|it| &**it)
            .filter(|it| it.meta.controller().is_none())
            .collect(),
    };
    orphans.retain(|orphan| !orphan.meta.is_deleting() && fits(orphan));
    strays.retain(|stray| !stray.meta.is_deleting());
    for orphan in &orphans {
        let others = orphan.meta.owners.iter().filter(|other| other.uid != owner.meta.uid).cloned();
        plan.confirm().act(set_owners(orphan, others.chain([owner.as_controller()])));
    }
    for stray in &strays {
        plan.act(disown(stray, &owner.meta.uid));
    }
    Ok((orphans.is_empty() && strays.is_empty()).then_some(kept))
}

/// [`adopt`] for pods.
pub fn adopt_pods<'a, K: Selects>(
    owner: &'a Object,
    context: &Context<'a>,
    plan: &mut Plan,
    eligible: impl Fn(&Object) -> bool,
) -> PlanResult<Option<Vec<SeenPod<'a>>>> {
    adopt::<K, Pod>(owner, context, plan, eligible)?.map(|pods| pods.into_iter().map(SeenPod::of).collect()).transpose()
}

pub fn set_owners(object: &Object, owners: impl IntoIterator<Item = Owner>) -> Action {
    Action::patch(object, json!({"metadata": {"ownerReferences": Vec::from_iter(owners)}}))
}

/// Removes the owner with this UID.
pub fn disown(object: &Object, owner: &str) -> Action {
    set_owners(object, object.meta.owners.iter().filter(|other| other.uid != owner).cloned())
}
