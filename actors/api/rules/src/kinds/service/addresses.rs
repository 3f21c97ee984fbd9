//! How `clusterIP`, `clusterIPs`, `ipFamilies` and `ipFamilyPolicy` follow from each other.

use serde_json::{Value, json};
use troupe_model::Json;

use super::{has_cluster_ip, is_headless};
use crate::check::Field;
use crate::check::network::{ip, one_per_family, parse_ip};

const FAMILIES: [&str; 2] = ["IPv4", "IPv6"];
const CLUSTER_FAMILY: &str = "IPv4";

/// A headless Service without a selector needs nothing from the cluster's network, so it may have any family.
fn is_manual(spec: &Value) -> bool {
    is_headless(spec) && spec["selector"].is_null()
}

fn family_of(address: &str) -> Option<&'static str> {
    parse_ip(address).map(|address| FAMILIES[usize::from(address.is_ipv6())])
}

pub fn reconcile(old: Option<&Value>, spec: &mut Value) {
    // A client that knows only `clusterIP` leaves the list as it was.
    let list_is_stale = match old {
        Some(old) => old["clusterIP"] != spec["clusterIP"] && old["clusterIPs"] == spec["clusterIPs"],
        None => false,
    };
    if list_is_stale || spec["clusterIPs"].is_null() {
        spec.set("clusterIPs", spec.get("clusterIP").map(|address| json!([address])));
    }
    if !has_cluster_ip(spec) {
        return;
    }
    let old = old.unwrap_or(&Value::Null);
    spec.set_default("ipFamilyPolicy", old["ipFamilyPolicy"].clone());
    spec.set_default("ipFamilyPolicy", if is_manual(spec) { "RequireDualStack" } else { "SingleStack" });
    let single = spec["ipFamilyPolicy"] == "SingleStack";
    if single && spec["ipFamilies"] == old["ipFamilies"] && !old["ipFamilies"][1].is_null() {
        spec.set("ipFamilies", json!([old["ipFamilies"][0]]));
    }
    if spec["ipFamilies"].is_null() {
        spec.push("ipFamilies", CLUSTER_FAMILY);
    }
    if is_manual(spec) && !single && spec["ipFamilies"][1].is_null() {
        spec.push("ipFamilies", FAMILIES[usize::from(spec["ipFamilies"][0] == FAMILIES[0])]);
    }
}

/// Tells whether all is well. These errors come alone, since no address could be allocated.
pub fn validate(spec: Field) -> bool {
    let errors_before = spec.error_count();
    let steps: [fn(Field); 3] = [well_formed, unchanged, available];
    steps.into_iter().filter(|_| has_cluster_ip(spec.value)).all(|step| {
        step(spec);
        spec.error_count() == errors_before
    })
}

fn well_formed(spec: Field) {
    let addresses = spec.at("clusterIPs");
    if spec.has("clusterIP") {
        addresses.invalid_if(addresses.value[0] != spec["clusterIP"], "first value must match `clusterIP`");
    } else {
        addresses.invalid_if(addresses.is_set(), "must be empty when `clusterIP` is not specified");
    }
    spec.at("ipFamilies").all_among(&FAMILIES).distinct();
    spec.optional("ipFamilyPolicy").one_of(&["PreferDualStack", "RequireDualStack", "SingleStack"]);
    for (index, address) in addresses.items().enumerate() {
        if index == 0 && address.text() == "None" {
            addresses.invalid_if(addresses.size() > 1, "'None' must be the first and only value");
        } else {
            address.is(ip);
        }
    }
    addresses.invalid_if(addresses.size() > 2, "may only hold up to 2 values");
    let mixed = one_per_family(addresses.value.texts().filter_map(parse_ip));
    addresses.invalid_if(!mixed, "may specify no more than one IP for each IP family");
}

fn unchanged(spec: Field) {
    let (addresses, families) = (spec.at("clusterIPs"), spec.at("ipFamilies"));
    if addresses.before().is_null() {
        return;
    }
    addresses.when(addresses.item(0).changed()).item(0).holding(addresses.value).invalid("may not change once set");
    let first = families.item(0).if_changed().when(!is_headless(spec.value));
    first.holding(families.value).invalid("may not change once set");
}

fn available(spec: Field) {
    let (addresses, families, policy) = (spec.at("clusterIPs"), spec.at("ipFamilies"), spec.at("ipFamilyPolicy"));
    for (list, what) in [(addresses, "cluster IPs"), (families, "IP families")] {
        let detail = format_args!("must be 'RequireDualStack' or 'PreferDualStack' when multiple {what} are specified");
        policy.invalid_if(policy.text() == "SingleStack" && list.size() > 1, detail);
    }
    let errors_before = spec.error_count();
    for (index, address) in addresses.items().enumerate() {
        let foreign =
            family_of(address.text()).is_some_and(|family| family != CLUSTER_FAMILY) && families.value[index] != "IPv6";
        address.holding(addresses.value).invalid_if(foreign, "IPv6 is not configured on this cluster");
    }
    if spec.error_count() == errors_before
        && !is_manual(spec.value)
        && (policy.text() != "SingleStack" || families.size() < 2)
    {
        policy
            .invalid_if(policy.text() == "RequireDualStack", "this cluster is not configured for dual-stack services");
        families
            .each(|family| _ = family.invalid_if(family.text() != CLUSTER_FAMILY, "not configured on this cluster"));
    }
}
