//! Pods with PVCs.

use super::*;

fn user(name: &str) -> Value {
    pod(name, 1, json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}))
}

fn pvc(spec: Value) -> Value {
    let asked = json!({"storageClassName": "late", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": with(asked, spec)})
}

fn bound_to(volume: &str) -> Value {
    with(pvc(json!({"volumeName": volume})), json!({"status": {"phase": "Bound"}}))
}

fn volume(name: &str, size: &str, node: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]});
    json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "status": {"phase": "Available"},
        "spec": {
            "storageClassName": "late", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": size},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        },
    })
}

fn class(provisioner: &str) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "late"},
        "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer",
    })
}

fn cluster(objects: impl IntoIterator<Item = Value>) -> Simulation {
    Simulation::settled([node("a", 9), node("b", 1), user("new")].into_iter().chain(objects))
}

#[test]
fn a_pod_waits_for_its_pvc_and_follows_its_volume() {
    let mut simulation = cluster([]);
    assert!(
        simulation.outcome("new").starts_with("0/2 nodes are available: persistentvolumeclaim \"data\" not found.")
    );
    assert!(simulation.put(pvc(json!({}))).run().outcome("new").contains("unbound immediate"));
    assert!(simulation.put(volume("v", "2Gi", "c")).put(bound_to("v")).run().outcome("new").contains("node affinity"));
    assert_eq!(simulation.put(volume("v", "2Gi", "b")).run().outcome("new"), "b");
}

#[test]
fn a_waiting_pvc_is_told_its_node_where_the_pod_keeps_its_place_until_the_volume_is_made() {
    let allowed = json!({"allowedTopologies": [{"matchLabelExpressions": [{"key": HOSTNAME, "values": ["b"]}]}]});
    let mut simulation = cluster([with(class("a.test/disks"), allowed), pvc(json!({}))]);
    let annotated = simulation.get(&Key::of::<PersistentVolumeClaim>("default", "data"));
    assert_eq!(annotated["metadata"]["annotations"]["volume.kubernetes.io/selected-node"], "b");

    simulation.put(pod("rival", 1, json!({"nodeSelector": {HOSTNAME: "b"}}))).run();
    assert!(simulation.outcome("new").is_empty() && simulation.outcome("rival").contains("Insufficient cpu"));
    assert_eq!(simulation.put(volume("v", "2Gi", "b")).put(bound_to("v")).run().outcome("new"), "b");
}

#[test]
fn a_waiting_pvc_is_given_the_smallest_volume_that_will_do() {
    let mut simulation = cluster([class("kubernetes.io/no-provisioner"), pvc(json!({})), volume("tiny", "1Gi", "a")]);
    assert!(simulation.outcome("new").contains("2 node(s) didn't find available persistent volumes to bind"));
    simulation.put(volume("big", "9Gi", "b")).put(volume("snug", "3Gi", "b")).run();
    let holder = |name| simulation.get(&Key::of::<PersistentVolume>("", name))["spec"]["claimRef"]["uid"].clone();
    assert_eq!(["big", "snug"].map(holder), [Value::Null, "uid-data".into()]);
    assert_eq!(simulation.put(bound_to("snug")).run().outcome("new"), "b");
}

#[test]
fn an_exclusive_pvc_serves_one_pod_at_a_time() {
    let exclusive = with(bound_to("v"), json!({"spec": {"accessModes": ["ReadWriteOncePod"]}}));
    let mut simulation = cluster([exclusive, volume("v", "2Gi", "a"), user("second")]);
    assert!(simulation.outcome("second").contains("ReadWriteOncePod"));
    assert_eq!(simulation.delete("new").run().outcome("second"), "a");
}

#[test]
fn an_ephemeral_volume_takes_only_the_pvc_that_was_made_for_its_pod() {
    let owned_by = |uid: &str| {
        let metadata = json!({"name": "new-data", "ownerReferences": [{"uid": uid, "controller": true}]});
        with(bound_to("v"), json!({"metadata": metadata}))
    };
    let new = pod("new", 1, json!({"volumes": [{"name": "data", "ephemeral": {}}]}));
    let mut simulation = cluster([new, volume("v", "2Gi", "b"), owned_by("another")]);
    assert!(simulation.outcome("new").contains("was not created for this pod"));
    assert_eq!(simulation.put(owned_by("uid-new")).run().outcome("new"), "b");
}

const DRIVER: &str = "disks.a.test";

fn storage(kind: &str, name: &str, fields: Value) -> Value {
    with(json!({"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}}), fields)
}

fn limit(count: u32) -> Value {
    let driver = json!({"name": DRIVER, "nodeID": "a", "allocatable": {"count": count}});
    storage("CSINode", "a", json!({"spec": {"drivers": [driver]}}))
}

/// A volume of the driver and its PVC, which both have the name `name`.
fn disk(name: &str) -> [Value; 2] {
    let source = json!({"spec": {"csi": {"driver": DRIVER, "volumeHandle": name}}, "status": {"phase": "Bound"}});
    [with(volume(name, "2Gi", "a"), source), with(bound_to(name), json!({"metadata": {"name": name}}))]
}

fn user_of(name: &str, pvc: &str) -> Value {
    pod(name, 1, json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": pvc}}]}))
}

#[test]
fn a_node_takes_as_many_volumes_as_its_driver_allows_and_a_shared_one_counts_once() {
    let objects =
        [node("a", 9), limit(1), user_of("first", "one")].into_iter().chain(["one", "two"].map(disk).concat());
    let mut simulation = Simulation::settled(objects);
    simulation.put(user_of("sharer", "one")).put(user_of("other", "two")).run();
    assert_eq!([simulation.outcome("first"), simulation.outcome("sharer")], ["a", "a"]);
    assert!(simulation.outcome("other").contains("1 node(s) exceed max volume count"));
    assert_eq!(simulation.delete("first").delete("sharer").run().outcome("other"), "a");
}

#[test]
fn volumes_that_are_still_attached_or_yet_to_be_made_count_against_the_limit() {
    let spec = json!({"attacher": DRIVER, "nodeName": "a", "source": {"persistentVolumeName": "one"}});
    let attachment = storage("VolumeAttachment", "old", json!({"spec": spec}));
    let objects = [node("a", 9), limit(1), attachment, class(DRIVER), pvc(json!({})), user("new")];
    let mut simulation = Simulation::settled(objects.into_iter().chain(disk("one")));
    assert!(simulation.outcome("new").contains("exceed max volume count"));
    simulation.remove(Key::of::<VolumeAttachment>("", "old")).run();
    assert_eq!(selected_node(&simulation), "a");
    assert!(simulation.put(user_of("late", "one")).run().outcome("late").contains("exceed max volume count"));
    assert_eq!(simulation.put(limit(2)).run().outcome("late"), "a");
}

fn selected_node(simulation: &Simulation) -> String {
    let pvc = simulation.get(&Key::of::<PersistentVolumeClaim>("default", "data"));
    pvc["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].text().into()
}

#[test]
fn a_volume_is_made_only_where_its_driver_has_room() {
    let cases = [
        (true, json!({}), "b"),
        (true, json!({"capacity": "1Gi"}), ""),
        (true, json!({"maximumVolumeSize": "1Gi"}), ""),
        (true, json!({"capacity": null}), ""),
        (true, json!({"storageClassName": "another"}), ""),
        (true, json!({"nodeTopology": null}), ""),
        (false, json!({"capacity": "1Gi"}), "a"),
    ];
    for (publishes, change, expected) in cases {
        let driver = storage("CSIDriver", DRIVER, json!({"spec": {"storageCapacity": publishes}}));
        let room =
            json!({"storageClassName": "late", "capacity": "2Gi", "nodeTopology": {"matchLabels": {HOSTNAME: "b"}}});
        let mut simulation = cluster([driver, class(DRIVER), pvc(json!({}))]);
        simulation.put(storage("CSIStorageCapacity", "room", with(room, change.clone()))).run();
        assert_eq!(selected_node(&simulation), expected, "{change}");
        assert!(
            !expected.is_empty() || simulation.outcome("new").contains("2 node(s) did not have enough free storage")
        );
    }
}
