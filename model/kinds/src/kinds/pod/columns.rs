//! How `kubectl get pods` sums up a pod.

use serde_json::{Value, json};
use troupe_model::{Json, Timestamp};

use crate::pod::is_sidecar;
use crate::table::{AGE, Column, NAME, NONE, age, condition, holds, is_deleting, moment};

pub const COLUMNS: &[Column] = &[
    NAME,
    Column::new("Ready", "Containers that are ready, of those that should run.", ready),
    Column::new("Status", "The pod's state in one word.", |pod| status(pod).into()),
    Column::timed("Restarts", "How often its containers were restarted, and when last.", restarts),
    AGE,
    Column::text("IP", "The pod's address.", "status.podIP", NONE).wide(),
    Column::text("Node", "The node that it is bound to.", "spec.nodeName", NONE).wide(),
    Column::text("Nominated Node", "The node where room is being made for it.", "status.nominatedNodeName", NONE)
        .wide(),
    Column::new("Readiness Gates", "Extra conditions for readiness that hold.", readiness_gates).wide(),
];

/// How far the init containers have come.
struct Start<'a> {
    /// The statuses up to the first container that holds the pod back, each with whether it is a sidecar's.
    reached: Vec<(&'a Value, bool)>,
    /// Whether the last of them holds the pod back.
    blocked: bool,
}

impl<'a> Start<'a> {
    fn of(pod: &'a Value) -> Self {
        let specs = pod["spec"]["initContainers"].items();
        let mut start = Self { reached: Vec::new(), blocked: false };
        for status in pod["status"]["initContainerStatuses"].items() {
            let sidecar = specs.iter().any(|spec| spec["name"] == status["name"] && is_sidecar(spec));
            start.reached.push((status, sidecar));
            start.blocked = !(succeeded(status) || sidecar && status["started"].flag());
            if start.blocked {
                break;
            }
        }
        start
    }

    fn is_over(&self, pod: &Value) -> bool {
        !self.blocked || holds(pod, "Initialized")
    }

    fn sidecars(&self) -> impl Iterator<Item = &'a Value> {
        self.reached.iter().filter(|(_, sidecar)| *sidecar).map(|(status, _)| *status)
    }
}

fn succeeded(status: &Value) -> bool {
    status["state"]["terminated"]["exitCode"] == 0
}

fn is_serving(status: &Value) -> bool {
    status["ready"].flag() && !status["state"]["running"].is_null()
}

fn main_statuses(pod: &Value) -> &[Value] {
    pod["status"]["containerStatuses"].items()
}

fn ready(pod: &Value) -> Value {
    let start = Start::of(pod);
    let spec = &pod["spec"];
    let sidecars =
        start.sidecars().filter(|status| status["started"].flag() && status["ready"].flag() && !succeeded(status));
    let main = main_statuses(pod).iter().filter(|status| start.is_over(pod) && is_serving(status));
    let wanted = spec["containers"].items().len()
        + spec["initContainers"].items().iter().filter(|spec| is_sidecar(spec)).count();
    format!("{}/{wanted}", sidecars.count() + main.count()).into()
}

fn restarts(pod: &Value, now: Timestamp) -> String {
    let start = Start::of(pod);
    let counted: Vec<&Value> = if start.is_over(pod) {
        start.sidecars().chain(main_statuses(pod)).collect()
    } else {
        start.reached.iter().map(|(status, _)| *status).collect()
    };
    let count = counted.iter().map(|status| status["restartCount"].integer()).fold(0, i64::saturating_add);
    match counted.iter().filter_map(|status| moment(&status["lastState"]["terminated"]["finishedAt"])).max() {
        Some(last) if count != 0 => format!("{count} ({} ago)", age(last, now)),
        _ => count.to_string(),
    }
}

/// Why a container is not running, if its state says.
fn trouble(status: &Value) -> Option<String> {
    let waiting = &status["state"]["waiting"];
    let ended = &status["state"]["terminated"];
    match (waiting["reason"].as_str().or(ended["reason"].as_str()), ended["signal"].as_i64()) {
        (Some(reason), _) => Some(reason.into()),
        (None, Some(signal)) => Some(format!("Signal:{signal}")),
        (None, None) => ended["exitCode"].as_i64().map(|code| format!("ExitCode:{code}")),
    }
}

fn status(pod: &Value) -> String {
    let start = Start::of(pod);
    let phase = pod["status"]["phase"].text();
    let reason = pod["status"]["reason"].as_str();
    if is_deleting(pod) && reason == Some("NodeLost") {
        return "Unknown".into();
    }
    if is_deleting(pod) && !matches!(phase, "Succeeded" | "Failed") {
        return "Terminating".into();
    }
    let blocker = start.reached.last().filter(|_| start.blocked).map(|(status, _)| {
        let progress = || format!("{}/{}", start.reached.len() - 1, pod["spec"]["initContainers"].items().len());
        format!("Init:{}", trouble(status).filter(|reason| reason != "PodInitializing").unwrap_or_else(progress))
    });
    let statuses = if start.is_over(pod) { main_statuses(pod) } else { &[] };
    let gated = condition(pod, "PodScheduled")["reason"].as_str().filter(|reason| *reason == "SchedulingGated");
    let word =
        statuses.iter().find_map(trouble).or(blocker).unwrap_or_else(|| gated.or(reason).unwrap_or(phase).into());
    if word != "Completed" {
        return word;
    }
    // One container has finished, which says little if others have not, or have failed.
    let serving = statuses.iter().any(is_serving);
    let failed = statuses.iter().find(|status| status["state"]["terminated"]["exitCode"].integer() != 0);
    match failed.and_then(trouble) {
        _ if serving && holds(pod, "Ready") => "Running".into(),
        Some(failure) => failure,
        None if serving => "NotReady".into(),
        None => word,
    }
}

fn readiness_gates(pod: &Value) -> Value {
    match pod["spec"]["readinessGates"].items() {
        [] => NONE.into(),
        gates => {
            format!("{}/{}", gates.iter().filter(|gate| holds(pod, gate["conditionType"].text())).count(), gates.len())
                .into()
        }
    }
}

/// Marks the row of a pod that has ended.
pub fn row_conditions(pod: &Value) -> Value {
    let phase = pod["status"]["phase"].text();
    let message = match phase {
        "Succeeded" => "The pod has completed successfully.",
        "Failed" => "The pod failed.",
        _ => return Value::Null,
    };
    json!([{"type": "Completed", "status": "True", "reason": phase, "message": message}])
}
