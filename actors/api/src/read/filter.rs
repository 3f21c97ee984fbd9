//! Which objects a list or a watch is about: a namespace, a label selector and a field selector.

use std::sync::Arc;

use serde_json::Value;
use troupe_bus::Topic;
use troupe_kinds::FieldSource;
use troupe_kinds::field_selector::FieldTerm;
use troupe_model::selector::{Operator, Requirement};
use troupe_model::{Object, Selector, Status};

use crate::api::Api;
use troupe_pipeline::registry::Served;

#[derive(Clone)]
enum FieldLocation {
    Name,
    Namespace,
    /// A built-in kind's field, which is read from the stored text.
    Stored(FieldSource),
    /// A custom resource's selectable field, which is read after defaults and conversion. Its label is its path.
    Selectable,
}

#[derive(Clone)]
pub struct ListFilter {
    /// `None` for all of them.
    pub namespace: Option<String>,
    labels: Selector,
    fields: Vec<(FieldLocation, FieldTerm)>,
}

impl ListFilter {
    pub fn new(served: &Served, namespace: &str, labels: &str, terms: Vec<FieldTerm>) -> Result<Self, Status> {
        let fields =
            terms.into_iter().map(|term| Ok((source(served, &term.field)?, term))).collect::<Result<_, Status>>()?;
        let namespace = Some(namespace).filter(|namespace| !namespace.is_empty()).map(String::from);
        Ok(Self { namespace, labels: labels.parse().map_err(Status::bad_request)?, fields })
    }

    pub fn has_selectors(&self) -> bool {
        !self.labels.is_empty() || !self.fields.is_empty()
    }

    /// Lists of topics, of each of which every object that matches has one. The narrowest come first.
    pub fn clues(&self) -> Vec<Vec<Topic>> {
        let fields =
            self.fields.iter().filter(|(_, term)| term.equal).filter_map(|(source, FieldTerm { value, .. })| {
                // A number, a truth value or an absent member is not found as a string.
                let is_string = |absent: &str| value != absent && value.parse::<Value>().is_err();
                match source {
                    FieldLocation::Name => Some(vec![Topic::Name(value.into())]),
                    FieldLocation::Namespace => Some(vec![Topic::Namespace(value.into())]),
                    FieldLocation::Stored(source) => {
                        let topic = |path: &[&str]| {
                            Topic::Field(path.iter().copied().map(String::from).collect(), value.into())
                        };
                        is_string(source.absent).then(|| source.paths().map(topic).collect())
                    }
                    FieldLocation::Selectable => None,
                }
            });
        let labels =
            self.labels.requirements().iter().filter_map(|Requirement { key, operator, values }| match operator {
                Operator::Equals | Operator::In => {
                    Some(values.iter().map(|value| Topic::Label(key.clone(), Some(value.clone()))).collect())
                }
                Operator::Exists | Operator::GreaterThan | Operator::LessThan => {
                    Some(vec![Topic::Label(key.clone(), None)])
                }
                Operator::NotEquals | Operator::NotIn | Operator::DoesNotExist | Operator::Unknown => None,
            });
        let namespace = self.namespace.iter().map(|namespace| vec![Topic::Namespace(namespace.into())]);
        fields.chain(labels).chain(namespace).collect()
    }

    /// All that can be told from the key and the metadata, which is quick enough to do for every watcher.
    pub fn may_match(&self, object: &Object) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| object.key.namespace == namespace)
            && (self.labels.matches(&object.meta.labels) || object.check().is_err())
            && self.fields.iter().all(|(source, term)| match source {
                FieldLocation::Name => (object.key.name == term.value) == term.equal,
                FieldLocation::Namespace => (object.key.namespace == term.value) == term.equal,
                FieldLocation::Stored(_) | FieldLocation::Selectable => true,
            })
    }

    /// For each of these stored objects, itself if it matches. It is converted already if the selectors needed that.
    pub async fn select(
        &self,
        api: &Api,
        served: &Served,
        objects: &[&Arc<Object>],
    ) -> Result<Vec<Option<Arc<Object>>>, Status> {
        if !self.fields.iter().any(|(source, _)| matches!(source, FieldLocation::Selectable)) {
            return Ok(objects.iter().map(|object| self.matches(object).then(|| Arc::clone(object))).collect());
        }
        let candidates = objects.iter().copied().filter(|object| self.may_match(object)).cloned().collect();
        let mut converted = served.present(api, candidates).await?.into_iter();
        let selected = objects.iter().map(|object| {
            let converted = if self.may_match(object) { converted.next() } else { None };
            converted.filter(|object| self.matches(object))
        });
        Ok(selected.collect())
    }

    /// A custom resource must be as its client would get it.
    pub fn matches(&self, object: &Object) -> bool {
        self.may_match(object)
            && self.fields.iter().all(|(source, term)| {
                let (found, absent) = match source {
                    FieldLocation::Name | FieldLocation::Namespace => return true,
                    FieldLocation::Stored(source) => {
                        let found = source.paths().map(|path| object.field(path)).find(|found| !found.is_null());
                        (found.unwrap_or_default(), source.absent)
                    }
                    FieldLocation::Selectable => (object.field(&term.field.split('.').collect::<Vec<_>>()), ""),
                };
                let same = match found {
                    Value::Null => term.value == absent,
                    Value::String(found) => term.value == found,
                    other => term.value.parse::<Value>().is_ok_and(|wanted| wanted == other),
                };
                same == term.equal
            })
    }
}

fn source(served: &Served, field: &str) -> Result<FieldLocation, Status> {
    let declared =
        served.custom.as_ref().is_some_and(|custom| custom.selectable_fields.iter().any(|path| path == field));
    match (field, served.declaration.field_path(field)) {
        ("metadata.name", _) => Ok(FieldLocation::Name),
        ("metadata.namespace", _) if served.kind.namespaced || !served.declaration.has_field_paths() => {
            Ok(FieldLocation::Namespace)
        }
        (_, Some(source)) => Ok(FieldLocation::Stored(source)),
        _ if declared => Ok(FieldLocation::Selectable),
        _ if served.custom.is_some() || served.declaration.has_field_paths() => {
            Err(Status::bad_request(format_args!("field label not supported: {field}")))
        }
        _ => Err(Status::bad_request(format_args!(
            r#"{field:?} is not a known field selector: only "metadata.name", "metadata.namespace""#
        ))),
    }
}
