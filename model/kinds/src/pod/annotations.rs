//! Annotations that a pod's behaviour depends on, most of them older forms of fields.

use serde_json::{Value, json};
use troupe_model::Json;

use super::spec::container_names;
use super::{each_container, scheduling};
use crate::check::Field;
use crate::check::formats::descending_path;

pub const MIRROR: &str = troupe_model::pod::MIRROR;
pub const APP_ARMOR_PREFIX: &str = "container.apparmor.security.beta.kubernetes.io/";
pub const POD_SECCOMP: &str = "seccomp.security.alpha.kubernetes.io/pod";
pub const SECCOMP_PREFIX: &str = "container.seccomp.security.alpha.kubernetes.io/";
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const TOLERATIONS: &str = "scheduler.alpha.kubernetes.io/tolerations";

pub fn validate_annotations(annotations: Field, spec: Field) {
    let mut names = None;
    for (key, entry) in annotations.entries() {
        let text = entry.text();
        if key == MIRROR {
            entry.invalid_if(!spec.has("nodeName"), "must set spec.nodeName if mirror pod annotation is set");
        } else if key == DELETION_COST {
            let is_plain = text == "0" || !text.starts_with(['+', '0']);
            entry.invalid_if(!is_plain || text.parse::<i32>().is_err(), "must be a 32bit integer");
        } else if key == TOLERATIONS && !text.is_empty() {
            match serde_json::from_str::<Option<Vec<Value>>>(text) {
                Ok(list) => _ = annotations.at(key).holding(&json!(list)).each(scheduling::toleration),
                Err(error) => annotations.holding(&json!(key)).invalid(error),
            }
        } else if key == POD_SECCOMP || key.starts_with(SECCOMP_PREFIX) {
            let profile = annotations.at(key).holding(entry.value);
            match text.strip_prefix("localhost/") {
                Some(file) => profile.text_is(file, descending_path),
                None => profile.invalid_if(seccomp_profile(text).is_none(), "must be a valid seccomp profile"),
            };
        } else if let Some(container) = key.strip_prefix(APP_ARMOR_PREFIX) {
            let is_known = names.get_or_insert_with(|| container_names(spec)).contains(container);
            entry.when(!is_known).report(|path| path.invalid(container, "container not found"));
            let detail = format_args!("invalid AppArmor profile name: {text:?}");
            entry.invalid_if(!text.is_empty() && app_armor_profile(text).is_none(), detail);
        }
    }
    annotations.if_set().when(annotations.old.is_none()).then(|_| agree_with_fields(annotations.value, spec));
}

/// The `appArmorProfile` that an annotation stands for.
pub fn app_armor_profile(annotation: &str) -> Option<Value> {
    match annotation {
        "unconfined" => Some(json!({"type": "Unconfined"})),
        "runtime/default" => Some(json!({"type": "RuntimeDefault"})),
        _ => annotation.strip_prefix("localhost/").map(|name| json!({"type": "Localhost", "localhostProfile": name})),
    }
}

fn seccomp_profile(annotation: &str) -> Option<Value> {
    app_armor_profile(if annotation == "docker/default" { "runtime/default" } else { annotation })
}

fn agree_with_fields(annotations: &Value, spec: Field) {
    let agree = |subject: &str, field: Field, implied: Option<Value>| {
        let implied = implied.unwrap_or_default();
        let kind = field.at("type");
        let name = field.at("localhostProfile");
        let kind = kind.when(matches!(kind.text(), "Localhost" | "RuntimeDefault" | "Unconfined"));
        kind.forbidden_if(
            implied["type"] != *kind.value,
            format_args!("{subject} type in annotation and field must match"),
        );
        let differs = kind.text() == "Localhost" && implied["type"] == "Localhost" && implied != *field.value;
        name.forbidden_if(differs, format_args!("{subject} profile in annotation and field must match"));
    };
    let seccomp = |owner: Field, key: &str| {
        if let Some(annotation) = annotations[key].as_str() {
            agree("seccomp", owner.optional("securityContext.seccompProfile"), seccomp_profile(annotation));
        }
    };
    seccomp(spec, POD_SECCOMP);
    each_container(spec, |container| {
        let name = container["name"].text();
        seccomp(container, &format!("{SECCOMP_PREFIX}{name}"));
        if let Some(annotation) = annotations[format!("{APP_ARMOR_PREFIX}{name}")].as_str() {
            let own = container.at("securityContext.appArmorProfile");
            let applied = if own.is_set() { own } else { own.holding(&spec["securityContext.appArmorProfile"]) };
            agree("apparmor", applied.if_set().when(spec["os.name"] != "windows"), app_armor_profile(annotation));
        }
    });
}
