//! A node's part of the cluster at one revision, and what it must be told to get from one such part to another.

use std::collections::BTreeSet;

use k8s_openapi::api::networking::v1::NetworkPolicy;
use serde_json::Value;
use troupe_kinds::declaration_of;
use troupe_kinds::nodes::Visible;
use troupe_model::object::Body;
use troupe_model::{Delta, Key, Object, Resource, Revision, Snapshot, Typed};
use troupe_pipeline::auth::{NodeGraph, NodeNeeds};

/// A key, and its object unless that has left the view.
pub type ViewChange = (Key, Revision, Option<Body>);

pub fn visibility(resource: &Resource) -> Visible {
    declaration_of(resource).map_or(Visible::None, |declared| declared.nodes.view)
}

pub fn is_shared(resource: &Resource) -> bool {
    visibility(resource) == Visible::All
}

pub fn is_outlined(resource: &Resource) -> bool {
    declaration_of(resource).is_some_and(|declared| declared.nodes.outline.is_some())
}

fn outline(object: &Object) -> Option<Value> {
    declaration_of(&object.key.resource)?.nodes.outline?(object)
}

pub fn changes_outline(delta: &Delta) -> bool {
    delta.before.as_deref().and_then(outline) != delta.after.as_deref().and_then(outline)
}

/// Whether every node must hear of this change in the next wave.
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

    /// Whether NetworkPolicies apply to its pods, so that it must know of the pods that they may name.
    pub fn has_outlines(&self) -> bool {
        self.needs.has_any(&NetworkPolicy::RESOURCE)
    }

    pub fn changes_since(&self, older: &Self) -> Vec<ViewChange> {
        let shared = self.cluster.changes_since(&older.cluster, is_shared).into_iter().map(|delta| delta.key);
        let mut keys: BTreeSet<_> = shared.chain(self.needs.changed_since(&older.needs)).collect();
        let nothing = Snapshot::default();
        let [then, now] = [older, self].map(|view| if view.has_outlines() { &view.cluster } else { &nothing });
        keys.extend(now.changes_since(then, is_outlined).into_iter().filter(changes_outline).map(|delta| delta.key));
        keys.into_iter().map(|key| self.change_to(key)).collect()
    }

    fn change_to(&self, key: Key) -> ViewChange {
        let Some(object) = self.cluster.get(&key) else { return (key, self.revision(), None) };
        if is_shared(&key.resource) || self.needs.contains(&key) {
            return (key, object.revision, Some(object.body().clone()));
        }
        match outline(object).filter(|_| self.has_outlines()) {
            Some(outline) => (key, object.revision, Some(Object::encode(&outline))),
            None => (key, self.revision(), None),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Node, Pod, Secret, Service};
    use proptest::prelude::*;
    use serde_json::json;
    use troupe_kinds::fixture;
    use troupe_model::Json;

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

    #[test]
    fn only_a_node_that_enforces_a_policy_hears_of_other_pods_and_only_in_outline() {
        let pod = |name: &str, node: &str, app: &str| {
            let container = json!({"name": "main", "env": [{"name": "PASSWORD", "value": "private"}]});
            json!({
                "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": app}},
                "spec": {"nodeName": node, "containers": [container]}, "status": {"podIP": "10.244.0.2"},
            })
        };
        let mut cluster = fixture::cluster([pod("ours", "a", "web"), pod("theirs", "b", "web")]);
        let graph = NodeGraph::default();
        let mut told = NodeView::of("a", &cluster, &graph);
        let mut news = |cluster: &Snapshot| -> Vec<String> {
            let older = std::mem::replace(&mut told, NodeView::of("a", cluster, &graph));
            let pods = told.changes_since(&older).into_iter().filter(|(key, ..)| key.is::<Pod>());
            let form = |body: Body| if body.contains("private") { "whole" } else { "outline" };
            pods.map(|(key, _, body)| format!("{} {}", key.name, body.map_or("gone", form))).collect()
        };
        fixture::put(&mut cluster, pod("theirs", "b", "db"));
        assert_eq!(news(&cluster), [""; 0]);
        let policy = json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "p"}});
        let policy = fixture::put(&mut cluster, policy);
        assert_eq!(news(&cluster), ["ours whole", "theirs outline"]);
        fixture::put(&mut cluster, pod("theirs", "b", "db"));
        assert_eq!(news(&cluster), [""; 0]);
        fixture::put(&mut cluster, pod("theirs", "a", "db"));
        fixture::put(&mut cluster, pod("ours", "b", "db"));
        assert_eq!(news(&cluster), ["ours outline", "theirs whole"]);
        cluster.apply(policy.key.clone(), cluster.revision().next(), None);
        assert_eq!(news(&cluster), ["ours gone", "theirs whole"]);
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
