//! What the user does: starts some workloads, meddles with them, puts all right, waits, and deletes everything.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim, ResourceQuota};
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};
use troupe_model::command::Propagation;
use troupe_model::pod::Pod;
use troupe_model::{Action, Key, Typed, Verb, pod};
use troupe_simulation::BROKEN;

use crate::workloads::Workload;
use crate::{NAMESPACE, NODES, Simulation};

const DEEDS: usize = 8;
/// Most deeds fall in the middle of what the last one set off.
const PAUSES_IN_MILLISECONDS: [u64; 7] = [0, 10, 50, 150, 400, 1000, 3000];

struct User<'a> {
    simulation: &'a mut Simulation,
    cast: Vec<(Workload, Value)>,
}

pub fn play(simulation: &mut Simulation) {
    let random = &mut simulation.random;
    let count = random.random_range(1..=2);
    let cast: Vec<_> = Workload::ALL.sample(random, count).copied().collect();
    let cast = cast.into_iter().map(|workload| (workload, workload.manifest(random))).collect();
    // Nothing can be promised of availability while pods are killed and nodes are lost.
    let is_gentle: bool = random.random();
    let mut user = User { simulation, cast };

    for (workload, _) in user.cast.clone() {
        user.act(workload.service());
    }
    if !is_gentle && user.simulation.random.random() {
        let pods = user.simulation.random.random_range(1..6);
        user.act(Action::create(quota(), json!({"spec": {"hard": {"pods": pods}}})));
    }
    user.create_what_is_missing();
    if is_gentle {
        user.converge();
        user.simulation.observer.undisturbed = user.cast.iter().map(|(workload, _)| *workload).collect();
    }
    for _ in 0..DEEDS {
        let pause = *PAUSES_IN_MILLISECONDS.choose(&mut user.simulation.random).unwrap();
        user.simulation.run_for(Duration::from_millis(pause));
        let (workload, _) = *user.cast.choose(&mut user.simulation.random).unwrap();
        user.create_what_is_missing();
        if is_gentle || user.simulation.random.random_bool(0.3) { user.edit(workload) } else { user.disrupt(workload) }
    }
    user.put_all_right();
    user.converge();
    let store = &user.simulation.store;
    if let Some(quota) = store.get(&quota()) {
        let pods = store.all::<Pod>(None).filter(|pod| !pod::is_finished(pod.decoded().unwrap())).count();
        assert_eq!(quota.field(&["status", "used", "pods"]), pods.to_string());
    }
}

/// How every story ends, once it has converged.
pub fn end(simulation: &mut Simulation) {
    delete_unused_pvcs(simulation);
    assert_silence(simulation);
    delete_everything(simulation);
}

fn quota() -> Key {
    Key::of::<ResourceQuota>(NAMESPACE, "quota")
}

impl User<'_> {
    #[track_caller]
    fn act(&mut self, action: Action) {
        self.simulation.act(action).unwrap();
    }

    fn create_what_is_missing(&mut self) {
        for (workload, manifest) in self.cast.clone() {
            if self.simulation.store.get(&workload.key()).is_none() {
                self.act(Action::create(workload.key(), manifest));
            }
        }
    }

    fn converge(&mut self) {
        self.simulation
            .converge(|simulation| self.cast.iter().try_for_each(|(it, _)| it.has_converged(simulation)))
            .unwrap();
    }

    fn patch(&mut self, workload: Workload, spec: Value) {
        self.act(Action::new(workload.key(), Verb::StrategicPatch(json!({"spec": spec}))));
    }

    fn set_image(&mut self, workload: Workload, image: &str) {
        self.patch(workload, json!({"template": {"spec": {"containers": [{"name": "main", "image": image}]}}}));
    }

    /// With so few images, many edits are rollbacks.
    fn edit(&mut self, workload: Workload) {
        let random = &mut self.simulation.random;
        let image = *["v1", "v2", "v3"].choose(random).unwrap();
        let coin = random.random::<bool>();
        let rarely = random.random_bool(0.2);
        match workload {
            Workload::Batch => self.patch(workload, json!({"suspend": coin})),
            Workload::Rolling if rarely => self.patch(workload, json!({"paused": coin})),
            Workload::Rolling | Workload::Daemon | Workload::Stateful if coin && image == "v3" => {
                self.set_image(workload, BROKEN)
            }
            _ => self.set_image(workload, image),
        }
    }

    fn disrupt(&mut self, workload: Workload) {
        let Simulation { random, store, kubelets, .. } = &mut *self.simulation;
        let node = *NODES.choose(random).unwrap();
        let replicas = random.random_range(0..=4);
        let propagation =
            [Propagation::Background, Propagation::Foreground, Propagation::Orphan].choose(random).copied();
        match (random.random_range(0..6), workload) {
            (0, _) => {
                kubelets.cut_off(node);
                let silence = Duration::from_secs(random.random_range(40..120));
                self.simulation.note(format!("node {node} is cut off"));
                self.simulation.run_for(silence);
            }
            (1, _) => NODES.into_iter().for_each(|node| kubelets.reconnect(node)),
            (2 | 3, Workload::Rolling | Workload::Recreating | Workload::Stateful) => {
                self.patch(workload, json!({"replicas": replicas}));
            }
            (4, _) if workload != Workload::Batch => {
                self.act(Action::new(workload.key(), Verb::Delete { grace_seconds: None, propagation }));
            }
            _ => {
                let victim = workload.pods(store).choose(random).map(|pod| Action::delete(pod));
                victim.into_iter().for_each(|action| self.act(action));
            }
        }
    }

    fn put_all_right(&mut self) {
        NODES.into_iter().for_each(|node| self.simulation.kubelets.reconnect(node));
        if self.simulation.store.get(&quota()).is_some() {
            self.act(Action::new(quota(), Verb::MergePatch(json!({"spec": {"hard": {"pods": 100}}}))));
        }
        let cast: Vec<_> = self.cast.iter().map(|(workload, _)| *workload).collect();
        let is_going = |store: &troupe_model::Snapshot| {
            cast.iter().any(|workload| store.get(&workload.key()).is_some_and(|object| object.meta.is_deleting()))
        };
        if is_going(&self.simulation.store) {
            self.simulation
                .converge(|it| if is_going(&it.store) { Err("a deletion is stuck".into()) } else { Ok(()) })
                .unwrap();
        }
        self.create_what_is_missing();
        for workload in cast {
            match workload {
                Workload::Batch => self.patch(workload, json!({"suspend": false})),
                Workload::Rolling => self.patch(workload, json!({"paused": false})),
                _ => {}
            }
            if workload != Workload::Batch {
                self.set_image(workload, "v2");
            }
        }
    }
}

/// A PVC whose pod was refused, and then no longer wanted, waits for ever. It rightly says so again after a restart.
fn delete_unused_pvcs(simulation: &mut Simulation) {
    let pvcs = simulation.store.all::<PersistentVolumeClaim>(Some(NAMESPACE));
    let unused = pvcs.filter(|pvc| pvc.field(&["status", "phase"]) == "Pending");
    for deletion in unused.map(|pvc| Action::delete(pvc)).collect::<Vec<_>>() {
        simulation.act(deletion).unwrap();
        simulation.converge(|_| Ok(())).unwrap();
    }
}

/// Neither a restart nor the passing of every deadline leads to a request or an Event.
fn assert_silence(simulation: &mut Simulation) {
    simulation.crash();
    let said = simulation.log.len();
    simulation.run_for(Duration::from_secs(620));
    assert_eq!(simulation.log[said..], [""; 0], "the cluster had converged");
}

fn delete_everything(simulation: &mut Simulation) {
    let namespace = Key::of::<Namespace>("", NAMESPACE);
    simulation.observer.undisturbed.clear();
    simulation.observer.least_ready = None;
    simulation.act(Action::new(namespace.clone(), Verb::Delete { grace_seconds: None, propagation: None })).unwrap();
    simulation
        .converge(|Simulation { store, .. }| {
            let content = store.resources().flat_map(|resource| store.list(resource, Some(NAMESPACE)));
            let left: Vec<_> =
                content.chain(store.get(&namespace)).chain(store.list(&PersistentVolume::RESOURCE, None)).collect();
            if left.is_empty() { Ok(()) } else { Err(format!("{left:?} are left")) }
        })
        .unwrap();
}
