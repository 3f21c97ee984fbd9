//! A node's part of the cluster at one revision, and what it must be told to get from one such part to another.

use std::collections::HashMap;

use troupe_model::object::Body;
use troupe_model::{Key, Resource, Revision, Snapshot};

use crate::auth::graph::NodeGraph;

/// A key, and its object unless that has left the view.
pub type Change = (Key, Revision, Option<Body>);

/// Whether every node sees all of `resource`.
pub fn is_shared(resource: &Resource) -> bool {
    matches!(
        (resource.group.as_str(), resource.plural.as_str()),
        ("", "nodes" | "services")
            | ("discovery.k8s.io", "endpointslices")
            | ("networking.k8s.io", "ingresses" | "ingressclasses")
            | ("node.k8s.io", "runtimeclasses")
            | ("storage.k8s.io", "csidrivers")
    )
}

#[derive(Default)]
pub struct View {
    cluster: Snapshot,
    /// What this node needs beyond the shared resources, with its revision if it exists.
    own: HashMap<Key, Option<Revision>>,
}

impl View {
    /// As of `cluster` or later.
    pub fn of(node: &str, cluster: &Snapshot, graph: &NodeGraph) -> Self {
        let (cluster, needs) = graph.all_needs(cluster, node);
        let revision = |key: &Key| cluster.get(key).map(|object| object.revision);
        Self { own: needs.into_iter().map(|key| (key.clone(), revision(&key))).collect(), cluster }
    }

    pub fn revision(&self) -> Revision {
        self.cluster.revision()
    }

    pub fn needs(&self, key: &Key) -> bool {
        self.own.contains_key(key)
    }

    pub fn changes_since(&self, older: &Self) -> Vec<Change> {
        let shared = self.cluster.changes_since(&older.cluster, is_shared).into_iter();
        let shared = shared.map(|event| (event.key, event.revision, event.after.map(|after| after.body().clone())));
        let held = |view: &Self, key| view.own.get(key).copied().flatten();
        let keys = self.own.keys().chain(older.own.keys().filter(|key| !self.needs(key)));
        let own = keys.filter(|key| held(self, *key) != held(older, *key)).map(|key| {
            match self.cluster.get(key).filter(|_| self.needs(key)) {
                Some(object) => (key.clone(), object.revision, Some(object.body().clone())),
                None => (key.clone(), self.revision(), None),
            }
        });
        shared.chain(own).collect()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Pod, Secret, Service};
    use proptest::prelude::*;
    use serde_json::json;
    use troupe_model::{Json, Object, Typed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn a_node_that_applies_the_changes_holds_what_it_may_see_and_no_more(
            writes in prop::collection::vec((0..3usize, 0..4u8, prop::option::of((0..2u8, 0..4u8)), any::<bool>()), 1..80),
        ) {
            let resources = [Pod::RESOURCE, Secret::RESOURCE, Service::RESOURCE];
            let (mut cluster, mut held) = (Snapshot::default(), Snapshot::default());
            let (graph, mut told) = (NodeGraph::default(), View::default());
            for (resource, name, content, asks) in writes {
                let body = content.map(|(node, secret)| Object::encode(&json!({
                    "metadata": {"uid": name.to_string()},
                    "spec": {"nodeName": node.to_string(), "imagePullSecrets": [{"name": secret.to_string()}]},
                })));
                cluster.apply(resources[resource].key("n", &name.to_string()), cluster.revision().next(), body);
                if !asks {
                    continue;
                }
                let view = View::of("0", &cluster, &graph);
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
