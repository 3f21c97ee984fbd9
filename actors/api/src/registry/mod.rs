//! Everything that the API serves: the built-in kinds, and those that CustomResourceDefinitions add.

pub mod columns;
pub mod custom;
pub mod naming;
mod versions;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use smol_str::SmolStr;
use troupe_model::kinds::{BUILT_IN, CUSTOM_RESOURCE_DEFINITIONS, Kind, Subresource};
use troupe_model::{Object, Resource, Revision, Snapshot, Status};
use troupe_rules::Rules;
use troupe_schema::Schema;

use self::custom::Custom;

/// One resource in one version, with all that the pipeline needs to serve it.
///
/// The pipeline works on a built-in kind in its stored version, and on a custom resource in the requested one.
pub struct Served {
    pub kind: Kind,
    pub stored_as: Resource,
    pub rules: &'static Rules,
    /// Of the requested version.
    pub schema: Schema,
    /// Of the version that the pipeline works in.
    pub working_schema: Schema,
    pub custom: Option<Custom>,
}

impl Served {
    fn built_in(kind: &Kind) -> Option<Self> {
        let stored_as = kind.stored_as();
        let stored = BUILT_IN.iter().find(|row| row.resource == stored_as)?;
        Some(Self {
            rules: troupe_rules::of(kind),
            schema: Schema::built_in(&kind.api_version, &kind.name)?,
            working_schema: Schema::built_in(&stored.api_version, &stored.name)?,
            kind: kind.clone(),
            stored_as,
            custom: None,
        })
    }

    /// What every request for this version is warned of.
    pub fn deprecation(&self) -> Option<String> {
        match (&self.custom, self.kind.name.as_str()) {
            (Some(custom), _) => custom.deprecation.clone(),
            (None, "Endpoints") => {
                Some("v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice".into())
            }
            (None, "ComponentStatus") => Some("v1 ComponentStatus is deprecated in v1.19+".into()),
            _ => None,
        }
    }

    pub fn subresource(&self, name: &str) -> Option<Subresource> {
        self.kind.subresources.iter().copied().find(|subresource| subresource.name() == name)
    }
}

type Versions = Arc<[Arc<Served>]>;

pub struct Registry {
    built_in: Vec<Arc<Served>>,
    /// By the name of the definition, as of the revision given.
    custom: Mutex<HashMap<SmolStr, (Revision, Versions)>>,
}

impl Registry {
    pub fn new() -> Self {
        Self {
            built_in: BUILT_IN.iter().filter_map(Served::built_in).map(Arc::new).collect(),
            custom: Mutex::default(),
        }
    }

    /// `resource` in `version`, or in its preferred version if none is given.
    pub fn find(&self, cluster: &Snapshot, resource: &Resource, version: Option<&str>) -> Result<Arc<Served>, Status> {
        let wanted = |served: &&Arc<Served>| {
            served.kind.resource == *resource && version.is_none_or(|version| served.kind.version == version)
        };
        if let Some(served) = self.built_in.iter().find(wanted) {
            return Ok(served.clone());
        }
        let definition = cluster.get(&CUSTOM_RESOURCE_DEFINITIONS.key("", &resource.to_string()));
        let versions = self.versions(cluster, definition.ok_or_else(Status::no_such_path)?)?;
        versions.iter().find(wanted).cloned().ok_or_else(Status::no_such_path)
    }

    /// Every version of every resource, the built-in ones first. A definition that cannot be read adds nothing.
    pub fn all(&self, cluster: &Snapshot) -> Vec<Arc<Served>> {
        let mut all = self.built_in.clone();
        for definition in cluster.list(&CUSTOM_RESOURCE_DEFINITIONS, None) {
            all.extend(self.versions(cluster, definition).iter().flat_map(|versions| versions.iter().cloned()));
        }
        all
    }

    fn versions(&self, cluster: &Snapshot, definition: &Object) -> Result<Versions, Status> {
        if let Some((revision, versions)) = self.custom.lock().get(&definition.key.name)
            && *revision == definition.revision
        {
            return Ok(versions.clone());
        }
        let versions: Versions = custom::versions(definition)?.into_iter().map(Arc::new).collect();
        let mut known = self.custom.lock();
        known.retain(|name, _| cluster.get(&CUSTOM_RESOURCE_DEFINITIONS.key("", name)).is_some());
        known.insert(definition.key.name.clone(), (definition.revision, versions.clone()));
        Ok(versions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_kind_has_a_schema() {
        assert_eq!(Registry::new().all(&Snapshot::default()).len(), BUILT_IN.len());
    }
}
