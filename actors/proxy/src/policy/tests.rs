//! The compiled rules against a plain reading of the policies: in a model of nftables, and with real packets.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};
use tokio::net::UdpSocket;
use tokio::sync::Mutex;
use troupe_model::network::{mac_of, port_of};
use troupe_model::network_policy::{Connection, Direction, Endpoint, Party, Policy, Protocol};
use troupe_model::{Json, Snapshot};

use super::PolicyTable;
use crate::Forwarder;
use crate::testing::{Machine, Scenario, settings};

/// The first four pods are on the node `here`.
const PODS: u8 = 6;
const OUTSIDE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const PORTS: [u16; 3] = [80, 81, 90];

fn address(pod: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 244, pod / 4, 2 + pod)
}

fn is_local(address: Ipv4Addr) -> bool {
    address.octets()[..3] == [10, 244, 0]
}

fn pick<T: Clone + std::fmt::Debug + 'static>(choices: impl Into<Vec<T>>) -> impl Strategy<Value = T> {
    prop::sample::select(choices.into())
}

fn labels() -> impl Strategy<Value = Value> {
    pick([json!({}), json!({"app": "a"}), json!({"app": "b"}), json!({"app": "a", "tier": "x"})])
}

fn selector() -> impl Strategy<Value = Value> {
    let not_a = json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["a"]}]});
    prop_oneof![3 => labels().prop_map(|labels| json!({"matchLabels": labels})), 1 => Just(not_a)]
}

fn rule(peers: &'static str) -> impl Strategy<Value = Value> {
    let cidr = || {
        pick(["0.0.0.0/0", "10.244.0.0/24", "10.244.0.2/31", "10.244.0.3/32", "10.244.1.0/24", "192.0.2.0/24", "::/0"])
    };
    let block = (cidr(), prop::collection::vec(cidr(), 0..3)).prop_map(|(cidr, except)| {
        let whole: ipnet::IpNet = cidr.parse().unwrap();
        let within = |part: &&str| *part != cidr && whole.contains(&part.parse::<ipnet::IpNet>().unwrap());
        json!({"ipBlock": {"cidr": cidr, "except": except.into_iter().filter(within).collect::<Vec<_>>()}})
    });
    let peer = prop_oneof![
        selector().prop_map(|pods| json!({"podSelector": pods})),
        selector().prop_map(|namespaces| json!({"namespaceSelector": namespaces})),
        (selector(), selector()).prop_map(|(a, b)| json!({"namespaceSelector": a, "podSelector": b})),
        block,
    ];
    let number = pick([json!({}), json!({"port": 80}), json!({"port": 80, "endPort": 85}), json!({"port": "web"})]);
    let port = (number, pick(["UDP", "UDP", "TCP", "SCTP"])).prop_map(|(mut port, protocol)| {
        port.set("protocol", protocol);
        port
    });
    (prop::collection::vec(peer, 0..3), prop::collection::vec(port, 0..3))
        .prop_map(move |(listed, ports)| json!({peers: listed, "ports": ports}))
}

fn pod(number: u8) -> impl Strategy<Value = Value> {
    (labels(), pick(PORTS), pick(["TCP", "UDP"])).prop_map(move |(labels, port, protocol)| {
        let ports = json!([{"name": "web", "containerPort": port, "protocol": protocol}]);
        let uid = format!("{number}-{port}-{protocol}");
        json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": number.to_string(), "namespace": (number % 2).to_string(), "labels": labels, "uid": uid},
            "spec": {"nodeName": if number < 4 { "here" } else { "there" }, "containers": [{"name": "c", "ports": ports}]},
            "status": {"podIP": address(number)},
        })
    })
}

fn policy() -> impl Strategy<Value = Value> {
    let types = pick([json!(["Ingress"]), json!(["Egress"]), json!(["Ingress", "Egress"])]);
    let rules = (prop::collection::vec(rule("from"), 0..3), prop::collection::vec(rule("to"), 0..3));
    (0..2u8, 0..2u8, selector(), types, rules).prop_map(|(namespace, name, pods, types, (ingress, egress))| {
        json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
            "metadata": {"name": name.to_string(), "namespace": namespace.to_string()},
            "spec": {"podSelector": pods, "policyTypes": types, "ingress": ingress, "egress": egress},
        })
    })
}

/// Batches of objects, each to be written or deleted.
fn story() -> impl Strategy<Value = Vec<Vec<(Value, bool)>>> {
    let namespace = (0..2u8, labels()).prop_map(|(name, labels)| {
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name.to_string(), "labels": labels}})
    });
    let change =
        (prop_oneof![3 => policy(), 2 => (0..PODS).prop_flat_map(pod), 1 => namespace], prop::bool::weighted(0.8));
    let first: Vec<_> = (0..PODS).map(|number| (pod(number), Just(true))).collect();
    (first, prop::collection::vec(prop::collection::vec(change, 1..4), 4..10))
        .prop_map(|(first, rest)| [vec![first], rest].concat())
}

fn play(scenario: &mut Scenario, batch: Vec<(Value, bool)>) {
    for (object, exists) in batch {
        if exists { scenario.put([object]) } else { scenario.delete([object]) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Packet {
    from: Ipv4Addr,
    to: Ipv4Addr,
    protocol: Protocol,
    port: u16,
}

/// Whether the node `here` should let it pass: it judges only for its own pods.
fn is_allowed(cluster: &Snapshot, packet: Packet) -> bool {
    let parties: Vec<_> = cluster.all::<Pod>(None).map(|pod| Party::new(pod.clone(), cluster)).collect();
    let policies: Vec<_> = cluster.all::<NetworkPolicy>(None).map(|policy| Policy::read(policy)).collect();
    let at =
        |address| parties.iter().find(|it| it.address == Some(address)).map_or(Endpoint::Host(address), Endpoint::Pod);
    let connection =
        Connection { from: at(packet.from), to: at(packet.to), protocol: packet.protocol, port: packet.port };
    let ends = [(packet.from, Direction::Egress), (packet.to, Direction::Ingress)];
    ends.into_iter().all(|(own, direction)| !is_local(own) || connection.ruling(direction, &policies).allows())
}

fn packets(protocols: &[Protocol]) -> Vec<Packet> {
    let ends = || (0..PODS).map(address).chain([OUTSIDE]);
    let pairs = ends().flat_map(|from| ends().map(move |to| (from, to)));
    let pairs = pairs.filter(|(from, to)| from != to && (is_local(*from) || is_local(*to)));
    let each =
        |(from, to)| protocols.iter().flat_map(move |&protocol| PORTS.map(|port| Packet { from, to, protocol, port }));
    pairs.flat_map(each).collect()
}

/// Takes the commands that the table gives, and is as strict about them as the kernel.
#[derive(Debug, Default, PartialEq)]
struct ModelKernel {
    chains: BTreeMap<String, Vec<String>>,
    sets: BTreeMap<String, BTreeMap<String, String>>,
}

impl ModelKernel {
    fn new() -> Self {
        let sets = ["ingress-pods", "egress-pods", "gateways"].map(|name| (name.to_owned(), BTreeMap::new()));
        Self { sets: sets.into(), ..Self::default() }
    }

    fn apply(&mut self, script: &str) {
        for line in script.lines() {
            let words: Vec<_> = line.splitn(6, ' ').collect();
            let name = words[4];
            let rest = words.get(5).unwrap_or(&"").trim_matches(['{', '}', ' ']);
            let (key, value) = rest.split_once(" : ").unwrap_or((rest, ""));
            let is_sound = match (words[0], words[1]) {
                ("add", "set") => self.sets.insert(name.into(), BTreeMap::new()).is_none(),
                ("delete", "set") => self.sets.remove(name).is_some(),
                ("add", "chain") => self.chains.entry(name.into()).or_default().is_empty(),
                ("flush", "chain") => self.chains.insert(name.into(), Vec::new()).is_some(),
                ("delete", "chain") => self.chains.remove(name).is_some(),
                ("add", "rule") => self.chains.get_mut(name).map(|rules| rules.push(rest.into())).is_some(),
                ("add", "element") => self.sets.get_mut(name).unwrap().insert(key.into(), value.into()).is_none(),
                ("delete", "element") => self.sets.get_mut(name).unwrap().remove(key).is_some(),
                _ => false,
            };
            assert!(is_sound, "{line}");
        }
    }

    fn passes(&self, packet: Packet) -> bool {
        [("egress-pods", packet.from), ("ingress-pods", packet.to)].into_iter().all(|(map, own)| {
            self.sets[map].get(&own.to_string()).is_none_or(|verdict| self.run(verdict, packet).unwrap())
        })
    }

    /// The verdict of a rule, or `None` if it gives none.
    fn run(&self, rule: &str, packet: Packet) -> Option<bool> {
        let words: Vec<_> = rule.split_whitespace().collect();
        let mut words = &words[..];
        let end = |name: &str| if name == "saddr" { packet.from } else { packet.to };
        let is_in = |set: &str, key: String| self.sets[&set[1..]].contains_key(&key);
        loop {
            let (holds, length) = match *words {
                ["accept"] => return Some(true),
                ["drop"] => return Some(false),
                ["jump" | "goto", chain] => return self.chains[chain].iter().find_map(|rule| self.run(rule, packet)),
                ["ip", "daddr", ".", "th", "dport", set, ..] => {
                    (is_in(set, format!("{} . {}", packet.to, packet.port)), 6)
                }
                ["ip", name, ">=", bound, ..] => (end(name) >= bound.parse::<Ipv4Addr>().unwrap(), 4),
                ["ip", name, "<=", bound, ..] => (end(name) <= bound.parse::<Ipv4Addr>().unwrap(), 4),
                ["ip", name, set, ..] if set.starts_with('@') => (is_in(set, end(name).to_string()), 3),
                ["ip", name, address, ..] => (end(name).to_string() == address, 3),
                ["meta", "mark", "&", _, "==", "0", ..] => (true, 6),
                ["meta", "l4proto", protocol, ..] => (packet.protocol.to_string() == protocol, 3),
                ["th", "dport", ">=", bound, ..] => (packet.port >= bound.parse::<u16>().unwrap(), 4),
                ["th", "dport", "<=", bound, ..] => (packet.port <= bound.parse::<u16>().unwrap(), 4),
                _ => panic!("the model cannot read {rule:?}"),
            };
            words = holds.then_some(&words[length..])?;
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
    })]

    #[test]
    fn after_any_changes_the_rules_say_what_the_policies_say(story in story()) {
        let settings = settings("here", "192.0.2.2");
        let mut scenario = Scenario::default();
        let mut table = PolicyTable::default();
        let mut kernel = ModelKernel::new();
        for batch in story {
            play(&mut scenario, batch);
            kernel.apply(&table.advance(&scenario.catalog, &settings));
            for packet in packets(&[Protocol::Tcp, Protocol::Udp, Protocol::Sctp]) {
                prop_assert_eq!(kernel.passes(packet), is_allowed(&scenario.cluster, packet), "{:?}", packet);
            }
        }
        kernel.apply(&table.advance(&Scenario::default().catalog, &settings));
        prop_assert_eq!(kernel, ModelKernel::new());
    }
}

/// The node `here` with its pods, and a machine that stands for all the others.
struct Site {
    node: Machine,
    machines: Vec<(Vec<Ipv4Addr>, Machine)>,
    forwarder: Arc<Mutex<Forwarder>>,
}

impl Site {
    fn new() -> Self {
        let outside = Machine::new();
        outside.add_bridge("lan", "192.0.2.1");
        outside.ip("route add default via 192.0.2.2");
        let remote: Vec<_> = (4..PODS).map(address).collect();
        remote.iter().for_each(|address| outside.ip(&format!("address add {address}/32 dev lo")));
        let node = outside.plug("lan", "192.0.2.2");
        node.add_bridge("troupe0", "10.244.0.1");
        let plug = |address: Ipv4Addr| {
            let pod = node.attach(&port_of(address), &address.to_string(), "10.244.0.1");
            pod.ip(&format!("link set eth0 address {}", mac_of(address).map(|byte| format!("{byte:02x}")).join(":")));
            node.ip(&format!("link set {} master troupe0", port_of(address)));
            (vec![address], pod)
        };
        let mut machines: Vec<_> = (0..4).map(address).map(plug).collect();
        machines.push(([remote, vec![OUTSIDE]].concat(), outside));
        for (addresses, machine) in &machines {
            for place in addresses.iter().flat_map(|address| PORTS.map(|port| (*address, port))) {
                machine.run(async move { drop(tokio::spawn(echo(UdpSocket::bind(place).await.unwrap()))) });
            }
        }
        let forwarder = node.run(async { Forwarder::new(settings("here", "192.0.2.2")).unwrap() });
        Self { node, machines, forwarder: Arc::new(forwarder.into()) }
    }

    fn sync(&self, scenario: &Scenario) {
        let forwarder = self.forwarder.clone();
        let catalog = scenario.catalog.clone();
        self.node.run(async move { forwarder.lock().await.sync(&catalog).await }).unwrap();
    }

    /// Sends them all from a machine. It waits for those that are `expected`, and gives the others as long again.
    fn answered(machine: &Machine, packets: Vec<Packet>, expected: BTreeSet<Packet>) -> BTreeSet<Packet> {
        machine.run(async move {
            let sockets = join_all(packets.iter().map(async |packet| {
                let socket = UdpSocket::bind((packet.from, 0)).await.unwrap();
                socket.send_to(b"?", (packet.to, packet.port)).await.unwrap();
                (*packet, socket)
            }));
            let sockets = sockets.await;
            let due = sockets.iter().filter(|(packet, _)| expected.contains(packet));
            let _ = tokio::time::timeout(Duration::from_secs(10), join_all(due.map(|(_, it)| it.peek_sender()))).await;
            tokio::time::sleep(Duration::from_millis(20)).await;
            sockets.iter().filter(|(_, socket)| socket.try_recv(&mut [0]).is_ok()).map(|(packet, _)| *packet).collect()
        })
    }
}

async fn echo(socket: UdpSocket) {
    while let Ok((_, client)) = socket.recv_from(&mut [0]).await {
        let _ = socket.send_to(b"!", client).await;
    }
}

fn own_node() -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "here"}, "spec": {"podCIDR": "10.244.0.0/24"}})
}

#[test]
fn real_packets_pass_as_the_policies_say() {
    let site = Site::new();
    let mut runner = TestRunner::deterministic();
    let mut outcomes = BTreeSet::new();
    for _ in 0..4 {
        let mut scenario = Scenario::of([own_node()]);
        for batch in story().new_tree(&mut runner).unwrap().current() {
            play(&mut scenario, batch);
            site.sync(&scenario);
            // A port that comes round again must not be taken for a connection that was allowed before.
            site.node.run(async { tokio::process::Command::new("conntrack").arg("-F").output().await }).unwrap();
            for (addresses, machine) in &site.machines {
                let own: Vec<_> =
                    packets(&[Protocol::Udp]).into_iter().filter(|it| addresses.contains(&it.from)).collect();
                let expected: BTreeSet<_> =
                    own.iter().copied().filter(|it| is_allowed(&scenario.cluster, *it)).collect();
                outcomes.extend(own.iter().map(|packet| expected.contains(packet)));
                assert_eq!(Site::answered(machine, own, expected.clone()), expected);
            }
        }
    }
    assert_eq!(outcomes, [false, true].into());
}

#[test]
fn a_pod_cannot_send_from_an_address_that_is_not_its_own() {
    let site = Site::new();
    site.sync(&Scenario::of([own_node()]));
    let (_, pod) = &site.machines[0];
    let taken = Ipv4Addr::new(10, 244, 0, 77);
    pod.ip(&format!("address add {taken}/24 dev eth0"));
    let [own, forged] =
        [address(0), taken].map(|from| Packet { from, to: address(1), protocol: Protocol::Udp, port: 80 });
    assert_eq!(Site::answered(pod, vec![forged, own], [own].into()), [own].into());
    site.sync(&Scenario::default());
    assert_eq!(Site::answered(pod, vec![forged], [forged].into()), [forged].into());
}
