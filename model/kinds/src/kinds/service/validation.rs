//! What each type of Service must and must not have.

use std::collections::BTreeSet;

use serde_json::json;
use troupe_model::Json;
use troupe_model::names::{dns_label, dns_subdomain, qualified_name};

use super::{addresses, has_cluster_ip, has_health_port, is_balanced, is_external, is_headless};
use crate::WriteContext;
use crate::check::formats::port_number_or_name;
use crate::check::network::{PROTOCOLS, cidr, host_name, ip, reachable_ip};
use crate::check::{Field, labels};

const TRAFFIC_POLICIES: &[&str] = &["Cluster", "Local"];
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const ONLY_BALANCED: &str = "may only be used when `type` is 'LoadBalancer'";

pub fn validate(_: &WriteContext, service: Field) {
    let spec = service.at("spec");
    if !addresses::validate(spec) {
        return;
    }
    let kind = spec.required("type").one_of(&["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"]).text();
    if matches!(kind, "LoadBalancer" | "NodePort") && is_headless(spec.value) {
        spec.at("clusterIPs").item(0).invalid(format_args!("may not be set to 'None' for {kind} services"));
    }
    if !has_cluster_ip(spec.value) {
        for name in ["clusterIPs", "ipFamilies", "ipFamilyPolicy"] {
            spec.optional(name).forbidden("may not be set for ExternalName services");
        }
        let name = spec.at("externalName");
        let bare = name.text().strip_suffix('.').unwrap_or(name.text());
        name.missing_if(bare.is_empty(), "").text_is(bare, dns_subdomain);
    }
    ports(spec);
    spec.at("selector").then(labels::labels);
    spec.required("sessionAffinity").one_of(&["ClientIP", "None"]);
    let timeout = spec.at("sessionAffinityConfig.clientIP.timeoutSeconds").when(spec["sessionAffinity"] == "ClientIP");
    timeout.number(|seconds| (1..=86_400).contains(&seconds), "must be greater than 0 and less than 86400");
    spec.at("externalIPs").all_are(reachable_ip);
    load_balancer(service);
    traffic(spec);
    let annotations = service.at("metadata.annotations");
    let mode = annotations.key("service.kubernetes.io/topology-mode");
    let hints = "service.kubernetes.io/topology-aware-hints";
    let differ = annotations.value.get(hints).is_some_and(|hints| hints != mode.value);
    mode.if_set().invalid_if(differ, format_args!("must match annotations[{hints}] when both are specified"));
}

fn ports(spec: Field) {
    let ports = spec.at("ports");
    ports.when(has_cluster_ip(spec.value) && !is_headless(spec.value)).or_missing("");
    let mut numbers = BTreeSet::new();
    let mut node_ports = BTreeSet::new();
    ports.distinct_by("name").each(|port| {
        port.when(ports.size() > 1).required("name");
        port.filled("name").is(dns_label);
        port.at("port").port();
        let protocol = port.required("protocol").one_of(PROTOCOLS).text();
        port_number_or_name(port.at("targetPort"));
        port.optional("appProtocol").is(qualified_name);
        let node_port = port.filled("nodePort");
        node_port.forbidden_if(spec["type"] == "ClusterIP", "may not be used when `type` is 'ClusterIP'");
        node_port.duplicate_if(node_port.is_set() && !node_ports.insert((protocol, node_port.integer())));
        if !numbers.insert((protocol, port["port"].integer())) {
            port.holding(&json!({"Name": "", "Protocol": protocol, "AppProtocol": null, "Port": port["port"], "TargetPort": 0, "NodePort": 0})).duplicate_if(true);
        }
    });
}

fn load_balancer(service: Field) {
    let spec = service.at("spec");
    let annotations = service.at("metadata.annotations");
    let balanced = is_balanced(spec.value);
    let ranges = spec.shown_as("loadBalancerSourceRanges", "LoadBalancerSourceRanges").if_set();
    ranges.all_are(|range| cidr(range.trim())).forbidden_if(!balanced, ONLY_BALANCED);
    let annotation = annotations.key(SOURCE_RANGES).if_set().when(!ranges.is_set());
    annotation.forbidden_if(!balanced, ONLY_BALANCED);
    for range in annotation.text().split(',').filter(|_| !annotation.text().trim().is_empty()) {
        annotation.text_is(range.trim(), cidr);
    }
    spec.optional("allocateLoadBalancerNodePorts").forbidden_if(!balanced, ONLY_BALANCED);
    let class = spec.at("loadBalancerClass");
    class.if_set().forbidden_if(!balanced, ONLY_BALANCED).is(qualified_name);
    class.if_changed().invalid_if(balanced && is_balanced(spec.before()), "may not change once set");
}

fn traffic(spec: Field) {
    let policy = spec.at("externalTrafficPolicy");
    if is_external(spec.value) {
        policy.or_missing("").one_of(TRAFFIC_POLICIES);
    } else {
        policy.if_set().invalid("may only be set for externally-accessible services");
    }
    let health = spec.at("healthCheckNodePort");
    if has_health_port(spec.value) {
        health.or_missing("").port();
        health.if_changed().forbidden_if(has_health_port(spec.before()), "field is immutable");
    } else {
        health.if_set().invalid("may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'");
    }
    spec.optional("internalTrafficPolicy").one_of(TRAFFIC_POLICIES);
    spec.optional("trafficDistribution").one_of(&["PreferClose", "PreferSameZone", "PreferSameNode"]);
}

pub fn validate_status(service: Field) {
    let points = service.filled("status.loadBalancer.ingress");
    let points =
        points.forbidden_if(!is_balanced(&service["spec"]), "may only be used when `spec.type` is 'LoadBalancer'");
    validate_ingress_points(points);
    points.each(|point| {
        let mode = point.optional("ipMode");
        mode.forbidden_if(!point.has("ip"), "may not be specified when `ip` is not set").one_of(&["Proxy", "VIP"]);
    });
}

/// Where a load balancer takes traffic, in the status of a Service or an Ingress.
pub fn validate_ingress_points(points: Field) {
    points.each(|point| {
        point.filled("ip").if_new().is(ip);
        point.filled("hostname").is(host_name);
    });
}
