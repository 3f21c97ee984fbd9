//! The Kubernetes manifests, applied to the very cluster that their pods then run.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;

use super::DEPLOY;
use crate::harness::*;

/// The sealed machine's address, which pods can reach.
const ADDRESS: &str = "192.168.77.1";
const SHARDS: usize = 16;

/// The process that holds each shard of the controllers.
type Shards = BTreeMap<String, String>;

/// Starts a Postgres and a NATS that pods can use, and gives a shell whose settings name them.
fn start_servers(host: &Host) -> Host {
    let host = start_outside_servers(host);
    host.psql("postgres://postgres@127.0.0.1/postgres", "ALTER SYSTEM SET listen_addresses = '*'");
    host.run(format!(
        "echo 'host all all 10.244.0.0/16 trust' >>outside-postgres/pg_hba.conf
         pg_ctl=$(head -n 1 outside-postgres/postmaster.opts | cut -d ' ' -f 1 | xargs dirname)/pg_ctl
         setpriv --reuid postgres --regid postgres --clear-groups \
             $pg_ctl restart -D outside-postgres --log logs/outside-postgres.log
         troupe nats-config bus {ADDRESS}"
    ));
    let nats = format!("env -C bus/{ADDRESS} nats-server --config nats.conf --addr {ADDRESS}");
    host.spawn("nats", nats).wait_for("Server is ready");
    host.with("TROUPE_NATS_URL", format!("tls://{ADDRESS}:4222"))
}

fn shards(host: &Host) -> Shards {
    let status = host.attempt("troupe status --verbose || true").unwrap();
    let leases = status.lines().skip_while(|line| !line.starts_with("LEASE"));
    let shard = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [lease, process, ..] => {
            lease.strip_prefix("controllers/")?.parse::<u16>().ok().map(|_| (lease.into(), process.into()))
        }
        _ => None,
    };
    leases.filter_map(shard).collect()
}

/// Waits until the controllers' `replicas` pods, and nobody else, hold even shares of the shards.
#[track_caller]
fn until_shared(host: &Host, replicas: usize) -> Shards {
    until(&format!("{replicas} pods share the shards"), || {
        let pods = host.get("pods -n troupe -l app.kubernetes.io/component=controllers");
        let shards = shards(host);
        let share = |pod: &str| shards.values().filter(|process| process.starts_with(pod)).count();
        let shares: Vec<_> = names(&pods).into_iter().map(share).collect();
        let is_even = shares.iter().all(|share| (SHARDS / replicas..=SHARDS.div_ceil(replicas)).contains(share));
        let is_whole = shares.len() == replicas && shares.iter().sum::<usize>() == SHARDS;
        if is_even && is_whole { Ok(shards) } else { Err(shards) }
    })
}

#[test]
fn the_controllers_run_as_pods_on_troupe_and_their_shards_move_as_they_scale() {
    sealed(|host| {
        let host = start_servers(&host);
        host.run_roles("host", "store api scheduler kubelet proxy");
        let mut first = host.run_roles("first-controllers", "controllers");
        let image = binary_image("localhost/troupe:latest", "troupe");
        host.run(format!("troupe image import {}", image.display()));

        let applied = host.run(format!(
            "kubectl create namespace troupe --save-config
             kubectl -n troupe create secret generic troupe \
                 --from-file troupe/secrets/root-key --from-file troupe/secrets/bus-key \
                 --from-literal nats-url=$TROUPE_NATS_URL \
                 --from-literal database-url=postgres://postgres@{ADDRESS}/postgres
             kubectl apply -k {DEPLOY}/kubernetes 2>&1
             kubectl -n troupe wait --for condition=Available --timeout 120s deployments --all"
        ));
        assert!(!applied.contains("Warning"), "{applied}");

        // From here on, the only controllers are those that they themselves keep running.
        first.signal(Signal::SIGTERM);
        assert!(first.wait().success());
        let alone = until_shared(&host, 1);

        host.run("kubectl -n troupe scale deployment controllers --replicas 3");
        let shared = until_shared(&host, 3);
        let moved = shared.iter().filter(|(shard, holder)| alone[*shard] != **holder).count();
        assert!(moved >= SHARDS * 2 / 3, "from {alone:?} to {shared:?}");
        // Whichever pod has a namespace's shard must act on it.
        host.run(
            "for n in {1..8}; do
                 kubectl create namespace team-$n
                 kubectl -n team-$n create deployment idle --image none --replicas 0
             done
             kubectl wait --for condition=Available --timeout 120s deployments -A -l app=idle",
        );

        host.run("kubectl -n troupe scale deployment controllers --replicas 1");
        until_shared(&host, 1);
        let restarts = host.run("kubectl -n troupe get pods -o jsonpath='{..restartCount}'");
        assert_eq!(restarts, "0 0 0 0");
    });
}
