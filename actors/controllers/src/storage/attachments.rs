//! Asks a CSI driver, by a VolumeAttachment, to attach a volume to each node that has a pod for it, and no other.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{CSIPersistentVolumeSource, Node, PersistentVolume, PersistentVolumeClaim};
use ring::digest::{SHA256, digest};
use serde_json::json;
use troupe_model::pod::Pod;
use troupe_model::storage::{CSI_DRIVERS, VOLUME_ATTACHMENTS, unique_name};
use troupe_model::{Action, Delta, Event, Json, Key, Object, Snapshot, pod, time};

use super::pairing;
use crate::framework::{Context, Controller, Plan, PlanResult, Report, SeenPod, Watch, pods, wake};
use crate::nodes;

/// How long after a node is given up its word that it still uses a volume stops counting.
const MAX_UNMOUNT_SECONDS: i64 = 360;

pub const CONTROLLER: Controller = Controller::of_objects(
    "attachdetach-controller",
    &[
        Watch::on::<PersistentVolume>(wake::itself),
        Watch::on::<PersistentVolumeClaim>(|delta, _| delta.sides().filter_map(|pvc| volume_of(pvc)).collect()),
        Watch::on::<Pod>(came_or_went),
        Watch::on::<Node>(node_changed),
        Watch::on_any(
            |resource| *resource == VOLUME_ATTACHMENTS,
            |delta, _| delta.sides().map(|it| attached(it)).collect(),
        ),
        Watch::on_any(|resource| *resource == CSI_DRIVERS, |_, cluster| wake::every::<PersistentVolume>(cluster, None)),
    ],
    decide,
);

/// Keeps a Node's `volumesAttached`.
pub const LIST: Controller = Controller::of_objects(
    "attached-volumes-controller",
    &[Watch::on_any(
        |resource| *resource == VOLUME_ATTACHMENTS,
        |delta, _| delta.sides().map(|attachment| Key::of::<Node>("", &node_of(attachment))).collect(),
    )],
    list,
)
.reporting();

fn volume_of(pvc: &Object) -> Option<Key> {
    Some(Key::of::<PersistentVolume>("", pairing::volume_name(pvc.decoded().ok()?)?))
}

fn attached(attachment: &Object) -> Key {
    Key::of::<PersistentVolume>("", attachment.field(&["spec", "source", "persistentVolumeName"]).text())
}

fn node_of(attachment: &Object) -> String {
    attachment.field(&["spec", "nodeName"]).text().into()
}

fn came_or_went(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    if !wake::differs(delta, |_, pod| (pod::node_name(pod), pod::is_finished(pod))) {
        return Vec::new();
    }
    let pvcs = delta.sides().filter_map(|pod| SeenPod::of(pod).ok()).flat_map(pods::pvcs);
    pvcs.filter_map(|(name, _)| volume_of(cluster.find::<PersistentVolumeClaim>(&delta.key.namespace, &name)?))
        .collect()
}

fn in_use(node: &Node) -> &[String] {
    node.status.as_ref().and_then(|status| status.volumes_in_use.as_deref()).unwrap_or_default()
}

fn node_changed(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let changed = delta.before.is_some() && wake::differs(delta, |_, node| (in_use(node), nodes::taints(node)));
    let attachments = cluster.list(&VOLUME_ATTACHMENTS, None).take_while(|_| changed);
    attachments.filter(|attachment| node_of(attachment) == delta.key.name).map(|it| attached(it)).collect()
}

fn source(volume: &PersistentVolume) -> Option<&CSIPersistentVolumeSource> {
    volume.spec.as_ref()?.csi.as_ref()
}

/// Kubelets work the same name out, to find the attachment.
fn attachment_key(source: &CSIPersistentVolumeSource, node: &str) -> Key {
    let hash = digest(&SHA256, format!("{}{}{node}", source.volume_handle, source.driver).as_bytes());
    let hash: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    VOLUME_ATTACHMENTS.key("", &format!("csi-{hash}"))
}

/// The unfinished pods that use the volume, by node.
fn users<'a>(
    object: &Object,
    volume: &PersistentVolume,
    context: &Context<'a>,
) -> PlanResult<BTreeMap<&'a str, Vec<SeenPod<'a>>>> {
    let mut users: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let pvc = pairing::pvc_key(volume).map(|key| context.get(&key)).transpose()?.flatten();
    let is_mutual =
        |pvc: &&Object| pairing::is_reserved_for(volume, pvc) && volume_of(pvc).as_ref() == Some(&object.key);
    if let Some(pvc) = pvc.filter(is_mutual) {
        for pod in context.pods_using(&pvc.key)?.into_iter().filter(|pod| !pod.is_finished()) {
            pod.node().into_iter().for_each(|node| users.entry(node).or_default().push(pod));
        }
    }
    Ok(users)
}

fn decide(object: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let volume: &PersistentVolume = object.decoded()?;
    let Some(source) = source(volume) else { return Ok(()) };
    let driver = context.get(&CSI_DRIVERS.key("", &source.driver))?;
    let attaches = driver.is_none_or(|driver| driver.field(&["spec", "attachRequired"]) != false);
    let users = if attaches { users(object, volume, context)? } else { BTreeMap::new() };

    let ours = context.index.attachments_of(&object.key.name).map(|attachment| (node_of(attachment), attachment));
    let ours: BTreeMap<_, _> =
        ours.filter(|(node, attachment)| attachment.key == attachment_key(source, node)).collect();
    for (node, attachment) in &ours {
        let needed = users.contains_key(node.as_str()) || attachment.meta.is_deleting();
        if !needed && has_let_go(node, source, context, plan)? {
            plan.confirm().act(Action::delete(attachment));
        }
    }

    let mut modes = volume.spec.iter().flat_map(|spec| spec.access_modes.iter().flatten());
    let is_shared = modes.any(|mode| mode.ends_with("Many"));
    let mut is_taken = !ours.is_empty();
    let name = &object.key.name;
    for (node, pods) in users {
        let trouble = match ours.get(node) {
            Some(attachment) => {
                let error = attachment.field(&["status", "attachError", "message"]);
                error.as_str().map(|why| format!("AttachVolume.Attach failed for volume {name:?} : {why}"))
            }
            None if is_taken && !is_shared => Some(format!(
                "Multi-Attach error for volume {name:?} Volume is already exclusively attached to one node and can't be \
                 attached to another"
            )),
            None => {
                is_taken = true;
                let spec =
                    json!({"attacher": source.driver, "nodeName": node, "source": {"persistentVolumeName": name}});
                let step = plan.act(Action::create(attachment_key(source, node), json!({"spec": spec})));
                step.on_failure(
                    object,
                    "FailedAttachVolume",
                    format!("Error creating a VolumeAttachment for node {node}"),
                );
                None
            }
        };
        if let Some(trouble) = trouble {
            pods.iter().for_each(|pod| plan.notify(Event::warning(pod.object, "FailedAttachVolume", &trouble)));
        }
    }
    Ok(())
}

/// Whether the node has unmounted the volume, or can no longer be waited for.
fn has_let_go(node: &str, source: &CSIPersistentVolumeSource, context: &Context, plan: &mut Plan) -> PlanResult<bool> {
    let Some((object, node)) = context.find::<Node>("", node)? else { return Ok(true) };
    let is_overdue = |since| plan.has_come(time::after(since, MAX_UNMOUNT_SECONDS), context.now);
    Ok(!in_use(node).contains(&unique_name(&source.driver, &source.volume_handle))
        || nodes::is_out_of_service(object)
        || nodes::given_up_at(node).is_some_and(is_overdue))
}

fn list(node: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let mut report = Report::of(node, context.now);
    let mut listed = Vec::new();
    for attachment in context.index.attachments_on(&node.key.name) {
        let is_attached = attachment.field(&["status", "attached"]).flag() && !attachment.meta.is_deleting();
        let Some(object) = context.get(&attached(attachment))?.filter(|_| is_attached) else { continue };
        let volume: &PersistentVolume = object.decoded()?;
        let Some(source) = source(volume) else { continue };
        let name = unique_name(&source.driver, &source.volume_handle);
        if report.get("volumesAttached").items().iter().all(|entry| entry["name"] != name) {
            let message = format!("AttachVolume.Attach succeeded for volume {:?}", object.key.name);
            for pod in users(object, volume, context)?.remove(node.key.name.as_str()).unwrap_or_default() {
                plan.announce(Event::normal(pod.object, "SuccessfulAttachVolume", &message));
            }
        }
        listed.push(json!({"name": name, "devicePath": ""}));
    }
    report.set("volumesAttached", (!listed.is_empty()).then_some(listed));
    plan.status = report.action();
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::framework::check::*;
    use crate::storage::fixtures::{pvc, reserved};

    /// `printf disk-1a.testa | sha256sum`
    const ON_A: &str = "csi-af6f2ed1a3056ef3117f599d4d73c463de5fb19b3e271260921de7f76c22ee61";

    fn cluster<const N: usize>(others: [Value; N]) -> Vec<Value> {
        let volume = reserved("uid-data").spec(json!({"csi": {"driver": "a.test", "volumeHandle": "disk-1"}}));
        [volume, pvc().spec(json!({"volumeName": "v"})), node("a", "True")].into_iter().chain(others).collect()
    }

    fn user(node: &str) -> Value {
        pod(node)
            .spec(json!({"nodeName": node, "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}))
    }

    fn attachment(name: &str) -> Value {
        let spec = json!({"attacher": "a.test", "nodeName": "a", "source": {"persistentVolumeName": "v"}});
        object("VolumeAttachment", name, json!({"spec": spec, "status": {"attached": true}}))
    }

    #[test]
    #[rustfmt::skip]
    fn a_volume_follows_its_pods() {
        let mounted = |ready| node("a", ready).status(json!({"volumesInUse": ["kubernetes.io/csi/a.test^disk-1"]}));
        let tainted = |key: &str| mounted("Unknown").spec(json!({"taints": [{"key": key, "effect": "NoExecute", "timeAdded": ago(60)}]}));
        let mut shared = cluster([user("a"), user("b")]);
        shared[0]["spec"]["accessModes"] = json!(["ReadWriteMany"]);
        check(&CONTROLLER, [
            ("asked for", cluster([user("a")]), &["create volumeattachments attacher=a.test nodeName=a persistentVolumeName=v"]),
            ("once", cluster([user("a"), attachment(ON_A)]), &[]),
            ("not for an unbound pod", cluster([user("a").spec(json!({"nodeName": null}))]), &[]),
            ("nor if the driver needs none", cluster([user("a"), object("CSIDriver", "a.test", json!({"spec": {"attachRequired": false}}))]), &[]),
            ("one node at a time", cluster([user("a"), user("b")]), &["event FailedAttachVolume Multi-Attach", "create nodeName=a"]),
            ("until it is really detached", cluster([user("b"), attachment(ON_A).deleting()]), &["event Multi-Attach"]),
            ("unless it can be shared", shared, &["create nodeName=a", "create nodeName=b"]),
            ("the driver's error is passed on", cluster([user("a"), attachment(ON_A).status(json!({"attachError": {"message": "full"}}))]), &["event FailedAttachVolume full"]),
            ("detached after its last pod", cluster([user("a").in_phase("Succeeded"), attachment(ON_A)]), &["confirmed delete volumeattachments"]),
            ("but not while mounted", cluster([mounted("True"), attachment(ON_A)]), &[]),
            ("a lost node gets six minutes", cluster([tainted("node.kubernetes.io/unreachable"), attachment(ON_A)]), &["wake 300s"]),
            ("and one that is switched off, none", cluster([tainted("node.kubernetes.io/out-of-service"), attachment(ON_A)]), &["delete"]),
            ("someone else's is left alone", cluster([attachment("by-hand")]), &[]),
        ]);
    }

    #[test]
    #[rustfmt::skip]
    fn a_node_lists_what_is_attached() {
        let listing = || node("a", "True").status(json!({"volumesAttached": [{"name": "kubernetes.io/csi/a.test^disk-1", "devicePath": ""}]}));
        check(&LIST, [
            ("not yet", cluster([attachment(ON_A).status(json!({"attached": false}))]), &[]),
            ("now", cluster([user("a"), attachment(ON_A)]), &["status nodes/a name=kubernetes.io/csi/a.test^disk-1 SuccessfulAttachVolume"]),
            ("still", cluster([listing(), attachment(ON_A)]), &[]),
            ("no longer", cluster([listing(), attachment(ON_A).deleting()]), &["status volumesAttached=null"]),
        ]);
    }
}
