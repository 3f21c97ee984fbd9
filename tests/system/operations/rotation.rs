//! `troupe rotate`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use troupe_bus::accounts::Account;
use troupe_model::Json;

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

/// A cluster whose one node has joined.
fn with_joined_node(host: &Host) -> (Host, Background) {
    host.up();
    host.run("ip address replace 192.168.77.9/24 dev lan");
    let other = Host::new("other").with("TROUPE_NODE_NAME", "other").with("TROUPE_ADVERTISE", "192.168.77.9");
    let node = other.spawn("join", format!("troupe join {}", host.run("troupe token")));
    until("the node is ready", || host.attempt("kubectl wait --for condition=Ready --timeout 1s node/other"));
    other.import_image();
    (other, node)
}

#[test]
fn the_ca_is_replaced_under_a_joined_node_and_its_pods() {
    sealed(|host| {
        let (other, mut node) = with_joined_node(&host);
        let web = host.serve_web();
        host.run(
            "cp $KUBECONFIG old.kubeconfig; kubectl get cm kube-root-ca.crt -o 'jsonpath={.data.ca\\.crt}' >old-ca.pem",
        );
        host.run("troupe backup saved.sql");
        let old = host.with("KUBECONFIG", scratch("old.kubeconfig").display());
        let mut old_watch = old.api().watch(MAPS, "fieldSelector=metadata.name%3Dlater").unwrap();
        let cas_in_pod =
            || host.attempt("kubectl exec web -- grep -c BEGIN /var/run/secrets/kubernetes.io/serviceaccount/ca.crt");

        node.signal(Signal::SIGSTOP);
        host.run("troupe rotate ca");
        assert_contains(&host.refused("troupe rotate ca"), "has not been finished");
        assert_contains(&host.refused("troupe rotate ca --finish"), "no certificate from the new CA yet: other");
        node.signal(Signal::SIGCONT);
        let newcomer = host.add_user("newcomer");
        old.run("kubectl create configmap later");
        assert_eq!(name(&old_watch.next().unwrap().1), "later");
        let mut new_watch = host.api().watch(MAPS, "fieldSelector=metadata.name%3Dlast").unwrap();
        until("the pod trusts both", || cas_in_pod().as_deref() == Ok("2"));

        until("the node has renewed", || host.attempt("troupe rotate ca --finish"));
        assert_eq!(old_watch.next(), None);
        old.refused("kubectl get pods");
        newcomer.run("kubectl get pods");
        host.run("curl -fsS --cacert old-ca.pem https://127.0.0.1:6443/livez && kubectl create configmap last");
        assert_eq!(name(&new_watch.next().unwrap().1), "last");
        until("the pod trusts only the new one", || cas_in_pod().as_deref() == Ok("1"));
        node.signal(Signal::SIGKILL);
        node.wait();
        other.spawn("rejoin", format!("troupe join {}", host.run("troupe token"))).wait_for("other is a node");
        web.assert_undisturbed();

        host.run("troupe down && troupe restore saved.sql");
        host.up();
        old.refused("kubectl get pods");
        until("the kubelet is reached", cas_in_pod);
    });
}

#[test]
fn the_token_key_is_replaced_and_pods_and_secrets_get_new_tokens() {
    sealed(|host| {
        host.up_with_node();
        let _web = host.serve_web();
        host.apply(&json!({
            "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
            "metadata": {"name": "ci", "annotations": {"kubernetes.io/service-account.name": "default"}},
        }));
        let tokens = || {
            let in_pod = "kubectl exec web -- cat /var/run/secrets/kubernetes.io/serviceaccount/token";
            [in_pod, "kubectl get secret ci -o jsonpath={.data.token} | base64 -d"].map(|read| host.run(read))
        };
        let code = |token: &String| host.api_for_token(token).call("GET", "/api", &Value::Null).unwrap().code;
        let old = until("the Secret is filled", || Some(tokens()).filter(|tokens| !tokens[1].is_empty()));

        host.run("troupe rotate token-key");
        let new = until("both are renewed", || Some(tokens()).filter(|new| new[0] != old[0] && new[1] != old[1]));
        assert_eq!([old.each_ref().map(code), new.each_ref().map(code)], [[200; 2]; 2]);
        assert_eq!(host.api().get("/openid/v1/jwks")["keys"].items().len(), 2);
        host.run("troupe rotate token-key --finish");
        assert_eq!([old.each_ref().map(code), new.each_ref().map(code)], [[401; 2], [200; 2]]);
    });
}

#[test]
fn secrets_are_sealed_anew_while_two_api_servers_read_and_write_them() {
    sealed(|host| {
        const SECRETS: &str = "/api/v1/namespaces/default/secrets";
        let mut first = host.up();
        host.run("troupe rotate root-key");
        let _second = host.with("TROUPE_LISTEN", "127.0.0.1:7443").run_roles("second", "api");
        let mut second = host.api();
        let secret = |name: String| json!({"metadata": {"name": name}, "immutable": true, "data": {"k": "dg=="}});
        (0..40).for_each(|number| drop(first.post(SECRETS, &secret(format!("early-{number}")))));
        let join_token = host.run("troupe token");
        let keys_in_use = "SELECT DISTINCT split_part(troupe.whole(body)::json ->> 'sealed', ':', 1) FROM troupe.objects WHERE resource = 'secrets'";
        let before = host.sql(keys_in_use);

        std::thread::scope(|scope| {
            let rotations = scope.spawn(|| host.run("troupe rotate secrets-key; troupe rotate secrets-key"));
            for number in (0..).take_while(|number| *number < 3 || !rotations.is_finished()) {
                second.post(SECRETS, &secret(format!("during-{number}")));
                for api in [&mut first, &mut second] {
                    assert!(api.get(SECRETS)["items"].items().iter().all(|secret| secret["data"]["k"] == "dg=="));
                }
            }
        });
        let current = host.get("configmap/troupe-keys -n kube-system")["data"]["secrets-key"].take();
        until("all have the newest key", || host.sql(keys_in_use) == current);
        assert_ne!(before, current);
        let other = Host::new("other").with("TROUPE_NODE_NAME", "other").with("TROUPE_ADVERTISE", "192.168.77.9");
        host.run("ip address replace 192.168.77.9/24 dev lan");
        assert_contains(&other.refused(format!("troupe join {join_token}")), "make a new one");

        host.run("kubectl create rolebinding eve -n kube-system --clusterrole edit --user eve");
        assert_contains(
            &host.refused("kubectl --as eve -n kube-system label configmap troupe-keys a=b"),
            "troupe rotate",
        );
    });
}

#[test]
fn the_bus_key_is_replaced_and_every_process_and_node_follows() {
    sealed(|host| {
        let (_other, _node) = with_joined_node(&host);
        let web = host.serve_web();
        let _replica = host.with("TROUPE_LISTEN", "127.0.0.1:7443").run_roles("replica", "api");
        host.run("troupe feed credentials audit >url");
        let old = host.accounts();
        let processes = (host.pid("troupe"), host.pid("postgres"));

        host.run("troupe rotate bus-key");
        assert!(block_on(old.connect(Account::Control)).is_err() && crate::open::feed::connect("audit").is_err());
        until("the replica is back", || host.attempt("kubectl get --raw /readyz"));
        web.assert_undisturbed();
        assert_eq!((host.pid("troupe"), host.pid("postgres")), processes);
        assert_eq!(host.run("troupe feed logins | wc -l"), "1");
        host.run("troupe feed credentials audit >url");
        let last = revision(&host.api().post(MAPS, &config_map("after")));
        crate::open::feed::read_stream(&crate::open::feed::connect("audit").unwrap(), last);
    });
}
