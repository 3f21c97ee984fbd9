//! Controllers that share an actor, so that a change is compared and queued once for all of them.

use std::fmt;

use troupe_model::{Event, Key, Resource, Snapshot};

use crate::kit::Controller;

pub struct Group(pub(crate) &'static [Controller]);

impl Group {
    pub fn watches(&self, resource: &Resource) -> bool {
        self.0.iter().any(|controller| controller.watches(resource))
    }

    pub fn wakes(&self, event: &Event, cluster: &Snapshot) -> Vec<Work> {
        let woken = self
            .0
            .iter()
            .flat_map(|controller| controller.wakes(event, cluster).map(move |key| Work { controller, key }));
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
}

impl fmt::Debug for Work {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.author(), self.key)
    }
}
