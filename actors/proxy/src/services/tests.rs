//! The choice of backends as tables, and the rules against a real kernel.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use futures::StreamExt;
use proptest::prelude::*;
use serde_json::{Value, json};
use tokio::net::UdpSocket;
use tokio::sync::Mutex;
use troupe_model::Json;

use super::ServiceTable;
use super::frontend::{Locality, frontends};
use crate::Forwarder;
use crate::binary::NFT;
use crate::testing::{Machine, Scenario, endpoint, service, settings};

#[test]
fn backends_are_ready_or_else_draining_and_as_near_as_hints_allow() {
    let with = |last: u8, field: &str, value: Value| json!({"addresses": [format!("10.244.0.{last}")], field: value});
    let draining = |last| with(last, "conditions", json!({"ready": false, "serving": true, "terminating": true}));
    let unready = |last| with(last, "conditions", json!({"ready": false}));
    let zoned = |last, zone: &str| with(last, "hints", json!({"forZones": [{"name": zone}]}));
    let noded =
        |last, node: &str| with(last, "hints", json!({"forZones": [{"name": "a"}], "forNodes": [{"name": node}]}));
    let plain = |last| with(last, "zone", json!("a"));
    let cases = [
        (vec![plain(1), plain(1), draining(2), unready(3)], vec![1]),
        (vec![draining(2), unready(3)], vec![2]),
        (vec![zoned(1, "a"), zoned(2, "b")], vec![1]),
        (vec![zoned(1, "c"), zoned(2, "b")], vec![1, 2]),
        (vec![zoned(1, "a"), plain(2)], vec![1, 2]),
        (vec![noded(1, "there"), noded(2, "here")], vec![2]),
    ];
    for (endpoints, wanted) in cases {
        let scenario = Scenario::of(service("web", json!({"clusterIP": "10.96.0.5"}), endpoints.clone()));
        let found =
            frontends(scenario.catalog.get("default", "web").unwrap(), Locality { node: "here", zone: Some("a") });
        let chosen: Vec<_> = found[0].2.route.backends.iter().map(|it| it.address.ip().octets()[3]).collect();
        assert_eq!(chosen, wanted, "{endpoints:?}");
    }
}

#[test]
fn a_change_to_one_service_sends_only_its_own_elements() {
    let web = |number: u8, last: u8| {
        let endpoints = [endpoint(&format!("10.244.1.{last}"), "there")];
        service(&format!("web-{number}"), json!({"clusterIP": format!("10.96.1.{number}")}), endpoints)
    };
    let mut scenario = Scenario::of((1..50).flat_map(|number| web(number, 1)));
    let mut table = ServiceTable::default();
    let settings = settings("here", "192.0.2.2");
    table.advance(&scenario.catalog, &settings, |_| false);
    scenario.put(web(7, 2));
    scenario.put(web(8, 1));
    assert_eq!(
        table.advance(&scenario.catalog, &settings, |_| false).script,
        "delete element ip troupe address-one-of-1 { 10.96.1.7 . tcp . 80 . 0 }\n\
         add element ip troupe address-one-of-1 { 10.96.1.7 . tcp . 80 . 0 : 10.244.1.2 . 8080 }\n"
    );
}

/// The node `here` at 192.0.2.2, its pods `a` and `b` at 10.244.0.2 and .3, and a machine outside at 192.0.2.1.
struct Site {
    node: Machine,
    pods: [Machine; 2],
    outside: Machine,
    scenario: Scenario,
    forwarder: Arc<Mutex<Forwarder>>,
}

impl Site {
    fn new() -> Self {
        let outside = Machine::new();
        outside.add_bridge("lan", "192.0.2.1");
        outside.ip("route add default via 192.0.2.2");
        let node = outside.plug("lan", "192.0.2.2");
        node.add_bridge("troupe0", "10.244.0.1");
        let pods = ["10.244.0.2", "10.244.0.3"].map(|address| node.plug("troupe0", address));
        pods[0].serve("a");
        pods[1].serve("b");
        outside.serve("outside");
        let forwarder = node.run(async { Forwarder::new(settings("here", "192.0.2.2")).unwrap() });
        Self { node, pods, outside, scenario: Scenario::default(), forwarder: Arc::new(forwarder.into()) }
    }

    fn put(&mut self, objects: Vec<Value>) {
        self.scenario.put(objects);
        self.sync();
    }

    fn sync(&self) {
        let forwarder = self.forwarder.clone();
        let catalog = self.scenario.catalog.clone();
        self.node.run(async move { forwarder.lock().await.sync(&catalog).await }).unwrap();
    }

    fn nft(&self, script: &'static str) {
        self.node.run(NFT.apply(script)).unwrap();
    }

    /// The kernel's rules, sets and maps, one to a line, without what depends on their history.
    fn listing(&self) -> BTreeSet<String> {
        let listed: Value = self.node.run(NFT.query(&["--json", "list", "ruleset"])).unwrap();
        let parts = listed["nftables"].items().iter().flat_map(|part| part.entries()).map(|(kind, part)| {
            let mut part = part.clone();
            part.remove("handle");
            part.items_mut("elem").sort_by_key(Value::to_string);
            format!("{kind} {part}")
        });
        parts.collect()
    }
}

fn pod_a() -> Value {
    endpoint("10.244.0.2", "here")
}

fn pod_b() -> Value {
    endpoint("10.244.0.3", "here")
}

/// A balanced Service with a cluster IP, a node port, an external IP and a balancer's address.
fn exposed(mut spec: Value, endpoints: impl IntoIterator<Item = Value>) -> Vec<Value> {
    spec.set("type", "LoadBalancer");
    spec.set_default("clusterIP", "10.96.0.5");
    spec.set("externalIPs", json!(["198.51.100.1"]));
    spec.set_default("ports", json!([{"name": "web", "port": 80, "targetPort": 8080, "nodePort": 30080}]));
    let mut objects = service("web", spec, endpoints);
    objects[0].set("status", json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.2"}]}}));
    objects
}

const EXTERNAL: [&str; 3] = ["192.0.2.2:30080", "198.51.100.1:80", "192.0.2.2:80"];

#[test]
fn every_frontend_leads_to_the_endpoints_from_everywhere() {
    let mut site = Site::new();
    site.put(exposed(json!({}), [pod_a()]));
    for address in EXTERNAL.into_iter().chain(["10.96.0.5:80"]) {
        assert_eq!(site.pods[1].call(address), "a saw 10.244.0.3", "{address}");
        for masqueraded in [&site.pods[0], &site.node, &site.outside] {
            assert_eq!(masqueraded.call(address), "a saw 10.244.0.1", "{address}");
        }
    }
    assert_eq!(site.pods[0].call("192.0.2.1:8080"), "outside saw 192.0.2.2");
    assert_eq!(site.pods[0].call("10.96.0.5:81"), "connection refused");

    site.put(exposed(json!({}), []));
    for client in [&site.pods[0], &site.node, &site.outside] {
        assert_eq!([client.call("10.96.0.5:80"), client.call(EXTERNAL[0])], ["connection refused"; 2]);
    }
}

#[test]
fn a_node_port_answers_on_the_loopback_which_stays_closed_to_neighbours() {
    let mut site = Site::new();
    site.node.serve("node");
    for (endpoints, answer) in [
        (vec![pod_a()], "a saw 10.244.0.1"),
        (vec![endpoint("192.0.2.1", "there")], "outside saw 192.0.2.2"),
        (vec![endpoint("192.0.2.2", "here")], "node saw 192.0.2.2"),
        (vec![], "connection refused"),
    ] {
        site.put(exposed(json!({}), endpoints));
        assert_eq!(site.node.call("127.0.0.1:30080"), answer);
    }
    // Where the ephemeral ports take in the node ports, a client may have one as its own.
    site.node.run(tokio::fs::write("/proc/sys/net/ipv4/ip_local_port_range", "30080 30080")).unwrap();
    assert_eq!(site.node.call("127.0.0.1:8080"), "node saw 127.0.0.1");
    site.node.run(tokio::fs::write("/proc/sys/net/ipv4/ip_local_port_range", "32768 60999")).unwrap();

    let switch = |link| format!("/proc/sys/net/ipv4/conf/{link}/route_localnet");
    for link in ["all", "eth0", "troupe0"] {
        assert_eq!(site.node.run(tokio::fs::read_to_string(switch(link))).unwrap(), "0\n");
    }
    // As `portmap` leaves it. The datagram to the node's own address shows that the first has had its chance.
    site.node.run(tokio::fs::write(switch("troupe0"), "1")).unwrap();
    let server = site.node.run(UdpSocket::bind("0.0.0.0:7000")).unwrap();
    site.pods[0].run(tokio::fs::write(switch("eth0"), "1")).unwrap();
    site.pods[0].ip("address flush dev lo");
    for address in ["127.0.0.1:7000", "10.244.0.1:7000"] {
        let send = async move { UdpSocket::bind("10.244.0.2:0").await?.send_to(address.as_bytes(), address).await };
        site.pods[0].run(send).unwrap();
    }
    let mut heard = Vec::with_capacity(32);
    assert_eq!(
        site.node.run(async move { server.recv_buf(&mut heard).await.map(|_| heard) }).unwrap(),
        b"10.244.0.1:7000"
    );
}

#[test]
fn local_policies_keep_to_the_node_and_keep_the_clients_address() {
    let mut site = Site::new();
    let elsewhere = endpoint("10.244.0.3", "there");
    let answers = |client: &Machine, address| (0..40).map(|_| client.call(address)).collect::<BTreeSet<_>>();
    site.put(exposed(json!({"externalTrafficPolicy": "Local"}), [pod_a(), elsewhere.clone()]));
    for address in EXTERNAL {
        assert_eq!(answers(&site.outside, address), ["a saw 192.0.2.1".into()].into());
        assert_eq!(answers(&site.node, address).len(), 2);
    }
    site.put(exposed(json!({"internalTrafficPolicy": "Local"}), [pod_a(), elsewhere]));
    assert_eq!(answers(&site.pods[1], "10.96.0.5:80"), ["a saw 10.244.0.3".into()].into());
}

#[test]
fn source_ranges_guard_only_the_balancers_address() {
    let mut site = Site::new();
    site.put(exposed(json!({"loadBalancerSourceRanges": [" 192.0.2.1/31"]}), [pod_a()]));
    assert_eq!(site.outside.call("192.0.2.2:80"), "a saw 10.244.0.1");
    // A datagram that the node drops on its own way out fails at once, where a connection would only hang.
    let ports = json!([{"port": 80, "targetPort": 8080, "protocol": "UDP"}]);
    site.put(exposed(json!({"loadBalancerSourceRanges": ["192.0.2.1/32"], "ports": ports}), [pod_a()]));
    let sent = ["192.0.2.2:80", "198.51.100.1:80"].map(|address| {
        site.node.run(async move { UdpSocket::bind("0.0.0.0:0").await?.send_to(b"?", address).await }).is_ok()
    });
    assert_eq!(sent, [false, true]);
}

#[test]
fn affinity_holds_a_client_until_its_endpoint_goes() {
    let mut site = Site::new();
    let spec = json!({"sessionAffinity": "ClientIP"});
    site.put(exposed(spec.clone(), [pod_a(), pod_b()]));
    let first = site.outside.call("10.96.0.5:80");
    for address in EXTERNAL.into_iter().cycle().take(40) {
        assert_eq!(site.outside.call(address), first);
    }
    site.put(exposed(spec, [if first.starts_with('a') { pod_b() } else { pod_a() }]));
    assert_ne!(site.outside.call("10.96.0.5:80"), first);
}

#[test]
fn an_external_ip_cannot_take_another_services_address() {
    let mut site = Site::new();
    site.put(service("a-thief", json!({"clusterIP": "10.96.0.6", "externalIPs": ["10.96.0.5"]}), [pod_b()]));
    let owner = service("owner", json!({"clusterIP": "10.96.0.5"}), [pod_a()]);
    site.put(owner);
    assert_eq!(site.node.call("10.96.0.5:80"), "a saw 10.244.0.1");
}

#[test]
fn one_udp_socket_follows_its_backend_from_one_to_none_to_another() {
    let mut site = Site::new();
    let bind = |machine: &Machine| Arc::new(machine.run(UdpSocket::bind("0.0.0.0:8080")).unwrap());
    let [a, b] = site.pods.each_ref().map(bind);
    let client = bind(&site.outside);
    let spec = json!({"ports": [{"port": 7, "targetPort": 8080, "nodePort": 30007, "protocol": "UDP"}]});
    let heard = |socket: &Arc<UdpSocket>| {
        let socket = socket.clone();
        let mut word = Vec::with_capacity(16);
        async move { socket.recv_buf(&mut word).await.map(|_| String::from_utf8(word).unwrap()).unwrap() }
    };
    for address in ["10.96.0.5:7", "192.0.2.2:30007"].map(|text| text.parse::<SocketAddr>().unwrap()) {
        let say = |site: &Site, word: &'static str| {
            let client = client.clone();
            site.outside.run(async move { client.send_to(word.as_bytes(), address).await }).unwrap();
        };
        site.put(exposed(spec.clone(), [pod_a()]));
        say(&site, "first");
        assert_eq!(site.pods[0].run(heard(&a)), "first");
        site.put(exposed(spec.clone(), []));
        say(&site, "lost");
        site.put(exposed(spec.clone(), [pod_b()]));
        say(&site, "second");
        // Had "lost" reached the old backend, it would be the first thing heard there in the next round.
        assert_eq!(site.pods[1].run(heard(&b)), "second");
    }
}

#[test]
fn the_table_outlives_its_writer_is_repaired_and_leaves_others_alone() {
    let mut site = Site::new();
    site.nft("add table ip other\nadd chain ip other kept\n");
    let foreign = site.listing();
    site.put(exposed(json!({}), [pod_a()]));
    let whole = site.listing();
    for damage in ["delete table ip troupe\n", "flush table ip troupe\n", "flush map ip troupe frontends\n"] {
        let alerts = site.forwarder.try_lock().unwrap().monitor.alerts();
        site.nft(damage);
        site.node.run(async { Box::pin(alerts).next().await }).unwrap();
        site.sync();
        assert_eq!(site.listing(), whole, "{damage}");
    }

    site.nft("add chain ip other new\ndelete chain ip other new\n");
    let forwarder = site.forwarder.clone();
    assert!(!site.node.run(async move { forwarder.lock().await.monitor.was_disturbed(0) }).unwrap());

    site.forwarder = Arc::new(site.node.run(async { Forwarder::new(settings("here", "192.0.2.2")) }).unwrap().into());
    assert_eq!(site.node.call("10.96.0.5:80"), "a saw 10.244.0.1");
    for _ in 0..2 {
        site.node.run(crate::reset()).unwrap();
        assert_eq!(site.listing(), foreign);
    }
}

prop_compose! {
    fn any_service()(
        number in 1..4u8, flags in any::<[bool; 6]>(), endpoints in prop::collection::vec((2..6u8, any::<bool>()), 0..4),
    ) -> Vec<Value> {
        let policy = |local| if local { "Local" } else { "Cluster" };
        let spec = json!({
            "type": "LoadBalancer", "clusterIP": format!("10.96.0.{number}"), "externalIPs": ["198.51.100.1"],
            "internalTrafficPolicy": policy(flags[0]), "externalTrafficPolicy": policy(flags[1]),
            "sessionAffinity": if flags[2] { "ClientIP" } else { "None" },
            "loadBalancerSourceRanges": flags[3].then_some(["10.0.0.0/8"]),
            "ports": [{
                "port": 80, "targetPort": 8080, "nodePort": 30000 + i32::from(number),
                "protocol": if flags[4] { "UDP" } else if flags[5] { "SCTP" } else { "TCP" },
            }],
        });
        let endpoints = (endpoints.into_iter())
            .map(|(last, local)| endpoint(&format!("10.244.0.{last}"), if local { "here" } else { "there" }));
        let mut objects = service(&format!("web-{number}"), spec, endpoints);
        objects[0].set("status", json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.2"}]}}));
        objects
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 6, max_shrink_iters: 0, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
    })]

    #[test]
    fn the_kernel_ends_up_the_same_by_steps_as_at_once(steps in prop::collection::vec((any_service(), 0..5u8), 20)) {
        let mut site = Site::new();
        for (objects, fate) in steps {
            if fate == 0 { site.scenario.delete(objects) } else { site.scenario.put(objects) }
            site.sync();
        }
        let by_steps = site.listing();
        site.forwarder.try_lock().unwrap().table = None;
        site.sync();
        prop_assert_eq!(by_steps, site.listing());
    }
}

#[test]
fn an_outside_address_leaves_a_port_to_whoever_is_served_on_it() {
    let mut site = Site::new();
    let listener = site.node.run(tokio::net::TcpListener::bind("0.0.0.0:80")).unwrap();
    let status = json!({"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]});
    let there = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "there"}, "status": status});
    let ports = json!([{"name": "a", "port": 80, "targetPort": 8080}, {"name": "b", "port": 8080, "targetPort": 8080}]);
    let spec = json!({"clusterIP": "10.96.0.5", "externalIPs": ["192.0.2.1", "192.0.2.2"], "ports": ports});
    site.put([vec![there], service("web", spec, [pod_a()])].concat());
    site.node.run(async move {
        tokio::spawn(async move {
            let connection = listener.accept().await;
            drop(listener);
            drop(connection);
        });
    });
    assert_eq!(site.outside.call("192.0.2.2:8080"), "a saw 10.244.0.1");
    assert_eq!(site.pods[1].call("192.0.2.1:8080"), "outside saw 192.0.2.2");
    // The program answers once, with nothing, and ends.
    assert_eq!(site.outside.call("192.0.2.2:80"), "");
    site.sync();
    assert_eq!(site.outside.call("192.0.2.2:80"), "a saw 10.244.0.1");
}

#[test]
fn a_pod_keeps_its_host_port_from_every_service_but_its_own() {
    let pod = |app: &str, status: Value| {
        let ports = [80, 30080].map(|port| json!({"containerPort": 8080, "hostPort": port}));
        json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "holder", "labels": {"app": app}},
            "spec": {"nodeName": "here", "containers": [{"name": "main", "ports": ports}]}, "status": status,
        })
    };
    let since = "2025-01-01T00:00:00Z";
    let mut scenario = Scenario::of(exposed(json!({"selector": {"app": "web"}}), [pod_a()]));
    let mut table = ServiceTable::default();
    for (what, pod, blocked) in [
        ("not admitted", pod("other", json!({})), vec![]),
        ("admitted", pod("other", json!({"startTime": since})), vec!["0.0.0.0:30080", "192.0.2.2:80"]),
        ("the Service's own", pod("web", json!({"startTime": since})), vec![]),
        ("no longer", pod("other", json!({"startTime": since})), vec!["0.0.0.0:30080", "192.0.2.2:80"]),
        ("ended", pod("other", json!({"startTime": since, "phase": "Failed"})), vec![]),
    ] {
        scenario.put([pod]);
        table.advance(&scenario.catalog, &settings("here", "192.0.2.2"), |_| false);
        let found: BTreeSet<_> = table.blocked.keys().map(|it| format!("{}:{}", it.address, it.port)).collect();
        assert_eq!(Vec::from_iter(found), blocked, "{what}");
    }
}
