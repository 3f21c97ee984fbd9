//! A container's variables, and the references to a pod's own fields that variables and files can hold.

use troupe_model::Json;
use troupe_model::names::{dns_subdomain, qualified_name};

use crate::check::Field;
use crate::check::formats::{caseless_qualified_name, data_key, variable_name};
use crate::check::metadata::name_prefix;
use crate::edit::quantity;

const VARIABLE_FIELDS: &[&str] = &[
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];
pub const FILE_FIELDS: &[&str] =
    &["metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid"];
/// Fields that a pod can be selected by, but that it cannot read.
const OTHER_FIELDS: &[&str] = &["spec.restartPolicy", "spec.schedulerName", "status.phase"];
const RESOURCES: &[&str] = &[
    "limits.cpu",
    "limits.ephemeral-storage",
    "limits.memory",
    "requests.cpu",
    "requests.ephemeral-storage",
    "requests.memory",
];
const BYTE_DIVISORS: &[&str] = &["1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"];

pub fn validate(container: Field) {
    container.at("env").each(|variable| {
        variable.required("name").is(variable_name);
        variable.optional("valueFrom").then(|source| value_from(source, variable.has("value")));
    });
    let list = container.at("envFrom");
    for source in list.items() {
        source.filled("prefix").is(variable_name);
        let references = ["configMapRef", "secretRef"];
        for name in references {
            source.optional(name).required("name").is(|name| name_prefix(name, dns_subdomain));
        }
        match source.count(&references) {
            0 => without_value(list, "must specify one of: `configMapRef` or `secretRef`"),
            1 => {}
            _ => without_value(list, "may not have more than one field specified at a time"),
        }
    }
}

fn without_value(field: Field, detail: &str) {
    field.report(|path| path.invalid("", detail));
}

fn value_from(source: Field, has_value: bool) {
    source.optional("fieldRef").then(|reference| field_reference(reference, VARIABLE_FIELDS));
    source.optional("resourceFieldRef").then(resource_reference);
    for name in ["configMapKeyRef", "secretKeyRef"] {
        let reference = source.optional(name);
        reference.at("name").is(dns_subdomain);
        reference.required("key").is(data_key);
    }
    match source.count(&["fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef"]) {
        0 => without_value(
            source,
            "must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef` or `secretKeyRef`",
        ),
        _ if has_value => without_value(source, "may not be specified when `value` is not empty"),
        1 => {}
        _ => without_value(source, "may not have more than one field specified at a time"),
    }
}

pub fn field_reference(reference: Field, readable: &[&str]) {
    let version = reference["apiVersion"].text();
    let path = reference.required("fieldPath");
    let refuse = |why: &str, subject: &str| path.invalid(format_args!("error converting fieldPath: {why}: {subject}"));
    let text = if path.text() == "spec.host" { "spec.nodeName" } else { path.text() };
    match text.strip_suffix("']").and_then(|text| text.split_once("['")) {
        _ if version != "v1" => refuse("unsupported pod version", version),
        Some(("metadata.annotations", key)) => _ = reference.text_is(key, caseless_qualified_name),
        Some(("metadata.labels", key)) => _ = reference.text_is(key, qualified_name),
        Some(_) => refuse("field label does not support subscript", text),
        None if readable.contains(&text) => {}
        None if [VARIABLE_FIELDS, FILE_FIELDS, OTHER_FIELDS].iter().any(|known| known.contains(&text)) => {
            path.one_of(readable);
        }
        None => refuse("field label not supported", text),
    }
}

pub fn resource_reference(reference: Field) {
    let resource = reference.required("resource");
    let name =
        resource.text().strip_prefix("limits.").or(resource.text().strip_prefix("requests.")).unwrap_or_default();
    let huge_pages = name.starts_with("hugepages-");
    resource.when(!huge_pages).one_of(RESOURCES);
    let (divisors, list, subject) = match name {
        "cpu" => (&["1m", "1"][..], "1m and 1", name),
        "memory" => (BYTE_DIVISORS, "", name),
        "ephemeral-storage" => (BYTE_DIVISORS, "", "local ephemeral storage"),
        _ if huge_pages => (BYTE_DIVISORS, "", "hugepages"),
        _ => return,
    };
    let divisor = reference.at("divisor");
    if !quantity(divisor.value).is_zero() && !divisors.contains(&divisor.text()) {
        let list = if list.is_empty() { divisors.join(", ") } else { list.into() };
        let detail = format_args!("only divisor's values {list} are supported with the {subject} resource");
        divisor.holding(resource.value).invalid(detail);
    }
}
