//! A host's life in a cluster: its token, its credentials and its removal.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::*;

/// A shell on the same machine, which passes for another host.
fn other_host(host: &Host, directory: &str, name: &str) -> Host {
    host.run("ip address replace 192.168.77.9/24 dev lan");
    let other = Host::new(directory).with("TROUPE_NODE_NAME", name);
    other.with("TROUPE_ADVERTISE", "192.168.77.9")
}

fn is_ready(host: &Host, node: &str) -> Result<String, String> {
    host.attempt(format!("kubectl wait --for condition=Ready --timeout 1s node/{node}"))
}

#[test]
fn a_host_that_cannot_join_is_told_why() {
    sealed(|host| {
        host.up();
        host.apply(&serde_json::json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "taken"}}));
        let good = host.run("troupe token");
        let expired = host.run("troupe token --lifetime 0s");
        let [server, pin, secret] = good.split(',').collect::<Vec<_>>()[..] else { panic!("{good}") };
        for (name, token, cause) in [
            ("new", String::new(), "has not joined a cluster yet"),
            ("new", "abcdef.0123456789".into(), "not a join token"),
            ("new", expired, "the token expired at"),
            ("new", format!("{server},{pin},{}", &secret[..secret.len() - 8]), "the token is damaged"),
            ("new", format!("{server},another,{secret}"), "is not the cluster that this token is for"),
            ("new", format!("192.168.77.1:1,{pin},{secret}"), "cannot reach the cluster at 192.168.77.1:1"),
            ("taken", good.clone(), "the name \"taken\" is in use"),
            ("Not_A_Name", good.clone(), "metadata.name"),
            ("kubernetes", good.clone(), "is the API server's"),
        ] {
            let refusal = other_host(&host, "other", name).refused(format!("troupe join {token}"));
            assert!(refusal.contains(cause) && refusal.lines().count() == 1, "{cause}: {refusal}");
        }
        assert_eq!(names(&host.get("nodes")), ["taken"]);
    });
}

#[test]
fn a_node_outlives_its_credentials_and_needs_no_second_token_until_it_is_deleted() {
    sealed(|host| {
        host.with("TROUPE_NODE_CREDENTIAL_LIFETIME", "12s").up();
        let other = other_host(&host, "other", "other.example");
        let mut node = other.spawn("join", format!("troupe join {}", host.run("troupe token")));
        until("the node is ready", || is_ready(&host, "other.example"));
        let membership = || serde_json::from_str::<Value>(&other.read("secrets/membership.json")).unwrap();
        let first = membership();
        other.import_image();
        let web = host.serve_web();

        let expires: jiff::Timestamp = first["admission"]["expires"].as_str().unwrap().parse().unwrap();
        until("the first credentials have run out", || jiff::Timestamp::now().as_second() > expires.as_second());
        for pointer in ["/key", "/busSeed", "/admission/certificate", "/admission/busJwt"] {
            assert_ne!(membership().pointer(pointer).unwrap(), first.pointer(pointer).unwrap(), "{pointer}");
        }
        let stale = super::confinement::login(&first);
        assert!(block_on(troupe_bus::Bus::connect_as(stale)).is_err());

        let renewed = membership();
        until("they have just been renewed", || membership() != renewed);
        node.signal(Signal::SIGKILL);
        node.wait();
        let mut node = other.spawn("rejoin", "troupe join");
        node.wait_for("other.example is a node");
        web.assert_undisturbed();
        assert_contains(&other.run("troupe status"), "This is the node other.example");

        host.run("kubectl delete node other.example");
        assert!(!node.wait().success());
        assert_contains(&node.output(), "the Node other.example was deleted");
        assert_eq!(processes_named("httpd"), [0; 0]);
        assert_contains(&other.refused("troupe join"), "was deleted");

        other.spawn("join-again", format!("troupe join {}", host.run("troupe token")));
        until("the node is back", || is_ready(&host, "other.example"));
    });
}
