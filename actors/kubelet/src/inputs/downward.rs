//! The downward API: what a container may be told about its own pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, ResourceFieldSelector};
use serde_json::json;
use troupe_model::Quantity;
use troupe_model::pod::{self, CPU, amounts};

use super::Inputs;
use crate::desired::DesiredPod;
use crate::error::{Error, Result};

impl Inputs<'_> {
    pub fn field(&self, path: &str) -> Result<String> {
        let DesiredPod { object, pod, spec, .. } = *self.desired;
        let (path, subscript) = path
            .strip_suffix("']")
            .and_then(|it| it.split_once("['"))
            .map_or((path, None), |(path, key)| (path, Some(key)));
        let from = |map: BTreeMap<&str, &str>| match subscript {
            Some(key) => map.get(key).copied().unwrap_or_default().into(),
            None => Vec::from_iter(map.iter().map(|(key, value)| format!("{key}={}", json!(value)))).join("\n"),
        };
        let annotations = pod.annotations.as_deref().into_iter().flatten();
        Ok(match path {
            "metadata.name" => object.key.name.to_string(),
            "metadata.namespace" => object.key.namespace.to_string(),
            "metadata.uid" => object.meta.uid.to_string(),
            "metadata.labels" => from(object.meta.labels.iter().collect()),
            "metadata.annotations" => from(annotations.map(|(key, value)| (key.as_str(), value.as_str())).collect()),
            "spec.nodeName" => pod::node_name(pod).unwrap_or_default().into(),
            "spec.serviceAccountName" => spec.service_account_name.clone().unwrap_or_default(),
            "status.hostIP" | "status.hostIPs" => self.host.settings.address.to_string(),
            "status.podIP" => self.addresses.first().cloned().unwrap_or_default(),
            "status.podIPs" => self.addresses.join(","),
            _ => return Err(Error::refused(format!("unsupported fieldPath: {path}"))),
        })
    }

    /// A container with no limit of its own is told the pod's, or else what the node has for pods.
    pub fn resource(&self, selector: &ResourceFieldSelector, own: Option<&Container>) -> Result<String> {
        let spec = self.desired.spec;
        let container = match selector.container_name.as_deref().filter(|name| !name.is_empty()) {
            Some(name) => pod::containers(spec).find(|container| container.name == name),
            None => own,
        };
        let container = container.ok_or_else(|| Error::refused(format!("no container has {}", selector.resource)))?;
        let resources = container.resources.clone().unwrap_or_default();
        let (name, lists) = match selector.resource.split_once('.') {
            Some(("requests", name)) => (name, vec![amounts(resources.requests.as_ref())]),
            Some(("limits", name)) => {
                let of_pod = amounts(spec.resources.as_ref().and_then(|resources| resources.limits.as_ref()));
                let of_node = self.host.machine.allocatable(&self.host.settings.tuning);
                (name, vec![amounts(resources.limits.as_ref()), of_pod, of_node])
            }
            _ => return Err(Error::refused(format!("unsupported container resource : {}", selector.resource))),
        };
        let amount =
            lists.iter().filter_map(|list| list.get(name).copied()).find(|it| !it.is_zero()).unwrap_or_default();
        let divisor = selector
            .divisor
            .as_ref()
            .map(Quantity::of)
            .filter(|it| !it.is_zero())
            .unwrap_or(Quantity::from_millis(1000));
        let [amount, divisor] =
            [amount, divisor].map(|it| if name == CPU { it.millis() } else { it.units() }.unsigned_abs());
        Ok(amount.div_ceil(divisor.max(1)).to_string())
    }
}
