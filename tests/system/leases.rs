//! Leases: the actors' own, which fence a deposed holder, and the nodes', which a flood must not crowd out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use k8s_openapi::api::core::v1::ConfigMap;
use nix::sys::signal::Signal;
use serde_json::json;
use troupe_bus::accounts::Account;
use troupe_model::command::{Answer, Command};
use troupe_model::store::{Fence, Origin, RenewLeases, StoreError};
use troupe_model::{Action, Key, Status};

use crate::harness::*;

#[test]
fn a_deposed_holder_cannot_write() {
    sealed(|host| {
        host.up();
        block_on(async {
            let bus = host.accounts().connect(Account::Control).await.unwrap();
            let take = async |holder: &str| {
                // It runs out at once, as if its holder had stalled.
                let request = RenewLeases {
                    holder: holder.into(),
                    wanted: vec!["job".into()],
                    for_milliseconds: 0,
                    ..Default::default()
                };
                bus.ask::<_, _, StoreError>(request).await.unwrap().remove(0).fence
            };
            let write = async |name: &str, fence: &Fence| -> Result<Answer, Status> {
                let origin = Origin {
                    author: "system:troupe:test".into(),
                    impersonator: None,
                    cause: None,
                    fence: Some(fence.clone()),
                };
                bus.ask(Command { origin, action: Action::create(Key::of::<ConfigMap>("default", name), json!({})) })
                    .await
            };
            let old = take("old").await;
            write("in-office", &old).await.unwrap();
            let new = take("new").await;
            assert_eq!(write("deposed", &old).await.unwrap_err().code, 409);
            write("successor", &new).await.unwrap();
        });
        let written = "SELECT string_agg(name, ' ' ORDER BY revision) FROM troupe.changes WHERE author LIKE '%:test'";
        assert_eq!(host.sql(written), "in-office successor");
    });
}

#[test]
fn a_standby_takes_over_from_a_frozen_process_which_does_no_harm_when_it_thaws() {
    sealed(|host| {
        let host = start_outside_servers(&host);
        host.run_roles("api", "store api");
        let first = host.run_roles("first", "controllers");
        let until_pods = |count: usize| until("the pods are there", || names(&host.get("pods")).len() == count);
        host.run("kubectl create deployment web --image nginx --replicas 2");
        until_pods(2);

        host.run_roles("standby", "controllers");
        first.signal(Signal::SIGSTOP);
        host.run("kubectl scale deployment web --replicas 5");
        until_pods(5);
        first.signal(Signal::SIGCONT);
        host.run("kubectl scale deployment web --replicas 6");
        until_pods(6);
        let made = "SELECT count(*) FROM troupe.changes WHERE resource = 'pods' AND previous_revision IS NULL";
        assert_eq!(host.psql("postgres://postgres@127.0.0.1/postgres", made), "6");
    });
}

#[test]
fn a_flood_of_writes_gets_429_and_crowds_out_no_renewal() {
    const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
    sealed(|host| {
        let mut api = host.with("TROUPE_API__WRITES", 4).up();
        let nodes: Vec<_> = (0..50).map(|number| format!("node-{number}")).collect();
        for node in &nodes {
            api.post(
                LEASES,
                &json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": node}}),
            );
        }

        let stopped = Arc::new(AtomicBool::new(false));
        let refusals = Arc::new(AtomicUsize::new(0));
        let flood = |_| {
            let mut api = api.another();
            let stopped = stopped.clone();
            let refusals = refusals.clone();
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "flood-"}});
            thread::spawn(move || {
                let mut codes = BTreeSet::new();
                while !stopped.load(SeqCst) {
                    let code = api.call("POST", "/api/v1/namespaces/default/configmaps", &map).unwrap().code;
                    refusals.fetch_add(usize::from(code == 429), SeqCst);
                    codes.insert(code);
                }
                codes
            })
        };
        let flooders: Vec<_> = (0..32).map(flood).collect();
        until("the flood is more than the API takes", || refusals.load(SeqCst) > 0);
        for node in &nodes {
            let now = jiff::Timestamp::now().strftime("%FT%T%.6fZ").to_string();
            api.patch(&format!("{LEASES}/{node}"), &json!({"spec": {"renewTime": now}}));
        }
        stopped.store(true, SeqCst);
        let codes: BTreeSet<_> = flooders.into_iter().flat_map(|flooder| flooder.join().unwrap()).collect();
        assert_eq!(codes, [201, 429].into());
    });
}
