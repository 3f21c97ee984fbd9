//! An outage of the control plane must not be read as every node dying, and a node that does die must be noticed.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use rand::RngExt;
use troupe_model::{Action, pod};

use crate::workloads::Workload;
use crate::{NODES, Simulation};

const TEN_MINUTES: Duration = Duration::from_secs(600);
const WEB: Workload = Workload::Rolling;

/// Its pods tolerate a lost node for five seconds.
fn serving(seed: u64) -> Simulation {
    let mut simulation = crate::cluster(seed);
    let manifest = WEB.manifest(&mut simulation.random);
    simulation.act(WEB.service()).unwrap();
    simulation.act(Action::create(WEB.key(), manifest)).unwrap();
    simulation.converge(|simulation| WEB.has_converged(simulation)).unwrap();
    simulation
}

#[test]
fn ten_minutes_without_any_heartbeat_touch_no_pod_and_no_endpoint() {
    for seed in 0..8 {
        let mut simulation = serving(seed);
        let said = simulation.log.len();
        // Either only the nodes are cut off, or the controllers cannot reach the store either.
        simulation.faults.store_is_down = seed % 2 == 1;
        NODES.into_iter().for_each(|node| simulation.kubelets.cut_off(node));
        simulation.run_for(TEN_MINUTES);
        let is_silent = |node: &Node| {
            node.status.iter().flat_map(|it| it.conditions.iter().flatten()).all(|it| it.status == "Unknown")
        };
        let noticed = simulation.store.all::<Node>(None).all(|node| is_silent(node.decoded().unwrap()));
        assert_eq!(noticed, !simulation.faults.store_is_down);

        simulation.faults.store_is_down = false;
        for node in NODES {
            simulation.kubelets.reconnect(node);
            let straggle = Duration::from_secs(simulation.random.random_range(0..20));
            simulation.run_for(straggle);
        }
        simulation.converge(|simulation| WEB.has_converged(simulation)).unwrap();
        let touched =
            simulation.log[said..].iter().filter(|line| line.contains(" pods/") || line.contains(" endpoint"));
        assert_eq!(touched.collect::<Vec<_>>(), [""; 0]);
    }
}

#[test]
fn a_node_that_stays_away_after_an_outage_loses_its_pods() {
    let mut simulation = serving(0);
    let nodes = |simulation: &Simulation| -> BTreeSet<String> {
        let staying = WEB.pods(&simulation.store).into_iter().filter(|pod| !pod.meta.is_deleting());
        staying.filter_map(|pod| pod::node_name(pod.decoded().unwrap()).map(String::from)).collect()
    };
    let lost = nodes(&simulation).pop_first().unwrap();
    NODES.into_iter().for_each(|node| simulation.kubelets.cut_off(node));
    simulation.run_for(TEN_MINUTES);
    NODES.into_iter().filter(|node| *node != lost).for_each(|node| simulation.kubelets.reconnect(node));
    simulation.run_for(Duration::from_secs(45));
    assert!(nodes(&simulation).contains(&lost), "it had no time to come back");
    simulation.converge(|it| if nodes(it).contains(&lost) { Err("its pods stay".into()) } else { Ok(()) }).unwrap();
    let wanted = simulation.store.get(&WEB.key()).unwrap().field(&["spec", "replicas"]);
    assert_eq!(WEB.endpoints(&simulation.store).len(), wanted);
}
