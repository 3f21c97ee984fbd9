//! A controller: which keys a change wakes, and what to do about one key.

use std::hash::{Hash, Hasher};

use k8s_openapi::api::core::v1::Namespace;
use troupe_model::{Delta, Key, Object, Resource, Snapshot, Typed, Undecodable};

use super::{Context, Plan};

/// Planning fails only on an object that cannot be read, which is never taken for one that is absent.
pub type PlanResult<T = ()> = Result<T, Undecodable>;

type WakeFn = fn(&Delta, &Snapshot) -> Vec<Key>;

pub struct Controller {
    /// The author of its changes, and the source of its Events.
    pub name: &'static str,
    /// Whether its plans have a status.
    pub reports: bool,
    watches: &'static [Watch],
    decide: Decide,
}

enum Decide {
    Object(fn(&Object, &Context, &mut Plan) -> PlanResult),
    Key(fn(&Key, &Context, &mut Plan) -> PlanResult),
}

impl Controller {
    /// A controller that has nothing to do for a key without an object.
    pub const fn of_objects(
        name: &'static str,
        watches: &'static [Watch],
        decide: fn(&Object, &Context, &mut Plan) -> PlanResult,
    ) -> Self {
        Self { name, reports: false, watches, decide: Decide::Object(decide) }
    }

    /// A controller whose keys need not name an object that exists.
    pub const fn of_keys(
        name: &'static str,
        watches: &'static [Watch],
        decide: fn(&Key, &Context, &mut Plan) -> PlanResult,
    ) -> Self {
        Self { name, reports: false, watches, decide: Decide::Key(decide) }
    }

    /// Has the controller asked again after its steps, for a status that shows what came of them.
    pub const fn reporting(self) -> Self {
        Self { reports: true, ..self }
    }

    pub fn watches(&self, resource: &Resource) -> bool {
        self.watches.iter().any(|watch| (watch.covers)(resource))
    }

    pub fn wakes(&self, delta: &Delta, cluster: &Snapshot) -> impl Iterator<Item = Key> {
        let watches = self.watches.iter().filter(|watch| (watch.covers)(&delta.key.resource));
        watches.flat_map(move |watch| (watch.wakes)(delta, cluster))
    }

    pub fn plan(&self, key: &Key, context: &Context) -> PlanResult<Plan> {
        let mut plan = Plan::default();
        match self.decide {
            Decide::Key(decide) => decide(key, context, &mut plan)?,
            Decide::Object(decide) => {
                if let Some(object) = context.get(key)? {
                    decide(object, context, &mut plan)?;
                }
            }
        }
        // The API would refuse these, and the rest of the plan may be what the namespace is waiting for.
        if context.cluster.find::<Namespace>("", &key.namespace).is_some_and(|namespace| namespace.meta.is_deleting()) {
            plan.stages.iter_mut().for_each(|steps| steps.retain(|step| !step.creates()));
        }
        Ok(plan)
    }
}

impl PartialEq for Controller {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Controller {}

impl Hash for Controller {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name.hash(hasher);
    }
}

/// Changes that a controller follows, and the keys that each one wakes.
pub struct Watch {
    covers: fn(&Resource) -> bool,
    wakes: WakeFn,
}

impl Watch {
    pub const fn on<K: Typed>(wakes: WakeFn) -> Self {
        Self { covers: Resource::is::<K>, wakes }
    }

    /// For resources that have no Rust type here.
    pub const fn on_any(covers: fn(&Resource) -> bool, wakes: WakeFn) -> Self {
        Self { covers, wakes }
    }

    pub const fn on_everything(wakes: WakeFn) -> Self {
        Self { covers: |_| true, wakes }
    }
}
