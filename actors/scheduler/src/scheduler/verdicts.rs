//! Node by node, what keeps one pod out. It is worked out when asked for, so the decision loop keeps nothing for it.

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use troupe_model::verdicts::{NodeVerdict, Verdicts};
use troupe_model::{Key, Object, Snapshot, Status, pod};

use super::Scheduler;
use crate::settings::{DEFAULT_PROFILE, Settings};
use crate::template::Template;

/// Reads every pod and node of `snapshot`.
pub fn verdicts(key: &Key, snapshot: &Snapshot, settings: &Settings) -> Result<Verdicts, Status> {
    let object = snapshot.get(key).filter(|_| key.is::<Pod>()).ok_or_else(|| Status::not_found(key))?;
    let pod = object.decoded::<Pod>()?;
    let spec = pod.spec.as_ref().filter(|_| pod::node_name(pod).is_none() && !pod::is_finished(pod));
    let spec = spec.ok_or_else(|| Status::conflict(key, "the pod is not waiting for a node"))?;
    let name = spec.scheduler_name.as_deref().unwrap_or(DEFAULT_PROFILE);
    let profile = settings.all_profiles().remove(name);

    let mut scheduler = Scheduler::new(name, profile.unwrap_or_default());
    scheduler.observe(snapshot.clone());
    let Scheduler { cluster, templates, plans, .. } = &mut scheduler;
    let template = templates.share(Template::new(object, pod, spec, snapshot));
    let plan = plans.get(&template, cluster, profile.unwrap_or_default());

    let foreign = profile.is_none().then(|| format!("it asks for the scheduler {name:?}, which is not Troupe's"));
    let claims = plan.rules.obstacle.iter().map(|reason| reason.text.to_string());
    let obstacles = foreign.into_iter().chain(holds(object, spec)).chain(claims).collect();
    let mut nodes: Vec<_> = (cluster.nodes().iter())
        .map(|node| NodeVerdict { node: node.name.clone(), objections: plan.objections(key, node, cluster) })
        .collect();
    nodes.sort_by(|one, another| one.node.cmp(&another.node));
    Ok(Verdicts { obstacles, nodes })
}

/// What keeps the pod out of the queue.
fn holds(object: &Object, spec: &PodSpec) -> impl Iterator<Item = String> {
    let gates = spec.scheduling_gates.iter().flatten().map(|gate| format!("it has the scheduling gate {}", gate.name));
    gates.chain(object.meta.is_deleting().then(|| "it is being deleted".into()))
}
