//! What an operator may choose about scheduling.

use std::collections::BTreeMap;

use serde::Deserialize;

/// The `schedulerName` of a pod that names none.
pub const DEFAULT_PROFILE: &str = "default-scheduler";

pub fn lease_of(profile: &str) -> String {
    format!("scheduler/{profile}")
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// By `schedulerName`.
    pub profiles: BTreeMap<String, Profile>,
}

impl Settings {
    /// The default profile is always among them. Pods that name none of these are left alone.
    pub(crate) fn all_profiles(&self) -> BTreeMap<String, Profile> {
        [(DEFAULT_PROFILE.into(), Profile::default())].into_iter().chain(self.profiles.clone()).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    pub strategy: Strategy,
    /// The search ends once this share of all nodes has been found to fit. 0 chooses by the cluster's size.
    pub percentage_of_nodes_to_score: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    /// Prefer the emptiest node.
    #[default]
    LeastAllocated,
    /// Prefer the fullest node, so that others can be emptied.
    MostAllocated,
}

impl Profile {
    /// How many fitting nodes are enough to choose among.
    pub(crate) fn enough_of(self, nodes: usize) -> usize {
        let percentage = match self.percentage_of_nodes_to_score {
            0 => 50usize.saturating_sub(nodes / 125).max(5),
            chosen => chosen.into(),
        };
        (nodes * percentage / 100).max(100)
    }
}
