//! Containers of all three sorts: their ports, probes, hooks and mounts.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use troupe_model::Json;
use troupe_model::field_error::Problem;
use troupe_model::names::dns_label;

use super::volumes::ValidVolumes;
use super::{environment, is_sidecar, resources, security};
use crate::check::Field;
use crate::check::formats::{descending_path, header_name, no_backsteps, port_name, port_number_or_name};
use crate::check::network::PROTOCOLS;

const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];

/// What a container's rules need to know of its pod.
struct PodFacts<'a> {
    spec: &'a Value,
    volumes: &'a ValidVolumes<'a>,
    claims: BTreeSet<&'a str>,
}

pub fn validate_all(spec: Field, volumes: &ValidVolumes) {
    let claims = spec.value["resourceClaims"]
        .items()
        .iter()
        .map(|claim| claim["name"].text())
        .filter(|name| !name.is_empty())
        .collect();
    let pod = PodFacts { spec: spec.value, volumes, claims };
    let mut names = BTreeSet::new();
    let mut host_ports = BTreeSet::new();
    spec.required("containers").each(|container| {
        common(container, &pod);
        container.at("name").unique(&mut names);
        probes_and_hooks(container, &pod);

        distinct_host_ports(container, &mut host_ports);
    });
    spec.at("initContainers").each(|container| {
        common(container, &pod);
        container.filled("name").unique(&mut names);
        init_container(container, &pod);
        // Init containers run one at a time, so each may use the same host port.
        distinct_host_ports(container, &mut BTreeSet::new());
    });
    let targets = if spec.has("ephemeralContainers") { names.clone() } else { BTreeSet::new() };
    spec.at("ephemeralContainers").each(|container| {
        common(container, &pod);
        container.at("name").unique(&mut names);
        let target = container.filled("targetContainerName");
        target.when(!targets.contains(target.text())).problem(Problem::NotFound, "");
        ephemeral_container(container);
    });
}

fn common(container: Field, pod: &PodFacts) {
    container.required("name").is(dns_label);
    container.required("image");
    container.required("terminationMessagePolicy").one_of(&["File", "FallbackToLogsOnError"]);
    container.at("ports").distinct_by("name").each(|port| {
        port.filled("name").is(port_name);
        port.required("containerPort").port();
        port.filled("hostPort").port();
        port.required("protocol").one_of(PROTOCOLS);
    });
    environment::validate(container);
    mounts(container, pod.volumes);
    devices(container, pod.volumes);
    container.required("imagePullPolicy").one_of(&["Always", "IfNotPresent", "Never"]);
    resources::validate_container(container.at("resources"), &pod.claims);
    resize_policy(container.at("resizePolicy"), pod);
    container.optional("securityContext").then(|context| security::validate_container(context, pod.spec));
}

fn init_container(container: Field, pod: &PodFacts) {
    if is_sidecar(container.value) {
        return probes_and_hooks(container, pod);
    }
    for name in ["lifecycle"].into_iter().chain(PROBES) {
        container.optional(name).forbidden("may not be set for init containers without restartPolicy=Always");
    }
    let policies = container.at("resizePolicy");
    let restarts = policies.value.items().iter().any(|policy| policy["restartPolicy"] == "RestartContainer");
    policies.invalid_if(restarts, "must not be set to 'RestartContainer' for non-sidecar initContainers");
}

fn ephemeral_container(container: Field) {
    const DETAIL: &str = "cannot be set for an Ephemeral Container";
    for name in ["ports", "resources", "resizePolicy", "restartPolicy", "lifecycle"].into_iter().chain(PROBES) {
        let field = container.optional(name);
        field.forbidden_if(name != "resources" || field.size() > 0, DETAIL);
    }
    container.at("volumeMounts").each(|mount| {
        mount.filled("subPath").forbidden(DETAIL);
        mount.filled("subPathExpr").forbidden(DETAIL);
    });
}

fn distinct_host_ports(container: Field, taken: &mut BTreeSet<String>) {
    container.at("ports").each(|port| {
        port.filled("hostPort").then(|number| {
            let address = format!("{}/{}/{}", port["protocol"].text(), port["hostIP"].text(), number.integer());
            number.holding(&json!(address)).duplicate_if(!taken.insert(address));
        });
    });
}

fn resize_policy(policies: Field, pod: &PodFacts) {
    let mut seen = BTreeSet::new();
    for (index, policy) in policies.value.items().iter().enumerate() {
        let resource = &policy["resourceName"];
        let restart = &policy["restartPolicy"];
        policies.item(index).inline("resourceName").unique(&mut seen);
        policies.holding(resource).or_missing("").one_of(&["cpu", "memory"]);
        policies.holding(restart).or_missing("").one_of(&["NotRequired", "RestartContainer"]);
        let cannot_restart = pod.spec["restartPolicy"] == "Never" && restart != "NotRequired";
        policies.holding(restart).invalid_if(cannot_restart, "must be 'NotRequired' when `restartPolicy` is 'Never'");
    }
}

fn probes_and_hooks(container: Field, pod: &PodFacts) {
    for hook in ["lifecycle.postStart", "lifecycle.preStop"] {
        container.optional(hook).then(|hook| handler(hook, pod));
    }
    for name in PROBES {
        container.optional(name).then(|probe| {
            handler(probe, pod);
            probe.counts(&[
                "initialDelaySeconds",
                "timeoutSeconds",
                "periodSeconds",
                "successThreshold",
                "failureThreshold",
            ]);
            let grace = probe.optional("terminationGracePeriodSeconds");
            grace.positive();
            if name == "readinessProbe" {
                grace.invalid("must not be set for readinessProbes");
            } else {
                probe.at("successThreshold").number(|successes| successes == 1, "must be 1");
            }
        });
    }
}

fn handler(handler: Field, pod: &PodFacts) {
    let actions = ["exec", "httpGet", "tcpSocket", "grpc", "sleep"];
    let found = handler.first_of(&actions, "may not specify more than 1 handler type", |name, action| match name {
        "exec" => action.requires(&["command"]),
        "httpGet" => {
            port_number_or_name(action.at("port"));
            action.at("scheme").one_of(&["HTTP", "HTTPS"]);
            for header in action["httpHeaders"].items() {
                action.at("httpHeaders").text_is(header["name"].text(), header_name);
            }
        }
        "sleep" => {
            let grace = pod.spec["terminationGracePeriodSeconds"].integer();
            let detail = format_args!("must be non-negative and less than terminationGracePeriodSeconds ({grace})");
            action.inline("seconds").number(|seconds| (0..=grace).contains(&seconds), detail);
        }
        _ => port_number_or_name(action.at("port")),
    });
    handler.missing_if(!found, "must specify a handler type");
}

/// The values that the items of a list have for the field `name`.
fn values_of<'v>(list: &'v Value, name: &str) -> BTreeSet<&'v str> {
    list.items().iter().map(|item| item[name].text()).collect()
}

fn mounts(container: Field, volumes: &ValidVolumes) {
    let devices = &container.value["volumeDevices"];
    let device_names = values_of(devices, "name");
    let device_paths = values_of(devices, "devicePath");
    let list = container.at("volumeMounts");
    let mut paths = BTreeSet::new();
    for mount in list.items() {
        let name = mount.at("name");
        let path = mount.at("mountPath");
        name.or_missing("");
        name.when(!volumes.contains_key(name.text())).problem(Problem::NotFound, "");
        name.invalid_if(device_names.contains(name.text()), "must not already exist in volumeDevices");
        path.or_missing("");
        path.invalid_if(!paths.insert(path.text()), "must be unique");
        path.invalid_if(device_paths.contains(path.text()), "must not already exist as a path in volumeDevices");
        // The rest is reported under the list, without an index.
        let unindexed = list.holding(mount.value);
        unindexed.filled("subPath").is(descending_path);
        mount.filled("subPathExpr").invalid_if(mount.has("subPath"), "subPathExpr and subPath are mutually exclusive");
        unindexed.filled("subPathExpr").is(descending_path);
        let propagation = unindexed.optional("mountPropagation");
        propagation.one_of(&["Bidirectional", "HostToContainer", "None"]).forbidden_if(
            propagation.text() == "Bidirectional" && !container["securityContext.privileged"].flag(),
            "Bidirectional mount propagation is available only to privileged containers",
        );
        let recursive = unindexed.optional("recursiveReadOnly").one_of(&["Disabled", "Enabled", "IfPossible"]);
        let recursive = recursive.when(recursive.text() != "Disabled");
        recursive.forbidden_if(!mount["readOnly"].flag(), "may only be specified when readOnly is true");
        let propagates = propagation.is_set() && propagation.text() != "None";
        recursive.forbidden_if(propagates, "may only be specified when mountPropagation is None or not specified");
    }
}

fn devices(container: Field, volumes: &ValidVolumes) {
    container.optional("volumeDevices").then(|devices| {
        let mounts = &container.value["volumeMounts"];
        let mount_names = values_of(mounts, "name");
        let mount_paths = values_of(mounts, "mountPath");
        let mut names = BTreeSet::new();
        let mut paths = BTreeSet::new();
        for device in devices.items() {
            let name = device.at("name");
            let path = device.at("devicePath");
            name.or_missing("");
            name.invalid_if(!names.insert(name.text()), "must be unique");
            match volumes.get(name.text()) {
                None => name.problem(Problem::NotFound, ""),
                Some(volume) if volume["persistentVolumeClaim"].is_null() && volume["ephemeral"].is_null() => {
                    name.invalid(
                        "can only use volume source type of PersistentVolumeClaim or Ephemeral for block mode",
                    );
                }
                Some(_) => {}
            }
            name.invalid_if(mount_names.contains(name.text()), "must not already exist in volumeMounts");
            path.or_missing("");
            path.invalid_if(!paths.insert(path.text()), "must be unique");
            path.invalid_if(no_backsteps(path.text()).is_err(), "can not contain backsteps ('..')");
            path.invalid_if(mount_paths.contains(path.text()), "must not already exist as a path in volumeMounts");
        }
    });
}
