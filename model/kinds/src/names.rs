//! What a built-in kind is called, and what can be done to it. Most of that comes from its Rust type.

use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use smol_str::SmolStr;
use troupe_model::Resource;
use troupe_model::kinds::{ALL_VERBS, Kind, Subresource};

/// The scopes that a kind with a path of its own can have.
pub trait TopLevel {
    const NAMESPACED: bool;
}

impl TopLevel for NamespaceResourceScope {
    const NAMESPACED: bool = true;
}

impl TopLevel for ClusterResourceScope {
    const NAMESPACED: bool = false;
}

#[derive(Clone, Copy, Debug)]
pub struct Names {
    pub api_version: &'static str,
    pub group: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
    /// The group under which its objects are kept.
    storage_group: &'static str,
    verbs: &'static [&'static str],
    short: &'static [&'static str],
    category: Option<&'static str>,
    subresources: &'static [Subresource],
}

impl Names {
    /// For custom resources, whose names are in their CRD.
    pub(crate) const NONE: Self = Self {
        api_version: "",
        group: "",
        kind: "",
        plural: "",
        namespaced: false,
        storage_group: "",
        verbs: ALL_VERBS,
        short: &[],
        category: None,
        subresources: &[],
    };

    pub(crate) const fn of<K: k8s_openapi::Resource<Scope: TopLevel>>() -> Self {
        Self {
            api_version: K::API_VERSION,
            group: K::GROUP,
            kind: K::KIND,
            plural: K::URL_PATH_SEGMENT,
            namespaced: K::Scope::NAMESPACED,
            storage_group: K::GROUP,
            ..Self::NONE
        }
    }

    pub(crate) const fn only(self, verbs: &'static [&'static str]) -> Self {
        Self { verbs, ..self }
    }

    pub(crate) const fn short(self, short: &'static [&'static str]) -> Self {
        Self { short, ..self }
    }

    pub(crate) const fn category(self, category: &'static str) -> Self {
        Self { category: Some(category), ..self }
    }

    pub(crate) const fn with(self, subresources: &'static [Subresource]) -> Self {
        Self { subresources, ..self }
    }

    /// For a second API to the objects of `K`.
    pub(crate) const fn stored_as<K: k8s_openapi::Resource>(self) -> Self {
        Self { storage_group: K::GROUP, ..self }
    }

    pub fn has(&self, subresource: Subresource) -> bool {
        self.subresources.contains(&subresource)
    }

    pub const fn resource(&self) -> Resource {
        Resource::fixed(self.group, self.plural)
    }

    /// Where its objects are kept.
    pub const fn storage(&self) -> Resource {
        Resource::fixed(self.storage_group, self.plural)
    }

    /// Its row in discovery.
    pub fn to_kind(&self) -> Kind {
        Kind {
            verbs: self.verbs,
            short_names: self.short.iter().copied().map(SmolStr::new_static).collect(),
            categories: self.category.into_iter().map(SmolStr::new_static).collect(),
            subresources: self.subresources.to_vec(),
            ..Kind::new(self.api_version, self.kind, self.plural, self.namespaced)
        }
    }
}
