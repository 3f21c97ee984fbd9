//! Gives every namespace a ServiceAccount named `default`.

use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use serde_json::json;
use troupe_model::{Action, Key, Object};

use crate::framework::{Context, Controller, Plan, PlanResult, Watch, wake};

const NAME: &str = "default";

pub const CONTROLLER: Controller = Controller::of_objects(
    "service-account-controller",
    &[Watch::on::<Namespace>(wake::itself), Watch::on::<ServiceAccount>(|delta, _| wake::namespace_of(delta, NAME))],
    decide,
);

fn decide(namespace: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let account = Key::of::<ServiceAccount>(&namespace.key.name, NAME);
    if !namespace.meta.is_deleting() && context.get(&account)?.is_none() {
        plan.act(Action::create(account, json!({})));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::check::*;

    #[test]
    #[rustfmt::skip]
    fn an_open_namespace_has_the_account() {
        let namespace = object("Namespace", "default", json!({}));
        check(&CONTROLLER, [
            ("missing", vec![namespace.clone()], &["create serviceaccounts/default"]),
            ("there", vec![namespace.clone(), object("ServiceAccount", "default", json!({}))], &[]),
            ("closing", vec![namespace.deleting()], &[]),
        ]);
    }
}
