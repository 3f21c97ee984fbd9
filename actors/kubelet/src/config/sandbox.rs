//! A pod's sandbox, as CRI describes it.

use std::collections::HashMap;

use super::{dns, security};
use crate::desired::{Role, Wanted};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::runtime::{cri, label};

const LONGEST_HOST_NAME: usize = 64;

pub fn sandbox(host: &Host, wanted: &Wanted, attempt: u32) -> Result<cri::PodSandboxConfig> {
    let (settings, spec, metadata) = (&host.settings, wanted.spec, &wanted.pod.metadata);
    if spec.host_users == Some(false) {
        return Err(Error::refused("user namespaces (hostUsers: false) are not supported"));
    }
    let hostname = match dns::host_names(settings, wanted) {
        _ if wanted.on_host_network() => String::new(),
        (_, Some(full)) if spec.set_hostname_as_fqdn == Some(true) => full,
        (short, _) => short,
    };
    if hostname.len() > LONGEST_HOST_NAME {
        return Err(Error::refused(format!("FQDN {hostname} is too long ({LONGEST_HOST_NAME} characters is the max)")));
    }
    let ports =
        wanted.with_role(&[Role::Sidecar, Role::App]).flat_map(|member| member.container.ports.iter().flatten());
    let ports = ports.filter_map(|port| {
        Some(cri::PortMapping {
            protocol: port.protocol.as_deref().and_then(cri::Protocol::from_str_name).unwrap_or_default().into(),
            container_port: port.container_port,
            host_port: port.host_port.filter(|port| *port > 0)?,
            host_ip: port.host_ip.clone().unwrap_or_default(),
        })
    });
    let sysctls = spec.security_context.iter().flat_map(|context| context.sysctls.iter().flatten());
    let (name, namespace) = (wanted.object.key.name.to_string(), wanted.namespace().into());
    Ok(cri::PodSandboxConfig {
        metadata: Some(cri::PodSandboxMetadata { name, namespace, uid: wanted.uid().into(), attempt }),
        hostname,
        log_directory: host.layout.logs(wanted.object).to_string_lossy().into(),
        dns_config: Some(dns::resolver(settings, wanted)),
        port_mappings: ports.collect(),
        labels: metadata.labels.clone().into_iter().flatten().chain(labels(wanted)).collect(),
        annotations: metadata.annotations.clone().into_iter().flatten().collect(),
        linux: Some(cri::LinuxPodSandboxConfig {
            cgroup_parent: format!("/{}", host.cgroups.path(&wanted.cgroup())),
            security_context: Some(security::of_sandbox(wanted)),
            sysctls: sysctls.map(|sysctl| (dotted(&sysctl.name), sysctl.value.clone())).collect(),
            ..Default::default()
        }),
        windows: None,
    })
}

pub fn labels(wanted: &Wanted) -> HashMap<String, String> {
    let labels = [
        (label::POD_UID, wanted.uid()),
        (label::POD_NAME, &wanted.object.key.name),
        (label::POD_NAMESPACE, wanted.namespace()),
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
