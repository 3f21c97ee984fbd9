//! Making room: the node on which removing pods of lower priority lets a pod in at the least cost.

use std::cmp::Reverse;

use jiff::Timestamp;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use smol_str::SmolStr;
use troupe_model::pod::Pod;
use troupe_model::{Key, Selector, Snapshot};

use crate::cluster::Cluster;
use crate::node::Node;
use crate::plan::TemplatePlan;
use crate::template::SharedTemplate;
use crate::verdict::{ClusterChanges, Fit, Objections, Reason, Unschedulable, unavailable};

const NO_HELP: Reason = Reason::fixed("Preemption is not helpful for scheduling", ClusterChanges::NODE_SET);
const NO_VICTIMS: Reason = Reason::fixed("No preemption victims found for incoming pod", ClusterChanges::NODE_SET);

pub struct Preemption {
    pub node: SmolStr,
    /// The pods to remove. There are none if enough are on their way out already.
    pub victims: Vec<Key>,
}

/// Says why the pod `key` fits no node, and finds room for it if removing other pods makes some.
pub fn explain(plan: &mut TemplatePlan, key: &Key, cluster: &Cluster) -> (Unschedulable, Option<Preemption>) {
    let nodes = cluster.nodes();
    if nodes.is_empty() {
        return (Unschedulable::new("no nodes available to schedule pods", ClusterChanges::NODE_SET), None);
    }
    let mut objections = Objections::default();
    let mut dead_ends = Objections::default();
    let mut hopeful = Vec::new();
    for node in nodes {
        let verdict = plan.rules.obstacle.clone().map_or_else(|| plan.verdict(key, node, cluster), Fit::Never);
        verdict.reason().into_iter().for_each(|reason| objections.add(reason));
        match verdict {
            Fit::AfterPreemption(_) => hopeful.push(node),
            _ => dead_ends.add(&NO_HELP),
        }
    }
    let why = match &plan.rules.obstacle {
        Some(obstacle) => unavailable(nodes.len(), &obstacle.text),
        None => objections.to_string(),
    };
    if !plan.pod.may_preempt {
        let message = format!("{why} preemption: not eligible due to preemptionPolicy=Never.");
        return (Unschedulable::new(message, objections.eased_by), None);
    }
    let preemption = cheapest(plan, key, hopeful, cluster, &mut dead_ends);
    let message = if preemption.is_some() { why } else { format!("{why} preemption: {dead_ends}") };
    (Unschedulable::new(message, objections.eased_by.with(dead_ends.eased_by)), preemption)
}

fn cheapest(
    plan: &mut TemplatePlan,
    key: &Key,
    mut hopeful: Vec<&Node>,
    cluster: &Cluster,
    dead_ends: &mut Objections,
) -> Option<Preemption> {
    // The nominated node goes first, so that a pod whose victims are still stopping takes no others.
    let nominated = cluster.nomination_of(key);
    hopeful.sort_by_key(|node| Some(&node.name) != nominated);
    let budgets = Budget::all(&cluster.snapshot);
    let enough = (cluster.nodes().len() / 10).max(100);
    let mut found = 0;
    let mut best = None::<(Cost, &Node, Vec<Victim>)>;
    for node in hopeful {
        match victims_on(plan, key, node, cluster, &budgets) {
            Err(reason) => dead_ends.add(&reason),
            Ok(victims) => {
                let cost = Cost::of(&victims);
                found += 1;
                if best.as_ref().is_none_or(|(least, ..)| cost < *least) {
                    best = Some((cost, node, victims));
                }
            }
        }
        if best.as_ref().is_some_and(|(cost, ..)| cost.victims == 0 || (cost.breaches == 0 && found >= enough)) {
            break;
        }
    }
    best.map(|(_, node, victims)| Preemption {
        node: node.name.clone(),
        victims: victims.into_iter().map(|victim| victim.key.clone()).collect(),
    })
}

struct Victim<'a> {
    key: &'a Key,
    pod: &'a SharedTemplate,
    started: Timestamp,
    breaches_budget: bool,
}

/// Removes every pod of lower priority on trial, then takes back as many as leave room, the most important first.
fn victims_on<'a>(
    plan: &mut TemplatePlan,
    key: &Key,
    node: &'a Node,
    cluster: &Cluster,
    budgets: &[Budget],
) -> Result<Vec<Victim<'a>>, Reason> {
    let mut lower: Vec<_> = (node.load.pods.iter())
        .filter(|(_, pod)| pod.priority < plan.pod.priority)
        .map(|(key, pod)| Victim { key, pod, started: started(key, &cluster.snapshot), breaches_budget: false })
        .collect();
    if lower.is_empty() {
        return Err(NO_VICTIMS);
    }
    lower.sort_by_key(|victim| (Reverse(victim.pod.priority), victim.started));
    for budget in budgets {
        let covered = lower.iter_mut().filter(|victim| budget.covers(victim));
        covered.skip(budget.allowed).for_each(|victim| victim.breaches_budget = true);
    }
    lower.sort_by_key(|victim| (victim.pod.terminating, !victim.breaches_budget));

    let mut trial = Trial { plan, cluster, node: node.clone() };
    lower.iter().for_each(|victim| trial.remove(victim));
    let emptied = trial.verdict(key);
    if emptied.is_yes() {
        lower.retain(|victim| {
            trial.restore(victim);
            let in_the_way = !trial.verdict(key).is_yes();
            if in_the_way {
                trial.remove(victim);
            }
            in_the_way
        });
    }
    lower.iter().for_each(|victim| trial.restore(victim));
    lower.retain(|victim| !victim.pod.terminating);
    emptied.reason().cloned().map_or(Ok(lower), Err)
}

fn started(key: &Key, snapshot: &Snapshot) -> Timestamp {
    let start = snapshot.get(key).and_then(|pod| pod.decoded::<Pod>().ok()?.status.as_ref()?.start_time.as_ref());
    start.and_then(|start| Timestamp::from_second(start.0.as_second()).ok()).unwrap_or(Timestamp::MAX)
}

/// A copy of a node, with the plan's counts kept in step with it.
struct Trial<'a> {
    plan: &'a mut TemplatePlan,
    cluster: &'a Cluster,
    node: Node,
}

impl Trial<'_> {
    fn remove(&mut self, victim: &Victim) {
        self.node.load.remove(victim.key);
        self.plan.count(victim.pod, &self.node, -1, self.cluster);
    }

    fn restore(&mut self, victim: &Victim) {
        self.node.load.add(victim.key.clone(), victim.pod.clone());
        self.plan.count(victim.pod, &self.node, 1, self.cluster);
    }

    fn verdict(&mut self, key: &Key) -> Fit {
        self.plan.verdict(key, &self.node, self.cluster)
    }
}

/// Compared field by field.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    breaches: usize,
    highest_priority: Option<i32>,
    victims: usize,
    summed_priority: i64,
    /// The less work is lost, the better.
    earliest_start: Reverse<Option<Timestamp>>,
}

impl Cost {
    fn of(victims: &[Victim]) -> Self {
        Self {
            breaches: victims.iter().filter(|victim| victim.breaches_budget).count(),
            highest_priority: victims.iter().map(|victim| victim.pod.priority).max(),
            victims: victims.len(),
            summed_priority: victims.iter().map(|victim| i64::from(victim.pod.priority)).sum(),
            earliest_start: Reverse(victims.iter().map(|victim| victim.started).min()),
        }
    }
}

struct Budget<'a> {
    namespace: &'a str,
    selector: Selector,
    allowed: usize,
    /// Pods that the budget has been charged for already.
    disrupted: Vec<&'a str>,
}

impl<'a> Budget<'a> {
    fn all(snapshot: &'a Snapshot) -> Vec<Self> {
        let budgets = snapshot.all::<PodDisruptionBudget>(None).filter_map(|object| {
            let budget = object.decoded::<PodDisruptionBudget>().ok()?;
            let status = budget.status.as_ref();
            Some(Self {
                namespace: &object.key.namespace,
                selector: budget.spec.as_ref()?.selector.as_ref()?.into(),
                allowed: status.and_then(|status| status.disruptions_allowed.try_into().ok()).unwrap_or_default(),
                disrupted: (status.into_iter().flat_map(|status| status.disrupted_pods.iter().flatten()))
                    .map(|(name, _)| name.as_str())
                    .collect(),
            })
        });
        budgets.collect()
    }

    fn covers(&self, Victim { key, pod, .. }: &Victim) -> bool {
        key.namespace == self.namespace
            && !pod.terminating
            && self.selector.matches(&pod.labels)
            && !self.disrupted.contains(&key.name.as_str())
    }
}
