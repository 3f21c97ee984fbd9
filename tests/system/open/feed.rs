//! The feed, as the manual's subscriber and other outside clients see it.

// The blocking client is deprecated, and is here because Troupe itself does not use it.
#![allow(deprecated)]

#[path = "../../../examples/mirror.rs"]
mod mirror;

use std::collections::BTreeMap;
use std::sync::mpsc;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use troupe_model::Json;

use super::{MAPS, blocks};
use crate::harness::*;

/// What a client needs for a login that `troupe feed credentials NAME >url` has issued.
fn options(name: &str) -> nats::Options {
    nats::Options::with_credentials(format!("{name}.creds")).add_root_certificate(format!("{name}-ca.pem"))
}

fn connect_with(options: nats::Options) -> std::io::Result<nats::Connection> {
    options.tls_required(true).connect(std::fs::read_to_string("url")?.trim())
}

pub fn connect(name: &str) -> std::io::Result<nats::Connection> {
    connect_with(options(name))
}

/// Every message of the stream, once it has reached `revision`.
pub fn read_stream(nats: &nats::Connection, revision: i64) -> Vec<(String, Value)> {
    let subscription = nats::jetstream::new(nats.clone()).subscribe("k8s.v1.>").unwrap();
    let mut events: Vec<(String, Value)> = Vec::new();
    let revision = revision.to_string();
    while events.last().is_none_or(|(_, event)| event["revision"] != revision) {
        let message = subscription.next_timeout(TIMEOUT).unwrap();
        message.ack().unwrap();
        events.push((message.subject.clone(), serde_json::from_slice(&message.data).unwrap()));
    }
    events
}

#[test]
fn a_subscriber_rebuilds_the_cluster_through_any_outage() {
    sealed(|host| {
        // The subscriber has to be a process that can be killed, so this test is started again to be it.
        if std::env::var_os("MIRROR").is_some() {
            return mirror::main().unwrap();
        }
        let mut api = host.with("TROUPE_CHANGE_WINDOW", "1h").up();
        let shell = host.with("NATS_URL", host.run("troupe feed credentials mirror"));
        let shell = shell.with("NATS_CREDS", "mirror.creds").with("NATS_CA", "mirror-ca.pem").with("MIRROR", "cluster");
        let again: Vec<_> = std::env::args().collect();
        let start = |name| shell.spawn(name, again.join(" "));
        let mut round = 0;
        let mut change = |api: &mut Api| {
            round += 1;
            for number in 0..10 {
                api.post(MAPS, &config_map(&format!("map-{round}.{number}")));
            }
            api.patch(&format!("{MAPS}/map-1.0"), &json!({"data": {"round": round.to_string()}}));
            api.delete(&format!("{MAPS}/map-{round}.5"));
            host.run(format!("kubectl create deployment web-{round} --image web --replicas 2"));
        };
        let kill = |mut subscriber: Background| {
            subscriber.signal(Signal::SIGKILL);
            subscriber.wait();
            subscriber.output()
        };
        let wipe = || {
            host.signal("nats-server", Signal::SIGSTOP);
            host.run("rm -r $TROUPE_DATA_DIR/nats");
            host.kill("nats-server");
        };

        let mut subscriber = start("first");
        subscriber.wait_for("listed at");
        change(&mut api);
        kill(subscriber);
        change(&mut api);
        host.kill("nats-server");
        change(&mut api);
        let subscriber = start("second");
        assert_mirrored(&host);
        wipe();
        change(&mut api);
        assert_mirrored(&host);
        assert!(!kill(subscriber).contains("listed at"), "what was lost should have been published again");

        // Now the log no longer has what is lost, and nothing is written after it.
        change(&mut api);
        let last = revision(&api.get(MAPS));
        host.run("troupe down; rm -r $TROUPE_DATA_DIR/nats");
        host.with("TROUPE_CHANGE_WINDOW", "100ms").up();
        host.until_compacted(last);
        wipe();
        let mut subscriber = start("third");
        subscriber.wait_for("a hole between");
        assert_mirrored(&host);
    });
}

/// Waits until the mirror has exactly the objects that the API lists, of every kind.
fn assert_mirrored(host: &Host) {
    let kinds = host.run("kubectl api-resources --verbs watch -o name | grep -v '^events.events' | paste -sd,");
    let by_uid = |objects: &[Value]| -> BTreeMap<String, Value> {
        objects.iter().map(|object| (object["metadata"]["uid"].text().into(), object.clone())).collect()
    };
    until("the mirror is exact", || {
        let listed = by_uid(host.get(&format!("{kinds} -A --show-managed-fields"))["items"].items());
        let files = host.attempt("find cluster/objects -type f -exec cat {} +")?;
        let files: Vec<Value> = serde_json::Deserializer::from_str(&files).into_iter().map(Result::unwrap).collect();
        let mirrored = by_uid(&files);
        let differing = listed.keys().chain(mirrored.keys()).find(|uid| listed.get(*uid) != mirrored.get(*uid));
        assert!(listed.len() > 50);
        differing.map_or(Ok(()), |uid| Err(format!("{:?} is mirrored as {:?}", listed.get(uid), mirrored.get(uid))))
    });
}

#[test]
fn events_say_what_happened_and_a_login_can_only_read_them() {
    sealed(|host| {
        let mut api = host.up();
        host.admit_alice();
        assert_eq!(host.run("find $TROUPE_DATA_DIR/nats -name 'FEED*'"), "", "the feed is on before its first use");
        tail_follows_its_filter_through_an_outage(&host, &mut api);
        host.run("troupe feed credentials reader >url");
        events_are_as_the_manual_has_them(&host);
        a_subscriber_can_only_read(&host);
        a_revoked_login_stays_revoked(&host);
        host.run("kubectl create namespace shop");
        host.run(blocks(include_str!("../../../docs/feed.md"), "sh")[1]);
    });
}

fn tail_follows_its_filter_through_an_outage(host: &Host, api: &mut Api) {
    api.post(MAPS, &config_map("earlier"));
    let mut tail = host.spawn("tail", "troupe feed tail cm -n default --verb created");
    tail.wait_for("Following k8s.v1.core.configmap.default.*.created");
    api.post(MAPS, &config_map("one"));
    api.delete(&format!("{MAPS}/one"));
    tail.wait_for("created  configmaps/default/one  by troupe-admin");
    host.kill("nats-server");
    api.post(MAPS, &config_map("two"));
    tail.wait_for("configmaps/default/two");
    assert_eq!(tail.output().matches("configmaps/").count(), 2, "{}", tail.output());
    let mut tail = host.spawn("updates", "troupe feed tail cm/two -n default");
    tail.wait_for("Following");
    api.patch(&format!("{MAPS}/two"), &json!({"data": {"colour": "red"}, "metadata": {"labels": {"a": "b"}}}));
    tail.wait_for("by troupe-admin: data.colour, metadata.labels.a");
    assert_contains(&host.refused("troupe feed tail k8s.v1.apps"), "a subject is k8s.v1.GROUP");
    assert_contains(&host.refused("troupe feed tail gadgets"), "doesn't have a resource type");
}

fn events_are_as_the_manual_has_them(host: &Host) {
    host.run("kubectl --as alice create deployment web --image web; kubectl rollout status deploy/web --watch=false");
    until("the pod is made", || !names(&host.get("pods")).is_empty());
    host.run("kubectl create clusterrole 'a.b *>' --verb get --resource pods; kubectl delete clusterrole 'a.b *>'");
    let events = read_stream(&connect("reader").unwrap(), revision(&host.api().get(MAPS)));
    let revisions: Vec<i64> = events.iter().map(|(_, event)| event["revision"].text().parse().unwrap()).collect();
    assert_eq!(revisions, Vec::from_iter(1..=revisions.len() as i64));

    let mut latest = BTreeMap::new();
    for (_, event) in &events {
        let previous = latest.insert(event["subject"].text(), &event["revision"]);
        assert_eq!(event.get("previousrevision"), previous.filter(|_| event["type"] != "troupe.k8s.v1.created"));
        assert_eq!(event["data"]["metadata"]["resourceVersion"], event["revision"]);
    }
    let find = |start: &str| &events.iter().find(|(subject, _)| subject.starts_with(start)).unwrap().1;
    let request = find("k8s.v1.apps.deployment.default.web.created");
    let effect = find("k8s.v1.apps.replicaset.default.web-");
    assert_eq!((request["author"].text(), request.get("cause")), ("alice", None));
    assert_eq!(effect["cause"], request["revision"]);
    let role = find("k8s.v1.rbac_authorization_k8s_io.clusterrole._.a_b%20%2A%3E.deleted");
    assert_eq!(role["data"]["rules"][0]["verbs"], json!(["get"]));

    let shown: Value = serde_json::from_str(blocks(include_str!("../../../docs/feed.md"), "json")[0]).unwrap();
    let update = events
        .iter()
        .map(|(_, event)| event)
        .find(|event| event["type"] == shown["type"] && event["cause"].is_string());
    assert!(update.unwrap().entries().map(|(name, _)| name).eq(shown.entries().map(|(name, _)| name)));
}

fn a_subscriber_can_only_read(host: &Host) {
    let (report, errors) = mpsc::channel();
    let nats = connect_with(options("reader").error_callback(move |error| drop(report.send(error)))).unwrap();
    let assert_refused = |subject: &str| assert_contains(&errors.recv_timeout(TIMEOUT).unwrap().to_string(), subject);
    for subject in
        ["troupe.api.command", "k8s.v1.core.pod.a.b.created", "$JS.API.STREAM.PURGE.FEED_V1", "$SYS.REQ.SERVER.PING"]
    {
        nats.publish(subject, "").unwrap();
        assert_refused(subject);
    }
    let _everything = nats.subscribe("troupe.>").unwrap();
    assert_refused("troupe.>");
    let streams: Vec<_> = nats::jetstream::new(nats.clone()).stream_names().map(Result::unwrap).collect();
    assert_eq!(streams, ["FEED_V1"]);

    let refusal = nats.request_timeout("k8s.list.v1", "nonsense", TIMEOUT).unwrap();
    assert_contains(&String::from_utf8_lossy(&refusal.data), "the request cannot be read");
    // An answer that is sent to one of the stream's subjects must not stop the feed.
    nats.publish_request("$JS.API.INFO", "k8s.v1.core.pod.a.b.created", "").unwrap();
    nats.flush().unwrap();
    let last = revision(&host.api().post(MAPS, &config_map("after")));
    assert!(read_stream(&nats, last).len() >= last as usize);
}

fn a_revoked_login_stays_revoked(host: &Host) {
    host.run("troupe feed credentials other");
    let (report, errors) = mpsc::channel();
    let _connected = connect_with(options("reader").error_callback(move |error| drop(report.send(error)))).unwrap();
    host.run("troupe feed revoke reader");
    assert_contains(&errors.recv_timeout(TIMEOUT).unwrap().to_string(), "Authentication Revoked");
    assert!(connect("reader").is_err());
    assert_eq!(host.run("troupe feed logins | cut -d' ' -f1"), "NAME\nother");

    host.run("troupe down; rm -r $TROUPE_DATA_DIR/nats");
    let last = revision(&host.up().post(MAPS, &config_map("restarted")));
    let other = connect("other").unwrap();
    until("the stream is back", || nats::jetstream::new(other.clone()).stream_info("FEED_V1"));
    read_stream(&other, last);
    assert!(connect("reader").is_err());
    assert_contains(&host.refused("troupe feed revoke nobody"), "no login is named");
    assert_contains(&host.refused("troupe feed credentials ../up"), "is invalid");
}
