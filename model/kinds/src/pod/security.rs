//! Security contexts, the host's namespaces, and what each operating system can do.

use std::collections::BTreeSet;

use serde_json::Value;
use troupe_model::Json;
use troupe_model::names::dns_subdomain;

use super::{containers, each_container};
use crate::check::Field;
use crate::check::formats::descending_path;

const SYSCTL_PATTERN: &str = r"([a-z0-9]([-_a-z0-9]*[a-z0-9])?[\./])*[a-z0-9]([-_a-z0-9]*[a-z0-9])?";
const LINUX_ONLY: [&str; 5] = ["appArmorProfile", "runAsGroup", "runAsUser", "seLinuxOptions", "seccompProfile"];
const LINUX_ONLY_IN_POD: [&str; 6] = [
    "fsGroup",
    "fsGroupChangePolicy",
    "seLinuxChangePolicy",
    "supplementalGroups",
    "supplementalGroupsPolicy",
    "sysctls",
];
const LINUX_ONLY_IN_CONTAINER: [&str; 5] =
    ["allowPrivilegeEscalation", "capabilities", "privileged", "procMount", "readOnlyRootFilesystem"];

pub fn validate_pod(spec: Field) {
    let context = spec.at("securityContext");
    shared(context);
    context.optional("fsGroup").then(identifier);
    context.at("supplementalGroups").each(identifier);
    let shares_twice = spec["shareProcessNamespace"].flag() && spec["hostPID"].flag();
    context
        .at("shareProcessNamespace")
        .holding(&Value::Bool(true))
        .invalid_if(shares_twice, "ShareProcessNamespace and HostPID cannot both be enabled");
    sysctls(context.at("sysctls"), spec.value);
    context.optional("fsGroupChangePolicy").one_of(&["Always", "OnRootMismatch"]);
    context.optional("supplementalGroupsPolicy").one_of(&["Merge", "Strict"]);
    context.optional("seLinuxChangePolicy").one_of(&["MountOption", "Recursive"]);
    host_process(spec);
    if spec["hostUsers"] == false {
        for (name, shown) in [("hostNetwork", "hostNetwork"), ("hostPID", "HostPID"), ("hostIPC", "HostIPC")] {
            spec.at(shown).forbidden_if(spec[name].flag(), "when `hostUsers` is false");
        }
        each_container(spec, |container| container.filled("volumeDevices").forbidden("when `hostUsers` is false"));
    }
    spec.optional("os").then(|_| operating_system(spec));
}

pub fn validate_container(context: Field, spec: &Value) {
    shared(context);
    let mount = context.optional("procMount").one_of(&["Default", "Unmasked"]);
    mount.invalid_if(
        mount.text() == "Unmasked" && spec["hostUsers"] != false,
        "`hostUsers` must be false to use `Unmasked`",
    );
    if context["allowPrivilegeEscalation"] == false {
        let detail = "cannot set `allowPrivilegeEscalation` to false and `privileged` to true";
        context.invalid_if(context["privileged"].flag(), detail);
        let is_admin = context["capabilities.add"].texts().any(|capability| capability == "CAP_SYS_ADMIN");
        context.invalid_if(
            is_admin,
            "cannot set `allowPrivilegeEscalation` to false and `capabilities.Add` CAP_SYS_ADMIN",
        );
    }
}

/// The fields that a pod's context and a container's both have.
fn shared(context: Field) {
    context.optional("runAsUser").then(identifier);
    context.optional("runAsGroup").then(identifier);
    context.optional("seccompProfile").then(seccomp);
    context.optional("appArmorProfile").then(app_armor);
    context.optional("windowsOptions").then(windows_options);
}

fn identifier(id: Field) {
    id.between(0, i32::MAX.into());
}

fn seccomp(profile: Field) {
    let file = profile.at("localhostProfile");
    let kind = profile.at("type");
    kind.or_missing("type is required when seccompProfile is set").one_of(&[
        "Localhost",
        "RuntimeDefault",
        "Unconfined",
    ]);
    if kind.text() == "Localhost" {
        file.missing_if(!file.is_set(), "must be set when seccomp type is Localhost").is(descending_path);
    } else {
        file.if_set().invalid("can only be set when seccomp type is Localhost");
    }
}

fn app_armor(profile: Field) {
    let kind = profile.at("type");
    let name = profile.at("localhostProfile");
    kind.or_missing("type is required when appArmorProfile is set").one_of(&[
        "Localhost",
        "RuntimeDefault",
        "Unconfined",
    ]);
    match kind.text() {
        "Localhost" => {
            let name = name.or_missing("must be set when AppArmor type is Localhost");
            name.invalid_if(name.text().trim() != name.text(), "must not be padded with whitespace").most_bytes(4095);
        }
        "RuntimeDefault" | "Unconfined" => name.if_set().invalid("can only be set when AppArmor type is Localhost"),
        _ => {}
    }
}

fn windows_options(options: Field) {
    options.optional("gmsaCredentialSpecName").is(dns_subdomain);
    let credentials = options.optional("gmsaCredentialSpec");
    credentials
        .invalid_if(credentials.is_zero(), "gmsaCredentialSpec cannot be an empty string")
        .invalid_if(credentials.size() > 64 << 10, "gmsaCredentialSpec size must be under 64 KiB");
    let name = options.optional("runAsUserName");
    let (domain, user) = name.text().split_once('\\').unwrap_or(("", name.text()));
    let is_domain = domain.len() <= 15
        && !domain.starts_with('.')
        && !domain.contains(['\\', '/', ':', '*', '?', '"', '<', '>', '|'])
        || dns_subdomain(&domain.to_lowercase()).is_ok();
    name.invalid_if(name.is_zero(), "runAsUserName cannot be an empty string")
        .invalid_if(name.text().contains(char::is_control), "runAsUserName cannot contain control characters")
        .invalid_if(user.contains('\\'), "runAsUserName cannot contain more than one backslash")
        .invalid_if(domain.len() >= 256, "runAsUserName's Domain length must be under 256 characters")
        .invalid_if(!is_domain, "runAsUserName's Domain doesn't match the NetBios nor the DNS format")
        .invalid_if(user.is_empty(), "runAsUserName's User cannot be empty")
        .invalid_if(user.len() > 104, "runAsUserName's User length must not be longer than 104 characters")
        .invalid_if(
            user.trim_matches(['.', ' ']).is_empty(),
            "runAsUserName's User cannot contain only periods or spaces",
        )
        .invalid_if(
            user.contains(|letter| r#""/\:;|=,+*?<>@[]"#.contains(letter)),
            r#"runAsUserName's User cannot contain the following characters: "/\:;|=,+*?<>@[]"#,
        );
}

fn sysctls(sysctls: Field, spec: &Value) {
    let mut seen = BTreeSet::new();
    sysctls.each(|sysctl| {
        let name = sysctl.required("name");
        let dotted = name.text().replace('/', ".");
        let detail = format_args!("must have at most 253 characters and match regex ^{SYSCTL_PATTERN}$");
        name.invalid_if(dns_subdomain(&dotted.replace('_', "-")).is_err(), detail).unique(&mut seen);
        let is_ipc = dotted == "kernel.sem"
            || ["kernel.shm", "kernel.msg", "fs.mqueue."].iter().any(|start| dotted.starts_with(start));
        name.invalid_if(
            dotted.starts_with("net.") && spec["hostNetwork"].flag(),
            "may not be specified when 'hostNetwork' is true",
        );
        name.invalid_if(is_ipc && spec["hostIPC"].flag(), "may not be specified when 'hostIPC' is true");
    });
}

/// Either all of a pod's containers are Windows host processes, on the host's network, or none is.
fn host_process(spec: Field) {
    const PATH: &str = "securityContext.windowsOptions.hostProcess";
    let pod = spec[PATH].as_bool();
    let mut hosted = 0;
    each_container(spec, |container| {
        let own = container.at(PATH);
        hosted += usize::from(own.value.as_bool().or(pod) == Some(true));
        if let Some(pod) = pod.filter(|pod| own.is_set() && *pod != own.value.flag()) {
            own.invalid(format_args!("pod hostProcess value must be identical if both are specified, was {pod}"));
        }
    });
    if hosted > 0 {
        let detail = "If pod contains any hostProcess containers then all containers must be HostProcess containers";
        spec.when(hosted != containers(spec.value).count()).report(|path| path.invalid("", detail));
        let network = spec.at("hostNetwork").when(!spec["hostNetwork"].flag());
        network
            .report(|path| path.invalid(false, "hostNetwork must be true if pod contains any hostProcess containers"));
    }
}

fn operating_system(spec: Field) {
    let name = spec["os.name"].text();
    spec.at("os.name").or_missing("");
    spec.shown_as("os.name", "os").when(!name.is_empty()).one_of(&["linux", "windows"]);
    let forbid = |owner: Field, fields: &[&str], detail: &str| {
        fields.iter().for_each(|name| owner.optional(name).forbidden(detail))
    };
    if name == "linux" {
        let path = ["securityContext.windowsOptions"];
        let detail = "windows options cannot be set for a linux pod";
        forbid(spec, &path, detail);
        each_container(spec, |container| forbid(container, &path, detail));
    } else if name == "windows" {
        let detail = "cannot be set for a windows pod";
        forbid(spec, &["hostUsers", "hostPID", "hostIPC", "shareProcessNamespace"], detail);
        forbid(spec.at("securityContext"), &[&LINUX_ONLY[..], &LINUX_ONLY_IN_POD].concat(), detail);
        each_container(spec, |container| {
            forbid(container.at("securityContext"), &[LINUX_ONLY, LINUX_ONLY_IN_CONTAINER].concat(), detail);
        });
    }
}
