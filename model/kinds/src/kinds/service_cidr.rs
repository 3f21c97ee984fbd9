//! ServiceCIDRs, the CIDRs that Services' addresses come from, and IPAddresses, which record those in use.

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
use crate::{Declaration, Ignored, Names, WriteContext};

pub static SERVICE_CIDR: Declaration = Declaration {
    names: Names::of::<ServiceCIDR>().with(&[Subresource::Status]),
    nodes: NodeAccess::NONE.granting(&[Grant::any(READ)]),
    ignored: Ignored::Kind,
    creates_with_status: true,
    has_reset_fields: false,
    status_keeps: USER_METADATA,
    validate: validate_cidrs,
    columns: &[NAME, Column::new("CIDRs", "Its ranges.", |cidrs| join(cidrs["spec"]["cidrs"].texts(), "")), AGE],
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
    let Some(block) = parse_cidr(text) else { return Ok(()) };
    require(block == block.trunc(), "must not have bits set beyond the prefix length")?;
    require(block.to_string() == text, &format!("must be in canonical form (\"{block}\")"))
}

fn validate_cidrs(_: &WriteContext, object: Field) {
    let cidrs = object.at("spec.cidrs");
    // The one change allowed is to add a CIDR of the other family.
    let count = cidrs.before().items().len();
    if cidrs.old.is_some() && cidrs.size() != count && (count, cidrs.size()) != (1, 2) {
        return cidrs.invalid("field is immutable");
    }
    cidrs.items().take(count).for_each(|block| _ = block.immutable());
    let mixed = one_per_family(cidrs.value.texts().filter_map(parse_cidr).map(|block| block.addr()));
    cidrs
        .or_missing("at least one CIDR required")
        .invalid_if(cidrs.size() > 2, "may only hold up to 2 values")
        .all_are(canonical_cidr)
        .invalid_if(!mixed, "may specify no more than one IP for each IP family, i.e 192.168.0.0/24 and 2001:db8::/64");
}

fn validate_address(_: &WriteContext, address: Field) {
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
