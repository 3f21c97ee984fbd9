//! The declaration of a kind, and the steps of a write that read it.

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use troupe_model::kinds::Subresource;
use troupe_model::names::{Check, dns_subdomain};
use troupe_model::{FieldError, Json, Selector, Timestamp, User};
use troupe_schema::managed::Resets;

use crate::allocation::Allocation;
use crate::check::{Field, FieldFindings, metadata};
use crate::edit::{copy, discard, each, get};
use crate::nodes::NodeAccess;
use crate::table::{self, Column};
use crate::{Deletion, Ignored, Names, pod};

/// The metadata that users and controllers write. Some kinds' status endpoints leave all of it alone.
pub(crate) const USER_METADATA: &[&str] = &["labels", "annotations", "finalizers", "ownerReferences"];

/// The circumstances of a create or an update.
#[derive(Clone, Copy, Debug)]
pub struct WriteContext<'a> {
    /// The stored object, on an update.
    pub old: Option<&'a Value>,
    /// The request's body or patch, before any default.
    pub sent: &'a Value,
    pub subresource: Option<Subresource>,
    pub user: &'a User,
    /// The `apiVersion` in the URL.
    pub requested_version: &'a str,
    pub now: Timestamp,
}

/// Where a field selector's label finds its value, in the stored version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldSource {
    pub(crate) path: &'static [&'static str],
    /// Where to look if there is nothing at `path`.
    pub(crate) fallback: Option<&'static [&'static str]>,
    /// What a missing field reads as.
    pub absent: &'static str,
}

impl FieldSource {
    /// The places to look, in order.
    pub fn paths(&self) -> impl Iterator<Item = &'static [&'static str]> + use<> {
        std::iter::once(self.path).chain(self.fallback)
    }
}

/// A label for field selectors, and its source.
pub(crate) type Selectable = (&'static str, FieldSource);

pub(crate) const fn selectable(label: &'static str, path: &'static [&'static str], absent: &'static str) -> Selectable {
    (label, FieldSource { path, fallback: None, absent })
}

/// When `metadata.generation` goes up.
pub(crate) enum Generation {
    Never,
    /// When a field at one of these paths changes.
    With(&'static [&'static str]),
    /// The same, even if the change is to a field that is then dropped.
    AsSent(&'static [&'static str]),
    /// When anything but the metadata changes.
    WithContent,
    /// When the spec changes, though a new object has none.
    FromZeroWithSpec,
}

pub(crate) const WITH_SPEC: Generation = Generation::With(&["spec"]);

/// Between a version that is served and the one that is stored.
pub(crate) struct Conversion {
    pub to_stored: fn(&mut Value),
    pub from_stored: fn(&mut Value),
}

/// What a create of the kind leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handler {
    Store,
    /// A pod is given its node.
    Binding,
    Review(Review),
}

/// A question that is answered, and never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Review {
    Token,
    Access,
    OwnAccess,
    OwnRules,
    OwnIdentity,
}

/// All that is particular to one kind in one version.
pub struct Declaration {
    pub names: Names,
    pub handler: Handler,
    pub nodes: NodeAccess,
    pub deletion: Deletion,
    pub allocation: Option<Allocation>,
    /// Whether its `data` is encrypted before it is stored.
    pub is_sealed: bool,
    /// What every request for this version is warned of.
    pub deprecation: Option<&'static str>,
    /// Reads its `spec.selector`, for its Scale.
    pub selector: fn(&Value) -> Selector,
    pub(crate) ignored: Ignored,
    /// The shape of a name. `None` for a kind that is only answered, whose metadata is not checked.
    pub(crate) name: Option<fn(&str) -> Check>,
    /// Whether a finalizer of a third party must name its domain.
    pub(crate) strict_finalizers: bool,
    /// The path of its pod template, which gets a pod's defaults and warnings.
    pub(crate) template: Option<&'static str>,
    pub(crate) defaults: fn(&mut Value),
    pub(crate) conversion: Option<Conversion>,
    /// The paths of fields whose feature is off. They are dropped.
    pub(crate) disabled: &'static [&'static str],
    pub(crate) initial_status: Option<fn() -> Value>,
    /// The metadata that a write to the status endpoint cannot change.
    pub(crate) status_keeps: &'static [&'static str],
    /// Whether what an endpoint cannot change is also kept out of the writer's managed fields.
    pub(crate) has_reset_fields: bool,
    /// Whether its spec stays as it was made, whatever an update says.
    pub(crate) fixed_spec: bool,
    pub(crate) generation: Generation,
    pub(crate) prepare: fn(&WriteContext, &mut Value),
    /// Checks the object, on every endpoint but the one for status.
    pub(crate) validate: fn(&WriteContext, Field),
    /// Checks the object, on the status endpoint.
    pub(crate) validate_status: fn(Field),
    pub(crate) warn: fn(&WriteContext, Field),
    /// Whether a create keeps the status that it brings, though the kind has a status endpoint.
    pub creates_with_status: bool,
    /// Whether a PUT makes the object if there is none.
    pub creates_on_update: bool,
    /// Whether a PUT must carry a `resourceVersion`.
    pub needs_version_to_update: bool,
    pub columns: &'static [Column],
    /// What a table says of a row beside its cells, or `null`.
    pub(crate) row_conditions: fn(&Value) -> Value,
    pub(crate) selectable: &'static [Selectable],
}

impl Declaration {
    /// What the others differ from.
    pub(crate) const PLAIN: Self = Self {
        names: Names::NONE,
        handler: Handler::Store,
        nodes: NodeAccess::NONE,
        deletion: Deletion::PLAIN,
        allocation: None,
        is_sealed: false,
        deprecation: None,
        selector: Selector::from_json,
        ignored: Ignored::Fields(&[]),
        name: Some(dns_subdomain),
        strict_finalizers: true,
        template: None,
        defaults: |_| {},
        conversion: None,
        disabled: &[],
        initial_status: None,
        status_keeps: &[],
        has_reset_fields: true,
        fixed_spec: false,
        generation: Generation::Never,
        prepare: |_, _| {},
        validate: |_, _| {},
        validate_status: |_| {},
        warn: |_, _| {},
        creates_with_status: false,
        creates_on_update: false,
        needs_version_to_update: false,
        columns: &[table::NAME, table::CREATED_AT],
        row_conditions: |_| Value::Null,
        selectable: &[],
    };

    /// Fills in what the client left out, in the requested version. Doing it twice changes nothing.
    pub fn default(&self, object: &mut Value) {
        (self.defaults)(object);
        if let Some(path) = self.template {
            each(object, path, |template| each(template, "spec", pod::default_spec));
        }
    }

    /// Whether the requested version differs from the stored one.
    pub fn converts(&self) -> bool {
        self.conversion.is_some()
    }

    pub fn to_stored(&self, object: &mut Value) {
        self.conversion.iter().for_each(|conversion| (conversion.to_stored)(object));
    }

    pub fn from_stored(&self, object: &mut Value) {
        self.conversion.iter().for_each(|conversion| (conversion.from_stored)(object));
    }

    /// Sets what the server decides, and undoes what this endpoint may not change.
    pub fn prepare(&self, write: &WriteContext, object: &mut Value) {
        let counts_as_sent = matches!(self.generation, Generation::AsSent(_));
        if counts_as_sent {
            self.count_generation(write, object);
        }
        self.disabled.iter().for_each(|path| discard(object, path));
        if let Some(path) = self.template {
            each(object, path, |template| each(template, "spec", pod::drop_disabled));
        }
        match (write.old, self.initial_status) {
            (None, Some(status)) => object.set("status", status()),
            (Some(old), _) if write.subresource == Some(Subresource::Status) => {
                copy(object.slot("metadata"), &old["metadata"], self.status_keeps);
            }
            _ => {}
        }
        if let Some(old) = write.old.filter(|_| self.fixed_spec) {
            copy(object, old, &["spec"]);
        }
        (self.prepare)(write, object);
        if !counts_as_sent {
            self.count_generation(write, object);
        }
    }

    fn count_generation(&self, write: &WriteContext, object: &mut Value) {
        let Some(old) = write.old else {
            if !matches!(self.generation, Generation::Never | Generation::FromZeroWithSpec) {
                object.slot("metadata").set("generation", 1);
            }
            return;
        };
        let differs = |name: &str| !matches!(name, "metadata" | "apiVersion") && old[name] != object[name];
        let changed = match self.generation {
            _ if write.subresource == Some(Subresource::Status) => false,
            Generation::Never => false,
            Generation::With(paths) | Generation::AsSent(paths) => {
                paths.iter().any(|path| get(old, path) != get(object, path))
            }
            Generation::FromZeroWithSpec => differs("spec"),
            Generation::WithContent => old.entries().chain(object.entries()).any(|(name, _)| differs(name)),
        };
        let generation = old["metadata"]["generation"].integer().saturating_add(changed.into());
        object.slot("metadata").set("generation", (generation != 0).then_some(generation));
    }

    /// Everything that is wrong with a prepared object.
    pub fn validate(&self, write: &WriteContext, object: &Value, namespaced: bool) -> Vec<FieldError> {
        let findings = FieldFindings::of(object, write.old, |object| {
            if let Some(name) = self.name {
                metadata::validate(object.at("metadata"), name, namespaced);
                object.at("metadata.finalizers").when(self.strict_finalizers).all_are(metadata::owned_finalizer);
            }
            match write.subresource {
                Some(Subresource::Status) => (self.validate_status)(object),
                _ => (self.validate)(write, object),
            }
        });
        findings.errors()
    }

    /// What a valid object's author should hear all the same.
    pub fn warnings(&self, write: &WriteContext, object: &Value) -> Vec<String> {
        let findings = FieldFindings::of(object, write.old, |object| {
            (self.warn)(write, object);
            if let Some(path) = self.template {
                let is_news = write.old.is_none() || object.at("spec").changed() || object.at(path).changed();
                object.optional(path).when(is_news).then(pod::warn_of_pod);
            }
        });
        findings.warnings()
    }

    /// What a write through `subresource` leaves as it was, in a kind that `has_status` as an endpoint or not.
    pub fn resets(&self, subresource: Option<Subresource>, has_status: bool) -> Resets {
        match subresource {
            _ if !self.has_reset_fields => Resets::default(),
            Some(Subresource::Status) => Resets { top_level: &["spec"], metadata: self.status_keeps },
            Some(Subresource::Approval) => Resets { top_level: &["spec"], metadata: &[] },
            _ if self.fixed_spec => Resets { top_level: &["spec", "status"], metadata: &[] },
            _ if has_status => Resets { top_level: &["status"], metadata: &[] },
            _ => Resets::default(),
        }
    }

    /// The metadata and spec of a Pod, or of the template in a workload.
    pub fn pod_spec<'a>(&self, object: &'a Value) -> Option<(&'a Value, &'a Value)> {
        let pod = if self.names.resource().is::<Pod>() { object } else { get(object, self.template?) };
        Some((&pod["metadata"], pod.get("spec")?))
    }

    /// One cell for each column, from the stored version.
    pub fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value> {
        self.columns.iter().map(|column| column.cell(object, now)).collect()
    }

    pub fn row_conditions(&self, object: &Value) -> Value {
        (self.row_conditions)(object)
    }

    /// Whether any field but the name and namespace can be selected on.
    pub fn has_field_paths(&self) -> bool {
        !self.selectable.is_empty()
    }

    /// The source of a field selector's label other than `metadata.name` and `metadata.namespace`.
    pub fn field_path(&self, label: &str) -> Option<FieldSource> {
        self.selectable.iter().find(|(known, _)| *known == label).map(|(_, source)| *source)
    }
}
