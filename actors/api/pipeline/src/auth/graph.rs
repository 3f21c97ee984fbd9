//! Which objects each node needs: all that can be reached from it along the edges that objects bring.
//!
//! Each vertex counts the edges that lead to it from each node's side, so a change costs only what it touches.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use parking_lot::Mutex;
use troupe_kinds::declaration_of;
use troupe_kinds::nodes::{Edge, Root, Vertex, Visible};
use troupe_model::{Delta, Key, Resource, Revision, Snapshot};

/// It follows the cache on demand, so it costs nothing while no node asks.
#[derive(Default)]
pub struct NodeGraph(Mutex<Graph>);

impl NodeGraph {
    /// What the nodes need in `cluster`, or in a later snapshot that someone else has asked about.
    pub fn as_of(&self, cluster: &Snapshot) -> Reachable {
        let mut graph = self.0.lock();
        graph.advance(cluster);
        graph.reachable.clone()
    }
}

/// What every node needs in one snapshot. Like a snapshot, it is cheap to copy and to compare.
#[derive(Clone, Default)]
pub struct Reachable {
    pub cluster: Snapshot,
    by_root: OrdMap<Root, Reached>,
}

#[derive(Clone, Default)]
struct Reached {
    changed: Revision,
    /// Each needed key, with its revision if it exists.
    keys: OrdMap<Key, Option<Revision>>,
}

/// By revision, so that a need which came and went between two looks still counts as a change.
impl PartialEq for Reached {
    fn eq(&self, other: &Self) -> bool {
        self.changed == other.changed
    }
}

fn key_of<K: Clone, V>(item: DiffItem<K, V>) -> K {
    match item {
        DiffItem::Add(key, _) => key.clone(),
        DiffItem::Update { new: (key, _), .. } => key.clone(),
        DiffItem::Remove(key, _) => key.clone(),
    }
}

impl Reachable {
    pub fn of(&self, node: &str) -> NodeNeeds {
        let keys = |root| self.by_root.get(&root).map(|reached| reached.keys.clone()).unwrap_or_default();
        NodeNeeds([Root::Node(node.into()), Root::EveryNode].map(keys))
    }

    /// Whose needs, or needed objects, have changed since `older`.
    pub fn changed_since(&self, older: &Self) -> Vec<Root> {
        older.by_root.diff(&self.by_root).map(key_of).collect()
    }
}

/// What one node needs: for itself, and like every node.
#[derive(Clone, Default)]
pub struct NodeNeeds([OrdMap<Key, Option<Revision>>; 2]);

impl NodeNeeds {
    pub fn contains(&self, key: &Key) -> bool {
        self.0.iter().any(|keys| keys.contains_key(key))
    }

    /// Whether any object of `resource` is among them.
    pub fn has_any(&self, resource: &Resource) -> bool {
        let first = resource.key("", "");
        self.0.iter().any(|keys| keys.get_next(&first).is_some_and(|(key, _)| key.resource == *resource))
    }

    fn revision_of(&self, key: &Key) -> Option<Revision> {
        *self.0.iter().find_map(|keys| keys.get(key))?
    }

    /// The objects that have changed since `older`, or have come to be needed, or are so no longer.
    pub fn changed_since(&self, older: &Self) -> Vec<Key> {
        let mut keys: Vec<_> = older.0.iter().zip(&self.0).flat_map(|(then, now)| then.diff(now)).map(key_of).collect();
        keys.sort();
        keys.dedup();
        keys.retain(|key| self.revision_of(key) != older.revision_of(key));
        keys
    }
}

/// A multiset for each key. Nothing is kept of one that is empty.
struct Counts<K, V>(HashMap<K, HashMap<V, u32>>);

impl<K, V> Default for Counts<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Clone + Eq + Hash, V: Clone + Eq + Hash> Counts<K, V> {
    fn members(&self, key: &K) -> Vec<V> {
        self.0.get(key).into_iter().flat_map(HashMap::keys).cloned().collect()
    }

    /// Counts one up or down, and says whether that made `value` come or go.
    fn count(&mut self, key: &K, value: &V, direction: Direction) -> bool {
        let values = self.0.entry(key.clone()).or_default();
        let has_flipped = match (values.entry(value.clone()), direction) {
            (Entry::Vacant(absent), Direction::Up) => *absent.insert(1) == 1,
            (Entry::Vacant(_), Direction::Down) => false,
            (Entry::Occupied(last), Direction::Down) if *last.get() == 1 => last.remove() == 1,
            (Entry::Occupied(mut count), _) => {
                *count.get_mut() = count.get().saturating_add_signed(direction as i32);
                false
            }
        };
        if values.is_empty() {
            self.0.remove(key);
        }
        has_flipped
    }
}

#[derive(Clone, Copy)]
enum Direction {
    Up = 1,
    Down = -1,
}

#[derive(Default)]
struct Graph {
    reachable: Reachable,
    /// How many objects bring each edge.
    edges: Counts<Vertex, Vertex>,
    /// For each vertex, how many edges lead to it from what each root reaches.
    holders: Counts<Vertex, Root>,
}

fn is_in_graph(resource: &Resource) -> bool {
    declaration_of(resource).is_some_and(|it| it.nodes.view == Visible::Needed || it.nodes.edges.is_some())
}

impl Graph {
    fn advance(&mut self, cluster: &Snapshot) {
        if cluster.revision() > self.reachable.cluster.revision() {
            let older = std::mem::replace(&mut self.reachable.cluster, cluster.clone());
            cluster.changes_since(&older, is_in_graph).into_iter().for_each(|delta| self.apply(delta));
        }
    }

    fn apply(&mut self, delta: Delta) {
        if let Some(edges_of) = declaration_of(&delta.key.resource).and_then(|it| it.nodes.edges) {
            let [before, after] = [&delta.before, &delta.after].map(|side| side.as_deref().map(edges_of));
            if before != after {
                after.iter().flatten().for_each(|edge| self.count_edge(edge, Direction::Up));
                before.iter().flatten().for_each(|edge| self.count_edge(edge, Direction::Down));
            }
        }
        for root in self.holders.members(&delta.key.clone().into()) {
            self.record(&root, &delta.key, Direction::Up);
        }
    }

    fn count_edge(&mut self, Edge { from, to }: &Edge, direction: Direction) {
        if self.edges.count(from, to, direction) {
            let roots = if let Vertex::Root(root) = from { vec![root.clone()] } else { self.holders.members(from) };
            roots.iter().for_each(|root| self.count_holder(to, root, direction));
        }
    }

    fn count_holder(&mut self, vertex: &Vertex, root: &Root, direction: Direction) {
        if self.holders.count(vertex, root, direction) {
            if let Vertex::Object(key) = vertex {
                self.record(root, key, direction);
            }
            self.edges.members(vertex).iter().for_each(|next| self.count_holder(next, root, direction));
        }
    }

    fn record(&mut self, root: &Root, key: &Key, direction: Direction) {
        let Reachable { cluster, by_root } = &mut self.reachable;
        let reached = by_root.entry(root.clone()).or_default();
        reached.changed = cluster.revision();
        match direction {
            Direction::Up => reached.keys.insert(key.clone(), cluster.get(key).map(|object| object.revision)),
            Direction::Down => reached.keys.remove(key),
        };
        if reached.keys.is_empty() {
            by_root.remove(root);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use serde_json::{Value, json};
    use troupe_kinds::fixture;
    use troupe_model::ingress::{CONTROLLER, is_built_in};
    use troupe_model::{Json, Object};

    use super::*;

    /// One of six kinds, named `name`, that refers to things named `a` and `b`.
    fn object(kind: u8, [name, a, b]: [String; 3]) -> Value {
        let secret = json!({"namespace": "default", "name": b});
        let (api_version, kind, spec) = match kind {
            0 => ("v1", "Pod", json!({"nodeName": a, "volumes": [{"persistentVolumeClaim": {"claimName": b}}]})),
            1 => ("v1", "PersistentVolumeClaim", json!({"volumeName": a})),
            2 => {
                let pvc = json!({"namespace": "default", "name": a});
                ("v1", "PersistentVolume", json!({"claimRef": pvc, "csi": {"nodeStageSecretRef": secret}}))
            }
            3 => ("v1", "Secret", json!({})),
            4 => ("networking.k8s.io/v1", "Ingress", json!({"ingressClassName": a, "tls": [{"secretName": b}]})),
            _ => {
                ("networking.k8s.io/v1", "IngressClass", json!({"controller": if a == "0" { CONTROLLER } else { "x" }}))
            }
        };
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
    }

    /// The Secrets that node 0 needs, found by a plain search.
    fn secrets_needed(cluster: &Snapshot) -> BTreeSet<String> {
        let spec = |object: &Object| object.field(&["spec"]);
        let find =
            |plural, namespace, name: &Value| cluster.get(&Resource::new("", plural).key(namespace, name.text()));
        let pods = cluster.list(&Resource::new("", "pods"), None).map(|pod| spec(pod));
        let of_volumes = pods.filter(|pod| pod["nodeName"] == "0").filter_map(|pod| {
            let pvc =
                find("persistentvolumeclaims", "default", &pod["volumes"][0]["persistentVolumeClaim"]["claimName"])?;
            let volume = spec(find("persistentvolumes", "", &spec(pvc)["volumeName"])?);
            let secret = volume["csi"]["nodeStageSecretRef"]["name"].text().to_owned();
            (volume["claimRef"]["name"] == *pvc.key.name).then_some(secret)
        });
        let ingresses = cluster.list(&Resource::new("networking.k8s.io", "ingresses"), None);
        let served = ingresses.filter(|ingress| is_built_in(ingress, cluster));
        of_volumes.chain(served.map(|ingress| spec(ingress)["tls"][0]["secretName"].text().into())).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 128, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn the_graph_agrees_with_a_plain_search_and_leaves_nothing_behind(
            writes in prop::collection::vec((0..6u8, [0..2u8, 0..2u8, 0..3u8], 0..4u8), 1..100),
        ) {
            let mut cluster = Snapshot::default();
            let graph = NodeGraph::default();
            let mut keys = BTreeSet::new();
            for (kind, names, step) in writes {
                let key = fixture::put(&mut cluster, object(kind, names.map(|name| name.to_string()))).key.clone();
                keys.insert(key.clone());
                match step {
                    0 => continue,
                    1 => drop(cluster.apply(key, cluster.revision().next(), None)),
                    _ => {}
                }
                let needs = graph.as_of(&cluster).of("0");
                let is_needed = |name: &String| needs.contains(&Resource::new("", "secrets").key("default", name));
                let found: BTreeSet<_> = ["0", "1", "2"].map(String::from).into_iter().filter(is_needed).collect();
                prop_assert_eq!(found, secrets_needed(&cluster));
            }
            for key in keys {
                cluster.apply(key, cluster.revision().next(), None);
            }
            prop_assert!(graph.as_of(&cluster).by_root.is_empty());
            let graph = graph.0.lock();
            prop_assert!(graph.edges.0.is_empty() && graph.holders.0.is_empty());
        }
    }
}
