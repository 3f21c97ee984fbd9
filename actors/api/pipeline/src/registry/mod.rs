//! Everything that the API serves: the built-in kinds, and those that CustomResourceDefinitions add.

pub mod columns;
pub mod custom;
mod versions;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use smol_str::SmolStr;
use troupe_kinds::{BUILT_IN, Declaration};
use troupe_model::kinds::{CRDS, Kind, Subresource, group_of};
use troupe_model::{Key, Object, Resource, Revision, Snapshot, Status};
use troupe_schema::Schema;

use self::custom::Custom;

/// One resource in one version, with all that the pipeline needs to serve it.
///
/// The pipeline works on a built-in kind in its stored version, and on a custom resource in the requested one.
pub struct Served {
    pub kind: Kind,
    pub stored_as: Resource,
    pub declaration: &'static Declaration,
    /// Of the requested version.
    pub schema: Schema,
    /// Of the version that the pipeline works in.
    pub working_schema: Schema,
    pub custom: Option<Custom>,
}

impl Served {
    fn built_in(declaration: &'static Declaration) -> Option<Self> {
        let names = &declaration.names;
        let stored = &troupe_kinds::declaration_of(&names.storage())?.names;
        Some(Self {
            kind: names.to_kind(),
            stored_as: names.storage(),
            declaration,
            schema: Schema::built_in(names.api_version, names.kind)?,
            working_schema: Schema::built_in(stored.api_version, stored.kind)?,
            custom: None,
        })
    }

    /// What every request for this version is warned of.
    pub fn deprecation(&self) -> Option<String> {
        match &self.custom {
            Some(custom) => custom.deprecation.clone(),
            None => self.declaration.deprecation.map(String::from),
        }
    }

    /// The object at `key`, which names the resource as the client did.
    pub fn find(&self, cluster: &Snapshot, key: &Key) -> Result<Arc<Object>, Status> {
        cluster.get(&self.stored_as.key(&key.namespace, &key.name)).cloned().ok_or_else(|| Status::not_found(key))
    }

    pub fn subresource(&self, name: &str) -> Option<Subresource> {
        self.kind.subresources.iter().copied().find(|subresource| subresource.name() == name)
    }
}

type Versions = Arc<[Arc<Served>]>;

pub struct Registry {
    built_in: Vec<Arc<Served>>,
    /// By the name of the CRD, as of the revision given.
    custom: Mutex<HashMap<SmolStr, (Revision, Versions)>>,
}

impl Default for Registry {
    fn default() -> Self {
        let built_in = BUILT_IN.iter().copied().filter_map(Served::built_in).map(Arc::new).collect();
        Self { built_in, custom: Mutex::default() }
    }
}

impl Clone for Registry {
    fn clone(&self) -> Self {
        Self { built_in: self.built_in.clone(), custom: Mutex::new(self.custom.lock().clone()) }
    }
}

impl Registry {
    /// The resource whose objects have this `kind` in `group`, in `version` or else in its preferred one.
    pub fn of_kind(&self, cluster: &Snapshot, group: &str, kind: &str, version: Option<&str>) -> Option<Arc<Served>> {
        let wanted = |served: &&Arc<Served>| {
            let Kind { resource, name, version: served_in, .. } = &served.kind;
            resource.group == group && name == kind && version.is_none_or(|version| served_in == version)
        };
        let in_group = |crd: &&Arc<Object>| crd.key.name.split_once('.').is_some_and(|(_, found)| found == group);
        let mut crds = cluster.list(&CRDS, None).filter(in_group);
        let custom = || crds.find_map(|crd| self.versions(cluster, crd).ok()?.iter().find(wanted).cloned());
        self.built_in.iter().find(wanted).cloned().or_else(custom)
    }

    /// Where the owner that a reference in `namespace` names would be stored.
    pub fn owner_key(
        &self,
        cluster: &Snapshot,
        namespace: &str,
        api_version: &str,
        kind: &str,
        name: &str,
    ) -> Option<Key> {
        let served = self.of_kind(cluster, group_of(api_version), kind, None)?;
        Some(served.stored_as.key(if served.kind.namespaced { namespace } else { "" }, name))
    }

    /// `resource` in `version`, or in its preferred version if none is given.
    pub fn find(&self, cluster: &Snapshot, resource: &Resource, version: Option<&str>) -> Result<Arc<Served>, Status> {
        let wanted = |served: &&Arc<Served>| {
            served.kind.resource == *resource && version.is_none_or(|version| served.kind.version == version)
        };
        if let Some(served) = self.built_in.iter().find(wanted) {
            return Ok(served.clone());
        }
        let crd = cluster.get(&CRDS.key("", &resource.to_string()));
        let versions = self.versions(cluster, crd.ok_or_else(Status::no_such_path)?)?;
        versions.iter().find(wanted).cloned().ok_or_else(Status::no_such_path)
    }

    /// Every version of every resource, the built-in ones first. A CRD that cannot be read adds nothing.
    pub fn all(&self, cluster: &Snapshot) -> Vec<Arc<Served>> {
        let mut all = self.built_in.clone();
        for crd in cluster.list(&CRDS, None) {
            all.extend(self.versions(cluster, crd).iter().flat_map(|versions| versions.iter().cloned()));
        }
        all
    }

    /// Every version and API through which the objects of `served` can be reached.
    pub fn equivalents(&self, cluster: &Snapshot, served: &Served) -> Vec<Arc<Served>> {
        match &served.custom {
            None => self.built_in.iter().filter(|other| other.stored_as == served.stored_as).cloned().collect(),
            Some(custom) => {
                let versions = cluster.get(&custom.crd.key).and_then(|crd| self.versions(cluster, crd).ok());
                versions.map(|versions| versions.to_vec()).unwrap_or_default()
            }
        }
    }

    fn versions(&self, cluster: &Snapshot, crd: &Object) -> Result<Versions, Status> {
        if let Some((revision, versions)) = self.custom.lock().get(&crd.key.name)
            && *revision == crd.revision
        {
            return Ok(versions.clone());
        }
        let versions: Versions = custom::versions(crd)?.into_iter().map(Arc::new).collect();
        let mut known = self.custom.lock();
        known.retain(|name, _| cluster.get(&CRDS.key("", name)).is_some());
        known.insert(crd.key.name.clone(), (crd.revision, versions.clone()));
        Ok(versions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_kind_has_a_schema() {
        assert_eq!(Registry::default().all(&Snapshot::default()).len(), BUILT_IN.len());
    }
}
