//! No two nodes have the same pod CIDR.

use k8s_openapi::api::core::v1::Node;
use serde_json::Value;
use troupe_model::{FieldPath, Json};

use crate::allocation::{Allocation, AllocationError, Allocator};

pub const ALLOCATION: Allocation = Allocation {
    reservations: |node| node["spec"]["podCIDRs"].texts().map(|cidr| format!("pod-range/{cidr}")).collect(),
    allocate,
};

fn allocate(allocator: &Allocator, node: &mut Value) -> Result<(), AllocationError> {
    let wanted = &node["spec"]["podCIDRs"];
    if allocator.old["spec"]["podCIDRs"] == *wanted {
        return Ok(());
    }
    for other in allocator.cluster.all::<Node>(None).filter(|other| other.key != *allocator.key) {
        let theirs = other.decoded::<Node>().ok().and_then(|node| node.spec.as_ref()?.pod_cidrs.as_ref());
        if let Some(cidr) = wanted.texts().find(|cidr| theirs.into_iter().flatten().any(|held| held == cidr)) {
            let why = format_args!("is already allocated to node {}", other.key.name);
            return Err(AllocationError::Invalid(FieldPath::new("spec.podCIDRs").invalid(cidr, why)));
        }
    }
    Ok(())
}
