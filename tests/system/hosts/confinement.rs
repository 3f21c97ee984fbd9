//! What the holder of one node's credentials can and cannot do, on the bus and over HTTPS.

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::watch;
use troupe_bus::{Bus, Login, Runtime};
use troupe_model::command::Command;
use troupe_model::kinds::Subresource;
use troupe_model::node::NodeId;
use troupe_model::pki::SignNodeCertificate;
use troupe_model::store::Origin;
use troupe_model::{Action, Key, Resource, Status, Verb};

use crate::harness::*;

pub fn login(membership: &Value) -> Login {
    let text = |pointer| membership.pointer(pointer).unwrap().as_str().unwrap().to_owned();
    Login {
        url: text("/admission/busUrl"),
        ca: text("/admission/busAuthority"),
        jwt: text("/admission/busJwt"),
        seed: text("/busSeed"),
    }
}

fn identity(membership: &Value) -> NodeId {
    serde_json::from_value(membership["admission"]["node"].clone()).unwrap()
}

fn key(plural: &str, name: &str) -> Key {
    Resource::new("", plural).key(if plural == "nodes" { "" } else { "default" }, name)
}

#[test]
fn a_node_has_only_what_its_own_pods_need() {
    sealed(|host| {
        host.run("troupe up --detach --nodes 2");
        for number in [1, 2] {
            host.run(format!("kubectl create secret generic of-{number} --from-literal k=v"));
            let container = json!({"name": "c", "image": IMAGE, "imagePullPolicy": "Never",
                "envFrom": [{"secretRef": {"name": format!("of-{number}")}}]});
            host.apply(&json!({
                "apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("on-{number}")},
                "spec": {"nodeName": format!("node-{number}"), "containers": [container]},
            }));
        }
        let [one, two] = [1, 2].map(|number| {
            serde_json::from_str::<Value>(&host.read(&format!("machines/{number}/data/secrets/membership.json")))
                .unwrap()
        });
        block_on(its_subjects_are_its_own(&one, &two));
        block_on(its_requests_are_its_own(&one));

        for (file, pointer) in [("node.crt", "/admission/certificate"), ("node.key", "/key")] {
            std::fs::write(scratch(file), one.pointer(pointer).unwrap().as_str().unwrap()).unwrap();
        }
        let code = |path: &str| {
            let curl = "curl -sk --cert node.crt --key node.key -o /dev/null -w '%{http_code}'";
            host.run(format!("{curl} https://127.0.0.1:6443/api/v1/{path}"))
        };
        let paths = ["namespaces/default/secrets/of-1", "namespaces/default/secrets/of-2", "secrets"];
        assert_eq!(paths.map(code), ["200", "403", "403"]);

        host.run("troupe down && troupe up --detach --nodes 0 && kubectl delete node node-1");
        host.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-1"}}));
        assert_eq!(code("nodes"), "401");
        let get = Action::new(key("nodes", "node-1"), Verb::Get);
        assert_eq!(block_on(async { send(&connect(&one).await, get).await }), 401);
    });
}

async fn connect(membership: &Value) -> Bus {
    let bus = Bus::connect_node(&identity(membership), watch::channel(login(membership)).1, Default::default())
        .await
        .unwrap();
    while !bus.is_connected() {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    bus
}

/// The code of the answer to a command that claims to be from a controller.
async fn send(bus: &Bus, action: Action) -> u16 {
    let origin = Origin { author: "system:troupe:garbage-collector".into(), ..Origin::default() };
    bus.ask(Command { origin, action }).await.map_or_else(|status: Status| status.code, |_| 200)
}

async fn its_requests_are_its_own(membership: &Value) {
    let bus = connect(membership).await;
    let get = |plural, name| Action::new(key(plural, name), Verb::Get);
    let report = |plural, name| {
        let patch = json!({"metadata": {"annotations": {"seen": "yes"}}});
        Action::new(key(plural, name), Verb::MergePatch(patch)).through(Subresource::Status)
    };
    for (action, code) in [
        (get("secrets", "of-1"), 200),
        (get("secrets", "of-2"), 403),
        (get("pods", "on-2"), 403),
        (report("nodes", "node-1"), 200),
        (report("nodes", "node-2"), 403),
        (report("pods", "on-1"), 200),
        (report("pods", "on-2"), 403),
    ] {
        assert_eq!(send(&bus, action.clone()).await, code, "{action:?}");
    }

    let request = rcgen::CertificateParams::default().serialize_request(&troupe_bus::tls::new_key().unwrap());
    let addresses = vec![[192, 168, 77, 1].into()];
    let as_the_api = SignNodeCertificate { node: "node-1".into(), addresses, request: request.unwrap().pem().unwrap() };
    assert_eq!(bus.ask(as_the_api).await.unwrap_err().code, 403);

    let cluster = Runtime::start(bus, "test").cache.snapshot().await;
    let seen = |plural| Vec::from_iter(cluster.list(&Resource::new("", plural), None).map(|found| &*found.key.name));
    assert_eq!([seen("secrets"), seen("pods")], [["of-1"], ["on-1"]]);
    assert_eq!(seen("nodes"), ["node-1", "node-2"]);
}

async fn its_subjects_are_its_own(own: &Value, other: &Value) {
    let login = login(own);
    let (complain, mut complaints) = futures::channel::mpsc::unbounded();
    let options = nats_options(&login).event_callback(move |event| {
        if let async_nats::Event::ServerError(error) = event {
            complain.unbounded_send(error.to_string()).unwrap();
        }
        std::future::ready(())
    });
    let nats = options.connect(&login.url).await.unwrap();
    let NodeId { name, uid } = identity(other);
    let other = format!("{}_{uid}", String::from_iter(name.bytes().map(|byte| format!("{byte:02x}"))));
    for subject in [">", "to.>", "node.>", "troupe.changes", &format!("to.{other}.>")] {
        let _listening = nats.subscribe(subject.to_owned()).await.unwrap();
        assert_contains(&complaints.next().await.unwrap().to_lowercase(), "permissions violation for subscription");
    }
    let as_other = [format!("node.{other}.any.troupe.api.command"), format!("to.{other}.x")];
    for subject in ["troupe.store.commit".into(), "$JS.API.INFO".into()].into_iter().chain(as_other) {
        nats.publish(subject, "".into()).await.unwrap();
        assert_contains(&complaints.next().await.unwrap().to_lowercase(), "permissions violation for publish");
    }
}
