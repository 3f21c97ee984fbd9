//! What a filter says about a node, and how the verdicts on all nodes add up to an explanation.

use std::collections::BTreeMap;
use std::fmt;

use smol_str::SmolStr;

/// Kinds of change in the cluster, as a set.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ClusterChanges(u8);

impl ClusterChanges {
    /// A node came or went. Any refusal is looked at again after this.
    pub const NODE_SET: Self = Self(1);
    pub const NODE_LABELS: Self = Self(1 << 1);
    /// Taints, or the cordon.
    pub const NODE_TAINTS: Self = Self(1 << 2);
    pub const NODE_ALLOCATABLE: Self = Self(1 << 3);
    /// A pod gave up its place, or changed.
    pub const POD_LEFT: Self = Self(1 << 4);
    /// A pod that the waiting pod's own rules select took a place.
    pub const POD_CAME: Self = Self(1 << 5);
    /// A PVC, a volume, a storage class or what a CSI driver publishes changed.
    pub const STORAGE: Self = Self(1 << 6);

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn add(&mut self, other: Self) {
        *self = self.with(other);
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reason {
    /// Reads well after a number of nodes.
    pub text: SmolStr,
    /// Further causes that the same filter found.
    pub also: Vec<SmolStr>,
    /// The changes after which the reason may no longer hold.
    pub eased_by: ClusterChanges,
}

impl Reason {
    pub const fn fixed(text: &'static str, eased_by: ClusterChanges) -> Self {
        Self { text: SmolStr::new_static(text), also: Vec::new(), eased_by }
    }

    pub fn new(text: impl Into<SmolStr>, eased_by: ClusterChanges) -> Self {
        Self { text: text.into(), also: Vec::new(), eased_by }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fit {
    Yes,
    /// Not now, but removing pods from the node could help.
    AfterPreemption(Reason),
    Never(Reason),
}

impl Fit {
    pub fn is_yes(&self) -> bool {
        matches!(self, Self::Yes)
    }

    pub fn reason(&self) -> Option<&Reason> {
        match self {
            Self::Yes => None,
            Self::AfterPreemption(reason) | Self::Never(reason) => Some(reason),
        }
    }
}

/// How many nodes were turned down for each reason.
#[derive(Default)]
pub struct Objections {
    nodes: usize,
    counts: BTreeMap<SmolStr, usize>,
    pub eased_by: ClusterChanges,
}

impl Objections {
    pub fn add(&mut self, reason: &Reason) {
        self.nodes += 1;
        self.eased_by.add(reason.eased_by);
        for text in [&reason.text].into_iter().chain(&reason.also) {
            *self.counts.entry(text.clone()).or_default() += 1;
        }
    }
}

impl fmt::Display for Objections {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts: Vec<_> = self.counts.iter().map(|(text, count)| format!("{count} {text}")).collect();
        parts.sort();
        formatter.write_str(&unavailable(self.nodes, &parts.join(", ")))
    }
}

pub fn unavailable(nodes: usize, why: &str) -> String {
    format!("0/{nodes} nodes are available: {why}.")
}

/// Why a pod has no place, in the words of its `PodScheduled` condition.
#[derive(Clone, Debug, PartialEq)]
pub struct Unschedulable {
    pub message: SmolStr,
    pub eased_by: ClusterChanges,
}

impl Unschedulable {
    pub fn new(message: impl Into<SmolStr>, eased_by: ClusterChanges) -> Self {
        Self { message: message.into(), eased_by: eased_by.with(ClusterChanges::NODE_SET) }
    }
}
