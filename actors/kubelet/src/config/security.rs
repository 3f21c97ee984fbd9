//! Security contexts. A container's own settings win over its pod's.

use std::path::Path;

use cri::NamespaceMode;
use cri::security_profile::ProfileType;
use k8s_openapi::api::core::v1::{Container, PodSpec, SELinuxOptions};

use crate::desired::DesiredPod;
use crate::error::{Error, Result};
use crate::runtime::cri;

const MASKED_PATHS: [&str; 12] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
const READ_ONLY_PATHS: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

pub fn of_sandbox(desired: &DesiredPod) -> cri::LinuxSandboxSecurityContext {
    let pod = desired.spec.security_context.clone().unwrap_or_default();
    let mut contexts =
        desired.containers.iter().filter_map(|container_spec| container_spec.container.security_context.as_ref());
    cri::LinuxSandboxSecurityContext {
        namespace_options: Some(namespaces(desired.spec, None)),
        selinux_options: pod.se_linux_options.map(selinux),
        run_as_user: pod.run_as_user.map(number),
        run_as_group: pod.run_as_user.and(pod.run_as_group).map(number),
        readonly_rootfs: true,
        privileged: contexts.any(|context| context.privileged == Some(true)),
        // The sandbox's program makes two system calls, and compiling a filter for it would slow every start.
        seccomp: Some(profile("Unconfined", String::new())),
        ..Default::default()
    }
}

/// `target` is the container whose processes an ephemeral one is to see. `profiles` is where seccomp's files are.
pub fn of_container(
    spec: &PodSpec,
    container: &Container,
    image: &cri::Image,
    target: Option<&str>,
    profiles: &Path,
) -> Result<cri::LinuxContainerSecurityContext> {
    let pod = spec.security_context.clone().unwrap_or_default();
    let own = container.security_context.clone().unwrap_or_default();
    let (user, username) = match own.run_as_user.or(pod.run_as_user).or(image.uid.map(|uid| uid.value)) {
        None if !image.username.is_empty() => (None, image.username.clone()),
        user => (user.or(Some(0)), String::new()),
    };
    if own.run_as_non_root.or(pod.run_as_non_root) == Some(true) && user.is_none_or(|user| user == 0) {
        let why = match (user, own.run_as_user.or(pod.run_as_user)) {
            (None, _) => format!(
                "container has runAsNonRoot and image has non-numeric user ({username}), cannot verify user is non-root"
            ),
            (_, Some(_)) => "container's runAsUser breaks non-root policy".into(),
            (_, None) => "container has runAsNonRoot and image will run as root".into(),
        };
        return Err(Error::refused(format!("{why} (container: {})", container.name)));
    }
    let group = own.run_as_group.or(pod.run_as_group);
    // Root is the runtime's default. If it is named, the runtime mounts the image once more to look up its group.
    let is_default = group.is_none() && own.run_as_user.or(pod.run_as_user).is_none() && image.uid.is_none();
    let seccomp = own.seccomp_profile.or(pod.seccomp_profile).map(|it| {
        profile(
            &it.type_,
            it.localhost_profile.map(|file| profiles.join(file).to_string_lossy().into()).unwrap_or_default(),
        )
    });
    let apparmor = own.app_armor_profile.or(pod.app_armor_profile);
    let capabilities = own.capabilities.unwrap_or_default();
    let hidden = |paths: &[&str]| match own.proc_mount.as_deref() {
        Some("Unmasked") => Vec::new(),
        _ => paths.iter().map(|path| path.to_string()).collect(),
    };
    let groups_policy =
        pod.supplemental_groups_policy.as_deref().and_then(cri::SupplementalGroupsPolicy::from_str_name);
    Ok(cri::LinuxContainerSecurityContext {
        capabilities: Some(cri::Capability {
            add_capabilities: capabilities.add.unwrap_or_default(),
            drop_capabilities: capabilities.drop.unwrap_or_default(),
            add_ambient_capabilities: Vec::new(),
        }),
        privileged: own.privileged == Some(true),
        namespace_options: Some(namespaces(spec, target)),
        selinux_options: own.se_linux_options.or(pod.se_linux_options).map(selinux),
        run_as_user: user.filter(|_| !is_default).map(number),
        run_as_username: username,
        run_as_group: group.map(number),
        readonly_rootfs: own.read_only_root_filesystem == Some(true),
        supplemental_groups: pod.fs_group.into_iter().chain(pod.supplemental_groups.into_iter().flatten()).collect(),
        supplemental_groups_policy: groups_policy.unwrap_or_default().into(),
        no_new_privs: own.allow_privilege_escalation == Some(false),
        masked_paths: hidden(&MASKED_PATHS),
        readonly_paths: hidden(&READ_ONLY_PATHS),
        seccomp: seccomp.or_else(|| Some(profile("Unconfined", String::new()))),
        apparmor: apparmor.map(|it| profile(&it.type_, it.localhost_profile.unwrap_or_default())),
        ..Default::default()
    })
}

fn namespaces(spec: &PodSpec, target: Option<&str>) -> cri::NamespaceOption {
    let of_host_or_pod = |host: Option<bool>| if host == Some(true) { NamespaceMode::Node } else { NamespaceMode::Pod };
    let pid = match target {
        _ if spec.host_pid == Some(true) || spec.share_process_namespace == Some(true) => of_host_or_pod(spec.host_pid),
        Some(_) => NamespaceMode::Target,
        None => NamespaceMode::Container,
    };
    cri::NamespaceOption {
        network: of_host_or_pod(spec.host_network).into(),
        ipc: of_host_or_pod(spec.host_ipc).into(),
        pid: pid.into(),
        target_id: target.filter(|_| pid == NamespaceMode::Target).unwrap_or_default().into(),
        userns_options: None,
    }
}

fn profile(kind: &str, localhost_ref: String) -> cri::SecurityProfile {
    cri::SecurityProfile { profile_type: ProfileType::from_str_name(kind).unwrap_or_default().into(), localhost_ref }
}

fn selinux(options: SELinuxOptions) -> cri::SeLinuxOption {
    let SELinuxOptions { user, role, type_, level } = options;
    let [user, role, r#type, level] = [user, role, type_, level].map(Option::unwrap_or_default);
    cri::SeLinuxOption { user, role, r#type, level }
}

fn number(value: i64) -> cri::Int64Value {
    cri::Int64Value { value }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn run_as_non_root_needs_a_number_that_is_not_zero() {
        let cases = [
            (None, None, "", Err("will run as root")),
            (None, None, "nobody", Err("non-numeric user")),
            (Some(0), Some(7), "", Err("breaks non-root policy")),
            (None, Some(7), "", Ok(7)),
            (Some(9), None, "root", Ok(9)),
        ];
        for (user, image_user, username, expected) in cases {
            let spec = json!({"securityContext": {"runAsNonRoot": true, "runAsUser": user}});
            let image = cri::Image { uid: image_user.map(number), username: username.into(), ..Default::default() };
            let spec = serde_json::from_value(spec).unwrap();
            match of_container(&spec, &Container::default(), &image, None, Path::new("/")) {
                Ok(context) => assert_eq!(Ok(context.run_as_user.unwrap().value), expected),
                Err(error) => assert!(error.to_string().contains(expected.unwrap_err()), "{error}"),
            }
        }
    }
}
