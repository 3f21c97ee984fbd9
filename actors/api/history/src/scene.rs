//! A state of the cluster as one user may see it. Rights are always those of the present.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, Pod, Secret};
use serde_json::Value;
use smol_str::SmolStr;
use troupe_model::{Json, Key, Object, Resource, Snapshot, Status, Typed, User};
use troupe_pipeline::Pipeline;
use troupe_pipeline::auth::Access;
use troupe_pipeline::registry::Served;

use crate::diagnosis::Examiner;
use crate::inquiry::{ObjectName, namespace_of, resolve, unknown_kind};
use crate::state::{Scope, State};

#[derive(Clone, Copy)]
pub struct Viewer<'a> {
    pub pipeline: &'a Pipeline,
    pub user: &'a User,
    pub present: &'a Snapshot,
}

impl<'a> Viewer<'a> {
    pub fn looking_at(self, state: &'a State) -> Scene<'a> {
        Scene { viewer: self, state }
    }

    pub fn require(&self, access: Access) -> Result<(), Status> {
        self.pipeline.authorizer(self.present).require(self.user, access)
    }

    pub fn may(&self, verb: &str, key: &Key) -> bool {
        self.pipeline.authorizer(self.present).allows(self.user, Access::to(verb, key, ""))
    }

    /// What a question about `namespace` covers. The empty one means all that the user could know of.
    pub fn scope(&self, namespace: &str) -> Result<Scope, Status> {
        let everywhere = [Pod::RESOURCE, Namespace::RESOURCE].iter().any(|it| self.may("list", &it.key("", "")));
        if !namespace.is_empty() {
            if !everywhere && !self.lists_any(namespace, None) {
                self.require(Access::to("list", &Key::of::<Pod>(namespace, ""), ""))?;
            }
            return Ok(Scope::Namespaces(vec![namespace.into()]));
        } else if everywhere {
            return Ok(Scope::Cluster);
        }
        let is_known =
            |name: &&SmolStr| self.may("list", &Key::of::<Pod>(name, "")) || self.lists_any(name, Some(name));
        let names = self.present.all::<Namespace>(None).map(|namespace| &namespace.key.name);
        Ok(Scope::Namespaces(names.filter(is_known).cloned().collect()))
    }

    /// Whether the user may list, in `namespace`, a namespaced resource that has objects `within` one, or anywhere.
    /// A right to something else, such as StorageClasses, holds in every namespace and tells of none.
    fn lists_any(&self, namespace: &str, within: Option<&str>) -> bool {
        self.present.resources().any(|resource| {
            let is_there = self.present.list(resource, within).next().is_some_and(|it| !it.key.namespace.is_empty());
            is_there && self.may("list", &resource.key(namespace, ""))
        })
    }

    /// What a question about one object covers. The kind of a deleted one may be known only to the past.
    pub fn scope_of(&self, name: &ObjectName) -> Result<Scope, Status> {
        let Some(served) = resolve(self.pipeline, self.present, name.kind) else { return self.scope(name.namespace) };
        let key = name.key_in(&served);
        self.require(Access::to("get", &key, ""))?;
        Ok(Scope::around(&key))
    }
}

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub(crate) viewer: Viewer<'a>,
    pub(crate) state: &'a State,
}

impl<'a> Scene<'a> {
    pub(crate) fn cluster(&self) -> &'a Snapshot {
        &self.state.cluster
    }

    /// Whether the user has the right. Those in a namespace do not reach back to an earlier one of the same name.
    pub(crate) fn allows(&self, verb: &str, key: &Key) -> bool {
        match self.may_be_earlier(namespace_of(key)) {
            true => self.viewer.may(verb, &key.resource.key("", "")),
            false => self.viewer.may(verb, key),
        }
    }

    fn may_be_earlier(&self, namespace: &str) -> bool {
        let Some(past) = &self.state.past else { return false };
        let key = Key::of::<Namespace>("", namespace);
        match self.cluster().get(&key) {
            Some(then) => self.viewer.present.get(&key).is_none_or(|now| now.meta.uid != then.meta.uid),
            None => !past.knows(&key),
        }
    }

    /// Whether the user may see the values too. As in the history, past ones are for those who may update them.
    pub(crate) fn shows(&self, verb: &str, key: &Key) -> bool {
        self.allows(verb, key) && (!self.state.is_past() || self.allows("update", key) || self.allows("patch", key))
    }

    pub(crate) fn lists(&self, resource: &Resource, namespace: &str) -> bool {
        self.shows("list", &resource.key(namespace, ""))
    }

    /// [`Self::shows`], with the reason for a refusal.
    pub(crate) fn require(&self, verb: &str, key: &Key) -> Result<(), Status> {
        self.viewer.require(Access::to(verb, key, ""))?;
        match self.shows(verb, key) {
            true => Ok(()),
            false if self.allows(verb, key) => {
                Err(Status::forbidden(key, "past values are only for those who may update them"))
            }
            false => Err(Status::forbidden(key, "that moment belongs to an earlier namespace of this name")),
        }
    }

    pub(crate) fn examining<T>(&self, work: impl FnOnce(&Examiner) -> T) -> T {
        work(&Examiner::new(self.cluster(), self.state.time, &|key| self.shows("get", key)))
    }

    /// The kind that a user's word names, in the version that its objects are stored in.
    pub(crate) fn resolve(&self, word: &str) -> Result<Arc<Served>, Status> {
        let named = self.clusters().find_map(|cluster| resolve(self.viewer.pipeline, cluster, word));
        let named = named.ok_or_else(|| unknown_kind(word))?;
        Ok(self.stored(&named.stored_as).unwrap_or(named))
    }

    pub(crate) fn stored(&self, resource: &Resource) -> Option<Arc<Served>> {
        let registry = &self.viewer.pipeline.registry;
        self.clusters().find_map(|cluster| {
            let preferred = registry.find(cluster, resource, None).ok()?;
            let version = preferred.custom.as_ref().map(|custom| custom.storage_version.as_str());
            let version = version.and_then(|api_version| api_version.rsplit('/').next());
            Some(registry.find(cluster, resource, version).unwrap_or(preferred))
        })
    }

    /// Where a CRD is sought.
    fn clusters(&self) -> impl Iterator<Item = &'a Snapshot> {
        [self.viewer.present, self.cluster()].into_iter()
    }

    /// The namespaces in a scope that existed at this moment.
    pub(crate) fn namespaces(&self, scope: &Scope) -> Vec<&'a Arc<Object>> {
        let cluster = self.cluster();
        match scope {
            Scope::Cluster => cluster.list(&Namespace::RESOURCE, None).collect(),
            Scope::Namespaces(names) => {
                let own = names.iter().filter(|name| !self.may_be_earlier(name));
                own.filter_map(|name| cluster.find::<Namespace>("", name)).collect()
            }
        }
    }
}

/// An object as any view shows it. A Secret is never unsealed, and loses all that could hold or copy its values.
pub(crate) fn redacted(object: &Object) -> Result<Value, Status> {
    let mut value = object.to_value()?;
    value.slot("metadata").remove("managedFields");
    if object.key.is::<Secret>() {
        value.slot("metadata").remove("annotations");
        let open = ["apiVersion", "kind", "metadata", "type", "immutable"];
        value = value.entries().filter(|(name, _)| open.contains(name)).map(|(name, it)| (name, it.clone())).collect();
    }
    Ok(value)
}
