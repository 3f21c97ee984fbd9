//! Deletes the objects of a CustomResourceDefinition that is being deleted, and then lets it go.

use troupe_model::kinds::{self, CRDS};
use troupe_model::meta::CRD_FINALIZER;
use troupe_model::{Action, Delta, Key, Object, Resource, Snapshot, time};

use crate::framework::MAX_DELETIONS;
use crate::framework::{Context, Controller, Plan, PlanResult, Watch};

/// How long a CRD stays for the garbage collector, which can tell that an owner is gone only by its kind.
const TIMEOUT_SECONDS: i64 = 60;

pub const CONTROLLER: Controller = Controller::of_objects("crd-finalizer", &[Watch::on_everything(wakes)], decide);

fn wakes(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let key = match &delta.key.resource {
        resource if *resource == CRDS => delta.key.clone(),
        custom if custom.group.contains('.') => CRDS.key("", &custom.to_string()),
        _ => return Vec::new(),
    };
    cluster.get(&key).is_some_and(|crd| crd.meta.is_deleting()).then_some(key).into_iter().collect()
}

fn decide(crd: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let deleted = crd.meta.deleted.filter(|_| crd.meta.has_finalizer(CRD_FINALIZER));
    let (Some(deleted), Some((plural, group))) = (deleted, crd.key.name.split_once('.')) else { return Ok(()) };
    let resource = Resource::new(group, plural);
    // A CRD that takes the name of a built-in resource is never served, and those objects are not its own.
    if context.cluster.count(&resource) > 0 && troupe_kinds::declaration_of(&resource).is_none() {
        for object in
            context.cluster.list(&resource, None).filter(|object| !object.meta.is_deleting()).take(MAX_DELETIONS)
        {
            plan.delete(object);
        }
        return Ok(());
    }
    let kind = crd.field(&["spec", "names", "kind"]);
    let everything = context.cluster.resources().flat_map(|resource| context.cluster.list(resource, None));
    let mut owners = everything.filter(|object| !object.meta.is_deleting()).flat_map(|object| &object.meta.owners);
    if context.now < time::after(deleted, TIMEOUT_SECONDS)
        && owners.any(|owner| kind == *owner.kind && kinds::group_of(&owner.api_version) == group)
    {
        plan.wake_at(time::after(context.now, 1));
    } else {
        plan.act(Action::remove_finalizer(crd, CRD_FINALIZER));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::framework::check::*;

    #[test]
    #[rustfmt::skip]
    fn a_crd_outlasts_its_objects() {
        let names = json!({"spec": {"scope": "Namespaced", "names": {"kind": "Goose"}}});
        let geese = object("CustomResourceDefinition", "geese.farm.test", names).held_by(CRD_FINALIZER);
        let goose = json!({"apiVersion": "farm.test/v1", "kind": "Goose", "metadata": {"name": "g"}});
        let egg = pod("egg").with(json!({"metadata": {"ownerReferences": [{"apiVersion": "farm.test/v1", "kind": "Goose"}]}}));
        check(&CONTROLLER, [
            ("in use", vec![geese.clone(), goose.clone()], &[]),
            ("objects go", vec![geese.clone().deleting(), goose.clone()], &["delete geese/g"]),
            ("and are waited for", vec![geese.clone().deleting(), goose.deleting()], &[]),
            ("as are their dependents", vec![geese.clone().deleting(), egg], &["wake 1s"]),
            ("then it goes", vec![geese.deleting()], &["patch finalizers=[]"]),
        ]);
    }
}
