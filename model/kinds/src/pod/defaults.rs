//! What a pod spec gets when its author says nothing, and what it loses because a feature is off.

use serde_json::{Value, json};
use troupe_model::Json;

use super::{CONTAINER_LISTS, is_sidecar};
use crate::edit::{discard, each, fill, fill_zero, round_resources};

const FILE_MODE: i64 = 0o644;

pub fn default_spec(spec: &mut Value) {
    spec.set_default("dnsPolicy", "ClusterFirst");
    spec.set_default("restartPolicy", "Always");
    spec.set_default("schedulerName", "default-scheduler");
    spec.set_default("securityContext", json!({}));
    spec.set_default("terminationGracePeriodSeconds", 30);
    // `serviceAccount` is the old name of `serviceAccountName`, and always agrees with it.
    if spec["serviceAccount"] != spec["serviceAccountName"] {
        spec.set_default("serviceAccountName", spec["serviceAccount"].clone());
        spec.set("serviceAccount", spec["serviceAccountName"].clone());
    }
    for list in CONTAINER_LISTS {
        each(spec, list, default_container);
    }
    each(spec, "volumes", default_volume);
    for path in ["overhead", "resources.limits", "resources.requests"] {
        round_resources(spec, path);
    }
}

fn default_container(container: &mut Value) {
    if container["imagePullPolicy"].is_null() {
        let policy = if follows_latest(container["image"].text()) { "Always" } else { "IfNotPresent" };
        container.set("imagePullPolicy", policy);
    }
    container.set_default("terminationMessagePath", "/dev/termination-log");
    container.set_default("terminationMessagePolicy", "File");
    fill(container, "ports.protocol", "TCP");
    fill(container, "env.valueFrom.fieldRef.apiVersion", "v1");
    round_resources(container, "resources.limits");
    round_resources(container, "resources.requests");
    for probe in ["livenessProbe", "readinessProbe", "startupProbe"] {
        each(container, probe, |probe| {
            probe.set_default("timeoutSeconds", 1);
            probe.set_default("periodSeconds", 10);
            probe.set_default("successThreshold", 1);
            probe.set_default("failureThreshold", 3);
            fill(probe, "grpc.service", "");
            default_handler(probe);
        });
    }
    each(container, "lifecycle.postStart", default_handler);
    each(container, "lifecycle.preStop", default_handler);
}

fn default_handler(handler: &mut Value) {
    fill(handler, "httpGet.path", "/");
    fill(handler, "httpGet.scheme", "HTTP");
}

/// Whether a well-formed reference has the tag `latest`, or has neither tag nor digest.
fn follows_latest(image: &str) -> bool {
    let (named, digest) = image.split_once('@').map_or((image, None), |(named, digest)| (named, Some(digest)));
    let (repository, tag) = match named.rsplit_once(':') {
        Some((repository, tag)) if !tag.contains('/') => (repository, Some(tag)),
        _ => (named, None),
    };
    let latest = tag.map_or(digest.is_none(), |tag| tag == "latest");
    latest && is_repository(repository) && digest.is_none_or(is_digest)
}

fn is_repository(text: &str) -> bool {
    let is_host = |host: &str| host.chars().all(|letter| letter.is_ascii_alphanumeric() || "-.:[]".contains(letter));
    let path =
        text.split_once('/').filter(|(host, _)| !host.is_empty() && is_host(host)).map_or(text, |(_, path)| path);
    let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    let is_separator = |run: &str| matches!(run, "." | "_" | "__") || run.bytes().all(|byte| byte == b'-');
    let is_part =
        |part: &str| part.starts_with(is_plain) && part.ends_with(is_plain) && part.split(is_plain).all(is_separator);
    path.len() <= 255 && path.split('/').all(is_part) && !is_hex(text, 64)
}

fn is_digest(text: &str) -> bool {
    matches!(text.split_once(':'), Some((name, hex))
        if [("sha256", 64), ("sha384", 96), ("sha512", 128)].iter().any(|(known, length)| name == *known && is_hex(hex, *length)))
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

fn default_volume(volume: &mut Value) {
    if volume.entries().all(|(name, _)| name == "name") {
        volume.set("emptyDir", json!({}));
    }
    for source in ["configMap", "downwardAPI", "projected", "secret"] {
        each(volume, source, |source| source.set_default("defaultMode", FILE_MODE));
    }
    fill(volume, "downwardAPI.items.fieldRef.apiVersion", "v1");
    fill(volume, "projected.sources.downwardAPI.items.fieldRef.apiVersion", "v1");
    fill(volume, "projected.sources.serviceAccountToken.expirationSeconds", 3600);
    each(volume, "ephemeral.volumeClaimTemplate.spec", crate::kinds::pvc::default_spec);
    default_volume_source(volume);
}

/// The defaults of the sources that a pod's volume and a PersistentVolume both have.
pub fn default_volume_source(volume: &mut Value) {
    const TEXTS: [(&str, &str); 10] = [
        ("azureDisk.cachingMode", "ReadWrite"),
        ("azureDisk.fsType", "ext4"),
        ("azureDisk.kind", "Shared"),
        ("hostPath.type", ""),
        ("iscsi.iscsiInterface", "default"),
        ("rbd.keyring", "/etc/ceph/keyring"),
        ("rbd.pool", "rbd"),
        ("rbd.user", "admin"),
        ("scaleIO.fsType", "xfs"),
        ("scaleIO.storageMode", "ThinProvisioned"),
    ];
    for (path, default) in TEXTS {
        fill(volume, path, default);
    }
    fill_zero(volume, "azureDisk.readOnly", false);
}

pub fn drop_disabled(spec: &mut Value) {
    discard(spec, "containers.restartPolicy");
    each(spec, "initContainers", |container| {
        if !is_sidecar(container) {
            container.remove("restartPolicy");
        }
    });
    drop_image_volumes(spec);
    for list in CONTAINER_LISTS {
        each(spec, list, |container| {
            for path in ["restartPolicyRules", "env.valueFrom.fileKeyRef"] {
                discard(container, path);
            }
            if container["lifecycle"].get("stopSignal").is_some() {
                discard(container, "lifecycle.stopSignal");
                if container["lifecycle"] == json!({}) {
                    container.remove("lifecycle");
                }
            }
        });
    }
    spec.remove("hostnameOverride");
    each(spec, "volumes", |volume| {
        for path in ["projected.sources.clusterTrustBundle", "projected.sources.podCertificate"] {
            discard(volume, path);
        }
    });
}

fn drop_image_volumes(spec: &mut Value) {
    let Some(volumes) = spec.get_mut("volumes").and_then(Value::as_array_mut) else { return };
    let dropped: Vec<Value> = volumes.extract_if(.., |volume| !volume["image"].is_null()).collect();
    for list in CONTAINER_LISTS.into_iter().filter(|_| !dropped.is_empty()) {
        each(spec, list, |container| {
            if let Some(mounts) = container.get_mut("volumeMounts").and_then(Value::as_array_mut) {
                mounts.retain(|mount| dropped.iter().all(|volume| volume["name"] != mount["name"]));
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_image_that_can_move_is_always_pulled() {
        let digest = format!("@sha256:{}", "0".repeat(64));
        for image in ["nginx", "nginx:latest", "Host.test:5000/a/b__c", &format!("a:latest{digest}")] {
            assert!(follows_latest(image), "{image}");
        }
        for image in ["", "nginx:1", "NGINX", "<image>", "a/B", "a..b", "a:latest@sha256:0", &format!("a{digest}")] {
            assert!(!follows_latest(image), "{image}");
        }
    }
}
