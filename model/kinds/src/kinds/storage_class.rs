//! StorageClasses and VolumeAttributesClasses.

use k8s_openapi::api::storage::v1::{StorageClass, VolumeAttributesClass};
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use troupe_model::Json;
use troupe_model::names::qualified_name;

use crate::check::formats::caseless_qualified_name;
use crate::check::{Field, labels};
use crate::table::{AGE, Column, NAME};
use crate::{Declaration, Deletion, Ignored, Names, WriteContext};

const MAX_PARAMETER_BYTES: usize = 256 << 10;

pub static STORAGE_CLASS: Declaration = Declaration {
    names: Names::of::<StorageClass>().short(&["sc"]),
    ignored: Ignored::Fields(&["allowVolumeExpansion=true"]),
    defaults: |class| {
        class.set_default("reclaimPolicy", "Delete");
        class.set_default("volumeBindingMode", "Immediate");
    },
    validate,
    warn: |_, class| {
        class
            .at("allowedTopologies")
            .each(|term| _ = term.at("matchLabelExpressions").each(|it| labels::warn_of_node_label(it.at("key"))));
    },
    deletion: Deletion::RETURNS_OBJECT,
    columns: &[
        Column::new("Name", "Its name, and whether it is the default.", name).format("name"),
        Column::text("Provisioner", "What makes its volumes.", "provisioner", ""),
        Column::text("ReclaimPolicy", "What becomes of a volume after its claim.", "reclaimPolicy", ""),
        Column::text("VolumeBindingMode", "When a claim gets its volume.", "volumeBindingMode", ""),
        Column::flag("AllowVolumeExpansion", "Whether its volumes can grow.", "allowVolumeExpansion").untyped(),
        AGE,
    ],
    ..Declaration::PLAIN
};

pub static VOLUME_ATTRIBUTES_CLASS: Declaration = Declaration {
    names: Names::of::<VolumeAttributesClass>().short(&["vac"]),
    ignored: Ignored::Kind,
    validate: |_, class| {
        class.required("driverName").is(caseless_qualified_name);
        parameters(class.at("parameters").or_missing("must contain at least one key/value pair"));
        no_updates(class, &["driverName", "parameters"]);
    },
    deletion: Deletion::RETURNS_OBJECT,
    columns: &[NAME, Column::text("DriverName", "The driver that it is for.", "driverName", ""), AGE],
    ..Declaration::PLAIN
};

fn validate(_: &WriteContext, class: Field) {
    class.required("provisioner").is(caseless_qualified_name);
    parameters(class.at("parameters"));
    class.filled("reclaimPolicy").one_of(&["Delete", "Retain"]);
    class.at("volumeBindingMode").immutable().one_of(&["Immediate", "WaitForFirstConsumer"]);
    let mut terms = BTreeSet::new();
    class.at("allowedTopologies").each(|term| {
        let expressions = term.at("matchLabelExpressions");
        let mut meaning = BTreeMap::new();
        expressions.distinct_by("key").each(|expression| {
            let key = expression.at("key").is(qualified_name).text();
            meaning.insert(key, expression.required("values").distinct().value.texts().collect::<BTreeSet<_>>());
        });
        expressions.holding(&"".into()).duplicate_if(meaning.is_empty() || !terms.insert(meaning));
    });
    no_updates(class, &["parameters", "provisioner", "reclaimPolicy"]);
}

fn parameters(parameters: Field) {
    parameters.when(parameters.size() > 512).report(|path| path.too_long(512));
    parameters.invalid_if(parameters.value.get("").is_some(), "field can not be empty.");
    let bytes: usize = parameters.value.entries().map(|(key, value)| key.len() + value.text().len()).sum();
    parameters.when(bytes > MAX_PARAMETER_BYTES).report(|path| path.too_long(MAX_PARAMETER_BYTES));
}

fn no_updates(class: Field, names: &[&str]) {
    for name in names {
        class.at(name).if_changed().forbidden(format_args!("updates to {name} are forbidden."));
    }
}

fn name(class: &Value) -> Value {
    let keys = ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
    let is_default = keys.iter().any(|key| class["metadata"]["annotations"][key] == "true");
    format!("{}{}", class["metadata"]["name"].text(), if is_default { " (default)" } else { "" }).into()
}
