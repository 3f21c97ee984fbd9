//! Publishes the cluster's CA in every namespace, for pods to verify the API with.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use serde_json::json;
use troupe_model::json::merge_difference;
use troupe_model::pki::PublicKeys;
use troupe_model::{Action, Key, Object};

use crate::framework::{Context, Controller, Plan, PlanResult, Watch, wake};

const NAME: &str = "kube-root-ca.crt";
const DESCRIPTION: &str = "The certificate authority that verifies this cluster's API at kubernetes.default.svc.";

pub const CONTROLLER: Controller = Controller::of_objects(
    "root-ca-cert-publisher",
    &[
        Watch::on::<Namespace>(wake::itself),
        Watch::on::<ConfigMap>(|delta, cluster| match PublicKeys::is_at(&delta.key) {
            true => wake::every::<Namespace>(cluster, None),
            false => wake::namespace_of(delta, NAME),
        }),
    ],
    decide,
);

fn decide(namespace: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let key = Key::of::<ConfigMap>(&namespace.key.name, NAME);
    let Some(PublicKeys { ca, .. }) = PublicKeys::of(context.cluster) else { return Ok(()) };
    let data = json!({"ca.crt": ca});
    match context.get(&key)? {
        _ if namespace.meta.is_deleting() => {}
        None => {
            let metadata = json!({"annotations": {"kubernetes.io/description": DESCRIPTION}});
            plan.act(Action::create(key, json!({"metadata": metadata, "data": data})));
        }
        Some(published) => {
            if let Some(data) = merge_difference(&published.field(&["data"]), &data) {
                plan.act(Action::patch(published, json!({"data": data})));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::check::*;

    #[test]
    #[rustfmt::skip]
    fn the_ca_is_published_and_mended() {
        let namespace = || object("Namespace", "default", json!({}));
        let published = |data| object("ConfigMap", NAME, json!({"data": data}));
        check_after(&CONTROLLER, &super::super::with_keys(), [
            ("missing", vec![namespace()], &["create configmaps/kube-root-ca.crt data.ca.crt=PEM"]),
            ("right", vec![namespace(), published(json!({"ca.crt": "PEM"}))], &[]),
            ("edited", vec![namespace(), published(json!({"ca.crt": "x", "more": "y"}))], &["patch ca.crt=PEM more=null"]),
        ]);
    }
}
