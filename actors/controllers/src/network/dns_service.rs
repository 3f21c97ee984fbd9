//! The `kube-dns` Service, by whose name and address other software finds cluster DNS.
//!
//! The API gives it that address. It needs no endpoints, since each node answers there itself.

use k8s_openapi::api::core::v1::{Namespace, Node, Service};
use serde_json::json;
use troupe_model::network::dns_service;
use troupe_model::{Action, Delta, Key, Snapshot, Typed};

use crate::framework::{Context, Controller, Plan, PlanResult, Watch};

pub const CONTROLLER: Controller = Controller::of_keys(
    "dns-service-controller",
    &[Watch::on::<Service>(if_missing), Watch::on::<Namespace>(if_missing), Watch::on::<Node>(if_missing)],
    decide,
);

fn if_missing(_: &Delta, cluster: &Snapshot) -> Vec<Key> {
    Some(dns_service()).filter(|key| cluster.get(key).is_none()).into_iter().collect()
}

/// A cluster without a node has no DNS to offer.
fn decide(key: &Key, context: &Context, plan: &mut Plan) -> PlanResult {
    let has_place = context.find::<Namespace>("", &key.namespace)?.is_some();
    if has_place && context.cluster.count(&Node::RESOURCE) > 0 && context.get(key)?.is_none() {
        let port = |name, protocol| json!({"name": name, "port": 53, "protocol": protocol});
        let service = json!({
            "metadata": {"labels": {"k8s-app": key.name}},
            "spec": {"ports": [port("dns", "UDP"), port("dns-tcp", "TCP")]},
        });
        plan.act(Action::create(key.clone(), service));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::check::*;

    #[test]
    #[rustfmt::skip]
    fn a_cluster_with_a_node_has_the_service() {
        let system = || object("Namespace", "kube-system", json!({}));
        let own = object("Service", "kube-dns", json!({"metadata": {"namespace": "kube-system"}}));
        check(&CONTROLLER, [
            ("missing", vec![system(), node("a", "True")], &["create services/kube-dns k8s-app=kube-dns ports.0.port=53 ports.1.protocol=TCP"]),
            ("someone's own", vec![system(), node("a", "True"), own], &[]),
            ("no node", vec![system()], &[]),
        ]);
    }
}
