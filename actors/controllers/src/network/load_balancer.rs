//! Publishes where Services of type LoadBalancer are reached from outside.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{LoadBalancerIngress, Node, PortStatus, Service, ServiceSpec};
use k8s_openapi::api::networking::v1::Ingress;
use serde_json::json;
use troupe_model::pod::HostPort;
use troupe_model::pod::Pod;
use troupe_model::ports::{self, Holder};
use troupe_model::{Action, Delta, Event, Key, Object, Snapshot};

use super::backends::family_of;
use crate::framework::{Context, Controller, Plan, PlanResult, Watch, wake};
use crate::nodes;

const EXCLUDED_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// A source of load balancers. It only reads: one for a cloud has an actor that records its balancers in objects.
pub trait Provider {
    /// The `loadBalancerClass` that it serves. `None` stands for Services that name no class.
    const CLASS: Option<&'static str>;
    const NAME: &'static str;
    /// The Services themselves, and whatever else can change an answer.
    const WATCHES: &'static [Watch];

    fn ingress(object: &Object, service: &ServiceSpec, context: &Context) -> PlanResult<Balancer>;
}

/// Where a Service is reached, or why it has no balancer.
pub type Balancer = Result<Vec<LoadBalancerIngress>, String>;

pub const fn controller<P: Provider>() -> Controller {
    Controller::of_objects(P::NAME, P::WATCHES, decide::<P>)
}

fn balanced(service: &Service) -> Option<&ServiceSpec> {
    service.spec.as_ref().filter(|spec| spec.type_.as_deref() == Some("LoadBalancer"))
}

fn decide<P: Provider>(object: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let service: &Service = object.decoded()?;
    let Some(spec) = balanced(service).filter(|spec| spec.load_balancer_class.as_deref() == P::CLASS) else {
        return Ok(());
    };
    let points = P::ingress(object, spec, context)?.unwrap_or_else(|why| {
        plan.notify(Event::warning(object, "SyncLoadBalancerFailed", why));
        Vec::new()
    });
    let [before, after] = [published(service), &points].map(|it| json!({"loadBalancer": {"ingress": it}}));
    if let Some(action) = Action::set_status(object, &before, &after) {
        let step = plan.act(action);
        if !points.is_empty() {
            step.on_success(object, "EnsuredLoadBalancer", "Ensured load balancer");
        }
    }
    Ok(())
}

/// Needs no balancer: every node's proxy forwards what arrives at the node's own address.
pub struct NodeAddresses;

impl Provider for NodeAddresses {
    const CLASS: Option<&'static str> = None;
    const NAME: &'static str = "service-controller";
    const WATCHES: &'static [Watch] = &[
        Watch::on::<Service>(itself_and_rivals),
        Watch::on::<Node>(readdressed),
        Watch::on::<Pod>(host_port_freed),
        Watch::on::<Ingress>(|delta, cluster| if delta.before.is_some() { balancers(cluster) } else { Vec::new() }),
    ];

    fn ingress(object: &Object, service: &ServiceSpec, context: &Context) -> PlanResult<Balancer> {
        for port @ (number, protocol) in ports(service) {
            if let Some(holder) = holder_of(port, object, context)? {
                return Ok(Err(format!("Port {number}/{protocol} of the nodes is taken by {holder}")));
            }
        }
        let asked = service.load_balancer_ip.as_deref().filter(|address| !address.is_empty());
        let mut addresses = node_addresses(context)?;
        addresses.retain(|address| asked.is_none_or(|asked| asked == *address));
        if let Some(asked) = asked.filter(|_| addresses.is_empty()) {
            return Ok(Err(format!("No node has the address {asked}, which spec.loadBalancerIP asks for")));
        }
        let status = |(port, protocol): PortAndProtocol| PortStatus { port, protocol: protocol.into(), error: None };
        let served = |address: &&str| {
            service.ip_families.as_ref().is_none_or(|all| all.iter().any(|it| it == family_of(address)))
        };
        let ingress = addresses.into_iter().filter(served).map(|address| LoadBalancerIngress {
            ip: Some(address.into()),
            ip_mode: Some("VIP".into()),
            ports: Some(ports(service).map(status).collect()),
            ..LoadBalancerIngress::default()
        });
        Ok(Ok(ingress.collect()))
    }
}

type PortAndProtocol<'a> = (i32, &'a str);

fn ports(service: &ServiceSpec) -> impl Iterator<Item = PortAndProtocol<'_>> {
    service.ports.iter().flatten().map(|port| (port.port, port.protocol.as_deref().unwrap_or("TCP")))
}

fn published(service: &Service) -> &[LoadBalancerIngress] {
    service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_deref()).unwrap_or_default()
}

/// The proxies serve a balancer only on the ports in its status, so that no edit of a spec takes a port by itself.
fn is_served_on(service: &Service, (number, protocol): PortAndProtocol) -> bool {
    published(service).iter().any(|point| {
        point.ports.as_ref().is_none_or(|ports| ports.iter().any(|it| it.port == number && it.protocol == protocol))
    })
}

/// Who has `port` before `service`. Of two that want one, whichever is served on it keeps it, or else the older gets it.
fn holder_of(port: PortAndProtocol, service: &Object, context: &Context) -> PlanResult<Option<Holder>> {
    let wanted = HostPort::anywhere(port.0, port.1);
    if let Some(holder) = ports::reserved_for(&wanted, context.cluster) {
        return Ok(Some(holder));
    }
    let is_served = is_served_on(service.decoded()?, port);
    let own_rank = (!is_served, service.meta.created, &service.key);
    for (other, written) in context.all::<Service>(None)? {
        let wants =
            balanced(written).is_some_and(|it| it.load_balancer_class.is_none() && ports(it).any(|it| it == port));
        if wants && (!is_served_on(written, port), other.meta.created, &other.key) < own_rank {
            return Ok(Some(Holder::Balancer));
        }
        if !is_served && other.key != service.key && node_ports(written).contains(&wanted) {
            return Ok(Some(Holder::NodePort));
        }
    }
    if is_served {
        return Ok(None);
    } else if ports::is_for_ingress(&wanted, context.cluster) {
        return Ok(Some(Holder::Ingress));
    }
    let clashes = |held: &HostPort| held.conflicts_with(&wanted) && held.address.is_none_or(|it| !it.is_loopback());
    let mut holders = context.cluster.all::<Pod>(None).filter(|pod| ports::held_by_pod(pod).iter().any(clashes));
    Ok(holders.any(|pod| ports::are_rivals(service, pod)).then_some(Holder::Pod))
}

fn node_ports(service: &Service) -> Vec<HostPort> {
    let held = ports::held_by_service(service).into_iter();
    held.filter_map(|(port, holder)| (holder == Holder::NodePort).then_some(port)).collect()
}

/// Where the nodes are reached from outside.
pub fn node_addresses<'a>(context: &Context<'a>) -> PlanResult<BTreeSet<&'a str>> {
    Ok(context.all::<Node>(None)?.into_iter().flat_map(|(object, node)| offered(object, node)).collect())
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

pub fn is_readdressed(delta: &Delta) -> bool {
    wake::differs(delta, offered)
}

fn readdressed(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    if is_readdressed(delta) { balancers(cluster) } else { Vec::new() }
}

fn host_port_freed(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let [before, after] = [&delta.before, &delta.after].map(|side| {
        let pod = side.as_deref().filter(|pod| !ports::held_by_pod(pod).is_empty())?;
        Some((&pod.meta.uid, &pod.meta.labels))
    });
    if before.is_some() && before != after { balancers(cluster) } else { Vec::new() }
}

/// A Service that changes its ports, or goes, may take a balancer's or free them.
fn itself_and_rivals(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let [before, after] = [&delta.before, &delta.after].map(|side| {
        let service = side.as_ref().and_then(|service| service.decoded().ok());
        let balancer = service.and_then(|service| Some((balanced(service)?, published(service))));
        (balancer, service.map(node_ports).unwrap_or_default())
    });
    if before == after { wake::itself(delta, cluster) } else { balancers(cluster) }
}

fn balancers(cluster: &Snapshot) -> Vec<Key> {
    let services = cluster.all::<Service>(None).filter(|service| service.decoded().ok().and_then(balanced).is_some());
    services.map(|service| service.key.clone()).collect()
}

#[cfg(test)]
mod tests {
    use troupe_model::ingress;

    use super::*;
    use crate::framework::check::*;
    use crate::network::backends::fixtures::service;

    #[test]
    #[rustfmt::skip]
    fn balancers_get_the_addresses_of_the_nodes() {
        let balancer = service().spec(json!({"type": "LoadBalancer"}));
        let at = |name, address: &str| node(name, "True").status(json!({"addresses": [{"type": "InternalIP", "address": address}]}));
        let lost = at("c", "1.0.0.3").spec(json!({"taints": [{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]}));
        let published = |port: i32| json!({"loadBalancer": {"ingress": [{"ip": "1.0.0.1", "ipMode": "VIP", "ports": [{"port": port, "protocol": "TCP"}]}]}});
        let wanting = |port: i32| balancer.clone().spec(json!({"ports": [{"port": port}]}));
        let on = |port: i32| wanting(port).status(published(port));
        let class = object("IngressClass", "troupe", json!({"spec": {"controller": ingress::CONTROLLER}}));
        let site = object("Ingress", "site", json!({"spec": {"ingressClassName": "troupe"}}));
        let asking = |address: &str| wanting(80).spec(json!({"loadBalancerIP": address}));
        let newer = |service: serde_json::Value| service.with(json!({"metadata": {"name": "new", "creationTimestamp": ago(1)}}));
        let api = object("EndpointSlice", "kubernetes", json!({"addressType": "IPv4", "endpoints": [], "ports": [{"port": 6443}]}));
        let mapping = |app: &str, address: &str| pod("holder").labelled("app", app).status(json!({"startTime": ago(60)}))
            .spec(json!({"containers": [{"name": "main", "ports": [{"containerPort": 1, "hostPort": 80, "hostIP": address}]}]}));
        check(&controller::<NodeAddresses>(), [
            ("two ports", vec![on(80), newer(on(81)), at("a", "1.0.0.1")], &[]),
            ("one port", vec![on(80), newer(on(80)), at("a", "1.0.0.1")],
                &["event SyncLoadBalancerFailed 80/TCP another", "status services/new ingress=[] !Ensured"]),
            ("the one being served keeps its port",
                vec![on(80).status(json!({"loadBalancer": null})), newer(on(80)), at("a", "1.0.0.1")], &["event 80/TCP another"]),
            ("the API's port", vec![on(6443), api, at("a", "1.0.0.1")], &["event 6443/TCP API", "status ingress=[]"]),
            ("usable nodes", vec![balancer.clone(), at("a", "1.0.0.1"), at("b", "1.0.0.2").labelled(EXCLUDED_LABEL, ""), lost],
                &["status ingress.0.ip=1.0.0.1 !ingress.1"]),
            ("an older one is edited", vec![wanting(80).status(published(81)), newer(on(80)), at("a", "1.0.0.1")],
                &["event 80/TCP another", "status ingress=[]"]),
            ("the Ingress was first", vec![wanting(80), class.clone(), site.clone(), at("a", "1.0.0.1")], &["event 80/TCP Ingress"]),
            ("the Ingress came later", vec![on(80), class, site, at("a", "1.0.0.1")], &[]),
            ("a pod was first", vec![wanting(80), mapping("other", "0.0.0.0"), at("a", "1.0.0.1")], &["event 80/TCP hostPort"]),
            ("a pod came later", vec![on(80), mapping("other", "0.0.0.0"), at("a", "1.0.0.1")], &[]),
            ("its own pod", vec![wanting(80), mapping("web", "0.0.0.0"), at("a", "1.0.0.1")], &["status ingress.0.ip=1.0.0.1"]),
            ("a pod on the loopback", vec![wanting(80), mapping("other", "127.0.0.1"), at("a", "1.0.0.1")], &["status ingress.0.ip=1.0.0.1"]),
            ("a node port", vec![wanting(30080), newer(service().spec(json!({"ports": [{"port": 1, "nodePort": 30080}]}))), at("a", "1.0.0.1")],
                &["event 30080/TCP node"]),
            ("one node's address", vec![asking("1.0.0.2"), at("a", "1.0.0.1"), at("b", "1.0.0.2")], &["status ingress.0.ip=1.0.0.2 !ingress.1"]),
            ("no node's address", vec![asking("1.0.0.9"), at("a", "1.0.0.1")], &["event SyncLoadBalancerFailed 1.0.0.9,"]),
            ("someone else's class", vec![balancer.spec(json!({"loadBalancerClass": "x"})), at("a", "1.0.0.1")], &[]),
            ("another type", vec![service(), at("a", "1.0.0.1")], &[]),
        ]);
    }
}
