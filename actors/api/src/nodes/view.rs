//! A node's part of the cluster at one revision, and what it must be told to get from one such part to another.

use troupe_kinds::declaration_of;
use troupe_kinds::nodes::Visible;
use troupe_model::object::Body;
use troupe_model::{Delta, Key, Resource, Revision, Snapshot};
use troupe_pipeline::auth::{NodeGraph, NodeNeeds};

/// A key, and its object unless that has left the view.
pub type ViewChange = (Key, Revision, Option<Body>);

pub fn visibility(resource: &Resource) -> Visible {
    declaration_of(resource).map_or(Visible::None, |declared| declared.nodes.view)
}

fn is_shared(resource: &Resource) -> bool {
    visibility(resource) == Visible::All
}

/// Whether every node must hear of this change at once.
pub fn concerns_all(delta: &Delta) -> bool {
    let Some(access) = declaration_of(&delta.key.resource).map(|declared| &declared.nodes) else { return false };
    match (&delta.before, &delta.after) {
        _ if access.view != Visible::All => false,
        (Some(before), Some(after)) if !access.urgent.is_empty() => {
            access.urgent.iter().any(|path| before.field(path) != after.field(path))
        }
        _ => true,
    }
}

/// Making one, and comparing two, costs only as much as has changed.
#[derive(Default)]
pub struct NodeView {
    cluster: Snapshot,
    needs: NodeNeeds,
}

impl NodeView {
    /// As of `cluster` or later.
    pub fn of(node: &str, cluster: &Snapshot, graph: &NodeGraph) -> Self {
        let reachable = graph.as_of(cluster);
        Self { needs: reachable.of(node), cluster: reachable.cluster }
    }

    pub fn revision(&self) -> Revision {
        self.cluster.revision()
    }

    pub fn changes_since(&self, older: &Self) -> Vec<ViewChange> {
        let shared = self.cluster.changes_since(&older.cluster, is_shared).into_iter();
        let shared = shared.map(|delta| (delta.key, delta.revision, delta.after.map(|after| after.body().clone())));
        let own = self.needs.changed_since(&older.needs).into_iter().filter(|key| !is_shared(&key.resource));
        let own = own.map(|key| match self.cluster.get(&key).filter(|_| self.needs.contains(&key)) {
            Some(object) => (key, object.revision, Some(object.body().clone())),
            None => (key, self.revision(), None),
        });
        shared.chain(own).collect()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Node, Pod, Secret, Service};
    use proptest::prelude::*;
    use serde_json::json;
    use troupe_model::{Json, Object, Typed};

    use super::*;

    #[test]
    fn a_nodes_heartbeat_concerns_no_other_node_but_its_address_does() {
        let mut cluster = Snapshot::default();
        let mut write = |address: &str, beat: u8| {
            let status = json!({"addresses": [{"address": address}], "conditions": [{"lastHeartbeatTime": beat}]});
            let body = Object::encode(&json!({"metadata": {"uid": "u"}, "status": status}));
            concerns_all(&cluster.apply(Key::of::<Node>("", "a"), cluster.revision().next(), Some(body)))
        };
        assert_eq!([write("192.0.2.1", 0), write("192.0.2.1", 1), write("192.0.2.2", 1)], [true, false, true]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn a_node_that_applies_the_changes_holds_what_it_may_see_and_no_more(
            writes in prop::collection::vec((0..3usize, 0..4u8, prop::option::of((0..2u8, 0..4u8)), any::<bool>()), 1..80),
        ) {
            let resources = [Pod::RESOURCE, Secret::RESOURCE, Service::RESOURCE];
            let mut cluster = Snapshot::default();
            let mut held = Snapshot::default();
            let graph = NodeGraph::default();
            let mut told = NodeView::default();
            for (resource, name, content, asks) in writes {
                let body = content.map(|(node, secret)| Object::encode(&json!({
                    "metadata": {"uid": name.to_string()},
                    "spec": {"nodeName": node.to_string(), "imagePullSecrets": [{"name": secret.to_string()}]},
                })));
                cluster.apply(resources[resource].key("n", &name.to_string()), cluster.revision().next(), body);
                if !asks {
                    continue;
                }
                let view = NodeView::of("0", &cluster, &graph);
                for (key, revision, body) in view.changes_since(&told) {
                    held.apply(key, revision, body);
                }
                told = view;

                let pods: Vec<_> = cluster.all::<Pod>(None).filter(|pod| pod.field(&["spec", "nodeName"]) == "0").collect();
                let names = |pod: &Object, secret: &str| pod.field(&["spec", "imagePullSecrets"])[0]["name"].text() == secret;
                let secrets = cluster.all::<Secret>(None).filter(|secret| pods.iter().any(|pod| names(pod, &secret.key.name)));
                let allowed: Vec<_> = pods.iter().copied().chain(secrets).chain(cluster.all::<Service>(None)).collect();
                let found: Vec<_> = resources.iter().flat_map(|resource| held.list(resource, None)).collect();
                prop_assert_eq!(found, allowed);
            }
        }
    }
}
