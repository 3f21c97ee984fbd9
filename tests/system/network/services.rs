//! Services, from the API to the kernel.

use std::fs::File;
use std::net::UdpSocket;
use std::time::Duration;

use nix::sched::{CloneFlags, setns};
use serde_json::json;

use super::{NODE, until_answered};
use crate::harness::*;

pub fn pods_find_services_and_the_api_by_name(host: &Host) {
    host.run("kubectl create service externalname alias --external-name cart.default.svc.cluster.local");
    let script = "for name in shop cart.default alias; do until wget -qO- $name; do sleep 0.1; done; done
                  printf \"GET / HTTP/1.0\\r\\n\\r\\n\" | nc kubernetes 443 >/dev/null";
    host.run(format!("kubectl run visitor --image {IMAGE} --restart Never -- sh -ec '{script}'"));
    host.run("kubectl wait --for jsonpath={.status.phase}=Succeeded pod/visitor --timeout 2m");
    let log = host.run("kubectl logs visitor");
    let greetings: Vec<_> = log.lines().filter_map(|line| line.strip_prefix("hello from ")).collect();
    assert_eq!(greetings, ["shop", "cart", "cart"]);
}

pub fn a_load_balancer_has_the_nodes_address_while_its_port_is_free(host: &Host) {
    let expose = |pod: &str, name: &str, port: u16| {
        host.run(format!("kubectl expose pod {pod} --name {name} --type LoadBalancer --port {port} --target-port 80"));
    };
    let address = |name: &str| host.run(format!("kubectl get service {name} -o jsonpath={{..ingress[*].ip}}"));
    expose("shop", "first", 8000);
    until("it has an address", || address("first") == NODE);
    until_answered(host, &format!("{NODE}:8000"), "hello from shop");
    let node_port = host.get("service/first")["spec"]["ports"][0]["nodePort"].take();
    for address in [NODE, "127.0.0.1"] {
        until_answered(host, &format!("{address}:{node_port}"), "hello from shop");
    }

    for (name, port, holder) in [("second", 8000, "another LoadBalancer Service"), ("third", 6443, "the API")] {
        expose("cart", name, port);
        until("the clash is told", || host.run(format!("kubectl events --for service/{name}")).contains(holder));
        assert_eq!(address(name), "");
    }
    host.run("kubectl delete service first third");
    until_answered(host, &format!("{NODE}:8000"), "hello from cart");
}

pub fn a_flushed_table_is_written_again(host: &Host) {
    let address = host.run("kubectl get service shop -o jsonpath={.spec.clusterIP}");
    host.run("nft flush ruleset");
    until_answered(host, &address, "hello from shop");
}

pub fn one_udp_socket_follows_its_backend_from_one_to_none_to_another(host: &Host) {
    let spec = json!({"selector": {"hears": "yes"}, "ports": [{"port": 7, "targetPort": 7000, "protocol": "UDP"}]});
    host.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "udp"}, "spec": spec}));
    let address = host.run("kubectl get service udp -o jsonpath={.spec.clusterIP}");
    let client = UdpSocket::bind("0.0.0.0:0").unwrap();
    let [old, new] = ["shop", "cart"].map(listen_in);
    let say = |word: &str| client.send_to(word.as_bytes(), (address.as_str(), 7));

    host.run("kubectl label pod shop hears=yes");
    until("the first pod hears", || say("one").is_ok() && heard(&old).is_some());
    host.run("kubectl label pod shop hears-");
    // A datagram that the node refuses on its own way out fails at once.
    until("the flow is refused", || say("one").is_err());
    host.run("kubectl label pod cart hears=yes");
    until("the second pod hears", || say("two").is_ok() && heard(&new).is_some());
    assert!(std::iter::from_fn(|| heard(&old)).all(|word| word == "one"), "the old pod still got datagrams");
}

/// A socket inside a pod. busybox has no UDP server.
fn listen_in(pod: &str) -> UdpSocket {
    let is_the_pods =
        |id: &i32| std::fs::read_to_string(format!("/proc/{id}/root/etc/hostname")).unwrap().trim() == pod;
    let server = processes_named("httpd").into_iter().find(is_the_pods).unwrap();
    let network = File::open(format!("/proc/{server}/ns/net")).unwrap();
    let bind = move || setns(network, CloneFlags::CLONE_NEWNET).map(|()| UdpSocket::bind("0.0.0.0:7000").unwrap());
    std::thread::spawn(bind).join().unwrap().unwrap()
}

fn heard(socket: &UdpSocket) -> Option<String> {
    let mut word = [0; 16];
    socket.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
    socket.recv(&mut word).ok().map(|length| String::from_utf8_lossy(&word[..length]).into())
}
