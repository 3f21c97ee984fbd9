//! The kubelet: runs a node's pods through CRI.
//!
//! It is a handful of actors around one [`kubelet::Kubelet`]. `pod` has a worker for each pod, and the reporter that
//! writes their statuses; `runtime` follows containerd; `node` keeps the Node and its Lease; `housekeeping` evicts
//! and collects; `server` serves logs, streams and figures; `devices` and `csi` talk to plugins.

pub mod cni;
mod config;
pub mod containerd;
mod csi;
mod devices;
mod error;
mod grpc;
mod host;
mod housekeeping;
mod http_client;
pub mod images;
mod kubelet;
mod node;
mod pod;
mod reset;
#[cfg(test)]
mod rig;
mod runtime;
mod server;
mod settings;
mod volumes;
mod wakes;

use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;

use troupe_bus::{Client, Stage};

use self::error::At;
pub use self::error::Error;
use self::host::{Cgroups, Machine};
pub use self::host::{disk_usage, may_exceed_limits, mounts};
use self::kubelet::Kubelet;
pub use self::reset::{reset, stop_pods};
pub use self::settings::{Amount, CgroupDriver, Reserved, Settings, Thresholds, Tuning};
pub use self::volumes::folders::{VOLUMES_DIR, check as check_volume};

/// Binds the kubelet's ports, and starts its actors. Neither the runtime nor the control plane needs to be up yet.
pub fn start(stage: &Stage, mut settings: Settings) -> Result<(), Error> {
    let ports = server::Ports::bind(&settings)?;
    // The runtime is given paths below it, and has another working folder.
    settings.data_dir = std::path::absolute(&settings.data_dir).at(&settings.data_dir)?;
    let home = settings.data_dir.join("kubelet");
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&home).at(&home)?;
    let (machine, cgroups) = (Machine::read(&home)?, Cgroups::of_host(settings.tuning.cgroup_driver));
    let (channel, api) =
        (runtime::connect(&settings.cri_socket), Client::for_node(stage, "kubelet", &settings.node_name));
    let kubelet =
        Kubelet::new(settings, machine, cgroups, Arc::new(runtime::Containerd(channel.clone())), Arc::new(api))?;
    cni::discard_damaged_results()?;
    // Before any worker runs, or it would take a static pod's containers for those of a pod that is gone.
    pod::statics::load(&kubelet)?;

    let (actors, with_cache) = (&stage.supervisor, (kubelet.clone(), stage.cache.clone()));
    actors.spawn("kubelet/runtime", (kubelet.clone(), channel), |(kubelet, channel)| runtime::follow(kubelet, channel));
    actors.spawn("kubelet/node", with_cache.clone(), |(kubelet, cache)| node::run(kubelet, cache));
    actors.spawn("kubelet/lease", with_cache.clone(), |(kubelet, cache)| node::lease::keep(kubelet, cache));
    actors.spawn("kubelet/pods", with_cache.clone(), |(kubelet, cache)| pod::run(kubelet, cache));
    actors.spawn("kubelet/folders", with_cache.clone(), |(kubelet, cache)| volumes::folders::reclaim(kubelet, cache));
    actors.spawn("kubelet/reporter", with_cache, |(kubelet, cache)| pod::reporter::run(kubelet, cache));
    actors.spawn("kubelet/manifests", kubelet.clone(), pod::statics::watch);
    actors.spawn("kubelet/housekeeping", kubelet.clone(), housekeeping::run);
    actors.spawn("kubelet/devices", kubelet.clone(), devices::serve);
    actors.spawn("kubelet/csi", kubelet.clone(), csi::watch);
    actors.spawn("kubelet/health", ports.clone(), server::serve_health);
    actors.spawn("kubelet/server", (kubelet, stage.bus.clone(), ports), |(kubelet, bus, ports)| {
        server::serve(kubelet, bus, ports)
    });
    Ok(())
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() }
}
