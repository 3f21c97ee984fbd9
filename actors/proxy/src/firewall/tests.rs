//! Real packets through each kind of firewall that a network namespace can hold.

use serde_json::json;

use super::*;
use crate::Forwarder;
use crate::binary::IPTABLES;
use crate::testing::{Machine, Scenario, endpoint, service, settings};

/// Each refuses rather than drops, so that no test has to wait to see that it is shut.
async fn with_iptables() {
    for chain in ["INPUT", "FORWARD"] {
        IPTABLES.output(&["-A", chain, "-j", "REJECT"]).await.unwrap();
    }
}

async fn with_nftables() {
    let chain = |hook| format!("chain {hook} {{ type filter hook {hook} priority 0; counter reject; }}\n");
    NFT.apply(&format!("table inet mine {{\n{}{}}}\n", chain("input"), chain("forward"))).await.unwrap();
}

fn opens_only_what_the_cluster_needs(firewall: impl Future<Output = ()> + Send + 'static) {
    const REFUSED: &str = "connection refused";
    let node = Machine::new();
    node.add_bridge("troupe0", "10.244.0.1");
    node.add_bridge("lan", "192.0.2.1");
    let pod = node.plug("troupe0", "10.244.0.2");
    let [peer, stranger] = ["192.0.2.2", "192.0.2.3"].map(|address| node.plug("lan", address));
    [(&node, "node"), (&pod, "pod"), (&stranger, "stranger")].into_iter().for_each(|(it, name)| it.serve(name));
    let ports = json!([{"name": "web", "port": 80, "targetPort": 8080, "nodePort": 30080}]);
    let spec = json!({"type": "NodePort", "clusterIP": "10.96.0.5", "ports": ports});
    let catalog = Scenario::of(service("web", spec, [endpoint("10.244.0.2", "here")])).catalog;
    let rules = || node.run(async { NFT.output(&["--stateless", "list", "ruleset"]).await.unwrap() });
    let settings = settings("here", "192.0.2.1");
    let own = settings.clone();
    node.run(async move { Forwarder::new(own).unwrap().sync(&catalog).await.unwrap() });
    let open = || {
        let settings = settings.clone();
        node.run(async move { open(&settings, [[192, 0, 2, 2].into()].into(), &mut None).await.unwrap() });
    };

    let without_firewall = rules();
    open();
    assert_eq!(rules(), without_firewall);

    node.run(firewall);
    let before = rules();
    assert_eq!((pod.call("192.0.2.3:8080"), node.run(closed()).unwrap().len()), (REFUSED.into(), 2));
    open();
    let opened = rules();
    open();
    assert_eq!((rules(), node.run(closed()).unwrap().len()), (opened, 0));
    assert_eq!(pod.call("192.0.2.3:8080"), "stranger saw 192.0.2.1");
    assert_eq!(pod.call("10.244.0.1:8080"), "node saw 10.244.0.2");
    assert_eq!(pod.call("10.96.0.5:80"), "pod saw 10.244.0.1");
    assert_eq!(stranger.call("192.0.2.1:30080"), "pod saw 10.244.0.1");
    assert_eq!(peer.call("10.244.0.2:8080"), "pod saw 192.0.2.2");
    assert_eq!(
        [stranger.call("10.244.0.2:8080"), stranger.call("192.0.2.1:8080"), peer.call("192.0.2.1:8080")],
        [REFUSED; 3]
    );

    node.run(reset()).unwrap();
    assert_eq!(rules(), before);
}

#[test]
fn a_firewall_in_iptables_is_opened_and_closed_again() {
    opens_only_what_the_cluster_needs(with_iptables());
}

#[test]
fn a_firewall_in_nftables_is_opened_and_closed_again() {
    opens_only_what_the_cluster_needs(with_nftables());
}
