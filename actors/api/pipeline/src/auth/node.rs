//! The node authorizer: what a node may do without any role, as each kind declares it.
//!
//! Writes are allowed here by resource; the NodeRestriction plugin, which sees the objects, confines them to the node.

use troupe_kinds::nodes::Scope;
use troupe_model::kinds::Subresource;

use super::{Access, Authorizer};

pub fn allows(authorizer: &Authorizer, node: &str, access: Access) -> bool {
    let Access::Resource { verb, key, subresource, on_node } = access else { return false };
    let Some(declaration) = troupe_kinds::declaration_of(&key.resource) else { return false };
    // A create does not yet say which name it is for.
    let is_own = verb == "create" || key.name == node;
    let mut grants = (declaration.nodes.all_grants())
        .filter(|grant| grant.verbs.contains(&verb) && grant.subresource.map_or("", Subresource::name) == subresource);
    grants.any(|grant| match grant.scope {
        Scope::Any => true,
        Scope::Needed => authorizer.graph.as_of(authorizer.cluster).of(node).contains(key),
        Scope::Own => is_own,
        Scope::OwnIn(namespace) => is_own && key.namespace == namespace,
        Scope::Selected => on_node == Some(node),
        Scope::Where(holds) => authorizer.cluster.get(key).is_some_and(|object| holds(object, node)),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use troupe_kinds::fixture;
    use troupe_model::Resource;

    use super::*;
    use crate::auth::graph::NodeGraph;

    #[test]
    fn a_node_reads_what_its_pods_name_for_as_long_as_they_exist() {
        let object = |kind: &str, name: &str, spec| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        let pvc = |name: &str| json!({"persistentVolumeClaim": {"claimName": name}});
        let mut cluster = fixture::cluster([
            object("PersistentVolumeClaim", "data", json!({"volumeName": "disk"})),
            object("PersistentVolumeClaim", "grab", json!({"volumeName": "disk"})),
            object("PersistentVolume", "disk", json!({"claimRef": {"namespace": "default", "name": "data"}})),
            object(
                "Pod",
                "two",
                json!({"nodeName": "n2", "imagePullSecrets": [{"name": "pull"}], "volumes": [pvc("grab")]}),
            ),
        ]);
        let volumes = json!([{"secret": {"secretName": "tls"}}, pvc("data")]);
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
