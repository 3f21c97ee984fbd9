//! ResourceClaims and their templates.

use k8s_openapi::api::resource::v1::{ResourceClaim, ResourceClaimTemplate};
use std::collections::BTreeSet;
use troupe_model::kinds::Subresource;

use serde_json::{Value, json};
use troupe_model::Json;
use troupe_model::names::{dns_label, dns_subdomain};

use super::slice::{attribute_name, pool_name};
use super::{DEVICE_KIND, MAX, configuration, selectors};
use crate::check::formats::{driver_name, require};
use crate::check::{Field, labels};
use crate::declaration::USER_METADATA;
use crate::edit::{discard, each};
use crate::table::{AGE, Column, NAME, is_deleting, join};
use crate::{Declaration, Names, WriteContext};

const IDENTITY: [&str; 3] = ["driver", "pool", "device"];
const REQUESTS: [&str; 2] = ["devices.requests.exactly", "devices.requests.firstAvailable"];

pub static RESOURCE_CLAIM: Declaration = Declaration {
    names: Names::of::<ResourceClaim>().with(&[Subresource::Status]),
    defaults: |claim| each(claim, "spec", default_spec),
    disabled: &[
        "status.allocation.allocationTimestamp",
        "status.allocation.devices.results.bindingConditions",
        "status.allocation.devices.results.bindingFailureConditions",
        "status.allocation.devices.results.consumedCapacity",
        "status.allocation.devices.results.shareID",
        "status.allocation.devices.results.tolerations",
        "status.devices.shareID",
    ],
    initial_status: Some(|| json!({})),
    status_keeps: USER_METADATA,
    prepare,
    validate: |_, claim| validate_spec(claim.at("spec").immutable()),
    validate_status,
    columns: &[NAME, Column::new("State", "Whether it has its devices, and whether they are in use.", state), AGE],
    ..DEVICE_KIND
};

pub static RESOURCE_CLAIM_TEMPLATE: Declaration = Declaration {
    names: Names::of::<ResourceClaimTemplate>(),
    defaults: |template| each(template, "spec.spec", default_spec),
    prepare: |_, template| each(template, "spec.spec", drop_disabled),
    validate: |_, template| {
        let spec = template.at("spec").immutable();
        crate::pod::template_metadata(spec.at("metadata"));
        validate_spec(spec.at("spec"));
    },
    ..DEVICE_KIND
};

fn default_spec(spec: &mut Value) {
    for path in REQUESTS {
        each(spec, path, |request| {
            request.set_default("allocationMode", "ExactCount");
            if request["allocationMode"] == "ExactCount" {
                request.set_default("count", 1);
            }
        });
    }
}

fn is_allocated(status: &Value, device: &Value) -> bool {
    status["allocation"]["devices"]["results"]
        .items()
        .iter()
        .any(|result| IDENTITY.iter().all(|name| result[name] == device[name]))
}

/// A device that is given back takes its status with it.
fn prepare(write: &WriteContext, claim: &mut Value) {
    each(claim, "spec", drop_disabled);
    if let Some(old) = write.old {
        let status = claim.slot("status");
        let kept = status["devices"]
            .items()
            .iter()
            .filter(|device| is_allocated(status, device) || !is_allocated(&old["status"], device));
        let kept: Vec<Value> = kept.cloned().collect();
        status.set("devices", (!kept.is_empty()).then_some(kept));
    }
}

fn drop_disabled(spec: &mut Value) {
    for path in REQUESTS {
        each(spec, path, |request| ["tolerations", "capacity"].iter().for_each(|name| discard(request, name)));
    }
    discard(spec, "devices.constraints.distinctAttribute");
}

/// The names by which requests and their alternatives can be referred to.
fn request_names(devices: &Value) -> BTreeSet<String> {
    let names = devices["requests"].items().iter().flat_map(|request| {
        let name = request["name"].text();
        let alternatives =
            request["firstAvailable"].items().iter().map(move |it| format!("{name}/{}", it["name"].text()));
        alternatives.chain([name.to_owned()])
    });
    names.collect()
}

fn request_reference(reference: Field, known: &BTreeSet<String>) {
    const DETAIL: &str =
        "must be the name of a request in the claim or the name of a request and a subrequest separated by '/'";
    reference.is(|name| require(known.contains(name), DETAIL));
}

fn validate_spec(spec: Field) {
    let devices = spec.at("devices");
    devices.at("requests").max_items(MAX).distinct_by("name").each(|request| {
        request.at("name").is(dns_label);
        let given = request.count(&["exactly", "firstAvailable"]);
        let detail = "exactly one of `exactly` or `firstAvailable` is required";
        request
            .missing_if(given == 0, detail)
            .invalid_if(given == 2, format_args!("{detail}, but multiple fields are set"));
        request.optional("exactly").then(exact_request);
        request.at("firstAvailable").max_items(8).distinct_by("name").each(|alternative| {
            alternative.at("name").is(dns_label);
            exact_request(alternative);
        });
    });
    let known = request_names(devices.value);
    let references =
        |owner: Field| _ = owner.at("requests").max_items(MAX).distinct().each(|it| request_reference(it, &known));
    devices.at("constraints").max_items(MAX).each(|constraint| {
        references(constraint);
        let attribute = constraint.at("matchAttribute");
        let attribute = attribute.missing_if(!attribute.is_set(), "").then(attribute_name);
        attribute.invalid_if(!attribute.is_zero() && !attribute.text().contains('/'), "must include a domain");
    });
    devices.at("config").max_items(MAX).each(|config| {
        references(config);
        configuration(config);
    });
}

fn exact_request(request: Field) {
    request.required("deviceClassName").is(dns_subdomain);
    selectors(request.at("selectors"));
    match request.at("allocationMode").one_of(&["All", "ExactCount"]).text() {
        "All" => request.filled("count").invalid("must not be specified when allocationMode is 'All'"),
        "ExactCount" => _ = request.at("count").above_zero(),
        _ => {}
    }
}

fn validate_status(claim: Field) {
    let status = claim.at("status");
    let known = request_names(&claim["spec.devices"]);
    let users = status.at("reservedFor");
    let allocation = status.at("allocation");
    let mut seen = BTreeSet::new();
    users.max_items(256).each(|user| {
        user.requires(&["resource", "name", "uid"]);
        user.at("uid").unique(&mut seen);
    });
    users.if_set().forbidden_if(!allocation.is_set(), "may not be specified when `allocated` is not set");
    let grows = users.value.items().iter().any(|user| !users.before().items().contains(user));
    users.forbidden_if(
        is_deleting(claim.value) && grows,
        "new entries may not be added while `deallocationRequested` or `deletionTimestamp` are set",
    );
    let allocation = allocation.if_set().if_changed().invalid_if(!allocation.before().is_null(), "field is immutable");
    allocation.optional("nodeSelector").then(labels::node_selector);
    allocation.at("devices.results").max_items(MAX).each(|result| {
        request_reference(result.at("request"), &known);
        device_identity(result);
    });
    allocation.at("devices.config").max_items(2 * MAX).each(|config| {
        config.required("source").one_of(&["FromClaim", "FromClass"]);
        configuration(config);
    });
    let mut reported = BTreeSet::new();
    status.at("devices").each(|device| {
        device.at("deviceID").duplicate_if(!reported.insert(IDENTITY.map(|name| device.value[name].text())));
        device_identity(device);

        device.invalid_if(!is_allocated(status.value, device.value), "must be an allocated device in the claim");
        crate::check::conditions::conditions(device.at("conditions").max_items(8));
    });
}

fn device_identity(device: Field) {
    driver_name(device.at("driver"));
    pool_name(device.at("pool"));
    device.at("device").is(dns_label);
}

fn state(claim: &Value) -> Value {
    let deleted = is_deleting(claim);
    let allocated = !claim["status"]["allocation"].is_null();
    let reserved = allocated && !claim["status"]["reservedFor"].is_null();
    let words = [("deleted", deleted), ("allocated", allocated), ("reserved", reserved)];
    join(words.into_iter().filter_map(|(word, applies)| applies.then_some(word)), "pending")
}
