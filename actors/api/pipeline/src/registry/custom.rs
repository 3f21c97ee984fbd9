//! Turns a CustomResourceDefinition into rows of the registry.

use std::cmp::Reverse;

use serde_json::Value;
use smol_str::SmolStr;
use troupe_model::kinds::{Kind, Subresource};
use troupe_model::store::Guard;
use troupe_model::{Json, Object, Status, condition};
use troupe_schema::Schema;

use super::Served;
use super::columns::PrinterColumn;

/// In the order that discovery has them for custom resources.
const VERBS: &[&str] = &["delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"];

pub struct Custom {
    /// The CRD that this was made from.
    pub crd: Guard,
    /// The `apiVersion` that new writes are stored in.
    pub storage_version: SmolStr,
    /// The schema of each `apiVersion`, served or not: stored objects may be in any of them.
    pub schemas: Vec<(SmolStr, Schema)>,
    /// `spec.conversion.webhook`, or `null` if versions differ only in name.
    pub conversion_webhook: Value,
    pub columns: Vec<PrinterColumn>,
    /// `subresources.scale`, or `null`.
    pub scale: Value,
    /// Paths such as `spec.colour`.
    pub selectable_fields: Vec<String>,
    pub deprecation: Option<String>,
}

/// The served versions of `crd`, the preferred one first. There are none until it is established.
pub fn versions(crd: &Object) -> Result<Vec<Served>, Status> {
    let whole = crd.to_value()?;
    let spec = &whole["spec"];
    let status = &whole["status"];
    if !condition::holds(status, "Established") {
        return Ok(Vec::new());
    }
    let api_version = |version: &Value| SmolStr::from(format!("{}/{}", spec["group"].text(), version["name"].text()));
    let mut versions: Vec<&Value> = spec["versions"].items().iter().collect();
    versions.sort_by_key(|version| priority(version["name"].text()));
    let schema = |version: &&Value| (api_version(version), Schema::custom(&version["schema"]["openAPIV3Schema"]));
    let schemas: Vec<_> = versions.iter().map(schema).collect();
    let storage_version = versions.iter().find(|version| version["storage"].flag()).map(|version| api_version(version));

    let served = versions.iter().zip(&schemas).filter(|(version, _)| version["served"].flag());
    let served = served.map(|(version, (api_version, schema))| {
        let kind = kind(api_version, spec, &status["acceptedNames"], version);
        let deprecation = version["deprecated"].flag().then(|| match version["deprecationWarning"].as_str() {
            Some(warning) => warning.to_owned(),
            None => {
                let mut better = versions.iter().take_while(|other| other["name"] != version["name"]);
                let successor = better.find(|other| other["served"].flag() && !other["deprecated"].flag());
                let group = &kind.resource.group;
                let name = &kind.name;
                let advice = successor.map(|other| format!("; use {group}/{} {name}", other["name"].text()));
                format!("{api_version} {name} is deprecated{}", advice.unwrap_or_default())
            }
        });
        let selectable = version["selectableFields"].items().iter().map(|field| field["jsonPath"].text());
        let custom = Custom {
            crd: Guard { key: crd.key.clone(), revision: Some(crd.revision) },
            storage_version: storage_version.clone().unwrap_or_else(|| api_version.clone()),
            schemas: schemas.clone(),
            conversion_webhook: spec["conversion"]["webhook"].clone(),
            columns: PrinterColumn::all(version["additionalPrinterColumns"].items()),
            scale: version["subresources"]["scale"].clone(),
            selectable_fields: selectable.map(|path| path.trim_start_matches('.').into()).collect(),
            deprecation,
        };
        Served {
            stored_as: kind.resource.clone(),
            declaration: &troupe_kinds::CUSTOM,
            schema: schema.clone(),
            working_schema: schema.clone(),
            custom: Some(custom),
            kind,
        }
    });
    Ok(served.collect())
}

fn kind(api_version: &str, spec: &Value, names: &Value, version: &Value) -> Kind {
    let subresources = [Subresource::Status, Subresource::Scale].into_iter();
    Kind {
        list_name: names["listKind"].text().into(),
        singular: names["singular"].text().into(),
        verbs: VERBS,
        short_names: names["shortNames"].texts().map(SmolStr::from).collect(),
        categories: names["categories"].texts().map(SmolStr::from).collect(),
        subresources: subresources
            .filter(|subresource| version["subresources"][subresource.name()].is_object())
            .collect(),
        ..Kind::new(api_version, names["kind"].text(), spec["names"]["plural"].text(), spec["scope"] == "Namespaced")
    }
}

/// Sorts `v2`, `v1`, `v2beta1`, `v1alpha2`, and then names of no such form.
pub fn priority(version: &str) -> (u8, Reverse<(u64, u64)>, &str) {
    let ranked = version.strip_prefix('v').and_then(|numbers| {
        let staged = |(stage, word)| numbers.split_once(word).map(|(major, minor)| (stage, major, minor));
        let (stage, major, minor) =
            [(1, "beta"), (2, "alpha")].into_iter().find_map(staged).unwrap_or((0, numbers, "0"));
        Some((stage, Reverse((major.parse().ok()?, minor.parse().ok()?)), version))
    });
    ranked.unwrap_or((3, Reverse((0, 0)), version))
}

#[cfg(test)]
mod tests {
    #[test]
    fn stable_and_recent_versions_come_first() {
        let expected = ["v10", "v2", "v1", "v11beta2", "v3beta1", "v12alpha1", "v11alpha2", "foo1", "foo10", "v1x"];
        let mut sorted = expected;
        sorted.reverse();
        sorted.sort_by_key(|version| super::priority(version));
        assert_eq!(sorted, expected);
    }
}
