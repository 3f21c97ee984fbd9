//! StatefulSets.

use k8s_openapi::api::apps::v1::StatefulSet;
use std::collections::BTreeSet;
use troupe_model::kinds::Subresource;

use serde_json::{Value, json};
use troupe_model::Json;
use troupe_model::names::dns_label;

use super::pvc;
use super::workload::{self, CONTAINERS, IMAGES, WORKLOAD};
use crate::check::Field;
use crate::edit::{each, fill};
use crate::pod::validate_template;
use crate::table::{AGE, Column, NAME};
use crate::{Declaration, Names, WriteContext};

const RETENTION: &str = "persistentVolumeClaimRetentionPolicy";
const MUTABLE: [&str; 7] =
    ["replicas", "ordinals", "template", "updateStrategy", "revisionHistoryLimit", RETENTION, "minReadySeconds"];

pub static STATEFUL_SET: Declaration = Declaration {
    names: Names::of::<StatefulSet>().short(&["sts"]).category("all").with(&[Subresource::Scale, Subresource::Status]),
    name: Some(dns_label),
    defaults,
    disabled: &["spec.updateStrategy.rollingUpdate.maxUnavailable"],
    initial_status: Some(|| json!({"replicas": 0, "availableReplicas": 0})),
    validate,
    validate_status: |set| {
        workload::validate_counts(
            set.at("status"),
            &["readyReplicas", "currentReplicas", "updatedReplicas", "availableReplicas"],
        );
    },
    warn,
    columns: &[
        NAME,
        Column::new("Ready", "Pods that are ready, of those wanted.", workload::ready_of_wanted),
        AGE,
        CONTAINERS,
        IMAGES,
    ],
    ..WORKLOAD
};

fn defaults(set: &mut Value) {
    each(set, "spec", |spec| {
        spec.set_default("podManagementPolicy", "OrderedReady");
        spec.set_default("replicas", 1);
        spec.set_default("revisionHistoryLimit", 10);
        spec.slot(RETENTION).set_default("whenDeleted", "Retain");
        spec.slot(RETENTION).set_default("whenScaled", "Retain");
        let strategy = spec.slot("updateStrategy");
        if strategy["type"].is_null() {
            strategy.set("type", "RollingUpdate");
            strategy.set_default("rollingUpdate", json!({}));
        }
        if strategy["type"] == "RollingUpdate" {
            fill(strategy, "rollingUpdate.partition", 0);
        }
        each(spec, "volumeClaimTemplates", |template| {
            template.set("apiVersion", "v1");
            template.set("kind", "PersistentVolumeClaim");
            pvc::defaults(template);
        });
    });
}

fn validate(write: &WriteContext, set: Field) {
    let spec = set.at("spec");
    let policy = spec.required("podManagementPolicy");
    policy.invalid_if(!matches!(policy.text(), "OrderedReady" | "Parallel"), "must be 'OrderedReady' or 'Parallel'");
    let strategy = spec.at("updateStrategy");
    match strategy["type"].text() {
        "OnDelete" => strategy.optional("rollingUpdate").invalid("only allowed for updateStrategy 'RollingUpdate'"),
        "RollingUpdate" => strategy.counts(&["rollingUpdate.partition"]),
        _ => strategy.invalid("must be 'RollingUpdate' or 'OnDelete'"),
    }
    for occasion in ["whenDeleted", "whenScaled"] {
        spec.at(RETENTION).at(occasion).one_of(&["Retain", "Delete"]);
    }
    spec.filled("serviceName").when(write.old.is_none()).is(dns_label);
    spec.at("volumeClaimTemplates").when(write.old.is_none()).each(|template| pvc::validate_spec(template.at("spec")));
    spec.counts(&["replicas", "minReadySeconds", "ordinals.start"]);
    if workload::validate_selector(spec, "statefulset") {
        workload::validate_match(spec);
        validate_template(spec.at("template").holding(&with_pvcs(spec.value)));
    } else {
        spec.at("selector").invalid("");
    }
    workload::validate_lasting_pods(spec.at("template"), "StatefulSet");
    let fixed_changed = spec
        .value
        .entries()
        .chain(spec.before().entries())
        .any(|(name, _)| !MUTABLE.contains(&name) && spec.at(name).changed());
    spec.forbidden_if(
        fixed_changed,
        "updates to statefulset spec for fields other than 'replicas', 'ordinals', 'template', 'updateStrategy', \
         'revisionHistoryLimit', 'persistentVolumeClaimRetentionPolicy' and 'minReadySeconds' are forbidden",
    );
}

/// The template as its pods will be: each PVC template is a volume, in place of any of the same name.
fn with_pvcs(spec: &Value) -> Value {
    let mut template = spec["template"].clone();
    let pvcs: BTreeSet<&str> =
        spec["volumeClaimTemplates"].items().iter().map(|pvc| pvc["metadata"]["name"].text()).collect();
    let own = template.slot("spec").remove("volumes");
    let own = own.items().iter().filter(|volume| !pvcs.contains(volume["name"].text())).cloned();
    let claimed = pvcs.iter().map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    template.slot("spec").set("volumes", claimed.chain(own).collect::<Value>());
    template
}

fn warn(_: &WriteContext, set: Field) {
    let spec = set.at("spec");
    spec.at("volumeClaimTemplates").each(|template| pvc::warn_of_spec(template.inline("spec")));
    let limit = spec.at("revisionHistoryLimit");
    limit
        .when(limit.integer() < 0)
        .warn("a negative value retains all historical revisions; a value >= 0 is recommended");
}
