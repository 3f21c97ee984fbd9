//! Keeps the cgroups of the QoS classes in line with the pods that are here.

use troupe_model::Object;
use troupe_model::pod::Pod;
use troupe_model::pod::{self, CPU, MEMORY, QosClass};

use super::Housekeeper;
use crate::error::Result;
use crate::host::{Cgroup, CgroupLimits};

pub async fn limit_classes(keeper: &Housekeeper, applied: &mut [Option<CgroupLimits>; 3]) -> Result<()> {
    for ((group, limits), applied) in class_limits(keeper).into_iter().zip(applied) {
        if *applied != Some(limits) {
            keeper.host.cgroups.limit(group, limits).await?;
            *applied = Some(limits);
        }
    }
    Ok(())
}

/// What the cgroups of the QoS classes should allow, given the pods that are here.
fn class_limits(keeper: &Housekeeper) -> [(Cgroup, CgroupLimits); 3] {
    let tuning = &keeper.host.settings.tuning;
    let is_burstable = |object: &Object| {
        object.decoded::<Pod>().is_ok_and(|it| it.spec.as_deref().map(pod::qos_class) == Some(QosClass::Burstable))
    };
    let allocations = keeper
        .workers
        .roster()
        .into_iter()
        .filter(|(object, _)| is_burstable(object))
        .filter_map(|(_, it)| it.allocation);
    let burstable =
        allocations.map(|allocation| allocation.resources.cpu_millis).sum::<i128>().try_into().unwrap_or(i64::MAX);
    let allocatable = keeper.host.machine.allocatable(tuning);
    let memory = keeper.host.machine.memory;
    // Eviction is meant to come before the kernel's own limit, so its threshold is added back.
    let ceiling = allocatable.get(MEMORY).map(|it| it.units() + tuning.eviction.memory_available.of(memory));
    let all = CgroupLimits {
        requested_millis: allocatable.get(CPU).map_or(0, |cpu| cpu.millis()),
        memory: ceiling.filter(|ceiling| *ceiling < memory),
        ..Default::default()
    };
    [
        (QosClass::Guaranteed, all),
        (QosClass::Burstable, CgroupLimits { requested_millis: burstable, ..Default::default() }),
        (QosClass::BestEffort, CgroupLimits::default()),
    ]
    .map(|(class, limits)| (Cgroup::of_class(class), limits))
}
