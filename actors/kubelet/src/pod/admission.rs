//! The node's own say on whether a pod, or a pod's new size, fits. The scheduler may be wrong, or may not have been asked.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, PodSpec, PodStatus, ResourceRequirements, Taint};
use troupe_bus::host_ports;
use troupe_model::pod::{self, HostPort, QosClass, Resources};
use troupe_model::ports::{self, Holder};
use troupe_model::{Object, Snapshot};

use super::WorkerContext;
use super::worker::Worker;
use crate::Tuning;
use crate::findings::Pressure;
use crate::lifecycle::Why;
use crate::lifecycle::container_statuses;
use crate::static_pods;

/// Those that reach no further than the pod's own namespaces.
const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

/// What a pod holds of the node.
#[derive(Debug, Default)]
pub struct PodAllocation {
    pub resources: Resources,
    ports: Vec<HostPort>,
}

/// The resources that the node has agreed to, by container.
pub struct AllocatedResources(BTreeMap<String, Option<ResourceRequirements>>);

pub enum Ruling {
    Granted(AllocatedResources),
    /// It may fit once the pods that are stopping have stopped.
    Wait,
    /// It is told why it waits. Refusing it would only have its controller make another, for the same node.
    PortInUse(String),
    Refused(Why),
}

impl PodAllocation {
    fn of(spec: &PodSpec) -> Self {
        Self { resources: Resources { pods: 1, ..pod::requests(spec).into() }, ports: pod::host_ports(spec).collect() }
    }

    fn add(&mut self, other: &Self) {
        self.resources += &other.resources;
        self.ports.extend(other.ports.iter().cloned());
    }

    /// Why this does not fit beside `held`.
    fn misfit(&self, held: &Self, room: &Resources) -> Option<Why> {
        if let Some(name) = self.resources.shortages(&held.resources, room).next() {
            let requested = self.resources.get(name);
            let used = held.resources.get(name);
            let capacity = room.get(name);
            let figures = format!("requested: {requested}, used: {used}, capacity: {capacity}");
            return Some(Why::new(
                format!("OutOf{name}"),
                format!("Node didn't have enough resource: {name}, {figures}"),
            ));
        }
        let clashes = self.ports.iter().any(|port| held.ports.iter().any(|other| port.conflicts_with(other)));
        clashes.then(|| failed("NodePorts", "node(s) didn't have free ports for the requested pod ports"))
    }
}

impl AllocatedResources {
    fn of(spec: &PodSpec) -> Self {
        Self(pod::containers(spec).map(|container| (container.name.clone(), container.resources.clone())).collect())
    }

    fn covers(&self, spec: &PodSpec) -> bool {
        pod::containers(spec).all(|container| self.0.get(&container.name) == Some(&container.resources))
    }

    pub fn applied_to<'a>(&self, spec: &'a PodSpec) -> Cow<'a, PodSpec> {
        if self.covers(spec) {
            return Cow::Borrowed(spec);
        }
        let mut spec = spec.clone();
        for container in spec.init_containers.iter_mut().flatten().chain(&mut spec.containers) {
            container.resources = self.0.get(&container.name).cloned().flatten();
        }
        Cow::Owned(spec)
    }
}

/// A pod that an earlier run of the kubelet admitted stays admitted, at the size that it was given.
pub fn admit(
    context: &WorkerContext,
    worker: &Worker,
    object: &Object,
    spec: &PodSpec,
    stored: Option<&PodStatus>,
    cluster: &Snapshot,
) -> Ruling {
    let mut grant = AllocatedResources::of(spec);
    let is_static = static_pods::is_static(object);
    // Holding the roster makes checking and allocating one step.
    let workers = context.workers.lock();
    let others =
        || workers.values().filter(|other| !std::ptr::eq(&***other, worker)).map(|other| other.status.lock().clone());
    // A static pod whose file has changed must not run twice.
    if is_static
        && others().any(|other| other.allocation.is_some() && other.object.is_some_and(|it| it.key == object.key))
    {
        return Ruling::Wait;
    }
    if let Some(status) = stored.filter(|status| status.start_time.is_some()) {
        let given = container_statuses(status).filter(|told| told.resources.is_some());
        grant.0.extend(given.map(|told| (told.name.clone(), told.resources.clone())));
    } else if let Some(why) = unrunnable(spec, &context.host.settings.tuning) {
        return rejected(why);
    } else if !is_static && !context.host.layout.pod(&object.meta.uid).exists() {
        let Some(node) = own_node(context, cluster) else { return Ruling::Wait };
        let pressures = context.findings.read().pressures.clone();
        if let Some(why) = unwelcome(spec, node, &pressures) {
            return rejected(why);
        }
        let mut staying = PodAllocation::default();
        let mut all = PodAllocation::default();
        for other in others() {
            let (Some(allocation), Some(pod)) = (other.allocation, other.object) else { continue };
            let is_gone =
                !static_pods::is_static(&pod) && cluster.get(&pod.key).is_none_or(|it| it.meta.uid != pod.meta.uid);
            all.add(&allocation);
            if !other.stopping && !is_gone {
                staying.add(&allocation);
            }
        }
        let allocation = PodAllocation::of(spec);
        let room = Resources::allocatable(node);
        if allocation.misfit(&all, &room).is_some() {
            return allocation.misfit(&staying, &room).map_or(Ruling::Wait, rejected);
        }
        if let Some(message) = port_in_use(object, spec, node, cluster) {
            return Ruling::PortInUse(message);
        }
    }
    worker.status.lock().allocation = Some(Arc::new(PodAllocation::of(&grant.applied_to(spec))));
    Ruling::Granted(grant)
}

/// Grants the size that `spec` now asks for, or says why not.
pub fn resize(
    context: &WorkerContext,
    worker: &Worker,
    grant: &mut AllocatedResources,
    spec: &PodSpec,
    cluster: &Snapshot,
) -> Option<Why> {
    if grant.covers(spec) {
        return None;
    }
    let allocation = PodAllocation::of(spec);
    let workers = context.workers.lock();
    if allocation.resources != PodAllocation::of(&grant.applied_to(spec)).resources {
        let room = own_node(context, cluster).map(Resources::allocatable).unwrap_or_default();
        let mut held = PodAllocation::default();
        let others = workers.values().filter(|other| !std::ptr::eq(&***other, worker));
        others
            .filter_map(|other| other.status.lock().allocation.clone())
            .for_each(|other| held.resources += &other.resources);
        if let Some(why) = allocation.misfit(&held, &room) {
            let never = allocation.misfit(&PodAllocation::default(), &room).is_some();
            return Some(Why::new(if never { "Infeasible" } else { "Deferred" }, why.message));
        }
    }
    *grant = AllocatedResources::of(spec);
    worker.status.lock().allocation = Some(Arc::new(allocation));
    None
}

/// A host port is translated ahead of every socket, and so would take the traffic of whoever is served there.
fn port_in_use(object: &Object, spec: &PodSpec, node: &Node, cluster: &Snapshot) -> Option<String> {
    ports::mapped(spec).find_map(|port| {
        let holder = ports::holder_before(object, &port, node, cluster)
            .or_else(|| host_ports::is_listened_on(&port).then_some(Holder::Program))?;
        Some(format!("The hostPort {}/{} is taken by {holder}", port.port, port.protocol))
    })
}

fn own_node<'a>(context: &WorkerContext, cluster: &'a Snapshot) -> Option<&'a Node> {
    let node: &Node = cluster.find::<Node>("", &context.host.settings.node_name)?.decoded().ok()?;
    node.status.as_ref()?.allocatable.as_ref().map(|_| node)
}

fn rejected(why: Why) -> Ruling {
    Ruling::Refused(Why::new(why.reason, format!("Pod was rejected: {}", why.message)))
}

fn failed(predicate: &str, because: &str) -> Why {
    Why::new(predicate, format!("Predicate {predicate} failed: {because}"))
}

/// What this node will not run, however much room it has.
fn unrunnable(spec: &PodSpec, tuning: &Tuning) -> Option<Why> {
    if spec.os.as_ref().is_some_and(|os| os.name != "linux") {
        return Some(Why::new("PodOSNotSupported", "Failed to admit pod as the OS field doesn't match node OS"));
    }
    spec.security_context.iter().flat_map(|context| context.sysctls.iter().flatten()).find_map(|sysctl| {
        let name = crate::config::dotted(&sysctl.name);
        let allows =
            |pattern: &String| pattern.strip_suffix('*').map_or(*pattern == name, |start| name.starts_with(start));
        let shared = if name.starts_with("net.") { (spec.host_network, "net") } else { (spec.host_ipc, "ipc") };
        let why = if !SAFE_SYSCTLS.contains(&name.as_str()) && !tuning.allowed_unsafe_sysctls.iter().any(allows) {
            "not allowlisted".to_owned()
        } else if shared.0 == Some(true) {
            format!("not allowed with host {} enabled", shared.1)
        } else {
            return None;
        };
        Some(Why::new("SysctlForbidden", format!("forbidden sysctl: {:?} {why}", sysctl.name)))
    })
}

fn unwelcome(spec: &PodSpec, node: &Node, pressures: &[Pressure]) -> Option<Why> {
    let short_of_memory =
        Taint { key: "node.kubernetes.io/memory-pressure".into(), effect: "NoSchedule".into(), ..Default::default() };
    let bears_it = pod::qos_class(spec) != QosClass::BestEffort || pod::is_tolerated(spec, &short_of_memory);
    let pressure = pressures.iter().find(|pressure| **pressure != Pressure::Memory || !bears_it);
    if let Some(pressure) = pressure.filter(|_| !crate::desired::is_critical(spec)) {
        Some(Why::new("Evicted", format!("The node had condition: [{}]. ", pressure.condition())))
    } else if !pod::matches_node(spec, node) {
        Some(failed("NodeAffinity", "node(s) didn't match Pod's node affinity/selector"))
    } else {
        let taint = pod::untolerated(spec, node, &["NoExecute"]).next();
        taint.map(|_| failed("TaintToleration", "node(s) had taints that the pod didn't tolerate"))
    }
}
