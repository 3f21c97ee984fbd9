//! Which cgroup driver a runtime of the user's own has. A pod's cgroup must be named as that driver expects.

use serde_json::Value;
use troupe_model::Json;

use super::{Containerd, CriResult, cri};
use crate::CgroupDriver;

impl Containerd {
    /// `None` if the runtime does not tell.
    pub async fn cgroup_driver(&self) -> CriResult<Option<CgroupDriver>> {
        match self.runtime_config().await {
            Ok(config) => Ok(config.linux.map(|linux| match linux.cgroup_driver() {
                cri::CgroupDriver::Systemd => CgroupDriver::Systemd,
                cri::CgroupDriver::Cgroupfs => CgroupDriver::Cgroupfs,
            })),
            // containerd 1.x lacks that call, but shows its whole configuration.
            Err(status) if status.code() == tonic::Code::Unimplemented => {
                Ok(self.details().await?.get("config").and_then(|config| in_configuration(config)))
            }
            Err(status) => Err(status),
        }
    }
}

fn in_configuration(json: &str) -> Option<CgroupDriver> {
    let configuration: Value = serde_json::from_str(json).ok()?;
    let containerd = &configuration["containerd"];
    let runtime = containerd["runtimes"].get(containerd["defaultRuntimeName"].text())?;
    Some(if runtime["options"]["SystemdCgroup"].flag() { CgroupDriver::Systemd } else { CgroupDriver::Cgroupfs })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_default_runtime_decides() {
        let runtimes = json!({"runc": {"options": null}, "crun": {"options": {"SystemdCgroup": true}}});
        let driver = |default: &str| {
            in_configuration(&json!({"containerd": {"defaultRuntimeName": default, "runtimes": runtimes}}).to_string())
        };
        assert_eq!(
            ["runc", "crun", "none"].map(driver),
            [Some(CgroupDriver::Cgroupfs), Some(CgroupDriver::Systemd), None]
        );
    }
}
