//! The little of a Pod's spec that can change, and through which endpoint.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use troupe_model::Json;

use crate::check::Field;
use crate::declaration::USER_METADATA;
use crate::edit::{copy, discard, each};
use crate::pod::resources::quality_of_service;
use crate::pod::scheduling::{REQUIRED, discard_node_affinity};
use crate::pod::{APP_ARMOR_PREFIX, MIRROR, is_sidecar};

const RESIZABLE: [&str; 2] = ["containers", "initContainers"];
const FIXED_SPEC: &str = "pod updates may not change fields other than `spec.containers[*].image`,\
    `spec.initContainers[*].image`,`spec.activeDeadlineSeconds`,`spec.tolerations` (only additions to existing \
    tolerations),`spec.terminationGracePeriodSeconds` (allow it to be set to 1 if it was previously negative)";

/// Makes `pod` the old pod again, and returns the spec that it had.
fn revert(old: &Value, pod: &mut Value) -> Value {
    let wanted = pod.remove("spec");
    copy(pod, old, &["spec", "status"]);
    copy(pod.slot("metadata"), &old["metadata"], USER_METADATA);
    wanted
}

pub fn keep_all_but_ephemeral_containers(old: &Value, pod: &mut Value) {
    let wanted = revert(old, pod);
    copy(pod.slot("spec"), &wanted, &["ephemeralContainers"]);
}

pub fn keep_all_but_sizes(old: &Value, pod: &mut Value) {
    let wanted = revert(old, pod);
    let spec = pod.slot("spec");
    for list in RESIZABLE {
        // Other containers than before are let through, for validation to refuse.
        if !names(&wanted[list]).eq(names(&spec[list])) {
            copy(spec, &wanted, &[list]);
        }
        for (container, wanted) in spec.items_mut(list).iter_mut().zip(wanted[list].items()) {
            copy(container, wanted, &["resources", "resizePolicy"]);
        }
    }
}

fn names(list: &Value) -> impl Iterator<Item = &str> {
    list.items().iter().map(|item| item["name"].text())
}

pub fn validate_fixed_annotations(annotations: Field) {
    for (key, _) in annotations
        .before()
        .entries()
        .chain(annotations.value.entries().filter(|(key, _)| annotations.before()[key].is_null()))
    {
        let subject = match key {
            MIRROR => "mirror pod annotation",
            _ if key.starts_with(APP_ARMOR_PREFIX) => "AppArmor annotations",
            _ => continue,
        };
        let annotation = annotations.key(key).if_changed();
        let verb = if annotation.before().is_null() { "add" } else { "remove or update" };
        annotation.forbidden(format_args!("may not {verb} {subject}"));
    }
}

pub fn validate(pod: Field) {
    validate_fixed_annotations(pod.at("metadata.annotations"));
    let spec = pod.at("spec");
    if !spec.changed() {
        return;
    }
    let old = spec.before();
    for list in RESIZABLE.map(|list| spec.at(list)) {
        if list.size() != list.before().items().len() {
            return list.forbidden("pod updates may not add or remove containers");
        }
    }
    let deadline = spec.at("activeDeadlineSeconds").when(!old["activeDeadlineSeconds"].is_null());
    deadline
        .invalid_if(!deadline.is_set(), "must not update from a positive integer to nil value")
        .invalid_if(deadline.integer() > deadline.before().integer(), "must be less than or equal to previous value");
    only_added_tolerations(spec.at("tolerations"));
    let gates: BTreeSet<&str> = names(&old["schedulingGates"]).collect();
    spec.at("schedulingGates").each(|gate| {
        let name = gate.at("name");
        let detail = format_args!("only deletion is allowed, but found new scheduling gate '{}'", name.text());
        name.forbidden_if(!gates.contains(name.text()), detail);
    });
    if !gates.is_empty() {
        only_narrowed_placement(spec);
    }
    let fixed = |spec: &Value| fixed_part(spec.clone(), !gates.is_empty());
    spec.forbidden_if(fixed(spec.value) != fixed(old), FIXED_SPEC);
}

fn fixed_part(mut spec: Value, gated: bool) -> Value {
    for path in ["containers.image", "initContainers.image", "activeDeadlineSeconds", "tolerations", "schedulingGates"]
    {
        discard(&mut spec, path);
    }
    if gated {
        spec.remove("nodeSelector");
        discard_node_affinity(&mut spec);
    }
    spec
}

fn only_added_tolerations(tolerations: Field) {
    let identities = |list: &'_ Value| -> BTreeSet<[String; 4]> {
        list.items()
            .iter()
            .map(|toleration| ["key", "operator", "value", "effect"].map(|name| toleration[name].text().into()))
            .collect()
    };
    let lost = !identities(tolerations.before()).is_subset(&identities(tolerations.value));
    tolerations.forbidden_if(lost, "existing toleration can not be modified except its tolerationSeconds");
}

/// While a pod is gated, the set of nodes that it may run on can shrink.
fn only_narrowed_placement(spec: Field) {
    let selector = spec.at("nodeSelector");
    let kept = selector.before().entries().all(|(key, value)| selector.value[key] == *value);
    selector.invalid_if(!kept, "only additions to spec.nodeSelector are allowed (no mutations or deletions)");
    let affinity = spec.at("affinity.nodeAffinity");
    let required = affinity.at(REQUIRED);
    let terms = required.at("nodeSelectorTerms");
    let count = terms.before().items().len();
    let detail = "no additions/deletions to non-empty NodeSelectorTerms list are allowed";
    terms.when(count > 0).invalid_if(terms.size() != count, detail).each(|term| {
        let extends = |name: &&str| term[name].items().starts_with(term.before()[name].items());
        let was_empty = term.before().entries().next().is_none();
        let narrowed = ["matchExpressions", "matchFields"].iter().all(extends) && !(was_empty && term.changed());
        term.invalid_if(!narrowed, "only additions are allowed (no mutations or deletions)");
    });
}

pub fn validate_ephemeral_containers(pod: Field) {
    if !pod["metadata.annotations"][MIRROR].is_null() {
        return pod.key("").forbidden("static pods do not support ephemeral containers");
    }
    let list = pod.at("spec.ephemeralContainers");
    let now: BTreeMap<&str, &Value> = names(list.value).zip(list.value.items()).collect();
    for before in list.before().items() {
        let name = before["name"].text();
        let fate = match now.get(name) {
            None => "removed",
            Some(container) if *container != before => "changed",
            Some(_) => continue,
        };
        list.forbidden(format_args!("existing ephemeral containers {name:?} may not be {fate}\n"));
    }
}

pub fn validate_resize(pod: Field) {
    let spec = pod.at("spec");
    let whole = pod.key("");
    let running = pod["status.containerStatuses"].items().iter().find(|status| !status["state"]["running"].is_null());
    let spec = spec.when(
        whole
            .forbidden_if(!pod["metadata.annotations"][MIRROR].is_null(), "static pods cannot be resized")
            .forbidden_if(spec["os.name"] == "windows", "windows pods cannot be resized")
            .is_live(),
    );
    let spec = spec.forbidden_if(spec.has("resources"), "pods with pod-level resources cannot be resized");
    let class = &pod["status.qosClass"];
    spec.holding(class)
        .invalid_if(class != quality_of_service(spec.value), "Pod QOS Class may not change as a result of resizing");
    spec.forbidden_if(
        running.is_some_and(|status| status["resources"].is_null()),
        "Pod running on node without support for resize",
    );
    for list in RESIZABLE {
        let containers = spec.at(list);
        if !names(containers.value).eq(names(containers.before())) {
            containers.forbidden("containers may not be added, removed, renamed or reordered on resize");
            continue;
        }
        containers.each(|container| {
            if list == "initContainers" && !is_sidecar(container.value) {
                spec.forbidden_if(container.changed(), "resources for non-sidecar init containers are immutable");
                return;
            }
            let resources = container.at("resources");
            for side in ["requests", "limits"] {
                let amounts = resources.at(side);
                let removed = amounts.before().entries().any(|(name, _)| amounts.value[name].is_null());
                amounts.forbidden_if(removed, format_args!("resource {side} cannot be removed"));
            }
            let changed = other_resources(resources.value) != other_resources(resources.before());
            spec.forbidden_if(changed, "only cpu and memory resources are mutable");
        });
    }
}

fn other_resources(resources: &Value) -> Value {
    let mut resources = resources.clone();
    for side in ["requests", "limits"] {
        each(resources.slot(side), "", |amounts| ["cpu", "memory"].iter().for_each(|name| drop(amounts.remove(name))));
        if resources[side].entries().next().is_none() {
            resources.remove(side);
        }
    }
    resources
}
