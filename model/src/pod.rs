//! The rules about pods that the scheduler, the kubelet, the controllers and admission must agree on.

mod placement;
mod resources;
mod shared;

use k8s_openapi::api::core::v1::{Container, PodCondition, PodSpec};

pub use self::placement::{
    HostPort, NodeFilter, NodeTerm, host_ports, is_tolerated, matches_node, tolerates, untolerated,
};
pub use self::resources::{
    Amounts, CPU, EPHEMERAL_STORAGE, MEMORY, PODS, QosClass, Resources, amounts, limits, qos_class, requests, reserved,
    total,
};
pub use self::shared::Pod;

/// The annotation of a pod that stands for a static one.
pub const MIRROR: &str = "kubernetes.io/config.mirror";

/// One of `status.conditions`, by its type.
pub fn condition<'a>(pod: &'a Pod, name: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == name)
}

pub fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|ready| ready.status == "True")
}

pub fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

/// A finished pod will never run again, and holds nothing on its node.
pub fn is_finished(pod: &Pod) -> bool {
    matches!(phase(pod), "Succeeded" | "Failed")
}

/// The node that the pod is bound to.
pub fn node_name(pod: &Pod) -> Option<&str> {
    pod.node_name.as_deref().filter(|name| !name.is_empty())
}

/// Whether an init container keeps running beside the pod's containers.
pub fn is_sidecar(init_container: &Container) -> bool {
    init_container.restart_policy.as_deref() == Some("Always")
}

/// The init containers, then the containers.
pub fn containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.init_containers.iter().flatten().chain(&spec.containers)
}

#[cfg(test)]
mod tests;
