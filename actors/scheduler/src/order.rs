//! What the scheduler asks the API to do. Every choice is made here; carrying an order out makes none.

use jiff::Timestamp;
use serde_json::{Value, json};
use troupe_model::kinds::Subresource;
use troupe_model::meta::Uid;
use troupe_model::pod::Pod;
use troupe_model::{Action, Event, Json, Key, Object, Revision, Verb, pod, time};

const SCHEDULED: &str = "PodScheduled";

/// The steps for one pod, to be taken in order until one fails.
#[derive(Debug)]
pub struct Order {
    /// To be handed back to [`crate::Scheduler::settle`].
    pub ticket: Ticket,
    pub cause: Revision,
    pub steps: Vec<OrderStep>,
}

#[derive(Debug)]
pub struct Ticket {
    pub(crate) pod: Key,
    pub(crate) uid: Uid,
    pub(crate) binds: bool,
}

#[derive(Debug)]
pub struct OrderStep {
    pub action: Action,
    /// To be recorded once the action is done.
    pub event: Option<Event>,
    /// Whether the step has served its purpose if its object is gone.
    pub removes: bool,
}

impl From<Action> for OrderStep {
    fn from(action: Action) -> Self {
        Self { action, event: None, removes: false }
    }
}

impl Order {
    pub(crate) fn new(pod: &Object, steps: Vec<OrderStep>) -> Self {
        let ticket = Ticket { pod: pod.key.clone(), uid: pod.meta.uid.clone(), binds: false };
        Self { ticket, cause: pod.revision, steps }
    }

    pub(crate) fn bind(pod: &Object, node: &str) -> Self {
        let Key { namespace, name, .. } = &pod.key;
        let binding = json!({
            "apiVersion": "v1", "kind": "Binding",
            "metadata": {"namespace": namespace, "name": name, "uid": pod.meta.uid},
            "target": {"apiVersion": "v1", "kind": "Node", "name": node},
        });
        let action = Action::on(pod, Verb::Create(binding)).at_any_revision().through(Subresource::Binding);
        let event = Event::normal(pod, "Scheduled", format!("Successfully assigned {namespace}/{name} to {node}"));
        let mut order = Self::new(pod, vec![OrderStep { event: Some(event), ..action.into() }]);
        order.ticket.binds = true;
        order
    }
}

fn patch_status(pod: &Object, status: Value) -> Action {
    Action::on(pod, Verb::StrategicPatch(json!({"status": status}))).through(Subresource::Status)
}

/// Writes why the pod has no node and which one it is promised, unless its status says so already.
pub(crate) fn report(object: &Object, message: &str, nominated: Option<&str>, now: Timestamp) -> Option<OrderStep> {
    let pod = object.decoded::<Pod>().ok()?;
    let refused = pod::condition(pod, SCHEDULED).filter(|condition| condition.status == "False");
    if refused.and_then(|it| it.message.as_deref()) == Some(message) && nominated_node(pod) == nominated {
        return None;
    }
    let mut condition = json!({"type": SCHEDULED, "status": "False", "reason": "Unschedulable", "message": message});
    condition.set("observedGeneration", Some(object.meta.generation).filter(|generation| *generation > 0));
    if refused.is_none_or(|it| it.last_transition_time.is_none()) {
        condition.set("lastTransitionTime", time::seconds(now));
    }
    let action = patch_status(object, json!({"conditions": [condition], "nominatedNodeName": nominated}));
    Some(OrderStep { event: Some(Event::warning(object, "FailedScheduling", message)), ..action.into() })
}

pub(crate) fn nominated_node(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.nominated_node_name.as_deref().filter(|name| !name.is_empty())
}

/// Marks `victim` as disrupted, so that a Job can tell this from a failure, and deletes it with its own grace period.
pub(crate) fn evict(victim: &Object, preemptor: &Object, node: &str, profile: &str, now: Timestamp) -> [OrderStep; 2] {
    let condition = json!({
        "type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler",
        "message": format!("{profile}: preempting to accommodate a higher priority pod"),
        "lastTransitionTime": time::seconds(now),
    });
    let mark = patch_status(victim, json!({"conditions": [condition]})).at_any_revision();
    let event = Event::normal(victim, "Preempted", format!("Preempted by pod {} on node {node}", preemptor.meta.uid));
    [
        OrderStep { action: mark, event: None, removes: true },
        OrderStep { action: Action::delete(victim).at_any_revision(), event: Some(event), removes: true },
    ]
}
