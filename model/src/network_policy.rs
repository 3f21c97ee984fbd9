//! What NetworkPolicies mean. The proxy compiles them, the kubelet waits for that, and `troupe why` explains them.

use std::fmt;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::pod::Pod;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use serde_json::{Value, json};
use smol_str::SmolStr;

use crate::meta::Labels;
use crate::{Json, Key, Object, Revision, Selector, Snapshot, pod};

/// Where the built-in DNS and Ingress would run if they were pods, and so where policies look for them.
pub const SYSTEM_NAMESPACE: &str = "kube-system";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    /// From its name in an object, where TCP is the default.
    pub fn named(name: &str) -> Self {
        match name {
            "UDP" => Self::Udp,
            "SCTP" => Self::Sctp,
            _ => Self::Tcp,
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Sctp => "sctp",
        })
    }
}

/// Of a connection, as the pod that a policy selects sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    Ingress,
    Egress,
}

impl fmt::Display for Direction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if *self == Self::Ingress { "ingress" } else { "egress" })
    }
}

/// A pod as policies see it.
#[derive(Clone, Debug)]
pub struct Party {
    pub pod: Arc<Object>,
    /// `None` for a built-in service, which no `ipBlock` stands for.
    pub address: Option<Ipv4Addr>,
    namespace_labels: Labels,
}

/// The address of a pod that has one of its own: not the node's, nor one that it has given back.
pub fn address_of(object: &Object) -> Option<Ipv4Addr> {
    let pod: &Pod = object.decoded().ok()?;
    if pod.spec.as_ref()?.host_network == Some(true) || pod::is_finished(pod) {
        return None;
    }
    pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
}

impl Party {
    pub fn new(pod: Arc<Object>, cluster: &Snapshot) -> Self {
        let namespace = cluster.find::<Namespace>("", &pod.key.namespace);
        let namespace_labels = namespace.map(|it| it.meta.labels.clone()).unwrap_or_default();
        Self { address: address_of(&pod), pod, namespace_labels }
    }

    /// Cluster DNS, with the label and the ports that CoreDNS usually has.
    pub fn dns(address: Ipv4Addr, cluster: &Snapshot) -> Self {
        let port = |name, protocol| json!({"name": name, "containerPort": 53, "protocol": protocol});
        let ports = json!([port("dns", "UDP"), port("dns-tcp", "TCP")]);
        Self { address: Some(address), ..Self::built_in("kube-dns", ports, cluster) }
    }

    /// The built-in Ingress controller, as the client of its backends.
    pub fn ingress(cluster: &Snapshot) -> Self {
        Self::built_in("troupe-ingress", json!([]), cluster)
    }

    fn built_in(name: &str, ports: Value, cluster: &Snapshot) -> Self {
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"uid": name, "labels": {"k8s-app": name}},
            "spec": {"containers": [{"name": name, "ports": ports}]},
        });
        let pod = Object::new(Key::of::<Pod>(SYSTEM_NAMESPACE, name), Revision::default(), Object::encode(&pod));
        Self::new(pod.into(), cluster)
    }

    /// The number of the port that it calls `name`.
    pub fn port(&self, name: &str, protocol: Protocol) -> Option<u16> {
        let spec = self.pod.decoded::<Pod>().ok()?.spec.as_ref()?;
        let mut ports = pod::containers(spec).flat_map(|container| container.ports.iter().flatten());
        let port = ports.find(|port| {
            port.name.as_deref() == Some(name) && Protocol::named(port.protocol.as_deref().unwrap_or("")) == protocol
        });
        port?.container_port.try_into().ok()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Namespaces {
    Named(SmolStr),
    Selected(Selector),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodGroup {
    pub namespaces: Namespaces,
    pods: Selector,
}

impl PodGroup {
    pub fn has(&self, Party { pod, namespace_labels, .. }: &Party) -> bool {
        let is_in_namespace = match &self.namespaces {
            Namespaces::Named(name) => pod.key.namespace == *name,
            Namespaces::Selected(selector) => selector.matches(namespace_labels),
        };
        is_in_namespace && self.pods.matches(&pod.meta.labels)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Peer {
    Anyone,
    Pods(PodGroup),
    /// An `ipBlock` that is not IPv4 has no `cidr`, and admits nobody.
    Block {
        cidr: Option<Ipv4Net>,
        except: Vec<Ipv4Net>,
    },
}

impl Peer {
    fn read(namespace: &SmolStr, peer: &Value) -> Self {
        let block = &peer["ipBlock"];
        if block.is_object() {
            let parse = |text: &str| text.parse::<Ipv4Net>().ok().map(|cidr| cidr.trunc());
            let except: Option<_> = block["except"].texts().map(parse).collect();
            // An exception that cannot be read must not widen the block.
            let cidr = parse(block["cidr"].text()).filter(|_| except.is_some());
            return Self::Block { cidr, except: except.unwrap_or_default() };
        }
        let namespaces = match &peer["namespaceSelector"] {
            Value::Null => Namespaces::Named(namespace.clone()),
            selector => Namespaces::Selected(Selector::from_json(selector)),
        };
        Self::Pods(PodGroup { namespaces, pods: Selector::from_json(&peer["podSelector"]) })
    }

    fn has(&self, other: Endpoint) -> bool {
        match self {
            Self::Anyone => true,
            Self::Pods(group) => other.party().is_some_and(|party| group.has(party)),
            Self::Block { cidr, except } => other.address().is_some_and(|address| {
                cidr.is_some_and(|cidr| cidr.contains(&address)) && !except.iter().any(|it| it.contains(&address))
            }),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ports {
    Numbered(RangeInclusive<u16>),
    /// The pod that is called gives the number.
    Named(SmolStr),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub peers: Vec<Peer>,
    /// With none, it allows every protocol and port.
    pub ports: Vec<(Protocol, Ports)>,
}

impl Rule {
    fn read(namespace: &SmolStr, peers: &Value, ports: &Value) -> Self {
        let number = |port: &Value| u16::try_from(port.as_u64()?).ok();
        let ports = ports.items().iter().map(|entry| {
            let first = number(&entry["port"]);
            let ports = match entry["port"].as_str() {
                Some(name) => Ports::Named(name.into()),
                None => Ports::Numbered(first.unwrap_or(0)..=number(&entry["endPort"]).or(first).unwrap_or(u16::MAX)),
            };
            (Protocol::named(entry["protocol"].text()), ports)
        });
        let peers = match peers.items() {
            [] => vec![Peer::Anyone],
            peers => peers.iter().map(|peer| Peer::read(namespace, peer)).collect(),
        };
        Self { peers, ports: ports.collect() }
    }

    fn allows(&self, direction: Direction, connection: Connection) -> bool {
        let Connection { from, to, protocol, port } = connection;
        let is_port = |ports: &Ports| match ports {
            Ports::Numbered(numbers) => numbers.contains(&port),
            Ports::Named(name) => to.party().and_then(|party| party.port(name, protocol)) == Some(port),
        };
        let other = if direction == Direction::Ingress { from } else { to };
        self.peers.iter().any(|peer| peer.has(other))
            && (self.ports.is_empty() || self.ports.iter().any(|(own, ports)| *own == protocol && is_port(ports)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub key: Key,
    selector: Selector,
    ingress: Option<Vec<Rule>>,
    egress: Option<Vec<Rule>>,
}

impl Policy {
    pub fn read(object: &Object) -> Self {
        let spec = object.field(&["spec"]);
        let rules = |policy_type: &str, rules: &Value, peers: fn(&Value) -> &Value| {
            let read = |rule| Rule::read(&object.key.namespace, peers(rule), &rule["ports"]);
            spec["policyTypes"].texts().any(|it| it == policy_type).then(|| rules.items().iter().map(read).collect())
        };
        Self {
            key: object.key.clone(),
            selector: Selector::from_json(&spec["podSelector"]),
            ingress: rules("Ingress", &spec["ingress"], |rule| &rule["from"]),
            egress: rules("Egress", &spec["egress"], |rule| &rule["to"]),
        }
    }

    /// The policies of one namespace.
    pub fn all(cluster: &Snapshot, namespace: &str) -> Vec<Self> {
        cluster.all::<NetworkPolicy>(Some(namespace)).map(|object| Self::read(object)).collect()
    }

    pub fn selects(&self, pod: &Object) -> bool {
        pod.key.namespace == self.key.namespace && self.selector.matches(&pod.meta.labels)
    }

    /// `None` if it leaves that direction alone.
    pub fn rules(&self, direction: Direction) -> Option<&[Rule]> {
        if direction == Direction::Ingress { self.ingress.as_deref() } else { self.egress.as_deref() }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Endpoint<'a> {
    Pod(&'a Party),
    /// A node, or a machine outside the cluster.
    Host(Ipv4Addr),
}

impl<'a> Endpoint<'a> {
    fn party(self) -> Option<&'a Party> {
        if let Self::Pod(party) = self { Some(party) } else { None }
    }

    fn address(self) -> Option<Ipv4Addr> {
        match self {
            Self::Pod(party) => party.address,
            Self::Host(address) => Some(address),
        }
    }
}

/// After any Service's translation.
#[derive(Clone, Copy, Debug)]
pub struct Connection<'a> {
    pub from: Endpoint<'a>,
    pub to: Endpoint<'a>,
    pub protocol: Protocol,
    pub port: u16,
}

/// What the policies at one end of a connection say of it.
#[derive(Clone, Debug, PartialEq)]
pub enum Ruling {
    /// No policy selects that end in that direction.
    NotIsolated,
    /// By the rule at this index of this policy.
    Allowed(Key, usize),
    /// These select it, and none has a rule for the connection.
    Denied(Vec<Key>),
}

impl Ruling {
    pub fn allows(&self) -> bool {
        !matches!(self, Self::Denied(_))
    }
}

impl Connection<'_> {
    /// The ruling at the caller's end for `Egress`, and at the other for `Ingress`.
    pub fn ruling<'a>(self, direction: Direction, policies: impl IntoIterator<Item = &'a Policy>) -> Ruling {
        let own = if direction == Direction::Ingress { self.to } else { self.from };
        let is_to_itself = self.from.address() == self.to.address();
        let Some(own) = own.party().filter(|_| !is_to_itself) else { return Ruling::NotIsolated };
        let mut isolating = Vec::new();
        for policy in policies.into_iter().filter(|policy| policy.selects(&own.pod)) {
            let Some(rules) = policy.rules(direction) else { continue };
            if let Some(index) = rules.iter().position(|rule| rule.allows(direction, self)) {
                return Ruling::Allowed(policy.key.clone(), index);
            }
            isolating.push(policy.key.clone());
        }
        if isolating.is_empty() { Ruling::NotIsolated } else { Ruling::Denied(isolating) }
    }
}

/// In the file in which a node's proxy lists the pods whose policies are in the kernel, the line for one.
pub fn enforced_line(pod: &Key, address: impl fmt::Display) -> String {
    format!("{address} {}/{}", pod.namespace, pod.name)
}
