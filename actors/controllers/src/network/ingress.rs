//! Publishes where the Ingresses of the built-in class are reached: every node serves them.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use serde_json::json;
use troupe_model::ingress::is_built_in;
use troupe_model::{Action, Delta, Key, Object, Snapshot};

use super::load_balancer::{is_readdressed, node_addresses};
use crate::framework::{Context, Controller, Plan, PlanResult, Watch, wake};

const WATCHES: &[Watch] = &[
    Watch::on::<Ingress>(wake::itself),
    Watch::on::<IngressClass>(|_, cluster| wake::every::<Ingress>(cluster, None)),
    Watch::on::<Node>(readdressed),
];

pub const CONTROLLER: Controller = Controller::of_objects("ingress-controller", WATCHES, decide);

fn readdressed(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    if is_readdressed(delta) { wake::every::<Ingress>(cluster, None) } else { Vec::new() }
}

fn decide(ingress: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    if is_built_in(ingress, context.cluster) {
        // The proxy listens on IPv4 only.
        let addresses = node_addresses(context)?.into_iter().filter(|address| !address.contains(':'));
        let points: Vec<_> = addresses.map(|address| json!({"ip": address})).collect();
        let published = ingress.field(&["status", "loadBalancer", "ingress"]);
        let [before, after] = [published, json!((!points.is_empty()).then_some(points))]
            .map(|points| json!({"loadBalancer": {"ingress": points}}));
        plan.act_if(Action::set_status(ingress, &before, &after));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::check::*;

    #[test]
    #[rustfmt::skip]
    fn only_ingresses_of_the_built_in_class_get_the_addresses_of_the_nodes() {
        let class = object("IngressClass", "troupe", json!({"spec": {"controller": troupe_model::ingress::CONTROLLER}}));
        let of = |class: &str| object("Ingress", "shop", json!({"spec": {"ingressClassName": class}}));
        let a = node("a", "True").status(json!({"addresses": [{"type": "InternalIP", "address": "1.0.0.1"}]}));
        let published = of("troupe").status(json!({"loadBalancer": {"ingress": [{"ip": "1.0.0.1"}]}}));
        check(&CONTROLLER, [
            ("ours", vec![class.clone(), of("troupe"), a.clone()], &["status ingress.0.ip=1.0.0.1 !ingress.1"]),
            ("nothing new", vec![class.clone(), published.clone(), a.clone()], &[]),
            ("no node yet", vec![class.clone(), of("troupe")], &[]),
            ("no node left", vec![class.clone(), published], &["status ingress=null"]),
            ("someone else's", vec![class, of("nginx"), a], &[]),
        ]);
    }
}
