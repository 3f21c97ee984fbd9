//! Services, in a cluster that has IPv4 only. Addresses and node ports are handed out between `prepare` and `validate`.

mod addresses;
mod allocation;
mod columns;
mod validation;

use k8s_openapi::api::core::v1::Service;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use troupe_model::kinds::Subresource;
use troupe_model::names::dns_1035_label;
use troupe_model::{Json, time};

use crate::check::Field;
use crate::check::network::{warn_of_cidr, warn_of_ip};
use crate::declaration::selectable;
use crate::edit::{discard, each, fill, fill_zero, is_zero};
use crate::nodes::NodeAccess;
use crate::{Declaration, Deletion, Names, WriteContext};

pub use columns::balancer_addresses;
pub use validation::validate_ingress_points;

const AFFINITY_SECONDS: i64 = 3 * 60 * 60;

pub static SERVICE: Declaration = Declaration {
    names: Names::of::<Service>().short(&["svc"]).category("all").with(&[Subresource::Proxy, Subresource::Status]),
    allocation: Some(allocation::ALLOCATION),
    nodes: NodeAccess::ALL,

    name: Some(dns_1035_label),
    defaults,
    initial_status: Some(|| json!({"loadBalancer": {}})),
    prepare,
    validate: validation::validate,
    validate_status: validation::validate_status,
    warn,
    creates_on_update: true,
    deletion: Deletion::RETURNS_OBJECT,
    columns: columns::COLUMNS,
    selectable: &[
        selectable("spec.clusterIP", &["spec", "clusterIP"], ""),
        selectable("spec.type", &["spec", "type"], ""),
    ],
    ..Declaration::PLAIN
};

fn has_cluster_ip(spec: &Value) -> bool {
    spec["type"] != "ExternalName"
}

fn is_headless(spec: &Value) -> bool {
    spec["clusterIP"] == "None"
}

fn is_balanced(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer"
}

fn has_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || is_balanced(spec)
}

fn has_health_port(spec: &Value) -> bool {
    is_balanced(spec) && spec["externalTrafficPolicy"] == "Local"
}

fn is_external(spec: &Value) -> bool {
    has_node_ports(spec) || spec["type"] == "ClusterIP" && !spec["externalIPs"].is_null()
}

fn defaults(service: &mut Value) {
    each(service, "spec", |spec| {
        spec.set_default("type", "ClusterIP");
        spec.set_default("sessionAffinity", "None");
        match spec["sessionAffinity"].text() {
            "None" => drop(spec.remove("sessionAffinityConfig")),
            "ClientIP" => {
                spec.slot("sessionAffinityConfig").slot("clientIP").set_default("timeoutSeconds", AFFINITY_SECONDS)
            }
            _ => {}
        }
        fill(spec, "ports.protocol", "TCP");
        each(spec, "ports", |port| fill_zero(port, "targetPort", port["port"].clone()));
        if is_external(spec) {
            spec.set_default("externalTrafficPolicy", "Cluster");
        }
        if has_cluster_ip(spec) {
            spec.set_default("internalTrafficPolicy", "Cluster");
        }
        if is_balanced(spec) {
            spec.set_default("allocateLoadBalancerNodePorts", true);
        }
    });
    if is_balanced(&service["spec"]) {
        each(service, "status.loadBalancer.ingress", |point| {
            point.set_default("ipMode", point.get("ip").map(|_| "VIP"))
        });
    }
}

fn prepare(write: &WriteContext, service: &mut Value) {
    if write.subresource == Some(Subresource::Status) {
        // Nothing validates these conditions, and typed clients cannot read one without its time.
        return fill(service, "status.conditions.lastTransitionTime", time::seconds(write.now));
    }
    let old = write.old.map(|old| &old["spec"]);
    let spec = service.slot("spec");
    if let Some(old) = old {
        keep_allocations(old, spec);
    }
    addresses::reconcile(old, spec);
    if let Some(old) = old {
        drop_leftovers(old, spec);
        if !is_balanced(spec) {
            service.slot("status").set("loadBalancer", json!({}));
        }
    }
}

/// An update that leaves out what was allocated, as a reapplied manifest does, keeps it.
fn keep_allocations(old: &Value, spec: &mut Value) {
    if has_cluster_ip(old) && has_cluster_ip(spec) {
        spec.set_default("clusterIP", old["clusterIP"].clone());
        spec.set_default("clusterIPs", old["clusterIPs"].clone());
    }
    let allocates = |spec: &Value| has_node_ports(spec) && spec["allocateLoadBalancerNodePorts"] != false;
    if allocates(old) && allocates(spec) {
        let taken = node_ports(spec);
        let by_name: BTreeMap<&str, &Value> =
            old["ports"].items().iter().map(|port| (port["name"].text(), &port["nodePort"])).collect();
        each(spec, "ports", |port| {
            let before = by_name.get(port["name"].text()).filter(|number| !taken.contains(&number.integer()));
            port.set_default("nodePort", before.copied().cloned());
        });
    }
    if has_health_port(old) && has_health_port(spec) {
        spec.set_default("healthCheckNodePort", old["healthCheckNodePort"].clone());
    }
}

fn node_ports(spec: &Value) -> BTreeSet<i64> {
    spec["ports"].items().iter().filter_map(|port| port["nodePort"].as_i64()).collect()
}

/// Drops what the old type needed and the new one forbids, unless this very update changed it.
fn drop_leftovers(old: &Value, spec: &mut Value) {
    type Needs = fn(&Value) -> bool;
    const FIELDS: [(Needs, &[&str]); 7] = [
        (has_cluster_ip, &["clusterIP", "clusterIPs"]),
        (has_cluster_ip, &["ipFamilies"]),
        (has_cluster_ip, &["ipFamilyPolicy"]),
        (has_health_port, &["healthCheckNodePort"]),
        (is_balanced, &["allocateLoadBalancerNodePorts"]),
        (is_balanced, &["loadBalancerClass"]),
        (is_external, &["externalTrafficPolicy"]),
    ];
    for (needs, names) in FIELDS {
        if needs(old) && !needs(spec) && names.iter().all(|name| old[name] == spec[name]) {
            names.iter().for_each(|name| drop(spec.remove(name)));
        }
    }
    if !has_cluster_ip(spec) {
        spec.remove("internalTrafficPolicy");
    }
    if has_node_ports(old) && !has_node_ports(spec) && node_ports(spec).is_subset(&node_ports(old)) {
        discard(spec, "ports.nodePort");
    }
}

fn warn(write: &WriteContext, service: Field) {
    if write.subresource == Some(Subresource::Status) {
        service.at("status.loadBalancer.ingress").each(|point| warn_of_ip(point.inline("ip")));
        return;
    }
    let old_hints = "service.kubernetes.io/topology-aware-hints";
    let spec = service.at("spec");
    service.when(!service["metadata.annotations"][old_hints].is_null()).say(format_args!(
        "annotation {old_hints} is deprecated, please use service.kubernetes.io/topology-mode instead"
    ));
    spec.at("clusterIPs").each(warn_of_ip);
    if is_headless(spec.value) {
        spec.filled("loadBalancerIP").say("spec.loadBalancerIP is ignored for headless services");
        spec.filled("externalIPs").say("spec.externalIPs is ignored for headless services");
        spec.when(spec["sessionAffinity"] != "None").say("spec.SessionAffinity is ignored for headless services");
    }
    spec.at("externalIPs").each(warn_of_ip);
    warn_of_ip(spec.at("loadBalancerIP"));
    spec.at("loadBalancerSourceRanges").each(warn_of_cidr);
    if has_cluster_ip(spec.value) {
        spec.filled("externalName").say(r#"spec.externalName is ignored when spec.type is not "ExternalName""#);
    } else if !is_zero(&spec["externalIPs"]) {
        spec.say(r#"spec.externalIPs is ignored when spec.type is "ExternalName""#);
    }
}
