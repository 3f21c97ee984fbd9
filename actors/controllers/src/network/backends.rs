//! The pods behind a Service, which both Endpoints and EndpointSlices list.

use k8s_openapi::api::core::v1::{ObjectReference, Service, ServiceSpec};
use k8s_openapi::api::discovery::v1::EndpointPort;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};
use troupe_model::pod::Pod;
use troupe_model::{Delta, Json, Key, Object, Selector, Snapshot, pod};

use crate::framework::ownership::{self, Selects};
use crate::framework::{Context, PlanResult, SeenPod, wake};

const HEADLESS_LABEL: &str = "service.kubernetes.io/headless";

/// A Service whose endpoints come from a selector.
pub struct Selecting<'a> {
    pub object: &'a Object,
    pub spec: &'a ServiceSpec,
    selector: Selector,
}

pub struct BackendPod<'a> {
    pub pod: SeenPod<'a>,
    pub address: &'a str,
    pub hostname: Option<String>,
    pub ports: Vec<EndpointPort>,
}

impl<'a> Selecting<'a> {
    pub fn of(object: &'a Object) -> PlanResult<Option<Self>> {
        let service: &Service = object.decoded()?;
        let spec = service.spec.as_ref().filter(|spec| spec.type_.as_deref() != Some("ExternalName"));
        Ok(spec.zip(service.selector()).map(|(spec, selector)| Self { object, spec, selector }))
    }

    /// `IPv4`, `IPv6` or both, the primary one first.
    pub fn families(&self) -> Vec<&'a str> {
        let stated = self.spec.ip_families.as_ref().filter(|families| !families.is_empty());
        stated.map_or(vec!["IPv4"], |families| families.iter().map(String::as_str).collect())
    }

    pub fn publishes_unready(&self) -> bool {
        self.spec.publish_not_ready_addresses == Some(true)
    }

    /// The labels that its endpoints carry.
    pub fn labels(&self) -> Value {
        let mut labels = labels_of(self.object);
        labels.set(HEADLESS_LABEL, (self.spec.cluster_ip.as_deref() == Some("None")).then_some(""));
        labels
    }

    /// The unfinished pods that have an address of this family, by name.
    pub fn backends(&self, family: &str, context: &Context<'a>) -> PlanResult<Vec<BackendPod<'a>>> {
        let pods = context.pods_matching(&self.object.key.namespace, &self.selector)?;
        let backends = pods.into_iter().filter(|pod| !pod.is_finished()).filter_map(|pod| {
            let address = addresses(pod.pod).find(|address| family_of(address) == family)?;
            let spec = pod.pod.spec.as_ref()?;
            let hostname = spec.hostname.clone().filter(|_| spec.subdomain.as_deref() == Some(&self.object.key.name));
            Some(BackendPod { pod, address, hostname, ports: self.ports_on(pod.pod) })
        });
        Ok(backends.collect())
    }

    /// A named target port may be another number on each pod, or missing.
    fn ports_on(&self, pod: &Pod) -> Vec<EndpointPort> {
        let ports = self.spec.ports.iter().flatten().filter_map(|port| {
            let number = match &port.target_port {
                None => port.port,
                Some(IntOrString::Int(number)) => *number,
                Some(IntOrString::String(name)) => {
                    let spec = pod.spec.as_ref()?;
                    let sidecars = spec.init_containers.iter().flatten().filter(|container| pod::is_sidecar(container));
                    let mut offered = spec.containers.iter().chain(sidecars).flat_map(|it| it.ports.iter().flatten());
                    offered.find(|it| it.name.as_ref() == Some(name) && it.protocol == port.protocol)?.container_port
                }
            };
            let name = Some(port.name.clone().unwrap_or_default());
            let protocol = port.protocol.clone();
            Some(EndpointPort { name, port: Some(number), protocol, app_protocol: port.app_protocol.clone() })
        });
        ports.collect()
    }
}

impl BackendPod<'_> {
    pub fn reference(&self) -> ObjectReference {
        let Object { key, meta, .. } = self.pod.object;
        ObjectReference {
            kind: Some("Pod".into()),
            namespace: Some(key.namespace.to_string()),
            name: Some(key.name.to_string()),
            uid: Some(meta.uid.to_string()),
            ..ObjectReference::default()
        }
    }
}

pub fn labels_of(object: &Object) -> Value {
    object.meta.labels.iter().map(|(name, value)| (name, json!(value))).collect()
}

pub fn family_of(address: &str) -> &'static str {
    if address.contains(':') { "IPv6" } else { "IPv4" }
}

fn addresses(pod: &Pod) -> impl Iterator<Item = &str> {
    let all = pod.status.iter().flat_map(|it| it.pod_ips.iter().flatten().map(|pod_ip| &pod_ip.ip).chain(&it.pod_ip));
    all.map(String::as_str).filter(|address| !address.is_empty())
}

/// The Services of a pod, if the change is one that their endpoints show.
pub fn services(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let reachable = delta.sides().any(|side| side.decoded().is_ok_and(|pod| addresses(pod).next().is_some()));
    let shown = wake::differs(delta, |object, pod| {
        let state = (object.meta.is_deleting(), pod::is_ready(pod), pod::is_finished(pod));
        (&object.meta.labels, state, addresses(pod).collect::<Vec<_>>())
    });
    if reachable && shown { ownership::selectors::<Service>(delta, cluster) } else { Vec::new() }
}

#[cfg(test)]
pub mod fixtures {
    use super::*;
    use crate::framework::check::{Fixture, object, pod};

    pub fn service() -> Value {
        let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]});
        object("Service", "web", json!({"spec": spec}))
    }

    pub fn backend(number: usize) -> Value {
        pod(&format!("p{number:03}")).status(json!({"podIP": format!("10.0.0.{number}")}))
    }
}
