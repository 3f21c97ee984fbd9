//! ResourceSlices, in which drivers list their devices.

use k8s_openapi::api::resource::v1::ResourceSlice;
use serde_json::Value;
use troupe_model::Json;
use troupe_model::kinds::ALL_VERBS;
use troupe_model::names::{Check, dns_label, dns_subdomain};

use super::{DEVICE_KIND, MAX};
use crate::check::formats::{driver_name, is_made_of, require};
use crate::check::{Field, labels};
use crate::declaration::{Generation, selectable};
use crate::edit::each;
use crate::nodes::{Grant, NodeAccess, Scope};
use crate::table::{AGE, Column, NAME};
use crate::{Declaration, Names, WriteContext};

pub static RESOURCE_SLICE: Declaration = Declaration {
    names: Names::of::<ResourceSlice>(),
    nodes: NodeAccess::NONE.granting(&[Grant::new(ALL_VERBS, Scope::Selected)]),
    disabled: &[
        "spec.devices.allNodes",
        "spec.devices.allowMultipleAllocations",
        "spec.devices.bindingConditions",
        "spec.devices.bindingFailureConditions",
        "spec.devices.bindsToNode",
        "spec.devices.consumesCounters",
        "spec.devices.nodeName",
        "spec.devices.nodeSelector",
        "spec.devices.taints",
        "spec.perDeviceNodeSelection",
        "spec.sharedCounters",
    ],
    generation: Generation::AsSent(&["spec"]),
    prepare: |_, slice| each(slice, "spec.devices.capacity", drop_request_policies),
    validate,
    columns: &[
        NAME,
        Column::text("Node", "The node that has the devices.", "spec.nodeName", ""),
        Column::text("Driver", "The driver that lists them.", "spec.driver", ""),
        Column::text("Pool", "The pool that they are in.", "spec.pool.name", ""),
        AGE,
    ],
    selectable: &[
        selectable("spec.driver", &["spec", "driver"], ""),
        selectable("spec.nodeName", &["spec", "nodeName"], ""),
    ],
    ..DEVICE_KIND
};

/// Their feature is off too, but a path cannot step through a map.
fn drop_request_policies(capacities: &mut Value) {
    for capacity in capacities.as_object_mut().into_iter().flat_map(|capacities| capacities.values_mut()) {
        capacity.remove("requestPolicy");
    }
}

fn validate(_: &WriteContext, slice: Field) {
    let spec = slice.at("spec");
    driver_name(spec.at("driver"));
    pool_name(spec.at("pool.name"));
    spec.at("pool.resourceSliceCount").above_zero();
    spec.counts(&["pool.generation"]);
    spec.fixed(&["driver", "nodeName", "pool.name"]);
    spec.optional("nodeName").is(dns_subdomain);
    spec.optional("allNodes").invalid_if(spec["allNodes"] == false, "must be either unset or set to true");
    let selector = spec.optional("nodeSelector").then(labels::node_selector);
    let terms = selector.at("nodeSelectorTerms");
    terms.invalid_if(terms.size() != 1, "must have exactly one node selector term");
    let given = ["nodeName", "nodeSelector", "allNodes"].iter().filter(|name| !spec.at(name).is_zero()).count();
    let detail = "exactly one of `nodeName`, `nodeSelector`, `allNodes`, `perDeviceNodeSelection` is required";
    spec.missing_if(given == 0, detail).invalid_if(given > 1, format_args!("{detail}, but multiple fields are set"));
    spec.at("devices").max_items(128).distinct_by("name").each(device);
}

fn device(device: Field) {
    device.at("name").is(dns_label);
    let attributes = device.at("attributes");
    let capacity = device.at("capacity");
    device.invalid_if(
        attributes.size() + capacity.size() > MAX,
        format_args!("the total number of attributes and capacities must not exceed {MAX}"),
    );
    for (name, entry) in attributes.entries().chain(capacity.entries()) {
        attribute_name(entry.holding(&name.into()));
    }
    for (_, attribute) in attributes.entries() {
        let given = attribute.count(&["bool", "int", "string", "version"]);
        attribute
            .missing_if(given == 0, "exactly one value must be specified")
            .invalid_if(given > 1, "exactly one value must be specified");
        attribute.at("string").most_bytes(64);
        attribute.optional("version").is(semantic_version).most_bytes(64);
    }
}

pub fn pool_name(name: Field) {
    let name = name.or_missing("");
    name.most_bytes(253);
    name.is(|name| name.split('/').try_for_each(dns_subdomain));
}

/// An identifier, with or without a driver's domain before it.
pub fn attribute_name(name: Field) {
    let (domain, identifier) =
        name.text().split_once('/').map_or((None, name.text()), |(domain, rest)| (Some(domain), rest));
    domain.into_iter().for_each(|domain| driver_name(name.holding(&domain.into())));
    let identifier = identifier.into();
    let identifier = name.holding(&identifier).or_missing("name required").most_bytes(32);
    let is_valid =
        is_made_of(identifier.text(), "_") && !identifier.text().starts_with(|first: char| first.is_ascii_digit());
    identifier.invalid_if(
!is_valid,
        "a valid C identifier must start with alphabetic character or '_', followed by a string of alphanumeric \
         characters or '_' (e.g. 'my_name',  or 'MY_NAME',  or 'MyName', regex used for validation is '[A-Za-z_][A-Za-z0-9_]*')",
    );
}

fn semantic_version(version: &str) -> Check {
    let (rest, build) = version.split_once('+').unwrap_or((version, "0"));
    let (core, release) = rest.split_once('-').unwrap_or((rest, "0"));
    let is_number = |part: &str| {
        !part.is_empty() && part.bytes().all(|digit| digit.is_ascii_digit()) && (part == "0" || !part.starts_with('0'))
    };
    let is_valid = core.split('.').count() == 3
        && core.split('.').all(is_number)
        && release.split('.').chain(build.split('.')).all(|part| is_made_of(part, "-"));
    require(is_valid, "must be a string compatible with semver.org spec 2.0.0")
}
