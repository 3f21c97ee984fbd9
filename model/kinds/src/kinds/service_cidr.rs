//! ServiceCIDRs, the ranges that Services' addresses come from, and IPAddresses, which record those in use.

use k8s_openapi::api::networking::v1::{IPAddress, ServiceCIDR};
use serde_json::Value;
use troupe_model::Json;
use troupe_model::kinds::Subresource;
use troupe_model::names::{Check, dns_subdomain, path_segment};

use crate::check::Field;
use crate::check::formats::require;
use crate::check::network::{cidr, ip, one_per_family, parse_cidr, parse_ip};
use crate::declaration::USER_METADATA;
use crate::nodes::{Grant, NodeAccess, READ};
use crate::table::{AGE, Column, NAME, NONE, join, with_group};
use crate::{Declaration, Ignored, Names, Write};

pub static SERVICE_CIDR: Declaration = Declaration {
    names: Names::of::<ServiceCIDR>().with(&[Subresource::Status]),
    nodes: NodeAccess::NONE.granting(&[Grant::any(READ)]),
    ignored: Ignored::Kind,
    creates_with_status: true,
    status_keeps: USER_METADATA,
    validate: validate_ranges,
    columns: &[NAME, Column::new("CIDRs", "Its ranges.", |ranges| join(ranges["spec"]["cidrs"].texts(), "")), AGE],
    ..Declaration::PLAIN
};

pub static IP_ADDRESS: Declaration = Declaration {
    names: Names::of::<IPAddress>().short(&["ip"]),
    ignored: Ignored::Kind,
    name: Some(canonical_ip),
    validate: validate_address,
    columns: &[NAME, Column::new("ParentRef", "What has the address.", parent)],
    ..Declaration::PLAIN
};

fn canonical_ip(text: &str) -> Check {
    ip(text)?;
    let canonical = parse_ip(text).map(|address| address.to_string()).unwrap_or_default();
    require(canonical == text, &format!("must be in canonical form ({canonical:?})"))
}

fn canonical_cidr(text: &str) -> Check {
    cidr(text)?;
    let Some(range) = parse_cidr(text) else { return Ok(()) };
    require(range == range.trunc(), "must not have bits set beyond the prefix length")?;
    require(range.to_string() == text, &format!("must be in canonical form (\"{range}\")"))
}

fn validate_ranges(_: &Write, object: Field) {
    let ranges = object.at("spec.cidrs");
    // The one change allowed is to add a range of the other family.
    let count = ranges.before().items().len();
    if ranges.old.is_some() && ranges.size() != count && (count, ranges.size()) != (1, 2) {
        return ranges.invalid("field is immutable");
    }
    ranges.items().take(count).for_each(|range| _ = range.immutable());
    let mixed = one_per_family(ranges.value.texts().filter_map(parse_cidr).map(|range| range.addr()));
    ranges
        .or_missing("at least one CIDR required")
        .invalid_if(ranges.size() > 2, "may only hold up to 2 values")
        .all_are(canonical_cidr)
        .invalid_if(!mixed, "may specify no more than one IP for each IP family, i.e 192.168.0.0/24 and 2001:db8::/64");
}

fn validate_address(_: &Write, address: Field) {
    let parent = address.required("spec.parentRef");
    parent.filled("group").is(dns_subdomain);
    parent.required("resource").is(path_segment);
    parent.required("name").is(path_segment);
    parent.filled("namespace").is(path_segment);
    address.at("spec.parentRef").immutable();
}

fn parent(address: &Value) -> Value {
    address["spec"].get("parentRef").map_or(NONE.into(), |parent| {
        let resource = with_group(parent["resource"].text(), parent["group"].text()).to_lowercase();
        let parts = [Some(resource.as_str()), parent["namespace"].as_str(), parent["name"].as_str()];
        parts.into_iter().flatten().collect::<Vec<_>>().join("/").into()
    })
}
