//! From a pod's volume to the calls that its driver is to get.

use std::path::PathBuf;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{
    CSIPersistentVolumeSource, CSIVolumeSource, Node, PersistentVolumeSpec, Secret, SecretReference,
};
use serde_json::{Value, json};
use troupe_model::storage::{CSI_DRIVERS, VOLUME_ATTACHMENTS, unique_name};
use troupe_model::{Json, Key};

use super::protocol::{Ability, AccessMode, Enumerated, Mount, NodeStageRequest, Publish, Texts, VolumeCapability};
use super::{Csi, Driver, Held, PublishOrder, tokens};
use crate::error::{Error, Result};
use crate::host::sha256;
use crate::inputs::{Inputs, entries};

/// A volume that the pod's spec describes, and that lives and dies with the pod. It is neither attached nor staged.
pub async fn of_inline(
    csi: &Csi,
    inputs: &mut Inputs<'_>,
    name: &str,
    source: &CSIVolumeSource,
) -> Result<PublishOrder> {
    let secret = source
        .node_publish_secret_ref
        .as_ref()
        .map(|it| SecretReference { name: Some(it.name.clone()), namespace: Some(inputs.desired.namespace().into()) });
    let source = CSIPersistentVolumeSource {
        driver: source.driver.clone(),
        volume_handle: format!("csi-{}", sha256(format!("{}{name}", inputs.desired.uid()).as_bytes())),
        fs_type: source.fs_type.clone(),
        read_only: source.read_only,
        volume_attributes: source.volume_attributes.clone(),
        node_publish_secret_ref: secret,
        ..Default::default()
    };
    order(csi, inputs, name, &source, None, false).await
}

/// `name` is the PersistentVolume's.
pub async fn of_persistent(
    csi: &Csi,
    inputs: &mut Inputs<'_>,
    name: &str,
    source: &CSIPersistentVolumeSource,
    volume: &PersistentVolumeSpec,
    read_only: bool,
) -> Result<PublishOrder> {
    order(csi, inputs, name, source, Some(volume), read_only).await
}

async fn order(
    csi: &Csi,
    inputs: &mut Inputs<'_>,
    name: &str,
    source: &CSIPersistentVolumeSource,
    volume: Option<&PersistentVolumeSpec>,
    read_only: bool,
) -> Result<PublishOrder> {
    let host = inputs.host;
    let handle = &source.volume_handle;
    let driver = csi.driver(&source.driver)?;
    let traits =
        inputs.cluster.get(&CSI_DRIVERS.key("", &driver.name)).map(|it| it.field(&["spec"])).unwrap_or_default();
    let mode = if volume.is_some() { "Persistent" } else { "Ephemeral" };
    let is_served = traits["volumeLifecycleModes"].texts().any(|it| it == mode) || traits.is_null() && volume.is_some();
    if !is_served {
        return Err(Error::refused(format!("no CSIDriver {:?} has the volume lifecycle mode {mode}", driver.name)));
    }
    let stage_secrets = secrets(inputs, &source.node_stage_secret_ref).await?;
    let publish_secrets = secrets(inputs, &source.node_publish_secret_ref).await?;

    // A volume that is published stays where it is.
    let published = csi.target_of(&unique_name(&driver.name, handle), inputs.desired.uid());
    let target = published.unwrap_or_else(|| host.layout.csi_target(inputs.desired.uid(), name));
    let staging = volume.map(|_| host.layout.csi_staging(&driver.name, &sha256(handle.as_bytes())));
    let staged = hold(csi, inputs, source, staging.clone(), target.clone())?;
    let needs_attaching = volume.is_some() && traits["attachRequired"] != false;
    let attachment = if needs_attaching { attachment(inputs, source)? } else { Texts::new() };

    let read_only = read_only || source.read_only == Some(true);
    let group = inputs.desired.fs_group();
    let usage = usage(&driver, source, volume, group);
    let needs_sharing = !read_only && is_shared_by_kubelet(traits["fsGroupPolicy"].text(), &usage);
    let attributes = source.volume_attributes.clone().unwrap_or_default();
    let stage = staging.filter(|_| driver.can(Ability::Stage)).map(|staging| NodeStageRequest {
        handle: handle.clone(),
        attachment: attachment.clone(),
        staging: staging.to_string_lossy().into(),
        usage: Some(usage.clone()),
        secrets: stage_secrets,
        attributes: attributes.clone(),
    });
    let about_pod = pod_attributes(inputs, volume.is_none()).filter(|_| traits["podInfoOnMount"].flag());
    let tokens = tokens::attribute(inputs, traits["tokenRequests"].items()).await?;
    let publish = Publish {
        handle: handle.clone(),
        attachment,
        staging: stage.as_ref().map(|stage| stage.staging.clone()).unwrap_or_default(),
        target: target.to_string_lossy().into(),
        usage: Some(usage),
        read_only,
        secrets: publish_secrets,
        attributes: attributes.into_iter().chain(about_pod).chain(tokens).collect(),
    };
    let node = &host.settings.node_name;
    let description = json!({
        "specVolID": name, "volumeHandle": handle, "driverName": driver.name, "nodeName": node,
        "attachmentID": attachment_name(source, node), "volumeLifecycleMode": mode,
    });
    let requires_republish = traits["requiresRepublish"].flag();
    Ok(PublishOrder { driver, staged, stage, publish, description, needs_sharing, requires_republish })
}

/// Records that the pod has the volume, which the Node's status then shows.
fn hold(
    csi: &Csi,
    inputs: &Inputs,
    source: &CSIPersistentVolumeSource,
    staging: Option<PathBuf>,
    target: PathBuf,
) -> Result<Arc<tokio::sync::Mutex<bool>>> {
    let driver = source.driver.clone();
    let handle = source.volume_handle.clone();
    let staged = csi.change(|volumes| {
        let held = volumes.entry(unique_name(&driver, &handle));
        let held = held.or_insert(Held { driver, handle, staging, ..Default::default() });
        held.targets.insert(target, inputs.desired.uid().into());
        held.staged.clone()
    })?;
    csi.node_wakes.wake(());
    Ok(staged)
}

fn attachment_name(source: &CSIPersistentVolumeSource, node: &str) -> String {
    format!("csi-{}", sha256(format!("{}{}{node}", source.volume_handle, source.driver).as_bytes()))
}

/// What the attacher says of the volume. It counts only once the Node's status keeps the volume from being detached.
fn attachment(inputs: &Inputs, source: &CSIPersistentVolumeSource) -> Result<Texts> {
    let node = &inputs.host.settings.node_name;
    let driver = &source.driver;
    let handle = &source.volume_handle;
    let in_use =
        inputs.cluster.find::<Node>("", node).map(|it| it.field(&["status", "volumesInUse"])).unwrap_or_default();
    let name = attachment_name(source, node);
    let found = inputs.cluster.get(&VOLUME_ATTACHMENTS.key("", &name)).filter(|it| !it.meta.is_deleting());
    let status = found.map(|it| it.field(&["status"])).unwrap_or_default();
    if status["attached"].flag() && in_use.items().contains(&json!(unique_name(driver, handle))) {
        return Ok(texts(&status["attachmentMetadata"]));
    }
    Err(match status["attachError"]["message"].as_str() {
        Some(why) => Error::refused(format!("it was not attached: {why}")),
        None => Error::Underway(format!("waiting for the VolumeAttachment {name}")),
    })
}

fn usage(
    driver: &Driver,
    source: &CSIPersistentVolumeSource,
    volume: Option<&PersistentVolumeSpec>,
    group: Option<u32>,
) -> VolumeCapability {
    let counts_writers = driver.can(Ability::TellOneWriterFromMany);
    let access = match volume.and_then(|it| it.access_modes.as_ref()?.first()).map(String::as_str) {
        Some("ReadOnlyMany") => AccessMode::ManyReaders,
        Some("ReadWriteMany") => AccessMode::ManyWriters,
        Some("ReadWriteOncePod") if counts_writers => AccessMode::OneNodeOneWriter,
        _ if counts_writers => AccessMode::OneNodeManyWriters,
        _ => AccessMode::OneNode,
    };
    let is_block = volume.is_some_and(|it| it.volume_mode.as_deref() == Some("Block"));
    let mount = Mount {
        file_system: source.fs_type.clone().unwrap_or_default(),
        options: volume.and_then(|it| it.mount_options.clone()).unwrap_or_default(),
        group: group.filter(|_| driver.can(Ability::MountForGroup)).map(|it| it.to_string()).unwrap_or_default(),
    };
    VolumeCapability {
        block: is_block.then_some(()),
        mount: (!is_block).then_some(mount),
        access: Some(Enumerated { value: access as i32 }),
    }
}

/// By default, a volume that many nodes use or that names no file system is left as it is.
fn is_shared_by_kubelet(policy: &str, usage: &VolumeCapability) -> bool {
    let mut many = [AccessMode::ManyReaders, AccessMode::ManyWriters].into_iter();
    let on_many_nodes = many.any(|access| usage.access == Some(Enumerated { value: access as i32 }));
    usage.mount.as_ref().filter(|mount| mount.group.is_empty()).is_some_and(|mount| match policy {
        "File" => true,
        "None" => false,
        _ => !mount.file_system.is_empty() && !on_many_nodes,
    })
}

fn pod_attributes(inputs: &Inputs, is_inline: bool) -> impl Iterator<Item = (String, String)> + use<> {
    let desired = inputs.desired;
    let attributes = [
        ("pod.name", desired.object.key.name.to_string()),
        ("pod.namespace", desired.namespace().into()),
        ("pod.uid", desired.uid().into()),
        ("serviceAccount.name", desired.spec.service_account_name.clone().unwrap_or_default()),
        ("ephemeral", is_inline.to_string()),
    ];
    attributes.map(|(name, value)| (format!("csi.storage.k8s.io/{name}"), value)).into_iter()
}

async fn secrets(inputs: &mut Inputs<'_>, reference: &Option<SecretReference>) -> Result<Texts> {
    let Some(SecretReference { name: Some(name), namespace }) = reference else { return Ok(Texts::new()) };
    let secret = inputs.fetch(Key::of::<Secret>(namespace.as_deref().unwrap_or_default(), name), false).await?;
    let values = secret.iter().flat_map(|secret| entries(secret));
    Ok(values.map(|(name, value)| (name, String::from_utf8_lossy(&value).into())).collect())
}

fn texts(map: &Value) -> Texts {
    map.entries().map(|(name, value)| (name.into(), value.text().into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_policy_says_whose_files_the_kubelet_gives_to_the_group() {
        let cases = [
            ("", "ext4", "", AccessMode::OneNode, true),
            ("", "", "", AccessMode::OneNode, false),
            ("", "nfs", "", AccessMode::ManyWriters, false),
            ("File", "", "", AccessMode::ManyWriters, true),
            ("File", "ext4", "2000", AccessMode::OneNode, false),
            ("None", "ext4", "", AccessMode::OneNode, false),
        ];
        for (policy, file_system, group, access, expected) in cases {
            let mount = Mount { file_system: file_system.into(), group: group.into(), options: Vec::new() };
            let usage =
                VolumeCapability { block: None, mount: Some(mount), access: Some(Enumerated { value: access as i32 }) };
            assert_eq!(is_shared_by_kubelet(policy, &usage), expected, "{policy} {file_system} {group} {access:?}");
        }
    }
}
