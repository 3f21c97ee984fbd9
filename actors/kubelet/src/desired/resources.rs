//! Requests and limits, as the kernel takes them.

use k8s_openapi::api::core::v1::{Container, PodSpec, ResourceRequirements};
use troupe_model::Quantity;
use troupe_model::pod::{self, Amounts, CPU, MEMORY, QosClass, amounts};

use crate::Tuning;
use crate::host::{CgroupLimits, Host};
use crate::runtime::cri;

const LAST_TO_BE_KILLED: i64 = -997;
const FIRST_TO_BE_KILLED: i64 = 1000;

fn limits_of(resources: Option<&ResourceRequirements>) -> Amounts {
    let mut limits = amounts(resources.and_then(|resources| resources.limits.as_ref()));
    limits.retain(|_, limit| !limit.is_zero());
    limits
}

/// The pod as a whole has a limit if it names one, or if every container does.
pub fn pod_limits(spec: &PodSpec, tuning: &Tuning) -> CgroupLimits {
    let limits = pod::limits(spec);
    let limit = |name: &str| {
        let has_one = |resources: &Option<ResourceRequirements>| limits_of(resources.as_ref()).contains_key(name);
        let is_bounded =
            has_one(&spec.resources) || pod::containers(spec).all(|container| has_one(&container.resources));
        limits.get(name).copied().filter(|_| is_bounded)
    };
    CgroupLimits {
        requested_millis: pod::requests(spec).get(CPU).map_or(0, |request| request.millis()),
        cpu_millis: limit(CPU).map(Quantity::millis),
        memory: limit(MEMORY).map(Quantity::units),
        pids: tuning.pod_max_pids.map(i64::from),
    }
}

pub fn container_resources(host: &Host, spec: &PodSpec, container: &Container) -> cri::LinuxContainerResources {
    let requests = amounts(container.resources.as_ref().and_then(|resources| resources.requests.as_ref()));
    let mut limits = limits_of(spec.resources.as_ref());
    limits.extend(limits_of(container.resources.as_ref()));
    let cpu = CgroupLimits {
        requested_millis: requests.get(CPU).map_or(0, |request| request.millis()),
        cpu_millis: limits.get(CPU).map(|limit| limit.millis()),
        ..Default::default()
    };
    let requested = requests.get(MEMORY).map_or(0, |request| request.units());
    let huge_pages = limits.iter().filter_map(|(name, limit)| {
        let page_size = name.strip_prefix("hugepages-")?.replace('i', "B");
        Some(cri::HugepageLimit { page_size, limit: limit.units().unsigned_abs() })
    });
    cri::LinuxContainerResources {
        cpu_period: CgroupLimits::PERIOD,
        cpu_quota: cpu.quota().unwrap_or(0),
        cpu_shares: cpu.shares(),
        memory_limit_in_bytes: limits.get(MEMORY).map_or(0, |limit| limit.units()),
        oom_score_adj: oom_score(spec, requested, host.machine.memory),
        hugepage_limits: huge_pages.collect(),
        // Where the kernel can, it kills all of a container's processes and not only the largest.
        unified: host.cgroups.unified.then(|| ("memory.oom.group".into(), "1".into())).into_iter().collect(),
        ..Default::default()
    }
}

/// The more of the machine that a Burstable container asked for, the later the kernel turns to it.
fn oom_score(spec: &PodSpec, requested: i64, machine: i64) -> i64 {
    match pod::qos_class(spec) {
        _ if spec.priority_class_name.as_deref() == Some("system-node-critical") => LAST_TO_BE_KILLED,
        QosClass::Guaranteed => LAST_TO_BE_KILLED,
        QosClass::BestEffort => FIRST_TO_BE_KILLED,
        QosClass::Burstable => (FIRST_TO_BE_KILLED - requested.saturating_mul(1000) / machine.max(1)).clamp(3, 999),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_limited_only_in_what_all_its_containers_are() {
        let spec = json!({"containers": [
            {"name": "a", "resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": "1", "memory": "1Mi"}}},
            {"name": "b", "resources": {"requests": {"cpu": "50m"}, "limits": {"memory": "2Mi"}}},
        ]});
        let limits = pod_limits(&serde_json::from_value(spec).unwrap(), &Tuning::default());
        assert_eq!(limits, CgroupLimits { requested_millis: 150, cpu_millis: None, memory: Some(3 << 20), pids: None });
    }
}
