//! What the Node's status should say. Conditions and resources that others have added are kept.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    DaemonEndpoint, NodeAddress, NodeCondition, NodeDaemonEndpoints, NodeStatus, NodeSystemInfo,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use troupe_model::pod::Amounts;
use troupe_model::{Notice, Object, time};

use crate::housekeeping::Pressure;
use crate::kubelet::Kubelet;

/// The Lease shows that the node is alive, so an unchanged status is written only this often.
const HEARTBEAT: Duration = Duration::from_secs(300);

pub enum Standing {
    Ready,
    Troubled(String),
    /// It is too early to tell.
    AsBefore,
}

pub fn status(kubelet: &Kubelet, before: &NodeStatus, standing: &Standing, now: Timestamp) -> NodeStatus {
    let (settings, findings) = (&kubelet.settings, kubelet.findings.lock().clone());
    let mut conditions = before.conditions.clone().unwrap_or_default();
    for pressure in Pressure::ALL {
        let holds = findings.pressures.contains(&pressure);
        let (reason, message) = pressure.wording(holds);
        set(&mut conditions, pressure.condition(), holds, reason, message, now);
    }
    match standing {
        Standing::Ready => set(&mut conditions, "Ready", true, "KubeletReady", "kubelet is posting ready status", now),
        Standing::Troubled(why) => set(&mut conditions, "Ready", false, "KubeletNotReady", why, now),
        Standing::AsBefore => {}
    }
    let devices = kubelet.devices.counts();
    // An extended resource that an administrator patched into the capacity is all allocatable.
    let resources = |own: Amounts, of_plugin: fn(&(usize, usize)) -> usize| {
        let mut list: BTreeMap<_, _> = before.capacity.clone().unwrap_or_default();
        list.retain(|name, _| name.contains('/'));
        list.extend(own.into_iter().map(|(name, amount)| (name.into(), Quantity(amount.to_string()))));
        list.extend(devices.iter().map(|(name, counts)| (name.clone(), Quantity(of_plugin(counts).to_string()))));
        Some(list)
    };
    let address = |kind: &str, address: String| NodeAddress { type_: kind.into(), address };
    let runtime = findings.runtime.or_else(|| Some(before.node_info.clone()?.container_runtime_version));
    NodeStatus {
        conditions: Some(conditions),
        capacity: resources(kubelet.machine.capacity(&settings.tuning), |(all, _)| *all),
        allocatable: resources(kubelet.machine.allocatable(&settings.tuning), |(_, healthy)| *healthy),
        addresses: Some(vec![
            address("InternalIP", settings.address.to_string()),
            address("Hostname", settings.node_name.clone()),
        ]),
        daemon_endpoints: Some(NodeDaemonEndpoints {
            kubelet_endpoint: Some(DaemonEndpoint { port: settings.tuning.port.into() }),
        }),
        node_info: Some(NodeSystemInfo {
            container_runtime_version: runtime.unwrap_or_default(),
            ..kubelet.machine.system.clone()
        }),
        images: Some(findings.images).filter(|images| !images.is_empty()).or_else(|| before.images.clone()),
        volumes_in_use: Some(kubelet.csi.in_use()).filter(|volumes| !volumes.is_empty()),
        ..before.clone()
    }
}

fn set(conditions: &mut Vec<NodeCondition>, name: &str, holds: bool, reason: &str, message: &str, now: Timestamp) {
    let mut next = NodeCondition {
        type_: name.into(),
        status: if holds { "True" } else { "False" }.into(),
        reason: Some(reason.into()),
        message: Some(message.into()),
        last_heartbeat_time: Some(Time(now)),
        last_transition_time: Some(Time(now)),
    };
    let Some(last) = conditions.iter_mut().find(|condition| condition.type_ == name) else {
        return conditions.push(next);
    };
    if last.status == next.status {
        next.last_transition_time.clone_from(&last.last_transition_time);
        let due = time::after(now, -HEARTBEAT.as_secs().cast_signed());
        next.last_heartbeat_time = last.last_heartbeat_time.clone().filter(|beat| beat.0 > due).or(Some(Time(now)));
    }
    *last = next;
}

/// An Event for each of the kubelet's conditions that has flipped.
pub fn news(node: &Object, before: &NodeStatus, after: &NodeStatus) -> Vec<Notice> {
    let was = |name: &str| before.conditions.iter().flatten().find(|it| it.type_ == name).map(|it| &it.status);
    let flipped = after.conditions.iter().flatten().filter(|now| was(&now.type_) != Some(&now.status));
    let reasons = flipped.filter_map(|now| Some(now.reason.as_ref()?.replace("Kubelet", "Node")));
    reasons.map(|reason| super::announcement(node, &reason)).collect()
}
