//! Publishes where Services of type LoadBalancer are reached from outside.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{LoadBalancerIngress, Node, Service, ServiceSpec};
use serde_json::json;
use troupe_model::{Action, Event, Key, Object, Snapshot};

use super::backends::family_of;
use crate::kit::{Controller, Outcome, Plan, Watch, World, wake};
use crate::nodes;

const EXCLUDED_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// A source of load balancers. It only reads: one for a cloud has an actor that records its balancers in objects.
pub trait Provider {
    /// The `loadBalancerClass` that it serves. `None` stands for Services that name no class.
    const CLASS: Option<&'static str>;
    const NAME: &'static str;
    /// The Services themselves, and whatever else can change an answer.
    const WATCHES: &'static [Watch];

    fn ingress(service: &ServiceSpec, world: &World) -> Outcome<Vec<LoadBalancerIngress>>;
}

pub const fn controller<P: Provider>() -> Controller {
    Controller::of_objects(P::NAME, P::WATCHES, decide::<P>)
}

fn balanced(service: &Service) -> Option<&ServiceSpec> {
    service.spec.as_ref().filter(|spec| spec.type_.as_deref() == Some("LoadBalancer"))
}

fn decide<P: Provider>(object: &Object, world: &World, plan: &mut Plan) -> Outcome {
    let service: &Service = object.decoded()?;
    let Some(spec) = balanced(service).filter(|spec| spec.load_balancer_class.as_deref() == P::CLASS) else {
        return Ok(());
    };
    let published = service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_deref());
    let [before, after] =
        [published.unwrap_or_default(), &P::ingress(spec, world)?].map(|it| json!({"loadBalancer": {"ingress": it}}));
    if let Some(action) = Action::set_status(object, &before, &after) {
        plan.act(action).on_success(object, "EnsuredLoadBalancer", "Ensured load balancer");
    }
    Ok(())
}

/// Needs no balancer: every node's proxy forwards what arrives at the node's own address.
pub struct NodeAddresses;

impl Provider for NodeAddresses {
    const CLASS: Option<&'static str> = None;
    const NAME: &'static str = "service-controller";
    const WATCHES: &'static [Watch] = &[Watch::on::<Service>(wake::itself), Watch::on::<Node>(readdressed)];

    fn ingress(service: &ServiceSpec, world: &World) -> Outcome<Vec<LoadBalancerIngress>> {
        let served = |address: &&str| {
            service.ip_families.as_ref().is_none_or(|all| all.iter().any(|it| it == family_of(address)))
        };
        let nodes = world.all::<Node>(None)?;
        let addresses: BTreeSet<_> =
            nodes.iter().flat_map(|(object, node)| offered(object, node)).filter(served).collect();
        let ingress = addresses.into_iter().map(|address| LoadBalancerIngress {
            ip: Some(address.into()),
            ip_mode: Some("VIP".into()),
            ..LoadBalancerIngress::default()
        });
        Ok(ingress.collect())
    }
}

/// A node's external addresses or, if it has none, its internal ones.
fn offered<'a>(object: &Object, node: &'a Node) -> Vec<&'a str> {
    // Not the Ready condition, which also lapses when it is the control plane that is cut off.
    if object.meta.labels.get(EXCLUDED_LABEL).is_some() || nodes::is_given_up(node) {
        return Vec::new();
    }
    let of_type = |wanted: &str| {
        let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
        addresses.filter(|address| address.type_ == wanted).map(|address| address.address.as_str()).collect::<Vec<_>>()
    };
    Some(of_type("ExternalIP")).filter(|external| !external.is_empty()).unwrap_or_else(|| of_type("InternalIP"))
}

fn readdressed(event: &Event, cluster: &Snapshot) -> Vec<Key> {
    if !wake::differs(event, offered) {
        return Vec::new();
    }
    let services = cluster.all::<Service>(None).filter(|service| service.decoded().ok().and_then(balanced).is_some());
    services.map(|service| service.key.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kit::check::*;
    use crate::network::backends::fixtures::service;

    #[test]
    #[rustfmt::skip]
    fn balancers_get_the_addresses_of_the_nodes() {
        let balancer = service().spec(json!({"type": "LoadBalancer"}));
        let at = |name, address: &str| node(name, "True").status(json!({"addresses": [{"type": "InternalIP", "address": address}]}));
        let lost = at("c", "1.0.0.3").spec(json!({"taints": [{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]}));
        let published = json!({"loadBalancer": {"ingress": [{"ip": "1.0.0.1", "ipMode": "VIP"}]}});
        check(&controller::<NodeAddresses>(), [
            ("usable nodes", vec![balancer.clone(), at("a", "1.0.0.1"), at("b", "1.0.0.2").labelled(EXCLUDED_LABEL, ""), lost],
                &["status ingress.0.ip=1.0.0.1 !ingress.1"]),
            ("nothing new", vec![balancer.clone().status(published), at("a", "1.0.0.1")], &[]),
            ("someone else's class", vec![balancer.spec(json!({"loadBalancerClass": "x"})), at("a", "1.0.0.1")], &[]),
            ("another type", vec![service(), at("a", "1.0.0.1")], &[]),
        ]);
    }
}
