//! What the Node's status should say. Conditions and resources that others have added are kept.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    DaemonEndpoint, NodeAddress, NodeCondition, NodeDaemonEndpoints, NodeStatus, NodeSystemInfo,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::json;
use troupe_model::pod::Amounts;
use troupe_model::{Condition, Event, Json, Object, condition, time};

use super::NodeAgent;
use crate::findings::Pressure;

/// The Lease shows that the node is alive, so an unchanged status is written only this often.
const HEARTBEAT: Duration = Duration::from_secs(300);

pub enum Readiness {
    Ready,
    Troubled(String),
    /// It is too early to tell.
    AsBefore,
}

pub fn status(agent: &NodeAgent, before: &NodeStatus, standing: &Readiness, now: Timestamp) -> NodeStatus {
    let settings = &agent.host.settings;
    let findings = agent.findings.read().clone();
    let devices = agent.devices.counts();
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
        conditions: conditions(before, &findings.pressures, standing, now),
        capacity: resources(agent.host.machine.capacity(&settings.tuning), |(all, _)| *all),
        allocatable: resources(agent.host.machine.allocatable(&settings.tuning), |(_, healthy)| *healthy),
        addresses: Some(vec![
            address("InternalIP", settings.address.to_string()),
            address("Hostname", settings.node_name.clone()),
        ]),
        daemon_endpoints: Some(NodeDaemonEndpoints {
            kubelet_endpoint: Some(DaemonEndpoint { port: settings.tuning.port.into() }),
        }),
        node_info: Some(NodeSystemInfo {
            container_runtime_version: runtime.unwrap_or_default(),
            ..agent.host.machine.system.clone()
        }),
        images: Some(findings.images).filter(|images| !images.is_empty()).or_else(|| before.images.clone()),
        volumes_in_use: Some(agent.csi.in_use()).filter(|volumes| !volumes.is_empty()),
        ..before.clone()
    }
}

fn conditions(
    before: &NodeStatus,
    pressures: &[Pressure],
    standing: &Readiness,
    now: Timestamp,
) -> Option<Vec<NodeCondition>> {
    let pressures = Pressure::ALL.map(|pressure| {
        let holds = pressures.contains(&pressure);
        let (reason, message) = pressure.wording(holds);
        Condition::new(pressure.condition(), holds, reason, message)
    });
    let ready = match standing {
        Readiness::Ready => Some(Condition::new("Ready", true, "KubeletReady", "kubelet is posting ready status")),
        Readiness::Troubled(why) => Some(Condition::new("Ready", false, "KubeletNotReady", why)),
        Readiness::AsBefore => None,
    };
    let mut status = json!({"conditions": before.conditions});
    let due = time::after(now, -HEARTBEAT.as_secs().cast_signed());
    for wanted in pressures.into_iter().chain(ready) {
        let last = condition::find(&status, wanted.name);
        let is_recent = last["lastHeartbeatTime"].text().parse().is_ok_and(|beat: Timestamp| beat > due);
        let needs_heartbeat = last["status"] != wanted.status || !is_recent;
        wanted.set_in(&mut status, now);
        if let Some(set) = condition::find_mut(&mut status, wanted.name).filter(|_| needs_heartbeat) {
            set.set("lastHeartbeatTime", time::seconds(now));
        }
    }
    serde_json::from_value(status.remove("conditions")).ok()
}

/// An Event for each of the kubelet's conditions that has flipped.
pub fn news(node: &Object, before: &NodeStatus, after: &NodeStatus) -> Vec<Event> {
    let was = |name: &str| before.conditions.iter().flatten().find(|it| it.type_ == name).map(|it| &it.status);
    let flipped = after.conditions.iter().flatten().filter(|now| was(&now.type_) != Some(&now.status));
    let reasons = flipped.filter_map(|now| Some(now.reason.as_ref()?.replace("Kubelet", "Node")));
    reasons.map(|reason| super::announcement(node, &reason)).collect()
}
