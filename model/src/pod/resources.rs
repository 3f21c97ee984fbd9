//! How much a pod asks for, and whether that fits what is left of a node.

use std::collections::BTreeMap;
use std::ops::{AddAssign, SubAssign};

use crate::pod::Pod;
use k8s_openapi::api::core::v1::{Container, Node, PodSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Written;
use smol_str::SmolStr;

use super::{condition, containers, is_sidecar};
use crate::Quantity;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";
pub const PODS: &str = "pods";

/// Exact amounts by resource name.
pub type Amounts = BTreeMap<SmolStr, Quantity>;

/// Reads a list such as `resources.requests` or `status.allocatable`.
pub fn amounts(list: Option<&BTreeMap<String, Written>>) -> Amounts {
    list.into_iter().flatten().map(|(name, amount)| (name.into(), Quantity::of(amount))).collect()
}

fn requested(resources: Option<&ResourceRequirements>) -> Amounts {
    amounts(resources.and_then(|resources| resources.requests.as_ref()))
}

fn limited(resources: Option<&ResourceRequirements>) -> Amounts {
    amounts(resources.and_then(|resources| resources.limits.as_ref()))
}

fn merged(mut into: Amounts, from: Amounts, combine: fn(Quantity, Quantity) -> Quantity) -> Amounts {
    for (name, amount) in from {
        into.entry(name).and_modify(|held| *held = combine(*held, amount)).or_insert(amount);
    }
    into
}

fn sum(left: Amounts, right: Amounts) -> Amounts {
    merged(left, right, std::ops::Add::add)
}

/// The most that the containers need at any one time. An init container runs beside the sidecars that came before it.
fn peak(spec: &PodSpec, need: impl Fn(&Container) -> Amounts) -> Amounts {
    let mut running = Amounts::new();
    let mut starting = Amounts::new();
    for container in spec.init_containers.iter().flatten() {
        if is_sidecar(container) {
            running = sum(running, need(container));
        } else {
            starting = merged(starting, sum(need(container), running.clone()), Ord::max);
        }
    }
    merged(spec.containers.iter().map(need).fold(running, sum), starting, Ord::max)
}

/// The pod's requests, given what each container needs: their peak or the pod's own figure, plus the overhead.
pub fn total(spec: &PodSpec, need: impl Fn(&Container) -> Amounts) -> Amounts {
    let mut total = peak(spec, need);
    total.extend(requested(spec.resources.as_ref()));
    sum(total, amounts(spec.overhead.as_ref()))
}

/// The effective requests.
pub fn requests(spec: &PodSpec) -> Amounts {
    total(spec, |container| requested(container.resources.as_ref()))
}

/// The effective limits. A container without a limit adds nothing, and overhead raises only the limits that exist.
pub fn limits(spec: &PodSpec) -> Amounts {
    let mut total = peak(spec, |container| limited(container.resources.as_ref()));
    total.extend(limited(spec.resources.as_ref()));
    let mut overhead = amounts(spec.overhead.as_ref());
    overhead.retain(|name, _| total.get(name).is_some_and(|limit| !limit.is_zero()));
    sum(total, overhead)
}

/// What the pod holds on its node. During a resize that is the larger of what it has and what it may yet be given.
pub fn reserved(pod: &Pod) -> Amounts {
    let infeasible = condition(pod, "PodResizePending").is_some_and(|it| it.reason.as_deref() == Some("Infeasible"));
    let need = |container: &Container| {
        let wanted = requested(container.resources.as_ref());
        let lists = pod.status.iter().flat_map(|status| [&status.container_statuses, &status.init_container_statuses]);
        match lists.flatten().flatten().find(|status| status.name == container.name && status.resources.is_some()) {
            None => wanted,
            Some(status) => {
                let allocated = amounts(status.allocated_resources.as_ref());
                let held = merged(requested(status.resources.as_ref()), allocated, Ord::max);
                if infeasible { held } else { merged(held, wanted, Ord::max) }
            }
        }
    };
    pod.spec.as_ref().map(|spec| total(spec, need)).unwrap_or_default()
}

/// In the order in which pods are given up under pressure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QosClass {
    BestEffort,
    Burstable,
    Guaranteed,
}

impl QosClass {
    pub fn name(self) -> &'static str {
        match self {
            Self::BestEffort => "BestEffort",
            Self::Burstable => "Burstable",
            Self::Guaranteed => "Guaranteed",
        }
    }
}

/// Only CPU and memory count. The pod's own `resources`, if it names either, stand in for its containers'.
pub fn qos_class(spec: &PodSpec) -> QosClass {
    let class = |resources: Option<&ResourceRequirements>| {
        let figures = |list: Amounts| [CPU, MEMORY].map(|name| list.get(name).copied().filter(|it| !it.is_zero()));
        match (figures(requested(resources)), figures(limited(resources))) {
            ([None, None], [None, None]) => QosClass::BestEffort,
            (requests, limits @ [Some(_), Some(_)]) if requests == limits => QosClass::Guaranteed,
            _ => QosClass::Burstable,
        }
    };
    match class(spec.resources.as_ref()) {
        QosClass::BestEffort => containers(spec)
            .map(|container| class(container.resources.as_ref()))
            .reduce(|so_far, next| if so_far == next { next } else { QosClass::Burstable })
            .unwrap_or(QosClass::BestEffort),
        own => own,
    }
}

/// Amounts as whole numbers, for adding up and comparing. Sums of 128 bits cannot overflow, so they undo exactly.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    pub pods: i128,
    pub cpu_millis: i128,
    pub memory: i128,
    pub ephemeral_storage: i128,
    /// Huge pages and extended resources. None is zero.
    pub others: BTreeMap<SmolStr, i128>,
}

impl Resources {
    /// What `pod` takes of a node: what it has [`reserved`], and one place.
    pub fn of_pod(pod: &Pod) -> Self {
        Self { pods: 1, ..Self::from(reserved(pod)) }
    }

    pub fn allocatable(node: &Node) -> Self {
        amounts(node.status.as_ref().and_then(|status| status.allocatable.as_ref())).into()
    }

    /// CPU is in thousandths.
    pub fn get(&self, name: &str) -> i128 {
        match name {
            PODS => self.pods,
            CPU => self.cpu_millis,
            MEMORY => self.memory,
            EPHEMERAL_STORAGE => self.ephemeral_storage,
            other => self.others.get(other).copied().unwrap_or_default(),
        }
    }

    /// The resources that this request needs more of than `used` leaves of `capacity`. With none, it fits.
    pub fn shortages<'a>(&'a self, used: &'a Self, capacity: &'a Self) -> impl Iterator<Item = &'a str> {
        let common = [
            (PODS, self.pods, capacity.pods - used.pods),
            (CPU, self.cpu_millis, capacity.cpu_millis - used.cpu_millis),
            (MEMORY, self.memory, capacity.memory - used.memory),
            (EPHEMERAL_STORAGE, self.ephemeral_storage, capacity.ephemeral_storage - used.ephemeral_storage),
        ];
        let others = self.others.iter().map(|(name, need)| (name.as_str(), *need, capacity.get(name) - used.get(name)));
        common.into_iter().chain(others).filter(|(_, need, left)| *need > 0 && need > left).map(|(name, ..)| name)
    }

    fn add_times(&mut self, other: &Self, times: i128) {
        self.pods += other.pods * times;
        self.cpu_millis += other.cpu_millis * times;
        self.memory += other.memory * times;
        self.ephemeral_storage += other.ephemeral_storage * times;
        for (name, amount) in &other.others {
            *self.others.entry(name.clone()).or_default() += amount * times;
        }
        self.others.retain(|_, amount| *amount != 0);
    }
}

impl From<Amounts> for Resources {
    fn from(mut amounts: Amounts) -> Self {
        let mut take = |name| amounts.remove(name).unwrap_or_default();
        Self {
            pods: take(PODS).units().into(),
            cpu_millis: take(CPU).millis().into(),
            memory: take(MEMORY).units().into(),
            ephemeral_storage: take(EPHEMERAL_STORAGE).units().into(),
            others: (amounts.into_iter())
                .filter(|(_, amount)| !amount.is_zero())
                .map(|(name, amount)| (name, amount.units().into()))
                .collect(),
        }
    }
}

impl AddAssign<&Self> for Resources {
    fn add_assign(&mut self, other: &Self) {
        self.add_times(other, 1);
    }
}

impl SubAssign<&Self> for Resources {
    fn sub_assign(&mut self, other: &Self) {
        self.add_times(other, -1);
    }
}
