//! NetworkPolicies.

use k8s_openapi::api::networking::v1::NetworkPolicy;
use serde_json::{Value, json};
use troupe_model::Json;

use crate::check::formats::port_number_or_name;
use crate::check::network::{cidr, parse_cidr, warn_of_cidr};
use crate::check::{Field, labels};
use crate::declaration::WITH_SPEC;
use crate::edit::{each, fill};
use crate::nodes::{Edge, NodeAccess, Vertex};
use crate::table::{self, AGE, Column, NAME};
use crate::{Declaration, Names, WriteContext};

/// Each list of rules, and the field in which its rules list their peers.
const DIRECTIONS: [(&str, &str); 2] = [("spec.ingress", "from"), ("spec.egress", "to")];

pub static NETWORK_POLICY: Declaration = Declaration {
    names: Names::of::<NetworkPolicy>().short(&["netpol"]),
    nodes: NodeAccess::NEEDED
        .leading_to(|policy| vec![Edge::new(Vertex::Namespace(policy.key.namespace.clone()), policy.key.clone())]),
    defaults,
    generation: WITH_SPEC,
    validate,
    warn,
    columns: &[
        NAME,
        Column::new("Pod-Selector", "Which pods it applies to.", |policy| {
            table::selector(&policy["spec"]["podSelector"])
        }),
        AGE,
    ],
    ..Declaration::PLAIN
};

fn defaults(policy: &mut Value) {
    each(policy, "spec", |spec| {
        fill(spec, "ingress.ports.protocol", "TCP");
        fill(spec, "egress.ports.protocol", "TCP");
        spec.set_default(
            "policyTypes",
            if spec["egress"].is_null() { json!(["Ingress"]) } else { json!(["Ingress", "Egress"]) },
        );
    });
}

fn validate(_: &WriteContext, policy: Field) {
    policy.at("spec.podSelector").then(labels::selector);
    for (rules, peers) in DIRECTIONS {
        policy.at(rules).each(|rule| {
            rule.at("ports").each(port);
            rule.at(peers).each(peer);
        });
    }
    let types = policy.at("spec.policyTypes");
    types.invalid_if(types.size() > 2, "may not specify more than two policyTypes").all_among(&["Ingress", "Egress"]);
}

fn port(port: Field) {
    port.optional("protocol").one_of(&["TCP", "UDP", "SCTP"]);
    let first = port.optional("port").then(port_number_or_name);
    let last = port.optional("endPort");
    last.invalid_if(!first.is_set(), "may not be specified when `port` is not specified")
        .invalid_if(first.value.is_string(), "may not be specified when `port` is non-numeric")
        .invalid_if(last.integer() < first.integer(), "must be greater than or equal to `port`")
        .port();
}

fn peer(peer: Field) {
    peer.optional("podSelector").then(labels::selector);
    peer.optional("namespaceSelector").then(labels::selector);
    let block = peer.optional("ipBlock");
    if let Some(whole) = parse_cidr(block.required("cidr").is(cidr).text()) {
        block.at("except").all_are(cidr).each(|exception| {
            let strays = parse_cidr(exception.text())
                .is_some_and(|part| !whole.contains(&part) || part.prefix_len() == whole.prefix_len());
            exception.invalid_if(strays, "must be a strict subset of `cidr`");
        });
    }
    let given = peer.count(&["podSelector", "namespaceSelector", "ipBlock"]);
    peer.missing_if(given == 0, "must specify a peer")
        .forbidden_if(given > 1 && block.is_set(), "may not specify both ipBlock and another peer");
}

fn warn(_: &WriteContext, policy: Field) {
    for (rules, peers) in DIRECTIONS {
        policy.at(rules).each(|rule| {
            rule.at(peers).each(|peer| {
                warn_of_cidr(peer.at("ipBlock.cidr"));
                peer.at("ipBlock.except").each(warn_of_cidr);
            });
        });
    }
}
