//! Controllers that share an actor, so that a change is compared and queued once for all of them.

use std::fmt;

use troupe_model::{Delta, Key, Resource, Snapshot};

use crate::framework::Controller;

pub struct Group {
    /// That of its work queue.
    pub(crate) name: &'static str,
    pub(crate) controllers: &'static [Controller],
    pub(crate) is_sharded: bool,
    pub(crate) host: Host,
}

/// The role in whose processes a group runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    Controllers,
    /// As in kube-apiserver, so that an API server with no controllers serves custom resources.
    Api,
}

impl Group {
    /// Controllers that decide about one namespace at a time, so that replicas can divide the namespaces.
    pub(crate) const fn by_namespace(name: &'static str, controllers: &'static [Controller]) -> Self {
        Self { name, controllers, is_sharded: true, host: Host::Controllers }
    }

    /// Controllers whose decisions reach across namespaces. They run with the shard of cluster-wide objects.
    pub(crate) const fn whole(name: &'static str, controllers: &'static [Controller]) -> Self {
        Self { name, controllers, is_sharded: false, host: Host::Controllers }
    }

    pub(crate) const fn hosted_by(self, host: Host) -> Self {
        Self { host, ..self }
    }

    /// The namespace in whose shard `work` is done.
    pub(crate) fn namespace_of<'a>(&self, work: &'a Work) -> &'a str {
        if self.is_sharded { &work.key.namespace } else { "" }
    }

    pub fn watches(&self, resource: &Resource) -> bool {
        self.controllers.iter().any(|controller| controller.watches(resource))
    }

    pub fn wakes(&self, delta: &Delta, cluster: &Snapshot) -> Vec<Work> {
        let woken = self
            .controllers
            .iter()
            .flat_map(|controller| controller.wakes(delta, cluster).map(move |key| Work { controller, key }));
        woken.collect()
    }
}

/// One key of one controller.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Work {
    pub(crate) controller: &'static Controller,
    pub(crate) key: Key,
}

impl Work {
    /// The controller's name.
    pub fn author(&self) -> &'static str {
        self.controller.name
    }

    pub fn key(&self) -> &Key {
        &self.key
    }
}

impl fmt::Debug for Work {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.author(), self.key)
    }
}
