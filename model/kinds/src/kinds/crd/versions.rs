//! The versions of a custom resource, each with its schema, subresources, columns and selectable fields.

use std::collections::BTreeSet;

use serde_json::Value;
use troupe_model::Json;
use troupe_model::names::{Check, dns_1035_label};
use troupe_schema::custom::check_schema;

use crate::check::Field;
use crate::check::formats::require;

const COLUMN_TYPES: [&str; 5] = ["boolean", "date", "integer", "number", "string"];
const COLUMN_FORMATS: [&str; 8] = ["byte", "date", "date-time", "double", "float", "int32", "int64", "password"];
const MAX_SELECTABLE: usize = 8;
/// Keywords that judge a whole object, which cannot be done when its status is written apart from the rest.
#[rustfmt::skip]
const NOT_BESIDE_STATUS: [&str; 14] = [
    "additionalProperties", "allOf", "anyOf", "default", "enum", "maxProperties", "minProperties", "not", "nullable",
    "oneOf", "x-kubernetes-embedded-resource", "x-kubernetes-int-or-string", "x-kubernetes-list-type",
    "x-kubernetes-map-type",
];

pub fn validate(crd: Field) {
    let versions = crd.at("spec.versions");
    let spec = crd.at("spec");
    versions.each(|version| {
        version.at("name").is(dns_1035_label);
        version.at("schema.openAPIV3Schema").or_missing("");
        let warning = version.optional("deprecationWarning");
        warning
            .invalid_if(!version["deprecated"].flag(), "can only be set for deprecated versions")
            .invalid_if(warning.is_zero(), "must not be an empty string")
            .invalid_if(warning.size() > 256, "must be <= 256 characters long")
            .invalid_if(warning.text().contains(char::is_control), "must only contain printable UTF-8 characters");
    });
    let first = spec.at("version").holding(&versions.value[0]["name"]);
    first.when(!first.is_zero()).is(dns_1035_label);
    each_part(spec, "schema", "validation", |part, version| schema(part.optional("openAPIV3Schema"), version));
    each_part(spec, "subresources", "subresources", subresources);
    each_part(spec, "additionalPrinterColumns", "additionalPrinterColumns", |part, _| _ = part.each(column));
    each_part(spec, "selectableFields", "selectableFields", selectable_fields);

    let names: BTreeSet<&str> = versions.value.items().iter().map(|version| version["name"].text()).collect();
    versions.invalid_if(names.len() != versions.size(), "must contain unique version names");
    let storage: Vec<&Value> = versions.value.items().iter().filter(|version| version["storage"].flag()).collect();
    versions.invalid_if(storage.len() != 1, "must have exactly one version marked as storage version");
    let stored = crd.at("status.storedVersions");
    let stored = stored.invalid_if(stored.is_zero(), "must have at least one stored version");
    for name in storage.iter().map(|version| &version["name"]).filter(|name| !stored.value.items().contains(name)) {
        stored.invalid(format_args!("must have the storage version {}", name.text()));
    }
    stored.each(|version| {
        let name = version.text();
        version.invalid_if(!names.contains(name), format_args!(
            "missing from spec.versions; {name} was previously a storage version, and must remain in spec.versions until a \
             storage migration ensures no data remains persisted in {name} and removes {name} from status.storedVersions"
        ));
    });
}

/// Checks the field `name` of each version, with that version. If all have the same, its errors are at `spec.SHARED`.
fn each_part(spec: Field, name: &str, shared: &str, check: impl Fn(Field, &Value)) {
    let versions = spec.at("versions");
    let first = &versions.value[0];
    if versions.value.items().iter().all(|version| version[name] == first[name]) {
        spec.at(shared).holding(&first[name]).if_set().then(|part| check(part, first));
    } else {
        versions.each(|version| _ = version.optional(name).then(|part| check(part, version.value)));
    }
}

fn schema(schema: Field, version: &Value) {
    let spans_status = NOT_BESIDE_STATUS.iter().find(|keyword| schema.has(keyword));
    if let Some(keyword) = spans_status.filter(|_| version["subresources"]["status"].is_object()) {
        let detail = "is not allowed at the root of the schema if the status subresource is enabled";
        schema.report(|path| path.invalid(keyword, detail));
    }
    schema
        .then(|schema| check_schema(schema.value, &schema.path).into_iter().for_each(|error| schema.report(|_| error)));
}

fn simple_path(path: &str) -> Check {
    require(path.starts_with('.'), "must be a simple json path starting with .")
}

fn subresources(subresources: Field, _: &Value) {
    let scale = subresources.optional("scale");
    let under = |path: Field, roots: &[&str], detail: &str| {
        path.is(|path| simple_path(path).and(require(roots.iter().any(|root| path.starts_with(root)), detail)));
    };
    under(scale.required("specReplicasPath"), &[".spec."], "should be a json path under .spec");
    under(scale.required("statusReplicasPath"), &[".status."], "should be a json path under .status");
    under(
        scale.filled("labelSelectorPath"),
        &[".spec.", ".status."],
        "should be a json path under either .spec or .status",
    );
}

fn column(column: Field) {
    column.required("name");
    let types = format!("must be one of {}", COLUMN_TYPES.join(","));
    let sort = column.at("type");
    sort.or_missing(&types).invalid_if(!COLUMN_TYPES.contains(&sort.text()), &types);
    let format = column.filled("format");
    format.invalid_if(
        !COLUMN_FORMATS.contains(&format.text()),
        format_args!("must be one of {}", COLUMN_FORMATS.join(",")),
    );
    column.shown_as("jsonPath", "JSONPath").or_missing("").is(simple_path);
}

fn selectable_fields(fields: Field, version: &Value) {
    let mut seen = BTreeSet::new();
    let fields = fields
        .invalid_if(version["schema"]["openAPIV3Schema"].is_null(), "may only be set when the version has a schema");
    fields.each(|field| {
        let path = field.required("jsonPath");
        let found = path.text().strip_prefix('.').and_then(|steps| {
            steps.split('.').try_fold(&version["schema"]["openAPIV3Schema"], |schema, name| schema["properties"].get(name).or(schema.get("additionalProperties")))
        });
        let path = path.invalid_if(found.is_none(), "is an invalid path: does not refer to a valid field");
        path.invalid_if(path.text().split('.').nth(1) == Some("metadata"), "must not point to fields in metadata");
        let is_scalar = found.is_some_and(|schema| matches!(schema["type"].text(), "string" | "boolean" | "integer"));
        path.invalid_if(!is_scalar, "must point to a field of type string, boolean or integer. Enum string fields and strings with formats are allowed.");
        path.unique(&mut seen);
    });
    fields.when(seen.len() > MAX_SELECTABLE).report(|path| path.too_many(seen.len(), MAX_SELECTABLE));
}
