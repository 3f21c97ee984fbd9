//! Services that lead nowhere, and Ingresses that are not served.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{Pod, Secret, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::IngressClass;
use serde_json::Value;
use troupe_model::ingress::{self, HostOwners};
use troupe_model::meta::Labels;
use troupe_model::selector::Selector;
use troupe_model::{Json, Key, Object, Typed};

use super::{Examiner, Severity, Trouble, named};

const MAX_NEAR_LABELS: usize = 5;
const NO_ENDPOINT: &str = "has no ready endpoint";

pub fn service(examiner: &Examiner, service: &Arc<Object>) -> Option<Trouble> {
    let spec = service.field(&["spec"]);
    let slices = examiner.cluster.dependents(&service.meta.uid).filter(|it| it.key.is::<EndpointSlice>());
    let is_ready = |endpoint: &Value| endpoint["conditions"]["ready"] != false;
    let serving = Vec::from_iter(slices.filter(|it| it.field(&["endpoints"]).items().iter().any(is_ready)));
    let has_selector = spec["selector"].entries().next().is_some() && spec["type"] != "ExternalName";
    match has_selector {
        true if serving.is_empty() => without_endpoints(examiner, service, &spec["selector"]),
        true => unserved_port(service, &spec, &serving).or_else(|| balancer(examiner, service, &spec)),
        false => balancer(examiner, service, &spec),
    }
}

fn without_endpoints(examiner: &Examiner, service: &Arc<Object>, labels: &Value) -> Option<Trouble> {
    let namespace = Some(service.key.namespace.as_str());
    let pairs = || labels.entries().map(|(name, value)| (name, value.text()));
    let selector = Selector::from_labels(pairs());
    let pods = || examiner.cluster.all::<Pod>(namespace);
    let selected = Vec::from_iter(pods().filter(|pod| selector.matches(&pod.meta.labels)));
    if let Some(below) = examiner.worst(selected.iter().copied(), |_| true) {
        return Some(examiner.blame(service, NO_ENDPOINT, below));
    }
    let workloads = [Deployment::RESOURCE, StatefulSet::RESOURCE, DaemonSet::RESOURCE];
    let mut workloads = workloads.iter().flat_map(|resource| examiner.cluster.list(resource, namespace));
    let meant = workloads.find(|workload| {
        let labels = workload.field(&["spec", "template", "metadata", "labels"]);
        selector.matches(&Labels::from_iter(labels.entries().map(|(name, value)| (name, value.text()))))
    });
    if let Some(workload) = meant {
        let idle = || Trouble::new(workload, "ScaledToZero", "is scaled to zero").rated(Severity::Intended);
        let is_idle = workload.field(&["spec", "replicas"]) == 0;
        let below = examiner.examine(workload).or_else(|| is_idle.then(idle))?;
        return Some(examiner.blame(service, NO_ENDPOINT, below));
    } else if !(examiner.may_get)(&Key::of::<Pod>(&service.key.namespace, "")) {
        return Some(Trouble::new(service, "CauseHidden", format!("{NO_ENDPOINT}, and you may not read its pods")));
    } else if !selected.is_empty() {
        return Some(Trouble::new(service, "NoEndpoints", NO_ENDPOINT).rated(Severity::Transient));
    }
    let asked = Vec::from_iter(pairs().map(|(name, value)| format!("{name}={value}"))).join(",");
    let near = pods().flat_map(|pod| pod.meta.labels.iter());
    let near = near.filter(|(name, value)| labels[name].as_str().is_some_and(|wanted| wanted != *value));
    let near = BTreeSet::from_iter(near).into_iter().take(MAX_NEAR_LABELS);
    let near = Vec::from_iter(near.map(|(name, value)| format!("{name}={value}"))).join(", ");
    let trouble = Trouble::new(service, "NoPodSelected", format!("has no endpoint: no pod has the labels {asked}"))
        .advising("Correct the selector, or the labels in the pods' template.");
    Some(if near.is_empty() { trouble } else { trouble.quoting(&format!("Pods here have {near}.")) })
}

fn unserved_port(service: &Arc<Object>, spec: &Value, serving: &[&Arc<Object>]) -> Option<Trouble> {
    let served = Vec::from_iter(serving.iter().map(|slice| slice.field(&["ports"])));
    let is_served =
        |port: &Value| served.iter().flat_map(Json::items).any(|it| it["name"].text() == port["name"].text());
    let port = spec["ports"].items().iter().find(|port| port["targetPort"].is_string() && !is_served(port))?;
    let cause = format!("leads to the port named {}, which none of its pods has", port["targetPort"].text());
    Some(Trouble::new(service, "PortMissing", cause).advising("Give a containerPort that name, or use its number."))
}

fn balancer(examiner: &Examiner, service: &Arc<Object>, spec: &Value) -> Option<Trouble> {
    if spec["type"] != "LoadBalancer" || !service.field(&["status", "loadBalancer", "ingress"]).items().is_empty() {
        return None;
    }
    let trouble = Trouble::new(service, "LoadBalancerPending", "has no external address");
    Some(match examiner.warnings(service).first() {
        Some(event) => trouble.quoting(event["message"].text()),
        None => trouble.rated(Severity::Transient),
    })
}

pub fn ingress(examiner: &Examiner, ingress: &Arc<Object>) -> Option<Trouble> {
    let spec = ingress.field(&["spec"]);
    let paths = spec["rules"].items().iter().flat_map(|rule| rule["http"]["paths"].items());
    let backends = paths.map(|path| &path["backend"]).chain([&spec["defaultBackend"]]);
    let mut services = backends.map(|backend| &backend["service"]).filter(|service| service.is_object());
    services
        .find_map(|service| backend(examiner, ingress, service))
        .or_else(|| unserved(examiner, ingress, &spec))
        .or_else(|| certificate(examiner, ingress, &spec))
}

fn backend(examiner: &Examiner, ingress: &Arc<Object>, backend: &Value) -> Option<Trouble> {
    let key = Key::of::<Service>(&ingress.key.namespace, backend["name"].text());
    if examiner.is_missing(&key) {
        let cause = format!("leads to the Service {}, which does not exist", key.name);
        return Some(
            Trouble::new(ingress, "ServiceMissing", cause)
                .advising("Create it, or correct its name.")
                .suspecting([key]),
        );
    }
    let service = examiner.cluster.get(&key)?;
    let spec = service.field(&["spec"]);
    let (field, wanted) = match &backend["port"] {
        port if port["name"].is_string() => ("name", &port["name"]),
        port => ("port", &port["number"]),
    };
    let has_port = spec["type"] == "ExternalName" || spec["ports"].items().iter().any(|port| port[field] == *wanted);
    if !has_port && (examiner.may_get)(&key) {
        let cause = format!("leads to port {wanted} of {}, which has no such port", named(service));
        return Some(
            Trouble::new(ingress, "PortMissing", cause).advising("Name one of the Service's ports.").suspecting([key]),
        );
    }
    Some(examiner.blame(ingress, "has a backend that is down", examiner.examine(service)?))
}

fn unserved(examiner: &Examiner, object: &Arc<Object>, spec: &Value) -> Option<Trouble> {
    let cluster = examiner.cluster;
    if !ingress::is_built_in(object, cluster) {
        let class = ingress::class_of(object);
        let is_taken_up = !object.field(&["status", "loadBalancer", "ingress"]).items().is_empty()
            || cluster.find::<IngressClass>("", &class).is_some();
        let cause = match class.as_str() {
            "" => "is served by no controller: it names no class".into(),
            class => format!("is served by no controller: there is no IngressClass {class}"),
        };
        let advice = "Set spec.ingressClassName. The built-in class is troupe.";
        return (!is_taken_up).then(|| Trouble::new(object, "ClassMissing", cause).advising(advice));
    } else if let Some(name) = ingress::unmet_guard(&object.field(&["metadata", "annotations"])) {
        let cause = format!("answers 403: its annotation {name} asks for protection that Troupe cannot give");
        let advice = "Remove the annotation, or use the controller that it is meant for.";
        return Some(Trouble::new(object, "GuardUnmet", cause).advising(advice));
    }
    let owners = examiner.host_owners.get_or_init(|| HostOwners::of(&ingress::built_in(cluster)));
    let host = ingress::hosts(spec).into_iter().find(|host| !owners.allows(&object.key.namespace, host))?;
    let cause = format!("is not served on the host {host:?}, which belongs to another namespace");
    Some(Trouble::new(object, "HostTaken", cause).advising("Choose another host, or have its owner share it."))
}

fn certificate(examiner: &Examiner, ingress: &Arc<Object>, spec: &Value) -> Option<Trouble> {
    let names = spec["tls"].items().iter().filter_map(|entry| entry["secretName"].as_str());
    let key = names.map(|name| Key::of::<Secret>(&ingress.key.namespace, name)).find(|key| examiner.is_missing(key))?;
    let cause = format!("has no certificate: the Secret {} does not exist", key.name);
    Some(Trouble::new(ingress, "SecretMissing", cause).advising("Create it, or correct its name.").suspecting([key]))
}
