//! Node by node, what keeps one pod out. It is worked out when asked for, so the decision loop keeps nothing for it.

use k8s_openapi::api::core::v1::PodSpec;
use troupe_model::pod::Pod;
use troupe_model::verdicts::{NodeVerdict, Verdicts};
use troupe_model::{Key, Object, Status, pod};

use super::Scheduler;
use crate::settings::{DEFAULT_PROFILE, Settings};
use crate::template::Template;

impl Scheduler {
    /// For any waiting pod of the last snapshot observed. Profiles differ only in their scores, so one answers for all.
    pub fn verdicts(&mut self, key: &Key, settings: &Settings) -> Result<Verdicts, Status> {
        let snapshot = self.cluster.snapshot.clone();
        let object = snapshot.get(key).filter(|_| key.is::<Pod>()).ok_or_else(|| Status::not_found(key))?;
        let pod = object.decoded::<Pod>()?;
        let spec = pod.spec.as_ref().filter(|_| pod::node_name(pod).is_none() && !pod::is_finished(pod));
        let spec = spec.ok_or_else(|| Status::conflict(key, "the pod is not waiting for a node"))?;
        let name = spec.scheduler_name.as_deref().unwrap_or(DEFAULT_PROFILE);
        let is_foreign = !settings.all_profiles().contains_key(name);
        let foreign = is_foreign.then(|| format!("it asks for the scheduler {name:?}, which is not Troupe's"));

        // A pod that holds a place while it waits for its volumes must not stand in its own way.
        let changes = self.changes;
        let held = self.unplace(key);
        let template = self.templates.share(Template::new(object, pod, spec, &snapshot));
        let plan = self.plans.get(&template, &self.cluster, self.profile);
        let pvcs = plan.rules.obstacle.iter().map(|reason| reason.text.to_string());
        let obstacles = foreign.into_iter().chain(holds(object, spec)).chain(pvcs).collect();
        let mut nodes: Vec<_> = (self.cluster.nodes().iter())
            .map(|node| NodeVerdict { node: node.name.clone(), objections: plan.objections(key, node, &self.cluster) })
            .collect();
        nodes.sort_by(|one, another| one.node.cmp(&another.node));
        if let Some(node) = held {
            self.place(key, &template, &node);
        }
        self.changes = changes;
        Ok(Verdicts { obstacles, nodes })
    }
}

/// What keeps the pod out of the queue.
fn holds(object: &Object, spec: &PodSpec) -> impl Iterator<Item = String> {
    let gates = spec.scheduling_gates.iter().flatten().map(|gate| format!("it has the scheduling gate {}", gate.name));
    gates.chain(object.meta.is_deleting().then(|| "it is being deleted".into()))
}
