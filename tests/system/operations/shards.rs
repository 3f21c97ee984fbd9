//! Replicas of the controllers divide the namespaces.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;

use crate::harness::*;

/// How many shards each process says that it holds, fewest first.
fn hands(host: &Host) -> Vec<usize> {
    let mut hands = BTreeMap::<String, usize>::new();
    for line in host.run("troupe status --verbose || true").lines() {
        if let [lease, process, _epoch] = line.split_whitespace().collect::<Vec<_>>()[..]
            && lease.starts_with("controllers/")
        {
            *hands.entry(process.into()).or_default() += 1;
        }
    }
    let mut hands = Vec::from_iter(hands.into_values());
    hands.sort();
    hands
}

#[test]
fn shards_move_as_replicas_come_and_go_and_every_namespace_is_served() {
    sealed(|host| {
        let mut api = host.up();
        let mut serves_new_namespaces = |round: &str| {
            let namespaces = Vec::from_iter((0..24).map(|number| format!("{round}-{number}")));
            for name in &namespaces {
                let namespace =
                    serde_json::json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
                api.post("/api/v1/namespaces", &namespace);
            }
            for name in &namespaces {
                let accounts = format!("/api/v1/namespaces/{name}/serviceaccounts");
                until("the namespace has its account", || names(&api.get(&accounts)) == ["default"]);
            }
        };
        assert_eq!(hands(&host), [16]);
        let [second, third] = ["second", "third"].map(|name| host.run_roles(name, "controllers"));
        until("three replicas share", || hands(&host) == [5, 5, 6]);
        serves_new_namespaces("three");

        second.signal(Signal::SIGKILL);
        serves_new_namespaces("two");
        until("two replicas share", || hands(&host) == [8, 8]);
        third.signal(Signal::SIGTERM);
        until("one replica has all", || hands(&host) == [16]);
    });
}
