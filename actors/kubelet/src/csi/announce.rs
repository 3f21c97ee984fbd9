//! Tells the cluster which drivers are here: in the CSINode, and in labels that say where the node is.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use troupe_model::storage::CSI_NODES;
use troupe_model::{Action, Json, Object, Snapshot};

use super::{Csi, Driver};

/// Older attachers read a driver's id for the node from here.
const NODE_IDS: &str = "csi.volume.kubernetes.io/nodeid";

/// The next write that brings the Node or its CSINode in line with the drivers.
pub fn announce(csi: &Csi, node: &Object, cluster: &Snapshot) -> Option<Action> {
    let drivers = csi.drivers.lock().clone()?;
    let places = drivers.values().flat_map(|driver| &driver.node.topology).flat_map(|topology| &topology.segments);
    // A label that is there stays: volumes that exist may depend on it.
    let labels: BTreeMap<_, _> = places.filter(|(name, _)| node.meta.labels.get(name).is_none()).collect();
    let ids: BTreeMap<_, _> = drivers.iter().map(|(name, driver)| (name, &driver.node.node_id)).collect();
    let ids = json!((!ids.is_empty()).then(|| json!(ids).to_string()));
    if !labels.is_empty() || node.field(&["metadata", "annotations", NODE_IDS]) != ids {
        return Some(Action::patch(node, json!({"metadata": {"labels": labels, "annotations": {NODE_IDS: ids}}})));
    }
    write_entries(node, drivers.values().map(|driver| entry(driver)).collect(), cluster)
}

fn entry(driver: &Driver) -> Value {
    let keys = Vec::from_iter(driver.node.topology.iter().flat_map(|topology| topology.segments.keys()));
    let mut entry = json!({"name": driver.name, "nodeID": driver.node.node_id});
    entry.set("topologyKeys", (!keys.is_empty()).then(|| json!(keys)));
    let most = driver.node.most_volumes.min(i32::MAX.into());
    entry.set("allocatable", (most > 0).then(|| json!({"count": most})));
    entry
}

fn write_entries(node: &Object, mut desired: Vec<Value>, cluster: &Snapshot) -> Option<Action> {
    let key = CSI_NODES.key("", &node.key.name);
    let owners = json!([{"apiVersion": "v1", "kind": "Node", "name": node.key.name, "uid": node.meta.uid}]);
    let whole = |drivers: &[Value]| json!({"metadata": {"ownerReferences": owners}, "spec": {"drivers": drivers}});
    let Some(stored) = cluster.get(&key) else { return Some(Action::create(key, whole(&desired))) };
    let mut listed = stored.field(&["spec", "drivers"]).items().to_vec();
    for entry in listed.iter_mut().filter(|entry| entry["topologyKeys"].is_null()) {
        entry.remove("topologyKeys");
    }
    // An entry cannot be changed, so one that differs is taken out now, and put back by the next write.
    desired.retain(|entry| listed.iter().all(|old| old["name"] != entry["name"] || old == entry));
    let is_owned = stored.meta.owners.iter().any(|owner| owner.uid == node.meta.uid);
    (listed != desired || !is_owned).then(|| Action::patch(stored, whole(&desired)))
}

#[cfg(test)]
mod tests {
    use troupe_kinds::fixture;

    use super::*;

    #[test]
    fn an_entry_is_never_changed_in_place() {
        let moved = json!({"name": "disk", "nodeID": "2"});
        let disk = json!({"name": "disk", "nodeID": "1"});
        let cases = [
            (json!([]), &disk, Some(json!([disk]))),
            (json!([{"name": "disk", "nodeID": "1", "topologyKeys": null}]), &disk, None),
            (json!([disk]), &moved, Some(json!([]))),
        ];
        for (listed, desired, written) in cases {
            let metadata = json!({"name": "a", "ownerReferences": [{"uid": "uid-a"}]});
            let mut cluster = fixture::cluster([
                json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": metadata, "spec": {"drivers": listed}}),
            ]);
            let node =
                fixture::put(&mut cluster, json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}));
            let action = write_entries(&node, vec![desired.clone()], &cluster);
            assert_eq!(action.map(|action| action.body()["spec"]["drivers"].clone()), written);
        }
    }
}
