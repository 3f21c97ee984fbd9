//! The kubelet: runs a node's pods through CRI.
//!
//! Its modules are layers, and each imports only from those above it in this list. Each actor is given only the parts
//! that it needs, in [`start`].
//!
//! 1. The host and the runtime: `host`, `runtime`, [`cni`], [`containerd`], `logs`, `metrics`.
//! 2. What a pod asks for, and what it reads: `desired`, `static_pods`, `inputs`, `lifecycle`.
//! 3. What a pod is given: `csi`, `devices`, `volumes`, [`images`], `prober`, `config`.
//! 4. `pod`: a worker for each pod, the PLEG that wakes them, and the reporter that writes their statuses.
//! 5. `node`, which keeps the Node and its Lease; `housekeeping`, which evicts and collects; and `server`.

mod api;
pub mod cni;
mod config;
pub mod containerd;
mod csi;
mod desired;
mod devices;
mod error;
mod findings;
mod grpc;
mod host;
mod housekeeping;
mod http_client;
pub mod images;
mod inputs;
mod lifecycle;
mod logs;
mod metrics;
mod node;
mod pod;
mod prober;
mod reset;
#[cfg(test)]
mod rig;
mod runtime;
mod server;
mod settings;
mod static_pods;
mod task;
mod volumes;
mod wakes;

use std::sync::Arc;

use troupe_bus::{Client, Runtime};

use self::error::At;
pub use self::error::Error;
use self::host::{Cgroups, Host, Layout, Machine};
pub use self::host::{disk_usage, may_exceed_limits, mounts, sha256};
use self::housekeeping::Housekeeper;
use self::node::NodeAgent;
use self::pod::WorkerContext;
pub use self::pod::enforced_policies;
pub use self::reset::{reset, stop_pods};
use self::server::ServerContext;
pub use self::settings::{Amount, CgroupDriver, Reserved, Settings, Thresholds, Tuning};
pub use self::volumes::directories::{VOLUMES_DIR, check as check_volume};
pub use self::volumes::kept::KEPT_DIR;

/// Binds the kubelet's ports, and starts its actors. Neither the runtime nor the control plane needs to be up yet.
pub fn start(actor_runtime: &Runtime, mut settings: Settings) -> Result<(), Error> {
    let ports = server::Listeners::bind(&settings)?;
    // The runtime is given paths below it, and has another working directory.
    settings.data_dir = std::path::absolute(&settings.data_dir).at(&settings.data_dir)?;
    let layout = Layout::new(&settings);
    layout.create()?;
    let channel = runtime::connect(&settings.cri_socket);
    let api = Client::for_node(actor_runtime, "kubelet", &settings.node_name);
    let host = Host {
        machine: Machine::read(&layout.home)?,
        layout,
        cgroups: Cgroups::of_host(settings.tuning.cgroup_driver),
        settings,
    };
    let context = WorkerContext::new(host, Arc::new(runtime::Containerd(channel.clone())), Arc::new(api))?;
    cni::discard_damaged_results()?;
    // Before any worker runs, or it would take a static pod's containers for those of a pod that is gone.
    pod::manifests::load(&context)?;

    start_plugins(actor_runtime, &context);
    start_node(actor_runtime, &context, ports);
    let actors = &actor_runtime.supervisor;
    let with_runtime = (actor_runtime.clone(), context.clone());
    actors
        .spawn("kubelet/runtime", (context.clone(), channel), |(context, channel)| pod::pleg::follow(context, channel));
    actors.spawn("kubelet/pods", with_runtime.clone(), |(actor_runtime, context)| pod::run(actor_runtime, context));
    actors
        .spawn("kubelet/reporter", with_runtime, |(actor_runtime, context)| pod::reporter::run(actor_runtime, context));
    actors.spawn("kubelet/manifests", context, pod::manifests::watch);
    Ok(())
}

/// The actors that provide volumes and devices.
fn start_plugins(actor_runtime: &Runtime, context: &WorkerContext) {
    let WorkerContext { host, api, devices, csi, workers, node_wakes, .. } = context;
    let actors = &actor_runtime.supervisor;
    actors.spawn(
        "kubelet/directories",
        (actor_runtime.clone(), host.clone(), api.clone()),
        |(actor_runtime, host, api)| volumes::directories::reclaim(actor_runtime, host, api),
    );
    let state = (devices.clone(), host.layout.device_plugins(), node_wakes.clone());
    actors.spawn("kubelet/devices", state, |(devices, directory, wakes)| devices::serve(devices, directory, wakes));
    actors.spawn("kubelet/csi", (host.clone(), csi.clone(), workers.clone()), |(host, csi, workers)| {
        csi::watch(host, csi, move || workers.wake_all())
    });
}

/// The actors that look after the node as a whole.
fn start_node(actor_runtime: &Runtime, context: &WorkerContext, ports: server::Listeners) {
    let WorkerContext { host, runtime, api, devices, csi, findings, workers, node_wakes, .. } = context;
    let actors = &actor_runtime.supervisor;
    let agent = NodeAgent {
        host: host.clone(),
        runtime: runtime.clone(),
        api: api.clone(),
        findings: findings.clone(),
        csi: csi.clone(),
        devices: devices.clone(),
        node_wakes: node_wakes.clone(),
    };
    actors.spawn("kubelet/node", (actor_runtime.clone(), Arc::new(agent)), |(actor_runtime, agent)| {
        node::run(actor_runtime, agent)
    });
    let state = (host.settings.node_name.clone(), api.clone(), actor_runtime.cache.clone());
    actors.spawn("kubelet/lease", state, |(name, api, cache)| node::lease::keep(name, api, cache));
    let keeper = Housekeeper {
        host: host.clone(),
        runtime: runtime.clone(),
        findings: findings.clone(),
        workers: workers.clone(),
    };
    actors.spawn("kubelet/housekeeping", Arc::new(keeper), housekeeping::run);
    actors.spawn("kubelet/health", ports.clone(), server::serve_health);
    let backend =
        ServerContext { host: host.clone(), runtime: runtime.clone(), api: api.clone(), workers: workers.clone() };
    actors.spawn(
        "kubelet/server",
        (Arc::new(backend), actor_runtime.clone(), ports),
        |(backend, actor_runtime, ports)| server::serve(backend, actor_runtime, ports),
    );
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() }
}
