//! The pods that wait for a node: whose turn is next, and which are parked until something changes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use smol_str::SmolStr;
use troupe_bus::Backoff;
use troupe_model::{Key, Object, Revision};

use crate::template::SharedTemplate;
use crate::verdict::ClusterChanges;

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), max: Duration::from_secs(10) };

/// Priority, namespace, arrival and name.
type Rank = (Reverse<i32>, SmolStr, Revision, SmolStr);

#[derive(Clone)]
pub struct Waiting {
    pub object: Arc<Object>,
    pub pod: SharedTemplate,
    /// Until then, a new explanation is not worth another write.
    pub quiet_until: Option<Instant>,
    pub first_attempt: Option<Instant>,
    arrived: Revision,
    attempts: u32,
    alarm: Option<Instant>,
    /// Whether an order for it is being carried out.
    busy: bool,
}

impl Waiting {
    fn rank(&self) -> Rank {
        let key = &self.object.key;
        (Reverse(self.pod.priority), key.namespace.clone(), self.arrived, key.name.clone())
    }
}

#[derive(Clone, Default)]
struct Parked {
    eased_by: ClusterChanges,
    pods: HashSet<Key>,
}

/// How many pods wait, by kube-scheduler's queues.
#[derive(Default)]
pub struct Pending {
    pub active: usize,
    pub backoff: usize,
    pub unschedulable: usize,
}

#[derive(Clone, Default)]
pub struct Queue {
    waiting: HashMap<Key, Waiting>,
    ready: BTreeMap<Rank, Key>,
    /// For each priority with ready pods, the namespace that had the last turn.
    served: HashMap<i32, SmolStr>,
    parked: HashMap<SharedTemplate, Parked>,
    alarms: BTreeSet<(Instant, Key)>,
}

impl Queue {
    pub fn get(&self, key: &Key) -> Option<&Waiting> {
        self.waiting.get(key)
    }

    /// The pods for which an order is being carried out.
    pub fn busy(&self) -> impl Iterator<Item = &Key> {
        self.waiting.iter().filter(|(_, waiting)| waiting.busy).map(|(key, _)| key)
    }

    pub fn pending(&self) -> Pending {
        let parked: usize = self.parked.values().map(|parked| parked.pods.len()).sum();
        let backoff = self.alarms.len();
        Pending { active: self.ready.len(), backoff, unschedulable: parked.saturating_sub(backoff) }
    }

    /// Adds a pod, or takes in its latest state. It gets a turn if it is new, or changed in a way that matters.
    pub fn offer(&mut self, object: &Arc<Object>, pod: SharedTemplate) {
        let key = object.key.clone();
        let object = object.clone();
        if let Some(waiting) = self.waiting.get_mut(&key).filter(|waiting| waiting.pod == pod) {
            waiting.object = object;
            return;
        }
        let waiting = match self.remove(&key) {
            Some(waiting) => Waiting { object, pod, ..waiting },
            None => {
                let arrived = object.revision;
                Waiting {
                    object,
                    pod,
                    quiet_until: None,
                    first_attempt: None,
                    arrived,
                    attempts: 0,
                    alarm: None,
                    busy: false,
                }
            }
        };
        if !waiting.busy {
            self.ready.insert(waiting.rank(), key.clone());
        }
        self.waiting.insert(key, waiting);
    }

    pub fn remove(&mut self, key: &Key) -> Option<Waiting> {
        self.set_aside(key);
        self.waiting.remove(key)
    }

    /// Takes a pod off every list.
    fn set_aside(&mut self, key: &Key) -> Option<&mut Waiting> {
        let waiting = self.waiting.get_mut(key)?;
        self.ready.remove(&waiting.rank());
        if let Some(alarm) = waiting.alarm.take() {
            self.alarms.remove(&(alarm, key.clone()));
        }
        if let Some(parked) = self.parked.get_mut(&waiting.pod)
            && parked.pods.remove(key)
            && parked.pods.is_empty()
        {
            self.parked.remove(&waiting.pod);
        }
        Some(waiting)
    }

    /// Gives a pod a turn. This also ends its being busy.
    pub fn wake(&mut self, key: &Key) {
        if let Some(waiting) = self.set_aside(key) {
            waiting.busy = false;
            let rank = waiting.rank();
            self.ready.insert(rank, key.clone());
        }
    }

    /// The next pod of the highest priority. Namespaces take turns, and within one the pods come in order of arrival.
    pub fn next(&mut self, now: Instant) -> Option<&Waiting> {
        while let Some((_, key)) = self.alarms.first().filter(|(due, _)| *due <= now).cloned() {
            self.wake(&key);
        }
        let Some((first, _)) = self.ready.first_key_value() else {
            self.served.clear();
            return None;
        };
        let priority = first.0;
        let following = self.served.get(&priority.0).and_then(|last| {
            let after = (priority, last.clone(), Revision(i64::MAX), SmolStr::default());
            self.ready.range(after..).next().map(|(rank, _)| rank).filter(|rank| rank.0 == priority)
        });
        let key = self.ready.remove(&following.unwrap_or(first).clone())?;
        self.served.insert(priority.0, key.namespace.clone());
        let waiting = self.waiting.get_mut(&key)?;
        waiting.first_attempt.get_or_insert(now);
        Some(waiting)
    }

    /// Keeps a pod from having turns until it is woken by name.
    pub fn hold(&mut self, key: &Key) {
        if let Some(waiting) = self.set_aside(key) {
            waiting.busy = true;
        }
    }

    /// Leaves a pod until one of `eased_by` happens, or until `alarm`.
    pub fn park(&mut self, key: &Key, eased_by: ClusterChanges, alarm: Option<Instant>) {
        let Some(waiting) = self.set_aside(key) else { return };
        waiting.busy = false;
        waiting.alarm = alarm;
        let pod = waiting.pod.clone();
        self.alarms.extend(alarm.map(|due| (due, key.clone())));
        let parked = self.parked.entry(pod).or_default();
        parked.eased_by.add(eased_by);
        parked.pods.insert(key.clone());
    }

    /// Counts a failed attempt, and returns when the wait that it has earned is over.
    pub fn back_off(&mut self, key: &Key, now: Instant) -> Option<Instant> {
        let waiting = self.waiting.get_mut(key)?;
        waiting.attempts = waiting.attempts.saturating_add(1);
        waiting.quiet_until = now.checked_add(BACKOFF.after(waiting.attempts));
        waiting.quiet_until
    }

    /// Wakes the parked pods that `changes` could help. `arrivals` are the templates of the pods that took a place.
    pub fn react(&mut self, changes: ClusterChanges, arrivals: &HashSet<SharedTemplate>) {
        let helped = self.parked.extract_if(|pod, Parked { eased_by, .. }| {
            eased_by.overlaps(changes)
                || (eased_by.overlaps(ClusterChanges::POD_CAME) && arrivals.iter().any(|other| pod.terms.awaits(other)))
        });
        for key in helped.flat_map(|(_, parked)| parked.pods).collect::<Vec<_>>() {
            self.wake(&key);
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|(due, _)| *due)
    }
}
