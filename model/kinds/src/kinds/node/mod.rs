//! Nodes. Unlike other kinds, a Node is created with its status: its kubelet registers it so.

use k8s_openapi::api::core::v1::Node;
use troupe_model::kinds::Subresource;
mod pod_cidrs;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use troupe_model::Json;
use troupe_model::names::{label_value, qualified_name};

use crate::check::network::{cidr, dual_stack, parse_cidr, warn_of_cidr};
use crate::check::{Field, resources};
use crate::declaration::selectable;
use crate::edit::{each, round_resources};
use crate::nodes::{CHANGE, Edge, Grant, NodeAccess, Scope, WRITE};
use crate::pod::scheduling::TAINT_EFFECTS;
use crate::table::{AGE, Column, NAME, NONE, UNKNOWN, condition, join};
use crate::{Declaration, Names, WriteContext};

const ACCESS: NodeAccess = NodeAccess {
    // Enough to route to a node's pods. Its conditions and images change far more often.
    urgent: &[&["spec"], &["metadata", "labels"], &["status", "addresses"]],
    ..NodeAccess::ALL.leading_to(Edge::from_namesake).granting(&[
        Grant::any(WRITE),
        Grant::any(CHANGE).on(Subresource::Status),
        Grant::new(&["get"], Scope::Own).on(Subresource::Status),
    ])
};

pub static NODE: Declaration = Declaration {
    names: Names::of::<Node>().short(&["no"]).with(&[Subresource::Proxy, Subresource::Status]),
    allocation: Some(pod_cidrs::ALLOCATION),
    nodes: ACCESS,
    defaults,
    disabled: &["spec.configSource", "status.config"],
    validate: |_, node| validate(node),
    validate_status: validate,
    warn,
    creates_with_status: true,
    columns: &[
        NAME,
        Column::new("Status", "Whether it is ready, and takes new pods.", status),
        Column::new("Roles", "The roles that its labels give it.", roles),
        AGE,
        Column::text("Version", "Its kubelet's version.", "status.nodeInfo.kubeletVersion", ""),
        Column::new("Internal-IP", "Its address in the cluster.", |node| address(node, "InternalIP")).wide(),
        Column::new("External-IP", "Its address outside the cluster.", |node| address(node, "ExternalIP")).wide(),
        Column::text("OS-Image", "Its operating system.", "status.nodeInfo.osImage", UNKNOWN).wide(),
        Column::text("Kernel-Version", "Its kernel.", "status.nodeInfo.kernelVersion", UNKNOWN).wide(),
        Column::text(
            "Container-Runtime",
            "What runs its containers.",
            "status.nodeInfo.containerRuntimeVersion",
            UNKNOWN,
        )
        .wide(),
    ],
    selectable: &[selectable("spec.unschedulable", &["spec", "unschedulable"], "false")],
    ..Declaration::PLAIN
};

fn defaults(node: &mut Value) {
    // Older clients write only `podCIDR`, so it decides where the two differ.
    each(node, "spec", |spec| {
        spec.set_default("podCIDR", spec["podCIDRs"][0].clone());
        if spec["podCIDR"] != spec["podCIDRs"][0] {
            spec.set("podCIDRs", json!([spec["podCIDR"]]));
        }
    });
    each(node, "status", |status| {
        round_resources(status, "capacity");
        round_resources(status, "allocatable");
        status.set_default("allocatable", status["capacity"].clone());
    });
}

fn validate(node: Field) {
    // The API reports taints under metadata, where they once lived.
    let mut seen = BTreeSet::new();
    node.shown_as("spec.taints", "metadata.taints").each(|taint| {
        let key = taint.at("key").is(qualified_name).text();
        taint.at("value").is(label_value);
        let effect = taint.required("effect").one_of(TAINT_EFFECTS).text();
        let repeated = taint.when(!seen.insert((key, effect)));
        repeated.problem(troupe_model::field_error::Problem::Duplicate, "taints must be unique by key and effect pair");
    });
    for list in ["status.capacity", "status.allocatable"].map(|name| node.at(name)) {
        for (name, amount) in list.value.entries() {
            resources::amount_of(name, list.at(name).holding(amount));
        }
    }
    let cidrs = node.at("spec.podCIDRs");
    cidrs.if_new().all_are(cidr);
    dual_stack(cidrs, "CIDR", |block| parse_cidr(block.text()).map(|block| block.addr()));
    for name in ["spec.podCIDRs", "spec.providerID"] {
        let field = node.at(name).if_changed();
        let subject = name.trim_start_matches("spec.").trim_end_matches('s');
        field.forbidden_if(
            !field.before().is_null(),
            format_args!("node updates may not change {subject} except from \"\" to valid"),
        );
    }
    node.at("spec.externalID").if_changed().forbidden("may not be updated");
    let mut addresses = BTreeSet::new();
    node.at("status.addresses").when(node.old.is_some()).each(|address| {
        address.duplicate_if(!addresses.insert((address.value["type"].text(), address.value["address"].text())));
    });
}

fn warn(_: &WriteContext, node: Field) {
    node.filled("spec.externalID").warn("this field is deprecated, and is unused by Kubernetes");
    node.at("spec.podCIDRs").if_new().each(warn_of_cidr);
}

fn status(node: &Value) -> Value {
    let readiness = match condition(node, "Ready")["status"].as_str() {
        None => "Unknown",
        Some("True") => "Ready",
        Some(_) => "NotReady",
    };
    join([readiness].into_iter().chain(node["spec"]["unschedulable"].flag().then_some("SchedulingDisabled")), "")
}

fn roles(node: &Value) -> Value {
    let roles = node["metadata"]["labels"].entries().filter_map(|(key, value)| match key {
        "kubernetes.io/role" => value.as_str(),
        _ => key.strip_prefix("node-role.kubernetes.io/"),
    });
    join(roles.filter(|role| !role.is_empty()).collect::<BTreeSet<_>>(), NONE)
}

fn address(node: &Value, sort: &str) -> Value {
    let found = node["status"]["addresses"].items().iter().find(|address| address["type"] == sort);
    found.map_or(NONE, |address| address["address"].text()).into()
}
