//! Two joined hosts on different subnets, behind a router that knows nothing of pods.

use serde_json::json;

use super::{ingress, until_answered};
use crate::harness::*;

/// Each host's name, and the first three numbers of its subnet.
const HOSTS: [(&str, &str); 2] = [("east", "192.0.2"), ("west", "198.51.100")];

/// Starts a machine at the second address of `subnet`. This one, at the first, is its router and control plane.
fn join(host: &Host, name: &str, subnet: &str) {
    host.run(format!(
        "ip netns add {name}
         ip link add {name} up type veth peer name eth0 netns {name}
         ip address add {subnet}.1/24 dev {name}
         printf '%s\\n' 'link set lo up' 'link set eth0 up' 'address add {subnet}.2/24 dev eth0' \\
             'route add default via {subnet}.1' | ip -netns {name} -batch -"
    ));
    let token = host.run("troupe token");
    let image = image_archive();
    let boot = format!(
        "troupe join {token} & until troupe image import {} 2>/dev/null; do sleep 0.2; done; wait",
        image.display()
    );
    Host::new(name).with("SEAL_NETWORK", name).spawn(name, format!("{SEAL} sh -c '{boot}'")).wait_for("Imported");
}

#[test]
fn pods_on_two_subnets_reach_each_other_through_the_tunnel() {
    sealed(|host| {
        host.up();
        host.run("echo 1 >/proc/sys/net/ipv4/ip_forward");
        for (name, subnet) in HOSTS {
            join(&host, name, subnet);
            let placed = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": name}}});
            host.run(format!("kubectl run {name} --image {IMAGE} --port 80 --expose --overrides '{placed}'"));
        }
        host.run("kubectl wait --for condition=Ready pods --all --timeout 2m");
        let address = |pod: &str| host.run(format!("kubectl get pod {pod} -o jsonpath={{.status.podIP}}"));

        for (from, to) in [("east", "west"), ("west", "east")] {
            assert_contains(&host.run(format!("ip -netns {from} route get {}", address(to))), "dev troupe-vxlan");
            for target in [address(to), to.into()] {
                let answer = until("it answers", || host.attempt(format!("kubectl exec {from} -- wget -qO- {target}")));
                assert_eq!(answer, format!("hello from {to}"));
            }
            until("the client's own address is seen", || {
                host.run(format!("kubectl logs {to}")).contains(&address(from))
            });
        }
        // Far more than fits a packet, which the tunnel makes smaller.
        host.run("kubectl exec west -- sh -c 'head -c 1000000 /dev/zero >/tmp/large'");
        assert_eq!(host.run("kubectl exec east -- sh -c 'wget -qO- west/large | wc -c'"), "1000000");

        // This host has no route to pods. Webhooks are called as this proxy calls.
        assert_eq!(host.run("kubectl get --raw /api/v1/namespaces/default/services/west/proxy/"), "hello from west");

        host.run("kubectl expose pod west --name balanced --type LoadBalancer --port 8000 --target-port 80");
        for (_, subnet) in HOSTS {
            until_answered(&host, &format!("{subnet}.2:8000"), "hello from west");
        }
        ingress::tls_ends_at_the_node_with_the_latest_certificate(&host, "192.0.2.2", "west");
    });
}
