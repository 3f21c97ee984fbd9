//! Endpoints, the older form of EndpointSlices.

use k8s_openapi::api::core::v1::Endpoints;
use serde_json::Value;
use troupe_model::Json;
use troupe_model::names::{dns_label, dns_subdomain, qualified_name};

use crate::check::Field;
use crate::check::network::{PROTOCOLS, reachable_ip, warn_of_ip};
use crate::edit::fill;
use crate::nodes::{Grant, NodeAccess, READ};
use crate::table::{AGE, Column, NAME, NONE, first_few};
use crate::{Declaration, Names, WriteContext};

const ADDRESS_LISTS: [&str; 2] = ["addresses", "notReadyAddresses"];

pub static ENDPOINTS: Declaration = Declaration {
    names: Names::of::<Endpoints>().short(&["ep"]),
    deprecation: Some("v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice"),
    nodes: NodeAccess::NONE.granting(&[Grant::any(READ)]),
    defaults: |endpoints| fill(endpoints, "subsets.ports.protocol", "TCP"),
    validate,
    warn,
    creates_on_update: true,
    columns: &[NAME, Column::new("Endpoints", "The first addresses that are ready.", addresses), AGE],
    ..Declaration::PLAIN
};

fn validate(_: &WriteContext, endpoints: Field) {
    endpoints.at("subsets").each(|subset| {
        subset.missing_if(subset.count(&ADDRESS_LISTS) == 0, "must specify `addresses` or `notReadyAddresses`");
        for list in ADDRESS_LISTS {
            subset.at(list).each(|address| {
                address.at("ip").is(reachable_ip);
                address.filled("hostname").is(dns_label);
                address.optional("nodeName").is(dns_subdomain);
            });
        }
        let ports = subset.at("ports");
        ports.each(|port| {
            port.when(ports.size() > 1).required("name");
            port.filled("name").is(dns_label);
            port.at("port").port();
            port.required("protocol").one_of(PROTOCOLS);
            port.optional("appProtocol").is(qualified_name);
        });
    });
}

fn warn(_: &WriteContext, endpoints: Field) {
    endpoints.at("subsets").each(|subset| {
        for list in ADDRESS_LISTS {
            subset.at(list).each(|address| warn_of_ip(address.at("ip")));
        }
    });
}

fn addresses(endpoints: &Value) -> Value {
    let subsets = endpoints["subsets"].items();
    let targets = subsets.iter().flat_map(|subset| {
        let ports = subset["ports"].items();
        let ports = ports.iter().map(Some).chain(ports.is_empty().then_some(None));
        ports.flat_map(|port| subset["addresses"].items().iter().map(move |address| (address["ip"].text(), port)))
    });
    let describe = |(ip, port): (&str, Option<&Value>)| match port {
        None => ip.to_owned(),
        Some(port) if ip.contains(':') => format!("[{ip}]:{}", port["port"]),
        Some(port) => format!("{ip}:{}", port["port"]),
    };
    let count = |subset: &Value| subset["ports"].items().len().max(1) * subset["addresses"].items().len();
    first_few(targets.map(describe), subsets.iter().map(count).sum(), if subsets.is_empty() { NONE } else { "" })
}
