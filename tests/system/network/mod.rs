//! Real traffic to real pods: through Services, by name, through the built-in Ingress, and between nodes.

mod ingress;
mod services;
mod subnets;

use crate::harness::*;

/// The sealed machine's own address, and so its node's.
const NODE: &str = "192.168.77.1";

#[test]
fn one_node_serves_its_pods_in_every_way() {
    sealed(|host| {
        host.up_with_node();
        for name in ["shop", "cart"] {
            host.run(format!("kubectl run {name} --image {IMAGE} --port 80 --expose"));
        }
        host.run("kubectl wait --for condition=Ready pods --all --timeout 2m");
        services::pods_find_services_and_the_api_by_name(&host);
        services::a_load_balancer_has_the_nodes_address_while_its_port_is_free(&host);
        services::a_flushed_table_is_written_again(&host);
        services::one_udp_socket_follows_its_backend_from_one_to_none_to_another(&host);
        ingress::the_built_in_class_routes_by_host_and_path(&host);
    });
}

/// Waits until `curl ARGUMENTS` prints `wanted`.
#[track_caller]
fn until_answered(host: &Host, arguments: &str, wanted: &str) {
    until(&format!("`curl {arguments}` gives {wanted:?}"), || {
        let answer = host.attempt(format!("curl -sS -m 2 {arguments}")).unwrap_or_else(|error| error);
        if answer.contains(wanted) { Ok(()) } else { Err(answer) }
    });
}
