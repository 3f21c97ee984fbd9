//! The private containerd's runtime handlers: runc in its variants, and the other runtimes that are installed.

use std::path::Path;

use serde_json::{Value, json};
use troupe_model::Json;

use super::config::{self, CRI};
use super::{find_binary, is_private};
use crate::error::Result;
use crate::{CgroupDriver, Settings};

const RUNC: &str = "runc";
const RUNC_SHIM: &str = "io.containerd.runc.v2";
/// Runtimes that take runc's place below its shim, by handler and binary.
const LIKE_RUNC: [(&str, &str); 2] = [("nvidia", "nvidia-container-runtime"), ("crun", "crun")];

/// runc's variants differ in who makes cgroups, and in their CNI plugins.
#[derive(Clone, Copy)]
struct Variant {
    by_systemd: bool,
    /// The `portmap` plugin is a process to start even for a pod that has no host port, so most pods go without.
    maps_ports: bool,
}

impl Variant {
    /// A sandbox is stopped by the handler that it was started with, so these names must stay.
    fn name(self) -> String {
        format!(
            "{RUNC}{}{}",
            if self.by_systemd { "-systemd" } else { "" },
            if self.maps_ports { "" } else { "-unmapped" }
        )
    }
}

/// The handler for a pod whose RuntimeClass `asked` for one, or else for the empty name.
pub fn handler(settings: &Settings, asked: String, maps_ports: bool) -> Result<String> {
    if !is_private(settings) {
        return Ok(asked);
    }
    let name = match asked.as_str() {
        "" => config::read(&settings.data_dir)?["plugins"][CRI]["containerd"]["default_runtime_name"].text().into(),
        _ => asked,
    };
    let by_systemd = settings.tuning.cgroup_driver == CgroupDriver::Systemd;
    Ok(if name == RUNC { Variant { by_systemd, maps_ports }.name() } else { name })
}

/// The `containerd` table's default runtime and its `runtimes`, before any drop-in.
pub(super) fn installed(driver: CgroupDriver) -> Result<Value> {
    let below_runc_shim = |binary: &Path| {
        let options = json!({"BinaryName": binary.to_string_lossy(), "SystemdCgroup": driver == CgroupDriver::Systemd});
        json!({"runtime_type": RUNC_SHIM, "options": options})
    };
    let mut runtimes = json!({RUNC: below_runc_shim(&find_binary(RUNC, "run `apt-get install runc`")?)});
    for (name, binary) in LIKE_RUNC {
        runtimes.set(name, find_binary(binary, "").ok().map(|found| below_runc_shim(&found)));
    }
    if let Ok(shim) = find_binary("containerd-shim-runsc-v1", "") {
        runtimes
            .set("runsc", json!({"runtime_type": "io.containerd.runsc.v1", "runtime_path": shim.to_string_lossy()}));
    }
    Ok(json!({"default_runtime_name": RUNC, "runtimes": runtimes}))
}

/// Copies runc, as the drop-ins have left it, to each of its variants. `unmapped` holds the network without `portmap`.
pub(super) fn add_variants(runtimes: &mut Value, unmapped: Option<&Path>) {
    let runc = runtimes[RUNC].clone();
    for variant in [false, true]
        .map(|by_systemd| [true, false].map(|maps_ports| Variant { by_systemd, maps_ports }))
        .as_flattened()
    {
        let mut runtime = runc.clone();
        runtime.slot("options").set("SystemdCgroup", variant.by_systemd);
        if let Some(directory) = unmapped.filter(|_| !variant.maps_ports) {
            runtime.set_default("cni_conf_dir", directory.to_string_lossy());
        }
        runtimes.set(&variant.name(), runtime);
    }
}
