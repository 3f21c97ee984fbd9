//! What keeps a pod from running, in the order in which a pod meets it: its node, its volumes, its containers.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Node, PersistentVolumeClaim, Secret};
use serde_json::Value;
use troupe_model::{Json, Key, Object, Timestamp, condition, time};

use super::{Examiner, FailedRun, Severity, Trouble, reported};
use crate::summary::{containers, counted, exit};

/// A container that has been restarted more than once is not trusted before it has run for so long.
const STABLE_SECONDS: i64 = 30;
const PULL_FAILURES: [&str; 5] =
    ["ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError"];

struct Examination<'a> {
    examiner: &'a Examiner<'a>,
    pod: &'a Arc<Object>,
    spec: Value,
    status: Value,
}

pub fn examine(examiner: &Examiner, pod: &Arc<Object>) -> Option<Trouble> {
    let status = pod.field(&["status"]);
    let is_ready = condition::holds(&status, "Ready");
    if status["phase"] == "Succeeded" || (is_ready && !containers(&status).any(|it| is_shaky(it, examiner.now))) {
        return None;
    }
    let it = Examination { examiner, pod, spec: pod.field(&["spec"]), status };
    let onset = condition::find(&it.status, "Ready")["lastTransitionTime"].text();
    if it.status["phase"] == "Failed" {
        return Some(it.failure().rated(Severity::Ended).since(onset));
    }
    let elsewhere = it.node().or_else(|| it.claims()).or_else(|| it.scheduling());
    let own = || containers(&it.status).find_map(|container| it.container(container)).unwrap_or_else(|| it.start());
    Some(elsewhere.unwrap_or_else(|| own().since(onset)))
}

/// The trouble of the pod's node, as the pod's.
pub fn of_node(examiner: &Examiner, pod: &Arc<Object>, symptom: &str) -> Option<Trouble> {
    let key = Key::of::<Node>("", pod.field(&["spec", "nodeName"]).as_str()?);
    if examiner.is_missing(&key) {
        let cause = format!("{symptom}, and its node {} does not exist", key.name);
        return Some(Trouble::new(pod, "NodeMissing", cause).advising("Join that node, or delete the pod."));
    }
    let node = examiner.cluster.get(&key).filter(|node| !condition::holds(&node.field(&["status"]), "Ready"))?;
    Some(examiner.blame(pod, symptom, examiner.examine(node)?))
}

/// Between its crashes a container runs, and may even be ready.
fn is_shaky(container: &Value, now: Timestamp) -> bool {
    let started = container["state"]["running"]["startedAt"].text().parse();
    container["restartCount"].integer() > 1 && started.is_ok_and(|at| now < time::after(at, STABLE_SECONDS))
}

impl Examination<'_> {
    fn trouble(&self, reason: &str, cause: impl Into<String>) -> Trouble {
        Trouble::new(self.pod, reason, cause)
    }

    fn named(&self) -> impl Iterator<Item = Key> + use<> {
        troupe_kinds::named_by(&self.pod.key, &self.spec).into_iter()
    }

    fn configuration(&self) -> impl Iterator<Item = Key> + use<> {
        self.named().filter(|key| key.is::<ConfigMap>() || key.is::<Secret>())
    }

    fn spec_of(&self, container: &Value) -> &Value {
        let mut specs = ["initContainers", "containers"].into_iter().flat_map(|list| self.spec[list].items());
        specs.find(|spec| spec["name"] == container["name"]).unwrap_or(&Value::Null)
    }

    /// The container's warnings for this reason, newest first.
    fn warnings(&self, container: &Value, reason: &'static str) -> impl Iterator<Item = Value> + use<> {
        let path = format!("{{{}}}", container["name"].text());
        let events = self.examiner.warnings(self.pod).into_iter();
        events.filter(move |it| it["reason"] == reason && it["involvedObject"]["fieldPath"].text().ends_with(&path))
    }

    fn failure(&self) -> Trouble {
        if let Some(reason) = self.status["reason"].as_str() {
            return reported(self.pod, format!("has failed ({reason})"), &self.status);
        }
        let has_failed = |container: &&Value| container["state"]["terminated"]["exitCode"].integer() != 0;
        match containers(&self.status).find(has_failed) {
            Some(container) => self.crash(container),
            None => self.trouble("Failed", "has failed"),
        }
    }

    fn node(&self) -> Option<Trouble> {
        of_node(self.examiner, self.pod, "is not ready")
    }

    fn claims(&self) -> Option<Trouble> {
        let Self { examiner, pod, .. } = self;
        let mut claims =
            self.named().filter(|key| key.is::<PersistentVolumeClaim>() && self.status["phase"] != "Running");
        claims.find_map(|key| {
            if examiner.is_missing(&key) {
                let cause = format!("needs the PersistentVolumeClaim {}, which does not exist", key.name);
                let advice = "Create it, or correct its name. The pod then starts by itself.";
                return Some(self.trouble("ClaimMissing", cause).advising(advice).suspecting([key]));
            }
            let counts = |trouble: &Trouble| trouble.is_unwell(examiner.now);
            Some(examiner.blame(pod, "cannot start", examiner.worst(examiner.cluster.get(&key), counts)?))
        })
    }

    fn scheduling(&self) -> Option<Trouble> {
        if self.spec["nodeName"].is_string() {
            return None;
        }
        let gates = Vec::from_iter(self.spec["schedulingGates"].items().iter().map(|gate| gate["name"].text()));
        let scheduled = condition::find(&self.status, "PodScheduled");
        Some(if !gates.is_empty() {
            self.trouble("SchedulingGated", format!("is held back by the scheduling gate {}", gates.join(", ")))
                .advising("Whoever set the gate must remove it.")
                .rated(Severity::Transient)
        } else if scheduled["status"] == "False" {
            reported(self.pod, "fits on no node", scheduled)
                .advising("Ask for less, loosen the pod's constraints, or add a node that meets them.")
        } else {
            let cause = format!("waits for the scheduler {}", self.spec["schedulerName"].text());
            self.trouble("NotScheduled", cause).advising("Check that it runs.").rated(Severity::Transient)
        })
    }

    fn container(&self, container: &Value) -> Option<Trouble> {
        let name = container["name"].text();
        let state = &container["state"];
        let waiting = &state["waiting"];
        let ended = &state["terminated"];
        let is_init = self.spec["initContainers"].items().iter().any(|spec| spec["name"] == name);
        // A container that is to run for ever has crashed even if it says that all is well.
        let has_crashed = ended["exitCode"].integer() != 0
            || (ended.is_object() && !is_init && self.spec["restartPolicy"] == "Always");
        match waiting["reason"].text() {
            reason if PULL_FAILURES.contains(&reason) => Some(self.pull(container)),
            "CrashLoopBackOff" => Some(self.crash(container)),
            "CreateContainerConfigError" => Some(
                reported(self.pod, format!("lacks the configuration for its container {name}"), waiting)
                    .advising("Create what is missing, or correct the pod's spec. The pod then starts by itself.")
                    .suspecting(self.configuration()),
            ),
            "" if has_crashed || is_shaky(container, self.examiner.now) => Some(self.crash(container)),
            "" if state["running"].is_object() && !container["ready"].flag() => self.probe(container),
            "" | "ContainerCreating" | "PodInitializing" => None,
            _ => Some(reported(self.pod, format!("cannot start its container {name}"), waiting)),
        }
    }

    fn pull(&self, container: &Value) -> Trouble {
        let image = self.spec_of(container)["image"].text();
        // While the kubelet backs off, only an Event has the registry's answer.
        let answer = self.warnings(container, "Failed").find(|event| event["message"].text().contains(image));
        let logins = self.spec["imagePullSecrets"].items().iter();
        self.trouble("ImagePullFailed", format!("cannot pull the image {image}"))
            .quoting(answer.as_ref().unwrap_or(&container["state"]["waiting"])["message"].text())
            .advising("Check the image's name and tag. A private registry also needs imagePullSecrets.")
            .suspecting(logins.map(|login| Key::of::<Secret>(&self.pod.key.namespace, login["name"].text())))
    }

    fn crash(&self, container: &Value) -> Trouble {
        let name = container["name"].text();
        let is_previous = container["state"]["terminated"].is_null();
        let ended = &container[if is_previous { "lastState" } else { "state" }]["terminated"];
        let restarts = container["restartCount"].integer();
        let again = if restarts > 0 { format!(", after {}", counted(restarts, "restart")) } else { String::new() };
        let trouble = if ended["reason"] == "OOMKilled" {
            let limit = self.spec_of(container)["resources"]["limits"]["memory"].as_str();
            let bound = limit.map_or("when its node ran out".into(), |it| format!("at its limit of {it}"));
            self.trouble("OOMKilled", format!("runs out of memory: its container {name} was OOMKilled {bound}{again}"))
                .advising("Raise resources.limits.memory, or have the program use less.")
        } else if let Some(event) = self.fatal_probe(container, ended) {
            self.trouble("ProbeFailed", format!("fails a probe, for which its container {name} was killed{again}"))
                .quoting(event["message"].text())
                .advising("Check the probe's port, path and delays against what the program does.")
        } else {
            let advice = match ended["exitCode"].integer() {
                0 => "This pod's program must keep running. Work that ends belongs in a Job.".into(),
                _ => self.logs_command(name, is_previous),
            };
            self.trouble("ContainerFailed", format!("fails: its container {name} ended with {}{again}", exit(ended)))
                .quoting(ended["message"].text())
                .advising(advice)
        };
        let failed_run = Some(FailedRun { container: name.into(), is_previous });
        Trouble { failed_run, ..trouble.suspecting(self.configuration()) }
    }

    fn logs_command(&self, container: &str, is_previous: bool) -> String {
        let Key { namespace, name, .. } = &self.pod.key;
        let previous = if is_previous { " --previous" } else { "" };
        format!("Read all its output: kubectl logs {name} -c {container}{previous} -n {namespace}")
    }

    /// The failure of a liveness or startup probe during the run that `ended`. Only its Event says which probe it was.
    fn fatal_probe(&self, container: &Value, ended: &Value) -> Option<Value> {
        let was_stopped = matches!(ended["exitCode"].integer(), 0 | 137 | 143);
        let mut failures = self.warnings(container, "Unhealthy");
        failures.find(|event| was_stopped && !event["message"].text().starts_with("Readiness"))
    }

    fn probe(&self, container: &Value) -> Option<Trouble> {
        let event = self.warnings(container, "Unhealthy").next()?;
        let trouble = self
            .trouble("ProbeFailed", format!("fails a probe of its container {}", container["name"].text()))
            .quoting(event["message"].text())
            .advising("Check the probe's port and path against what the program serves.");
        Some(trouble.suspecting(self.configuration()))
    }

    /// No container has a fault of its own.
    fn start(&self) -> Trouble {
        let mut gates = self.spec["readinessGates"].items().iter().map(|gate| gate["conditionType"].text());
        let running = containers(&self.status).find(|it| it["state"]["running"].is_object() && !it["ready"].flag());
        let has_begun = containers(&self.status).any(|it| it["state"]["waiting"].is_null());
        let warnings = if has_begun { Vec::new() } else { self.examiner.warnings(self.pod) };
        if let Some(event) = warnings.iter().find(|event| event["reason"] != "FailedScheduling") {
            return reported(self.pod, format!("cannot be set up ({})", event["reason"].text()), event)
                .advising("Mend what the message names. The kubelet keeps trying.")
                .suspecting(self.configuration());
        }
        let cause = match (running, gates.find(|gate| !condition::holds(&self.status, gate))) {
            (Some(container), _) => format!("waits for its container {}", container["name"].text()),
            (None, Some(gate)) if has_begun => format!("waits for its readiness gate {gate}"),
            (None, _) => "is still starting".into(),
        };
        self.trouble("Starting", cause).rated(Severity::Transient)
    }
}
