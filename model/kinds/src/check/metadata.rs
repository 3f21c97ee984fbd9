//! The metadata that every stored object has.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use troupe_model::Json;
use troupe_model::meta::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER};
use troupe_model::names::{Check, dns_label, path_segment, qualified_name};

use super::Field;
use super::formats::require;
use super::labels::labels_and_annotations;

pub fn validate(metadata: Field, name: fn(&str) -> Check, namespaced: bool) {
    if metadata.old.is_none() {
        metadata.filled("generateName").is(|prefix| name_prefix(prefix, name));
        metadata
            .at("name")
            .or_missing("name or generateName is required")
            .is(|text| name(text).and(path_segment(text)));
    } else {
        metadata.filled("generateName").if_changed().is(|prefix| name_prefix(prefix, path_segment));
        metadata.fixed(&["name", "namespace", "uid", "deletionTimestamp", "deletionGracePeriodSeconds"]);
        metadata.at("finalizers").when(!metadata.before()["deletionTimestamp"].is_null()).then(no_new_finalizers);
    }
    if namespaced {
        metadata.required("namespace").is(dns_label);
    } else {
        metadata.filled("namespace").forbidden("not allowed on this type");
    }
    metadata.at("generation").not_negative();
    labels_and_annotations(metadata);
    owners(metadata.at("ownerReferences"));
    finalizers(metadata.at("finalizers"));
    metadata.at("managedFields").each(|entry| {
        let operation = entry.at("operation");
        operation.invalid_if(!matches!(operation.text(), "Apply" | "Update"), "must be `Apply` or `Update`");
        entry.at("manager").most_bytes(128);
        entry.at("subresource").most_bytes(256);
    });
}

/// The start of a name. It may end in a dash or be a lone dot, since letters will follow.
pub fn name_prefix(prefix: &str, name: fn(&str) -> Check) -> Check {
    name(prefix).or_else(|why| match prefix.strip_suffix('-') {
        Some(stem) if !stem.is_empty() => name(&format!("{}a", &stem[..stem.floor_char_boundary(stem.len() - 1)])),
        None if matches!(prefix, "." | "..") => name(&format!("{prefix}a")),
        _ => Err(why),
    })
}

/// Owner references that are the same in every field count as one. Gives the warning for that.
pub fn drop_repeated_owners(object: &mut Value) -> Option<String> {
    let owners = object.get_mut("metadata")?.get_mut("ownerReferences")?.as_array_mut().filter(|all| all.len() > 1)?;
    let mut seen = HashSet::new();
    let repeated: Vec<Value> = owners.extract_if(.., |owner| !seen.insert(owner.clone())).collect();
    let uids: Vec<&str> = repeated.iter().map(|owner| owner["uid"].text()).collect();
    (!uids.is_empty()).then(|| {
        format!(
            ".metadata.ownerReferences contains duplicate entries; API server dedups owner references in 1.20+, and \
             may reject such requests as early as 1.24; please fix your requests; duplicate UID(s) observed: {}",
            uids.join(", ")
        )
    })
}

fn owners(owners: Field) {
    let mut controller = None;
    for owner in owners.value.items() {
        let reference = owners.holding(owner);
        let api_version = owner["apiVersion"].text();
        let version = api_version.split_once('/').map_or(api_version, |(_, version)| version);
        reference.at("apiVersion").invalid_if(version.is_empty() || version.contains('/'), "version must not be empty");
        for name in ["kind", "name", "uid"] {
            reference.at(name).invalid_if(owner[name].text().is_empty(), "must not be empty");
        }
        let is_event = api_version == "v1" && owner["kind"] == "Event";
        reference.invalid_if(is_event, "/v1, Kind=Event is disallowed from being an owner");
        let this = (owner["kind"].text(), owner["name"].text());
        match controller {
            _ if !owner["controller"].flag() => {}
            None => controller = Some(this),
            Some((kind, name)) => owners.invalid(format_args!(
                "Only one reference can have Controller set to true. Found \"true\" in references for {kind}/{name} and {}/{}",
                this.0, this.1
            )),
        }
    }
}

fn finalizers(finalizers: Field) {
    for name in finalizers.value.texts() {
        finalizers.text_is(name, qualified_name);
    }
    let has = |wanted| finalizers.value.texts().any(|name| name == wanted);
    let both = has(ORPHAN_FINALIZER) && has(FOREGROUND_FINALIZER);
    finalizers.invalid_if(both, "finalizer orphan and foregroundDeletion cannot be both set");
}

fn no_new_finalizers(finalizers: Field) {
    let old: BTreeSet<&str> = finalizers.before().texts().collect();
    let new: BTreeSet<&str> = finalizers.value.texts().filter(|name| !old.contains(name)).collect();
    if !new.is_empty() {
        let quoted: Vec<String> = new.iter().map(|name| format!("{name:?}")).collect();
        finalizers.forbidden(format_args!(
            "no new finalizers can be added if the object is being deleted, found new finalizers []string{{{}}}",
            quoted.join(", ")
        ));
    }
}

/// A finalizer that the system knows, or one that names its domain.
pub fn owned_finalizer(name: &str) -> Check {
    let standard = ["kubernetes", ORPHAN_FINALIZER, FOREGROUND_FINALIZER].contains(&name);
    require(standard || name.contains('/'), "name is neither a standard finalizer name nor is it fully qualified")
}

/// Where a finalizer need not name its domain, a new one that does not is only warned of.
pub fn warn_of_finalizers(finalizers: Field) {
    let old: BTreeSet<&str> = finalizers.before().texts().collect();
    for name in finalizers.value.texts().filter(|name| !old.contains(name) && owned_finalizer(name).is_err()) {
        let advice = if name.contains('.') { " including a path (/)" } else { "" };
        finalizers.warn(format_args!(
            "{name:?}: prefer a domain-qualified finalizer name{advice} to avoid accidental conflicts with other finalizer writers"
        ));
    }
}

/// A name with dots is allowed, but the pods that are named after it may get no valid host name.
pub fn warn_of_pod_names(object: Field, use_of_name: &str) {
    if let (None, Err(why)) = (object.old, dns_label(object["metadata.name"].text())) {
        object.at("metadata.name").warn(format_args!(
            "this is used in {use_of_name}, which can result in surprising behavior; a DNS label is recommended: [{why}]"
        ));
    }
}
