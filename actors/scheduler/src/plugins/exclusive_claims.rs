//! A `ReadWriteOncePod` claim serves one pod in the whole cluster.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use smol_str::SmolStr;

use super::{Census, Context, Filter, Rules};
use crate::cluster::Cluster;
use crate::node::Node;
use crate::template::Template;
use crate::verdict::{Changes, Fit, Reason};

const IN_USE: Reason = Reason::fixed(
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod",
    Changes::POD_LEFT.with(Changes::STORAGE),
);

pub fn prepare(context: &Context, rules: &mut Rules) {
    let Context { pod, cluster, .. } = context;
    let is_exclusive = |name: &SmolStr| {
        let claim = cluster.snapshot.find::<PersistentVolumeClaim>(&pod.namespace, name);
        let modes =
            claim.and_then(|it| it.decoded::<PersistentVolumeClaim>().ok()?.spec.as_ref()?.access_modes.as_ref());
        modes.into_iter().flatten().any(|mode| mode == "ReadWriteOncePod")
    };
    let claims: Vec<_> = pod.claims.iter().map(|claim| claim.name.clone()).filter(is_exclusive).collect();
    if !claims.is_empty() {
        rules.filter(Users { namespace: pod.namespace.clone(), claims, pods: 0 });
    }
}

struct Users {
    namespace: SmolStr,
    claims: Vec<SmolStr>,
    pods: i64,
}

impl Filter for Users {
    fn check(&self, _: &Node) -> Fit {
        if self.pods > 0 { Fit::AfterPreemption(IN_USE) } else { Fit::Yes }
    }

    fn details(&self, _: &Node) -> Vec<String> {
        vec![format!("cannot use the ReadWriteOncePod claim {}, which another pod has", self.claims.join(" or "))]
    }

    fn census(&mut self) -> Option<&mut dyn Census> {
        Some(self)
    }
}

impl Census for Users {
    fn concerns(&self, other: &Template) -> bool {
        other.namespace == self.namespace && other.claims.iter().any(|claim| self.claims.contains(&claim.name))
    }

    fn count(&mut self, _: &Template, _: &Node, change: i64, _: &Cluster) {
        self.pods += change;
    }
}
