//! `troupe rotate`.

use crate::harness::*;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

#[test]
fn keys_and_certificates_are_replaced_under_a_running_watch() {
    sealed(|host| {
        let mut api = host.up();
        host.run("kubectl create secret generic s --from-literal k=v; cp $TROUPE_DATA_DIR/secrets/root-key old-key");
        let from = format!("resourceVersion={}&fieldSelector=metadata.name%3Dlater", revision(&api.get(MAPS)));
        let mut watch = api.watch(MAPS, &from).unwrap();
        let served = || host.run("curl -sk -o /dev/null -w '%{certs}' https://127.0.0.1:6443/livez | grep Serial");
        let before = (served(), host.read("secrets/nats.pem"), host.pid("nats-server"));

        host.run("troupe rotate root-key && troupe rotate certificates");
        until("the API has another certificate", || served() != before.0);
        until("NATS has taken its own", || host.read("logs/nats-server.log").contains("Reloaded server configuration"));
        assert!(host.read("secrets/nats.pem") != before.1 && host.pid("nats-server") == before.2);
        host.run("kubectl create configmap later && troupe status");
        assert_eq!(name(&watch.next().unwrap().1), "later");

        host.run("troupe down; head -n 1 $TROUPE_DATA_DIR/secrets/root-key >new-key");
        assert_contains(&host.with("TROUPE_ROOT_KEY_FILE", "old-key").refused("troupe up -d --nodes 0"), "root key");
        let host = host.with("TROUPE_ROOT_KEY_FILE", "new-key");
        host.up();
        assert_eq!(host.get("secret/s")["data"]["k"], "dg==");
        assert_contains(&host.refused("troupe rotate root-key"), "holds no new key");
    });
}
