//! A host whose address changes, as a laptop's does.

use crate::harness::*;

#[test]
fn the_cluster_follows_its_host_offline_and_to_another_network() {
    sealed(|host| {
        host.up_with_node();
        let web = host.serve_web();
        let kubeconfig = scratch("copy").display().to_string();
        host.run("cp $KUBECONFIG copy");
        let user = host.with("KUBECONFIG", kubeconfig);
        for (change, address) in [
            ("ip address flush dev lan", "10.244.0.1"),
            ("ip address add 192.0.2.7/24 dev lan && ip route add default via 192.0.2.1", "192.0.2.7"),
        ] {
            host.run(change);
            let addresses = "kubectl get node/host endpoints/kubernetes -o 'jsonpath={.items[0].status.addresses[0].address} {..ip}'";
            until("the Node and the API have moved", || user.attempt(addresses) == Ok(format!("{address} {address}")));
            until("a pod reaches the API", || user.attempt("kubectl exec web -- nc -w 2 kubernetes 443 -e true"));
        }
        assert!(host.run("troupe token").starts_with("192.0.2.7:6443,"));
        web.assert_undisturbed();
    });
}
