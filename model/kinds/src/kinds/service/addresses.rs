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
    // A list that the client cut short stays so, for validation to refuse.
    let releases = spec["ipFamilies"].items().len() == 1 && !old["ipFamilies"][1].is_null();
    if spec["ipFamilies"].is_null() {
        spec.push("ipFamilies", family_of(spec["clusterIP"].text()).unwrap_or(CLUSTER_FAMILY));
    }
    if is_manual(spec) && !single && !releases && spec["ipFamilies"][1].is_null() {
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
        if address.text() == "None" {
            addresses.invalid_if(addresses.size() > 1, "'None' must be the first and only value");
        } else {
            address.is(ip);
        }
        let found = family_of(address.text());
        let wanted = spec["ipFamilies"][index].text();
        let detail = format_args!("expected an {wanted} value as indicated by `ipFamilies[{index}]`");
        address.invalid_if(FAMILIES.contains(&wanted) && found.is_some_and(|found| found != wanted), detail);
    }
    addresses.invalid_if(addresses.size() > 2, "may only hold up to 2 values");
    let mixed = one_per_family(addresses.value.texts().filter_map(parse_ip));
    addresses.invalid_if(!mixed, "may specify no more than one IP for each IP family");
}

fn unchanged(spec: Field) {
    let addresses = spec.at("clusterIPs");
    let families = spec.at("ipFamilies");
    if addresses.before().is_null() {
        return;
    }
    addresses.when(addresses.item(0).changed()).item(0).holding(addresses.value).invalid("may not change once set");
    let first = families.item(0).if_changed().when(!is_headless(spec.value));
    first.holding(families.value).invalid("may not change once set");
}

fn available(spec: Field) {
    let addresses = spec.at("clusterIPs");
    let families = spec.at("ipFamilies");
    let policy = spec.at("ipFamilyPolicy");
    let single = policy.text() == "SingleStack";
    let releases = families.size() == 1 && families.before().items().len() == 2;
    for (list, what) in [(addresses, "cluster IPs"), (families, "IP families")] {
        if single && list.size() > 1 {
            return policy.invalid(format_args!(
                "must be 'RequireDualStack' or 'PreferDualStack' when multiple {what} are specified"
            ));
        }
    }
    policy.invalid_if(releases && !single, "must be 'SingleStack' to release the secondary IP family");
    if is_manual(spec.value) {
        return;
    }
    if let Some(foreign) = addresses.items().find(|address| family_of(address.text()) == Some("IPv6")) {
        return foreign.holding(addresses.value).invalid("IPv6 is not configured on this cluster");
    }
    policy.invalid_if(policy.text() == "RequireDualStack", "this cluster is not configured for dual-stack services");
    families.each(|family| _ = family.invalid_if(family.text() != CLUSTER_FAMILY, "not configured on this cluster"));
}
