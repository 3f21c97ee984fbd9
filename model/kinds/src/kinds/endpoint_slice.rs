//! EndpointSlices.

use k8s_openapi::api::discovery::v1::EndpointSlice;
use std::collections::BTreeSet;

use serde_json::Value;
use troupe_model::Json;
use troupe_model::names::{Check, dns_label, dns_subdomain, label_value, qualified_name};

use crate::check::Field;
use crate::check::formats::full_domain;
use crate::check::network::{PROTOCOLS, parse_ip, reachable_ip, warn_of_ip};
use crate::declaration::Generation;
use crate::edit::{discard, fill};
use crate::nodes::NodeAccess;
use crate::table::{AGE, Column, NAME, UNSET, first_few, plain};
use crate::{Declaration, Ignored, Names, WriteContext};

pub static ENDPOINT_SLICE: Declaration = Declaration {
    names: Names::of::<EndpointSlice>(),
    nodes: NodeAccess::ALL,
    ignored: Ignored::Fields(&["addressType=IPv6"]),
    defaults: |slice| {
        fill(slice, "ports.name", "");
        fill(slice, "ports.protocol", "TCP");
    },
    generation: Generation::AsSent(&["addressType", "endpoints", "ports", "metadata.labels"]),
    prepare: |_, slice| discard(slice, "endpoints.deprecatedTopology"),
    validate,
    warn,
    columns: &[
        NAME,
        Column::text("AddressType", "The sort of its addresses.", "addressType", ""),
        Column::new("Ports", "Its first ports.", ports),
        Column::new("Endpoints", "Its first addresses.", addresses),
        AGE,
    ],
    ..Declaration::PLAIN
};

fn validate(_: &WriteContext, slice: Field) {
    let sort = slice.required("addressType").one_of(&["FQDN", "IPv4", "IPv6"]).text();
    slice.at("addressType").immutable();
    slice.at("endpoints").max_items(1000).each(|endpoint| {
        let addresses = endpoint.at("addresses");
        addresses.or_missing("must contain at least 1 address").max_items(100);
        addresses.all_are(|text| address(sort, text));
        for text in addresses.value.texts().filter(|_| sort.starts_with("IP")) {
            let is_foreign = parse_ip(text).is_some_and(|ip| ip.is_ipv4() != (sort == "IPv4"));
            addresses.when(is_foreign).report(|path| path.invalid(text, format_args!("must be an {sort} address")));
        }
        endpoint.optional("nodeName").is(dns_subdomain);
        endpoint.optional("hostname").is(dns_label);
        endpoint.at("hints.forZones").max_items(8).distinct_by("name").each(|zone| _ = zone.at("name").is(label_value));
        endpoint
            .at("hints.forNodes")
            .max_items(8)
            .distinct_by("name")
            .each(|node| _ = node.at("name").is(dns_subdomain));
    });
    let mut names = BTreeSet::new();
    slice.at("ports").max_items(20_000).each(|port| {
        port.filled("name").is(dns_label);
        port.at("name").unique(&mut names);
        port.at("protocol").one_of(PROTOCOLS);
        port.optional("appProtocol").is(qualified_name);
    });
}

fn address(sort: &str, text: &str) -> Check {
    match sort {
        "FQDN" => full_domain(text),
        "IPv4" | "IPv6" => reachable_ip(text),
        _ => Ok(()),
    }
}

fn warn(_: &WriteContext, slice: Field) {
    if slice["addressType"] == "FQDN" {
        return slice.say("spec.addressType: FQDN endpoints are deprecated");
    }
    slice.at("endpoints").each(|endpoint| _ = endpoint.at("addresses").each(warn_of_ip));
}

fn ports(slice: &Value) -> Value {
    let ports = slice["ports"].items();
    first_few(ports.iter().map(|port| plain(port.get("port").unwrap_or(&port["name"]))), ports.len(), UNSET)
}

fn addresses(slice: &Value) -> Value {
    let all = || slice["endpoints"].items().iter().flat_map(|endpoint| endpoint["addresses"].texts());
    first_few(all().map(String::from), all().count(), UNSET)
}
