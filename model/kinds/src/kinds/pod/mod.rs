//! Pods: what sets a Pod apart from a template, and its status.

mod columns;
pub mod needs;
mod update;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use troupe_model::kinds::Subresource;
use troupe_model::names::{dns_subdomain, qualified_name};
use troupe_model::{Json, time};

use crate::check::metadata::warn_of_pod_names;
use crate::check::{Field, network};
use crate::declaration::{WITH_SPEC, selectable};
use crate::edit::{discard, each};
use crate::pod::{self, APP_ARMOR_PREFIX, CONTAINER_LISTS, is_sidecar, resources};
use crate::{Declaration, Deletion, Names, WriteContext};

const STATUS_LISTS: [&str; 3] = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];
const BUILT_IN_CONDITIONS: [&str; 3] = ["PodScheduled", "Ready", "Initialized"];

pub static POD: Declaration = Declaration {
    names: Names::of::<Pod>().short(&["po"]).category("all").with(&[
        Subresource::Attach,
        Subresource::Binding,
        Subresource::EphemeralContainers,
        Subresource::Eviction,
        Subresource::Exec,
        Subresource::Log,
        Subresource::PortForward,
        Subresource::Proxy,
        Subresource::Resize,
        Subresource::Status,
    ]),
    nodes: needs::ACCESS,
    defaults,
    disabled: &["status.extendedResourceClaimStatus"],
    status_keeps: &["ownerReferences", "deletionTimestamp"],
    generation: WITH_SPEC,
    prepare,
    validate,
    validate_status,
    warn,
    deletion: Deletion { grace: Some(grace), ..Deletion::RETURNS_OBJECT },
    columns: columns::COLUMNS,
    row_conditions: columns::row_conditions,
    selectable: &[
        selectable("spec.host", &["spec", "nodeName"], ""),
        selectable("spec.hostNetwork", &["spec", "hostNetwork"], "false"),
        selectable("spec.nodeName", &["spec", "nodeName"], ""),
        selectable("spec.restartPolicy", &["spec", "restartPolicy"], ""),
        selectable("spec.schedulerName", &["spec", "schedulerName"], ""),
        selectable("spec.serviceAccountName", &["spec", "serviceAccountName"], ""),
        selectable("status.nominatedNodeName", &["status", "nominatedNodeName"], ""),
        selectable("status.phase", &["status", "phase"], ""),
        selectable("status.podIP", &["status", "podIP"], ""),
        selectable("status.podIPs", &["status", "podIP"], ""),
    ],
    ..Declaration::PLAIN
};

/// A pod that runs nowhere has nothing to wait for.
fn grace(pod: &Value, asked: Option<i64>) -> i64 {
    let running =
        pod["spec"]["nodeName"].is_string() && !matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed");
    match asked.unwrap_or(pod["spec"]["terminationGracePeriodSeconds"].integer()) {
        _ if !running => 0,
        ..0 => 1,
        seconds => seconds,
    }
}

fn defaults(pod: &mut Value) {
    each(pod, "spec", |spec| {
        pod::default_spec(spec);
        resources::default_requests(spec);
        spec.set_default("enableServiceLinks", true);
        if spec["terminationGracePeriodSeconds"].integer() < 0 {
            spec.set("terminationGracePeriodSeconds", 1);
        }
        if spec["hostNetwork"].flag() {
            for path in ["containers.ports", "initContainers.ports"] {
                each(spec, path, |port| port.set_default("hostPort", port["containerPort"].clone()));
            }
        }
    });
    // Older clients write only `podIP`, so it decides where the two differ.
    each(pod, "status", |status| {
        status.set_default("podIP", status["podIPs"][0]["ip"].clone());
        if status["podIP"] != status["podIPs"][0]["ip"] {
            status.set("podIPs", json!([{"ip": status["podIP"]}]));
        }
    });
}

fn prepare(write: &WriteContext, pod: &mut Value) {
    match (write.old, write.subresource) {
        (None, _) => prepare_new(write, pod),
        (Some(old), Some(Subresource::Status)) => return prepare_status(old, pod.slot("status")),
        (Some(old), Some(Subresource::EphemeralContainers)) => update::keep_all_but_ephemeral_containers(old, pod),
        (Some(old), Some(Subresource::Resize)) => update::keep_all_but_sizes(old, pod),
        (Some(_), _) => {}
    }
    each(pod, "spec", pod::drop_disabled);
}

fn prepare_new(write: &WriteContext, pod: &mut Value) {
    let mut spec = pod.remove("spec");
    let mut status = json!({"phase": "Pending", "qosClass": resources::quality_of_service(&spec)});
    if !spec["schedulingGates"].is_null() {
        let gated = json!({
            "type": "PodScheduled", "status": "False", "reason": "SchedulingGated",
            "message": "Scheduling is blocked due to non-empty scheduling gates",
            "lastProbeTime": null, "lastTransitionTime": time::seconds(write.now),
        });
        status.push("conditions", gated);
    }
    pod::scheduling::merge_label_keys(&mut spec, &pod["metadata"]["labels"]);
    adopt_app_armor_annotations(&mut spec, &pod["metadata"]["annotations"]);
    pod.set("spec", spec);
    pod.set("status", status);
}

/// Gives a container the profile that only its annotation names.
fn adopt_app_armor_annotations(spec: &mut Value, annotations: &Value) {
    if spec["os"]["name"] == "windows" || !annotations.entries().any(|(key, _)| key.starts_with(APP_ARMOR_PREFIX)) {
        return;
    }
    let inherited = spec["securityContext"]["appArmorProfile"].clone();
    for list in CONTAINER_LISTS {
        each(spec, list, |container| {
            let annotation = annotations[format!("{APP_ARMOR_PREFIX}{}", container["name"].text())].text();
            if let Some(profile) = pod::app_armor_profile(annotation).filter(|profile| *profile != inherited) {
                container.slot("securityContext").set_default("appArmorProfile", profile);
            }
        });
    }
}

/// Keeps what a client that does not know a field would clear.
fn prepare_status(old: &Value, status: &mut Value) {
    let old = &old["status"];
    for name in ["qosClass", "observedGeneration"] {
        status.set_default(name, old[name].clone());
    }
    each(status, "conditions", |condition| {
        let before = old["conditions"].items().iter().find(|before| before["type"] == condition["type"]);
        condition.set_default("observedGeneration", before.map(|before| before["observedGeneration"].clone()));
    });
    for list in STATUS_LISTS {
        each(status, list, |container| discard(container, "allocatedResourcesStatus"));
    }
}

fn validate(write: &WriteContext, pod: Field) {
    let spec = pod.at("spec");
    pod::validate_annotations(pod.at("metadata.annotations"), spec);
    pod::validate_spec(spec);
    pod::each_container(spec, |container| {
        let image = container.at("image");
        image.invalid_if(image.text().trim() != image.text(), "must not have leading or trailing whitespace");
    });
    spec.at("volumes").each(|volume| {
        volume.at("projected").at("sources").when(!spec.has("serviceAccountName")).each(|source| {
            source
                .optional("serviceAccountToken")
                .forbidden("must not be specified when serviceAccountName is not set");
        });
    });
    ephemeral_claims(pod["metadata.name"].text(), spec.at("volumes"));
    match write.subresource {
        _ if write.old.is_none() => {
            spec.filled("ephemeralContainers")
                .forbidden("cannot be set on create; use the ephemeralcontainers updates instead");
            let gated = spec.has("schedulingGates");
            spec.filled("nodeName").forbidden_if(gated, "cannot be set until all schedulingGates have been cleared");
        }
        Some(Subresource::EphemeralContainers) => update::validate_ephemeral_containers(pod),
        Some(Subresource::Resize) => update::validate_resize(pod),
        _ => update::validate(pod),
    }
}

/// An ephemeral volume's claim is named after the pod and the volume.
fn ephemeral_claims(pod: &str, volumes: Field) {
    let mut claims = std::collections::BTreeSet::new();
    for volume in volumes.items().filter(|volume| volume.has("ephemeral") && !pod.is_empty()) {
        let claim = format!("{pod}-{}", volume["name"].text());
        volume.at("name").is(|_| dns_subdomain(&claim).map_err(|why| format!("PVC name {claim:?}: {why}")));
        claims.insert(claim);
    }
    volumes.when(!claims.is_empty()).each(|volume| {
        let name = volume.at("persistentVolumeClaim.claimName");
        name.invalid_if(
            claims.contains(name.text()),
            "must not reference a PVC that gets created for an ephemeral volume",
        );
    });
}

fn validate_status(pod: Field) {
    update::validate_fixed_annotations(pod.at("metadata.annotations"));
    pod::validate_annotations(pod.at("metadata.annotations").if_changed(), pod.at("spec"));
    let status = pod.at("status");
    status.at("conditions").each(|condition| {
        let kind = condition.shown_as("type", "Type");
        kind.when(!BUILT_IN_CONDITIONS.contains(&kind.text())).is(qualified_name);
        condition.at("observedGeneration").number(|number| number >= 0, "must be a non-negative integer");
    });
    status.at("observedGeneration").number(|number| number >= 0, "must be a non-negative integer");
    status.filled("nominatedNodeName").if_changed().is(dns_subdomain);
    status.at("qosClass").immutable();
    for (list, containers) in STATUS_LISTS.into_iter().zip(CONTAINER_LISTS) {
        stays_terminated(status.at(list), &pod["spec"], containers);
    }
    status.at("resourceClaimStatuses").distinct_by("name").each(|claim| {
        let declared = pod["spec.resourceClaims"].items().iter().any(|declared| declared["name"] == claim["name"]);
        claim.at("name").invalid_if(!declared, "must match the name of an entry in `spec.resourceClaims`");
        claim.shown_as("resourceClaimName", "name").if_set().is(dns_subdomain);
    });
    for name in ["podIPs", "hostIPs"] {
        let list = status.at(name);
        list.each(|address| _ = address.inline("ip").if_new().is(network::ip));
        network::dual_stack(list, "IP", |address| network::parse_ip(address["ip"].text()));
    }
    let first = status["hostIPs"][0]["ip"].text();
    status.filled("hostIPs").item(0).at("ip").invalid_if(first != status["hostIP"].text(), "must be equal to `hostIP`");
}

/// A container that has ended for good cannot be reported as running again.
fn stays_terminated(statuses: Field, spec: &Value, list: &str) {
    let policy = if list == "ephemeralContainers" { "Never" } else { spec["restartPolicy"].text() };
    for before in statuses.before().items().iter().filter(|_| policy != "Always") {
        let name = &before["name"];
        let ended = &before["state"]["terminated"];
        if ended.is_null() || policy == "OnFailure" && ended["exitCode"] != 0 {
            continue;
        }
        let restarts = spec[list].items().iter().any(|container| container["name"] == *name && is_sidecar(container));
        for status in statuses.items().filter(|status| status["name"] == *name && !restarts) {
            status
                .at("state")
                .forbidden_if(!status.has("state.terminated"), "may not be transitioned to non-terminated state");
        }
    }
}

fn warn(write: &WriteContext, pod: Field) {
    if write.old.is_none() {
        warn_of_pod_names(pod, "the Pod's hostname");
        pod::warn_of_pod(pod);
    } else if write.subresource == Some(Subresource::Status) {
        for name in ["status.podIPs", "status.hostIPs"] {
            pod.at(name).each(|address| network::warn_of_ip(address.at("ip")));
        }
    }
}
