//! What a node may do without any role: read what its own pods need, and write about itself and them.
//!
//! Writes are allowed here by resource; the NodeRestriction plugin, which sees the objects, confines them to the node.

use super::{Access, Authorizer};

pub const LEASE_NAMESPACE: &str = "kube-node-lease";

pub fn allows(authorizer: &Authorizer, node: &str, access: Access) -> bool {
    let Access::Resource { verb, key, subresource, on_node } = access else { return false };
    let reads = matches!(verb, "get" | "list" | "watch");
    let changes = matches!(verb, "update" | "patch");
    let needed = || authorizer.graph.needs(authorizer.cluster, node, key);
    // A create does not yet say which name it is for.
    let own = || verb == "create" || key.name == node;
    match (key.resource.group.as_str(), key.resource.plural.as_str(), subresource) {
        ("", "services" | "endpoints", "")
        | ("discovery.k8s.io", "endpointslices", "")
        | ("networking.k8s.io", "ingresses" | "ingressclasses" | "servicecidrs", "")
        | ("node.k8s.io", "runtimeclasses", "")
        | ("storage.k8s.io", "csidrivers", "") => reads,
        ("", "nodes", "") => reads || changes || verb == "create",
        ("", "nodes" | "pods", "status") => changes || (verb == "get" && (own() || needed())),
        ("", "pods", "") if reads => on_node == Some(node) || needed(),
        ("", "pods", "") => matches!(verb, "create" | "delete"),
        ("", "pods", "eviction") => verb == "create",
        ("", "persistentvolumes", "") if matches!(verb, "patch" | "delete") => {
            authorizer.cluster.get(key).is_some_and(|volume| troupe_model::storage::is_folder_on(volume, node))
        }
        ("", "secrets" | "configmaps" | "persistentvolumeclaims" | "persistentvolumes" | "serviceaccounts", "") => {
            reads && needed()
        }
        ("", "persistentvolumeclaims", "status") => (changes || verb == "get") && needed(),
        ("", "serviceaccounts", "token") => verb == "create" && needed(),
        ("" | "events.k8s.io", "events", "") => changes || verb == "create",
        ("coordination.k8s.io", "leases", "") => key.namespace == LEASE_NAMESPACE && own(),
        ("storage.k8s.io", "csinodes", "") => own(),
        ("storage.k8s.io", "volumeattachments", "") => {
            verb == "get" && authorizer.cluster.get(key).is_some_and(|found| found.field(&["spec", "nodeName"]) == node)
        }
        ("resource.k8s.io", "resourceslices", "") => on_node == Some(node),
        ("authentication.k8s.io", "tokenreviews", "")
        | ("authorization.k8s.io", "subjectaccessreviews" | "localsubjectaccessreviews", "") => verb == "create",
        ("certificates.k8s.io", "certificatesigningrequests", "") => reads || verb == "create",
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use troupe_model::{Resource, fixture};

    use super::*;
    use crate::auth::graph::NodeGraph;

    #[test]
    fn a_node_reads_what_its_pods_name_for_as_long_as_they_exist() {
        let object = |kind: &str, name: &str, spec| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        let claim = |name: &str| json!({"persistentVolumeClaim": {"claimName": name}});
        let mut cluster = fixture::cluster([
            object("PersistentVolumeClaim", "data", json!({"volumeName": "disk"})),
            object("PersistentVolumeClaim", "grab", json!({"volumeName": "disk"})),
            object("PersistentVolume", "disk", json!({"claimRef": {"namespace": "default", "name": "data"}})),
            object(
                "Pod",
                "two",
                json!({"nodeName": "n2", "imagePullSecrets": [{"name": "pull"}], "volumes": [claim("grab")]}),
            ),
        ]);
        let volumes = json!([{"secret": {"secretName": "tls"}}, claim("data")]);
        let pod = fixture::put(&mut cluster, object("Pod", "one", json!({"nodeName": "n1", "volumes": volumes})));
        let graph = NodeGraph::default();
        let may = |cluster: &_, node, verb, plural, namespace, name| {
            allows(
                &Authorizer { cluster, graph: &graph },
                node,
                Access::to(verb, &Resource::new("", plural).key(namespace, name), ""),
            )
        };
        assert!(may(&cluster, "n1", "get", "secrets", "default", "tls"));
        assert!(may(&cluster, "n1", "get", "persistentvolumes", "", "disk"));
        assert!(!may(&cluster, "n2", "get", "persistentvolumes", "", "disk"));
        assert!(!may(&cluster, "n1", "get", "secrets", "default", "pull"));
        assert!(!may(&cluster, "n1", "get", "secrets", "other", "tls"));
        assert!(!may(&cluster, "n1", "list", "secrets", "default", ""));
        assert!(!may(&cluster, "n1", "update", "secrets", "default", "tls"));
        assert!(!may(&cluster, "n1", "get", "pods", "default", "two"));

        cluster.apply(pod.key.clone(), cluster.revision().next(), None);
        assert!(!may(&cluster, "n1", "get", "secrets", "default", "tls"));
    }
}
