//! Who gets which device. The system tests speak to a plugin.

use serde_json::json;
use troupe_kinds::fixture;
use troupe_model::Snapshot;
use troupe_model::pod::Pod;

use super::*;
use crate::{rig, runtime};

const GPU: &str = "a.test/gpu";

/// The devices of a kubelet that has just started, once a plugin has offered three, of which `b` is broken.
fn offered(directory: &tempfile::TempDir) -> Devices {
    let devices = Devices::load(directory.path().join("devices.json")).unwrap();
    let mut pools = devices.pools.lock();
    let pool = pools.entry(GPU.into()).or_default();
    pool.plugin = Some(DevicePlugin {
        channel: runtime::connect(&directory.path().join("plugin.sock")),
        options: PluginOptions::default(),
    });
    pool.offered = ["a", "b", "c"].map(|id| (id.into(), id != "b")).into();
    drop(pools);
    devices
}

fn hold(devices: &Devices, pod: &str, count: usize) -> Result<String, String> {
    devices.hold(GPU, pod, count, &[]).map(|held| held.unwrap().1.concat()).map_err(|error| error.to_string())
}

#[tokio::test]
async fn a_healthy_device_has_one_holder_across_restarts() {
    let directory = tempfile::tempdir().unwrap();
    assert_eq!(hold(&offered(&directory), "one", 1).unwrap(), "a");
    let devices = offered(&directory);
    assert_eq!(devices.counts()[GPU], (3, 2));
    assert!(hold(&devices, "two", 2).unwrap_err().ends_with("Requested: 2, Available: 1"));
    assert_eq!(hold(&devices, "one", 1).unwrap(), "a");
    devices.release("one").unwrap();
    assert_eq!(hold(&offered(&directory), "two", 2).unwrap(), "ac");
}

#[tokio::test]
async fn a_plugins_preference_counts_among_the_devices_that_are_free() {
    let directory = tempfile::tempdir().unwrap();
    let devices = offered(&directory);
    let preferred = ["b", "c"].map(String::from);
    let held = |pod| devices.hold(GPU, pod, 1, &preferred).unwrap().unwrap().1.concat();
    assert_eq!(["one", "two"].map(held), ["c", "a"]);
}

#[test]
fn only_containers_that_run_together_need_different_devices() {
    let asking = |name: &str, count: &str, policy: Option<&str>| json!({"name": name, "restartPolicy": policy, "resources": {"limits": {GPU: count}}});
    let spec = json!({
        "initContainers": [asking("side", "1", Some("Always")), asking("init", "3", None)],
        "containers": [asking("a", "1", None), asking("none", "0", None), asking("b", "1", None)],
    });
    let object = fixture::put(&mut Snapshot::default(), rig::pod("web", spec));
    let pod: &Pod = object.decoded().unwrap();
    let desired = DesiredPod::new(&object, pod, pod.spec.as_ref().unwrap());
    let shares = Vec::from_iter(desired.containers.iter().map(|container_spec| share(&desired, container_spec, GPU)));
    assert_eq!(shares, [0..1, 1..4, 1..2, 2..2, 2..3].map(|own| (own, 4)));
}
