//! A pod goes where its volumes are, or where they can be had.

use super::{Filter, PluginContext, Rules};
use crate::node::Node;
use crate::pvcs::{PodPvcs, Unusable};
use crate::verdict::{ClusterChanges, Fit, Reason};

const MOVES: ClusterChanges = ClusterChanges::STORAGE.with(ClusterChanges::NODE_LABELS);
const OUT_OF_REACH: Reason = Reason::fixed("node(s) didn't match PersistentVolume's node affinity", MOVES);
const WRONG_ZONE: Reason = Reason::fixed("node(s) had no available volume zone", MOVES);
const NO_VOLUME: Reason = Reason::fixed("node(s) didn't find available persistent volumes to bind", MOVES);
const NO_ROOM: Reason = Reason::fixed("node(s) did not have enough free storage", MOVES);

pub fn prepare(context: &PluginContext, rules: &mut Rules) {
    if context.pod.pvcs.is_empty() {
        return;
    }
    match PodPvcs::of(context.pod, &context.cluster.snapshot) {
        Ok(pvcs) => rules.filter(pvcs),
        Err(reason) => rules.obstacle = Some(reason),
    }
}

impl Filter for PodPvcs {
    fn check(&self, node: &Node) -> Fit {
        match self.sources_on(node) {
            Ok(_) => Fit::Yes,
            Err(Unusable::OutOfReach { .. }) => Fit::Never(OUT_OF_REACH),
            Err(Unusable::WrongZone { .. }) => Fit::Never(WRONG_ZONE),
            Err(Unusable::NoVolume { .. }) => Fit::Never(NO_VOLUME),
            Err(Unusable::NoRoom { .. }) => Fit::Never(NO_ROOM),
        }
    }

    fn details(&self, node: &Node) -> Vec<String> {
        let describe = |unusable| match unusable {
            Unusable::OutOfReach { volume } => format!("is outside the node affinity of the volume {volume}"),
            Unusable::WrongZone { volume } => format!("is outside the zones of the volume {volume}"),
            Unusable::NoVolume { pvc } => format!("can get no volume for the claim {pvc}"),
            Unusable::NoRoom { pvc } => format!("has no CSIStorageCapacity with room for the claim {pvc}"),
        };
        self.sources_on(node).err().map(describe).into_iter().collect()
    }
}
