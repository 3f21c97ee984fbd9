//! Three nodes on two subnets, against a real kernel.

use serde_json::{Value, json};
use tokio::net::UdpSocket;

use super::*;
use crate::Forwarder;
use crate::testing::{Machine, Scenario, endpoint, service, settings};

const ADDRESSES: [&str; 3] = ["192.0.2.2", "192.0.2.3", "198.51.100.2"];

fn node(number: usize, address: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": number.to_string()},
        "spec": {"podCIDR": format!("10.244.{number}.0/24")},
        "status": {"addresses": [{"type": "Hostname", "address": "x"}, {"type": "InternalIP", "address": address}]},
    })
}

fn settle(machine: &Machine, number: usize, scenario: &Scenario) {
    let cluster = scenario.cluster.clone();
    let catalog = scenario.catalog.clone();
    let settings = settings(&number.to_string(), ADDRESSES[number]);
    let work = async move {
        sync(&cluster, &settings).await?;
        Forwarder::new(settings)?.sync(&catalog).await
    };
    machine.run(work).unwrap();
}

fn routes(machine: &Machine) -> Vec<String> {
    let routes: Vec<KernelRoute> = machine.run(IP.query(&["-json", "route", "show", "proto", ROUTE_PROTOCOL])).unwrap();
    routes.iter().map(|route| format!("{} {}", route.dst, route.dev)).collect()
}

#[test]
fn pods_reach_each_other_unmasked_on_one_link_and_across_subnets() {
    // The router knows nothing of the pod CIDR, so only a tunnel gets pods' packets past it.
    let router = Machine::new();
    router.add_bridge("east", "192.0.2.1");
    router.add_bridge("west", "198.51.100.1");
    router.run(tokio::fs::write("/proc/sys/net/ipv4/ip_forward", "1")).unwrap();
    let nodes = [("east", 0), ("east", 1), ("west", 2)].map(|(link, number)| router.plug(link, ADDRESSES[number]));
    let mut scenario = Scenario::of((0..3).map(|number| node(number, ADDRESSES[number])));
    let spec = json!({"clusterIP": "10.96.0.5", "ports": [{"port": 80, "targetPort": 8080, "nodePort": 30080}]});
    scenario.put(service("web", spec, [endpoint("10.244.2.2", "2")]));
    let pods = [0, 1, 2].map(|number| {
        nodes[number].add_bridge("troupe0", &format!("10.244.{number}.1"));
        settle(&nodes[number], number, &scenario);
        nodes[number].plug("troupe0", &format!("10.244.{number}.2"))
    });
    pods.iter().for_each(|pod| pod.serve("pod"));

    assert_eq!(routes(&nodes[0]), ["10.244.1.0/24 eth0", "10.244.2.0/24 troupe-vxlan"]);
    for (from, to) in [(0, 1), (0, 2), (2, 0), (2, 1)] {
        assert_eq!(pods[from].call(&format!("10.244.{to}.2:8080")), format!("pod saw 10.244.{from}.2"));
    }
    assert_eq!(pods[0].call("10.96.0.5:80"), "pod saw 10.244.0.2");
    assert_eq!([nodes[0].call("10.96.0.5:80"), router.call("192.0.2.2:30080")], ["pod saw 10.244.0.0"; 2]);

    let server = Arc::new(pods[2].run(UdpSocket::bind("0.0.0.0:8080")).unwrap());
    pods[0].ip(&format!("link set eth0 mtu {}", pod_mtu(None)));
    pods[2].ip(&format!("link set eth0 mtu {}", pod_mtu(None)));
    // The largest that fits a pod's link, one that fits only the node's, and one that fits neither.
    for size in [1422, 1460, 8000] {
        pods[0]
            .run(async move { UdpSocket::bind("0.0.0.0:0").await?.send_to(&vec![0; size], "10.244.2.2:8080").await })
            .unwrap();
        let server = server.clone();
        assert_eq!(pods[2].run(async move { server.recv(&mut [0; 9000]).await }).unwrap(), size);
    }

    let mut shy = node(1, ADDRESSES[1]);
    shy["metadata"]["labels"] = json!({TUNNEL_LABEL: "always"});
    scenario.put([shy]);
    (0..2).for_each(|number| settle(&nodes[number], number, &scenario));
    assert_eq!(routes(&nodes[1]), ["10.244.0.0/24 troupe-vxlan", "10.244.2.0/24 troupe-vxlan"]);
    assert_eq!(pods[0].call("10.244.1.2:8080"), "pod saw 10.244.0.2");

    scenario.delete([node(1, "")]);
    nodes[0].ip(&format!("link delete {TUNNEL}"));
    settle(&nodes[0], 0, &scenario);
    settle(&nodes[2], 2, &scenario);
    assert_eq!(routes(&nodes[2]), ["10.244.0.0/24 troupe-vxlan"]);
    assert_eq!(pods[2].call("10.244.0.2:8080"), "pod saw 10.244.2.2");

    scenario.put([node(2, ADDRESSES[1])]);
    settle(&nodes[0], 0, &scenario);
    assert_eq!(routes(&nodes[0]), ["10.244.2.0/24 eth0"]);
    for machine in [&nodes[0], &nodes[2]] {
        machine.run(crate::reset()).unwrap();
        assert!(routes(machine).is_empty() && machine.run(async { nix::net::if_::if_nametoindex(TUNNEL) }).is_err());
    }
}

#[test]
fn a_node_cannot_draw_traffic_that_is_not_for_other_pods() {
    let claiming = |number, cidr: &str, address| {
        let mut node = node(number, address);
        node["spec"]["podCIDR"] = cidr.into();
        node
    };
    let nodes = [
        node(0, ADDRESSES[0]),
        claiming(1, "0.0.0.0/1", "192.0.2.3"),
        claiming(2, "10.244.0.0/25", "192.0.2.4"),
        node(3, "10.244.3.1"),
        node(4, "192.0.2.5\nlink delete eth0"),
    ];
    assert_eq!(plan(&Scenario::of(nodes).cluster, &settings("0", ADDRESSES[0]), &[], &[]), Scripts::default());
}
