//! However fast evictions come, a disruption budget keeps its pods available, and in the end lets each one go.

use std::time::Duration;

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::json;
use troupe_model::kinds::Subresource;
use troupe_model::{Action, Json, Key, Verb};

use crate::workloads::Workload;
use crate::{NAMESPACE, Simulation};

const MAX_ROUNDS: usize = 2000;
const PAUSES_IN_MILLISECONDS: [u64; 5] = [0, 5, 20, 100, 2000];

pub fn play(simulation: &mut Simulation) {
    let workload = *[Workload::Rolling, Workload::Stateful].choose(&mut simulation.random).unwrap();
    let manifest = workload.manifest(&mut simulation.random);
    let replicas = manifest["spec"]["replicas"].integer();
    let mut budget = match simulation.random.random() {
        true => json!({"maxUnavailable": 1}),
        false => json!({"minAvailable": replicas - 1}),
    };
    budget.set("selector", json!({"matchLabels": {"app": workload.name()}}));
    let budget_key = Key::of::<PodDisruptionBudget>(NAMESPACE, "budget");
    simulation.act(workload.service()).unwrap();
    simulation.act(Action::create(workload.key(), manifest)).unwrap();
    simulation.act(Action::create(budget_key.clone(), json!({"spec": budget}))).unwrap();
    simulation.converge(|it| workload.has_converged(it)).unwrap();

    simulation.observer.least_ready = Some((workload, replicas - 1));
    let evict = |pod| Action::on(pod, Verb::Create(json!({}))).through(Subresource::Eviction).at_any_revision();
    let mut waiting: Vec<_> = workload.pods(&simulation.store).into_iter().map(evict).collect();
    let mut refusals = 0;
    for _ in 0..MAX_ROUNDS {
        waiting.retain(|eviction| {
            simulation.act(eviction.clone()).inspect_err(|status| assert_eq!(status.code, 429, "{status}")).is_err()
        });
        if waiting.is_empty() {
            break;
        }
        refusals += waiting.len();
        let pause = *PAUSES_IN_MILLISECONDS.choose(&mut simulation.random).unwrap();
        simulation.run_for(Duration::from_millis(pause));
    }
    assert!(waiting.is_empty() && refusals > 0, "{waiting:?} are left after {refusals} refusals");
    simulation.converge(|it| workload.has_converged(it)).unwrap();
    assert_eq!(simulation.store.get(&budget_key).unwrap().field(&["status", "disruptionsAllowed"]), 1);
}
