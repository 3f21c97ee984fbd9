//! A pod's sandbox, as CRI describes it.

use std::collections::HashMap;

use super::{dns, security};
use crate::desired::{ContainerRole, DesiredPod};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::runtime::{cri, label};

const MAX_HOST_NAME_LENGTH: usize = 64;

pub fn sandbox(host: &Host, desired: &DesiredPod, attempt: u32) -> Result<cri::PodSandboxConfig> {
    let settings = &host.settings;
    let spec = desired.spec;
    if spec.host_users == Some(false) {
        return Err(Error::refused("user namespaces (hostUsers: false) are not supported"));
    }
    if spec.resource_claims.as_ref().is_some_and(|claims| !claims.is_empty()) {
        return Err(Error::refused("dynamic resource allocation (resourceClaims) is not supported"));
    }
    let hostname = match dns::host_names(settings, desired) {
        _ if desired.on_host_network() => String::new(),
        (_, Some(full)) if spec.set_hostname_as_fqdn == Some(true) => full,
        (short, _) => short,
    };
    if hostname.len() > MAX_HOST_NAME_LENGTH {
        return Err(Error::refused(format!(
            "FQDN {hostname} is too long ({MAX_HOST_NAME_LENGTH} characters is the max)"
        )));
    }
    let ports = desired
        .with_role(&[ContainerRole::Sidecar, ContainerRole::App])
        .flat_map(|container_spec| container_spec.container.ports.iter().flatten());
    let ports = ports.filter_map(|port| {
        Some(cri::PortMapping {
            protocol: port.protocol.as_deref().and_then(cri::Protocol::from_str_name).unwrap_or_default().into(),
            container_port: port.container_port,
            host_port: port.host_port.filter(|port| *port > 0)?,
            host_ip: port.host_ip.clone().unwrap_or_default(),
        })
    });
    let sysctls = spec.security_context.iter().flat_map(|context| context.sysctls.iter().flatten());
    let name = desired.object.key.name.to_string();
    let namespace = desired.namespace().into();
    Ok(cri::PodSandboxConfig {
        metadata: Some(cri::PodSandboxMetadata { name, namespace, uid: desired.uid().into(), attempt }),
        hostname,
        log_directory: host.layout.logs(desired.object).to_string_lossy().into(),
        dns_config: Some(dns::resolver(settings, desired)),
        port_mappings: ports.collect(),
        labels: desired
            .object
            .meta
            .labels
            .iter()
            .map(|(name, value)| (name.into(), value.into()))
            .chain(labels(desired))
            .collect(),
        annotations: desired.pod.annotations.as_deref().cloned().into_iter().flatten().collect(),
        linux: Some(cri::LinuxPodSandboxConfig {
            cgroup_parent: format!("/{}", host.cgroups.path(&desired.cgroup())),
            security_context: Some(security::of_sandbox(desired)),
            sysctls: sysctls.map(|sysctl| (dotted(&sysctl.name), sysctl.value.clone())).collect(),
            ..Default::default()
        }),
        windows: None,
    })
}

pub fn labels(desired: &DesiredPod) -> HashMap<String, String> {
    let labels = [
        (label::POD_UID, desired.uid()),
        (label::POD_NAME, &desired.object.key.name),
        (label::POD_NAMESPACE, desired.namespace()),
        (label::OURS, "true"),
    ];
    labels.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

/// A sysctl may be written with slashes, and then its dots are part of a name such as `eth0.100`.
pub fn dotted(name: &str) -> String {
    if name.matches(['.', '/']).next() != Some("/") {
        return name.into();
    }
    name.split('/').map(|part| part.replace('.', "/")).collect::<Vec<_>>().join(".")
}
