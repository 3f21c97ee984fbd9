//! A `ReadWriteOncePod` PVC serves one pod in the whole cluster.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use smol_str::SmolStr;

use super::{Census, Filter, PluginContext, Rules};
use crate::cluster::Cluster;
use crate::node::Node;
use crate::template::Template;
use crate::verdict::{ClusterChanges, Fit, Reason};

const IN_USE: Reason = Reason::fixed(
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod",
    ClusterChanges::POD_LEFT.with(ClusterChanges::STORAGE),
);

pub fn prepare(context: &PluginContext, rules: &mut Rules) {
    let PluginContext { pod, cluster, .. } = context;
    let is_exclusive = |name: &SmolStr| {
        let pvc = cluster.snapshot.find::<PersistentVolumeClaim>(&pod.namespace, name);
        let modes = pvc.and_then(|it| it.decoded::<PersistentVolumeClaim>().ok()?.spec.as_ref()?.access_modes.as_ref());
        modes.into_iter().flatten().any(|mode| mode == "ReadWriteOncePod")
    };
    let pvcs: Vec<_> = pod.pvcs.iter().map(|pvc| pvc.name.clone()).filter(is_exclusive).collect();
    if !pvcs.is_empty() {
        rules.filter(Users { namespace: pod.namespace.clone(), pvcs, pods: 0 });
    }
}

struct Users {
    namespace: SmolStr,
    pvcs: Vec<SmolStr>,
    pods: i64,
}

impl Filter for Users {
    fn check(&self, _: &Node) -> Fit {
        if self.pods > 0 { Fit::AfterPreemption(IN_USE) } else { Fit::Yes }
    }

    fn details(&self, _: &Node) -> Vec<String> {
        vec![format!("cannot use the ReadWriteOncePod claim {}, which another pod has", self.pvcs.join(" or "))]
    }

    fn census(&mut self) -> Option<&mut dyn Census> {
        Some(self)
    }
}

impl Census for Users {
    fn concerns(&self, other: &Template) -> bool {
        other.namespace == self.namespace && other.pvcs.iter().any(|pvc| self.pvcs.contains(&pvc.name))
    }

    fn count(&mut self, _: &Template, _: &Node, change: i64, _: &Cluster) {
        self.pods += change;
    }
}
