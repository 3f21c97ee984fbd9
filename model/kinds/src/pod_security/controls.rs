//! The controls of the baseline and restricted levels, worded as users and their scripts know them.

use std::collections::BTreeSet;
use std::fmt::Display;

use serde_json::Value;
use troupe_model::Json;

use super::{Level, Policy, PolicyVersion, Violation};
use crate::edit::get;
use crate::pod::{APP_ARMOR_PREFIX, POD_SECCOMP, SECCOMP_PREFIX, containers};

#[rustfmt::skip]
const DEFAULT_CAPABILITIES: &[&str] = &[
    "AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE", "SETFCAP",
    "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT",
];
const CONFINED: [&str; 2] = ["RuntimeDefault", "Localhost"];
const SAFE_VOLUMES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];
/// Each with the minor version since which it is allowed.
const SAFE_SYSCTLS: [(&str, u32); 12] = [
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_wmem", 32),
];
const SAFE_SELINUX_TYPES: [(&str, u32); 5] =
    [("", 0), ("container_t", 0), ("container_init_t", 0), ("container_kvm_t", 0), ("container_engine_t", 31)];

type Control = fn(&CheckedPod) -> Option<Violation>;

/// In the order that they are reported: each with its level, and the minor version that it came in.
const CONTROLS: [(Level, u32, Control); 18] = [
    (Level::Baseline, 0, app_armor),
    (Level::Baseline, 0, added_capabilities),
    (Level::Baseline, 0, host_namespaces),
    (Level::Baseline, 0, host_paths),
    (Level::Baseline, 0, host_ports),
    (Level::Baseline, 34, probe_hosts),
    (Level::Baseline, 0, privileged),
    (Level::Baseline, 0, proc_mount),
    (Level::Baseline, 0, se_linux),
    (Level::Baseline, 0, unconfined),
    (Level::Baseline, 0, sysctls),
    (Level::Baseline, 0, host_process),
    (Level::Restricted, 8, escalation),
    (Level::Restricted, 22, kept_capabilities),
    (Level::Restricted, 0, volume_types),
    (Level::Restricted, 0, non_root),
    (Level::Restricted, 23, root_user),
    (Level::Restricted, 19, seccomp),
];

pub fn failed(policy: Policy, metadata: &Value, spec: &Value) -> Vec<Violation> {
    let pod = CheckedPod { policy, annotations: &metadata["annotations"], spec };
    let applicable = CONTROLS.iter().filter(|(level, since, _)| *level <= policy.level && pod.since(*since));
    applicable.filter_map(|(_, _, control)| control(&pod)).collect()
}

struct CheckedPod<'a> {
    policy: Policy,
    annotations: &'a Value,
    spec: &'a Value,
}

impl CheckedPod<'_> {
    fn since(&self, minor: u32) -> bool {
        self.policy.version >= PolicyVersion::Minor(minor)
    }

    /// Whether a restricted control that came in `minor` takes the place of its baseline form.
    fn is_restricted_since(&self, minor: u32) -> bool {
        self.policy.level == Level::Restricted && self.since(minor)
    }

    fn is_exempt_as_windows(&self) -> bool {
        self.since(25) && self.spec["os"]["name"] == "windows"
    }

    /// `container "a"` or `containers "a", "b"`, for those that are `bad`.
    fn containers(&self, mut bad: impl FnMut(&Value) -> bool) -> Option<String> {
        listed(
            "container",
            containers(self.spec).filter(|container| bad(container)).map(|container| container["name"].text()),
        )
    }

    /// The containers whose security context has a `bad` value at `path`.
    fn containers_with(&self, path: &str, mut bad: impl FnMut(&Value) -> bool) -> Option<String> {
        self.containers(|container| bad(get(&container["securityContext"], path)))
    }

    /// The pod itself and the containers that do.
    fn setters(&self, path: &str, mut bad: impl FnMut(&Value) -> bool) -> Option<String> {
        let pod = bad(get(&self.spec["securityContext"], path)).then(|| "pod".into());
        joined([pod, self.containers_with(path, bad)], " and ")
    }

    /// The containers that leave `path` unset, if the pod gives them no value that is `good`.
    fn lacking(&self, path: &str, good: impl Fn(&Value) -> bool) -> Option<String> {
        self.containers_with(path, Value::is_null).filter(|_| !good(get(&self.spec["securityContext"], path)))
    }
}

fn violation(reason: &'static str, detail: impl Display) -> Option<Violation> {
    Some(Violation { reason, detail: detail.to_string() })
}

fn quoted<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| format!("\"{}\"", item.as_ref())).collect::<Vec<_>>().join(", ")
}

fn plural(count: usize) -> &'static str {
    if count == 1 { "" } else { "s" }
}

fn listed<T: AsRef<str>>(noun: &str, names: impl IntoIterator<Item = T>) -> Option<String> {
    let names: Vec<T> = names.into_iter().collect();
    (!names.is_empty()).then(|| format!("{noun}{} {}", plural(names.len()), quoted(&names)))
}

/// `container "a" uses`, or `containers "a", "b" use`.
fn using(subject: &str) -> String {
    format!("{subject} use{}", if subject.contains("\", \"") { "" } else { "s" })
}

fn joined(parts: impl IntoIterator<Item = Option<String>>, between: &str) -> Option<String> {
    parts.into_iter().flatten().reduce(|all, part| all + between + &part)
}

/// Adds the `found` texts to `all`, and tells whether there were any.
fn gather<T: Into<String>>(all: &mut BTreeSet<String>, found: impl IntoIterator<Item = T>) -> bool {
    found.into_iter().fold(false, |_, text| {
        all.insert(text.into());
        true
    })
}

fn unconfined_type(value: &Value) -> Option<&str> {
    value.as_str().filter(|sort| !CONFINED.contains(sort))
}

fn app_armor(pod: &CheckedPod) -> Option<Violation> {
    let mut types = BTreeSet::new();
    let setters = pod.setters("appArmorProfile.type", |sort| gather(&mut types, unconfined_type(sort)));
    let is_confined = |profile: &str| matches!(profile, "" | "runtime/default") || profile.starts_with("localhost/");
    let annotations = pod
        .annotations
        .entries()
        .filter(|(key, profile)| key.starts_with(APP_ARMOR_PREFIX) && !is_confined(profile.text()));
    let annotations: Vec<String> = annotations.map(|(key, profile)| format!("{key}={profile}")).collect();
    let setters = joined(
        [setters, (!annotations.is_empty()).then(|| format!("annotation{}", plural(annotations.len())))],
        " and ",
    )?;
    let reason =
        if types.len() + annotations.len() == 1 { "forbidden AppArmor profile" } else { "forbidden AppArmor profiles" };
    violation(
        reason,
        format_args!("{setters} must not set AppArmor profile type to {}", quoted(types.iter().chain(&annotations))),
    )
}

fn capabilities_beyond(pod: &CheckedPod, allowed: &[&str]) -> Option<String> {
    let mut added = BTreeSet::new();
    let who = pod.containers_with("capabilities.add", |list| {
        gather(&mut added, list.texts().filter(|name| !allowed.contains(name)))
    })?;
    Some(format!("{who} must not include {} in securityContext.capabilities.add", quoted(added)))
}

fn added_capabilities(pod: &CheckedPod) -> Option<Violation> {
    violation(
        "non-default capabilities",
        capabilities_beyond(pod, DEFAULT_CAPABILITIES).filter(|_| !pod.is_restricted_since(22))?,
    )
}

fn kept_capabilities(pod: &CheckedPod) -> Option<Violation> {
    let keeping = pod.containers_with("capabilities.drop", |list| !list.texts().any(|name| name == "ALL"));
    let keeping = keeping.map(|who| format!(r#"{who} must set securityContext.capabilities.drop=["ALL"]"#));
    let detail = joined([keeping, capabilities_beyond(pod, &["NET_BIND_SERVICE"])], "; ");
    violation("unrestricted capabilities", detail.filter(|_| !pod.is_exempt_as_windows())?)
}

fn host_namespaces(pod: &CheckedPod) -> Option<Violation> {
    let shared =
        ["hostNetwork", "hostPID", "hostIPC"].map(|name| pod.spec[name].flag().then(|| format!("{name}=true")));
    violation("host namespaces", joined(shared, ", ")?)
}

fn host_paths(pod: &CheckedPod) -> Option<Violation> {
    let volumes = pod.spec["volumes"]
        .items()
        .iter()
        .filter(|volume| !volume["hostPath"].is_null() && !pod.is_restricted_since(0));
    violation("hostPath volumes", listed("volume", volumes.map(|volume| volume["name"].text()))?)
}

fn volume_types(pod: &CheckedPod) -> Option<Violation> {
    let mut types = BTreeSet::new();
    let volumes = pod.spec["volumes"].items().iter().filter(|volume| {
        gather(
            &mut types,
            volume.entries().map(|(name, _)| name).filter(|name| *name != "name" && !SAFE_VOLUMES.contains(name)),
        )
    });
    let who = listed("volume", volumes.map(|volume| volume["name"].text()))?;
    violation("restricted volume types", format_args!("{} {}", using(&who), listed("restricted volume type", types)?))
}

fn host_ports(pod: &CheckedPod) -> Option<Violation> {
    let mut ports = BTreeSet::new();
    let who = pod.containers(|container| {
        gather(
            &mut ports,
            container["ports"].items().iter().filter_map(|port| port.get("hostPort")).map(Value::to_string),
        )
    })?;
    violation(
        "hostPort",
        format_args!("{} hostPort{} {}", using(&who), plural(ports.len()), Vec::from_iter(ports.clone()).join(", ")),
    )
}

fn probe_hosts(pod: &CheckedPod) -> Option<Violation> {
    let mut hosts = BTreeSet::new();
    let who = pod.containers(|container| {
        let handlers = ["livenessProbe", "readinessProbe", "startupProbe", "lifecycle.postStart", "lifecycle.preStop"];
        let actions =
            handlers.iter().flat_map(|path| ["httpGet", "tcpSocket"].map(|action| &get(container, path)[action]));
        gather(&mut hosts, actions.filter_map(|action| action["host"].as_str()))
    })?;
    violation("probe or lifecycle host", format_args!("{} {}", using(&who), listed("probe or lifecycle host", hosts)?))
}

fn privileged(pod: &CheckedPod) -> Option<Violation> {
    violation(
        "privileged",
        pod.containers_with("privileged", Json::flag)? + " must not set securityContext.privileged=true",
    )
}

fn proc_mount(pod: &CheckedPod) -> Option<Violation> {
    let mut types = BTreeSet::new();
    let who = pod
        .containers_with("procMount", |mount| gather(&mut types, mount.as_str().filter(|mount| *mount != "Default")))?;
    violation("procMount", format_args!("{who} must not set securityContext.procMount to {}", quoted(types)))
}

fn se_linux(pod: &CheckedPod) -> Option<Violation> {
    let mut types = BTreeSet::new();
    let mut others = BTreeSet::new();
    let who = pod.setters("seLinuxOptions", |options| {
        let is_safe = |sort: &&str| SAFE_SELINUX_TYPES.iter().any(|(safe, since)| safe == sort && pod.since(*since));
        let bad_type = gather(&mut types, options["type"].as_str().filter(|sort| !is_safe(sort)));
        gather(&mut others, ["user", "role"].into_iter().filter(|name| !options[name].is_null())) || bad_type
    })?;
    let others = others.iter().rev().map(|name| Some(format!("{name} may not be set")));
    let what = joined([listed("type", types)].into_iter().chain(others), "; ")?;
    violation("seLinuxOptions", format_args!("{who} set forbidden securityContext.seLinuxOptions: {what}"))
}

fn unconfined_profiles(pod: &CheckedPod) -> Option<String> {
    let mut types = BTreeSet::new();
    let who = pod.setters("seccompProfile.type", |sort| gather(&mut types, unconfined_type(sort)))?;
    Some(format!("{who} must not set securityContext.seccompProfile.type to {}", quoted(types)))
}

fn unconfined(pod: &CheckedPod) -> Option<Violation> {
    if pod.since(19) {
        return violation("seccompProfile", unconfined_profiles(pod).filter(|_| !pod.is_restricted_since(19))?);
    }
    let annotations = pod
        .annotations
        .entries()
        .filter(|(key, profile)| (*key == POD_SECCOMP || key.starts_with(SECCOMP_PREFIX)) && *profile == "unconfined");
    let annotations: Vec<_> = annotations.map(|(key, profile)| Some(format!("{key}={profile}"))).collect();
    violation(
        "seccompProfile",
        format_args!("forbidden annotation{} {}", plural(annotations.len()), joined(annotations.clone(), ", ")?),
    )
}

fn seccomp(pod: &CheckedPod) -> Option<Violation> {
    let lacking = || {
        let who = pod.lacking("seccompProfile.type", |sort| CONFINED.contains(&sort.text()))?;
        Some(format!(r#"pod or {who} must set securityContext.seccompProfile.type to "RuntimeDefault" or "Localhost""#))
    };
    violation("seccompProfile", unconfined_profiles(pod).or_else(lacking).filter(|_| !pod.is_exempt_as_windows())?)
}

fn sysctls(pod: &CheckedPod) -> Option<Violation> {
    let names = pod.spec["securityContext"]["sysctls"].items().iter().map(|sysctl| sysctl["name"].text());
    let is_safe = |name: &str| SAFE_SYSCTLS.iter().any(|(safe, since)| *safe == name && pod.since(*since));
    violation("forbidden sysctls", joined(names.map(|name| (!is_safe(name)).then(|| name.into())), ", ")?)
}

fn host_process(pod: &CheckedPod) -> Option<Violation> {
    let who = pod.setters("windowsOptions.hostProcess", Json::flag)?;
    violation("hostProcess", who + " must not set securityContext.windowsOptions.hostProcess=true")
}

fn escalation(pod: &CheckedPod) -> Option<Violation> {
    let who = pod
        .containers_with("allowPrivilegeEscalation", |allowed| *allowed != false)
        .filter(|_| !pod.is_exempt_as_windows())?;
    violation("allowPrivilegeEscalation != false", who + " must set securityContext.allowPrivilegeEscalation=false")
}

fn non_root(pod: &CheckedPod) -> Option<Violation> {
    let refusing = pod
        .setters("runAsNonRoot", |flag| *flag == false)
        .map(|who| who + " must not set securityContext.runAsNonRoot=false");
    let lacking = || {
        Some(format!("pod or {} must set securityContext.runAsNonRoot=true", pod.lacking("runAsNonRoot", Json::flag)?))
    };
    violation("runAsNonRoot != true", refusing.or_else(lacking)?)
}

fn root_user(pod: &CheckedPod) -> Option<Violation> {
    violation("runAsUser=0", pod.setters("runAsUser", |user| *user == 0)? + " must not set runAsUser=0")
}
