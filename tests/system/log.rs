//! The log of changes: its order, what it records, and how the stream is kept to it.

use std::thread;

use nix::sys::signal::Signal;
use serde::Deserialize;
use serde_json::json;
use troupe_model::store::{CHANGES_STREAM, Change};

use crate::harness::*;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

#[test]
fn a_slow_commit_is_not_overtaken() {
    sealed(|host| {
        let mut slow = host.up();
        let mut reader = host.api();
        // With a second store, the order is up to Postgres alone.
        let second = Host::new("second")
            .with("TROUPE_DATABASE_URL", host.read("database-url"))
            .with("TROUPE_NATS_URL", host.read("nats-url"))
            .with("TROUPE_ROOT_KEY_FILE", host.data_dir.join("secrets/root-key").display())
            .with("TROUPE_BUS_KEY_FILE", host.data_dir.join("secrets/bus-key").display())
            .with("TROUPE_LISTEN", "0.0.0.0:7443");
        second.run_roles("second", "store api");
        let mut quick = second.api();

        let hold = host.hold_commit_of("a");
        let a = thread::spawn(move || slow.post(MAPS, &config_map("a")));
        hold.until_reached();
        let b = thread::spawn(move || quick.post(MAPS, &config_map("b")));
        until("b is done or waits", || b.is_finished() || host.has_session("wait_event_type = 'Lock'"));
        let list = reader.get(MAPS);
        hold.release();
        assert!(revision(&a.join().unwrap()) < revision(&b.join().unwrap()));

        reader.post(MAPS, &config_map("c"));
        let watch = second.api().watch(MAPS, &format!("resourceVersion={}", revision(&list))).unwrap();
        let watched = watch.map(|(_, object)| name(&object).to_owned()).take_while(|name| name != "c");
        let seen = names(&list).into_iter().map(String::from).chain(watched);
        assert_eq!(seen.filter(|name| name.len() == 1).collect::<Vec<_>>(), ["a", "b"]);
    });
}

#[test]
fn every_change_says_who_made_it_when_and_why() {
    sealed(|host| {
        host.up();
        let before = host.sql("SELECT now()");
        host.run("kubectl create rolebinding alice --clusterrole cluster-admin --user alice");
        host.run("kubectl --as alice create deployment web --image nginx");
        until("the pod is made", || !names(&host.get("pods")).is_empty());
        let creations = host.sql(&format!(
            "SELECT c.resource, c.author, c.impersonator, c.changed_at BETWEEN '{before}' AND now(), cause.resource
             FROM k8s.history c LEFT JOIN k8s.history cause ON cause.revision = c.cause AND cause.changed_at <= c.changed_at
             WHERE c.name LIKE 'web%' AND c.resource <> 'events' AND c.verb = 'created' ORDER BY c.revision"
        ));
        let expected = [
            "deployments|alice|troupe-admin|t|",
            "replicasets|system:troupe:deployment-controller||t|deployments",
            "pods|system:troupe:replicaset-controller||t|replicasets",
        ];
        assert_eq!(creations.lines().collect::<Vec<_>>(), expected);
        assert_eq!(host.sql("SELECT count(*) FROM troupe.changes WHERE author = '' OR cause >= revision"), "0");
    });
}

#[test]
fn a_restart_finds_every_object_at_its_revision_with_or_without_the_stream() {
    sealed(|host| {
        let mut api = host.up();
        for number in 0..20 {
            api.post(MAPS, &config_map(&format!("map-{number}")));
        }
        for number in 0..500 {
            api.patch(&format!("{MAPS}/map-{}", number % 20), &json!({"data": {"number": number.to_string()}}));
        }
        api.delete(&format!("{MAPS}/map-7"));
        let everything = || host.get("configmaps,namespaces,serviceaccounts,services,clusterrolebindings -A");
        let before = everything();
        for between in ["true", "rm -r $TROUPE_DATA_DIR/nats"] {
            host.run(format!("troupe down && {between}"));
            host.up();
            assert_eq!(everything(), before, "after `{between}`");
        }
    });
}

#[test]
fn what_the_stream_loses_is_published_again() {
    sealed(|host| {
        let mut api = host.up_with_stream_in_files();
        let mut write = |numbers: std::ops::Range<u32>| {
            let revisions = numbers.map(|number| revision(&api.post(MAPS, &config_map(&format!("map-{number}")))));
            assert_stream_is_whole(&host, revisions.max().unwrap());
        };
        write(0..50);
        host.run("cp -a $TROUPE_DATA_DIR/nats copy");
        write(50..100);
        let head = revision(&host.api().get(MAPS));
        host.signal("nats-server", Signal::SIGSTOP);
        host.run("rm -r $TROUPE_DATA_DIR/nats && mv copy $TROUPE_DATA_DIR/nats");
        host.kill("nats-server");
        assert_stream_is_whole(&host, head);
        write(100..110);
    });
}

#[test]
fn a_commit_whose_publisher_died_is_published_by_the_next() {
    sealed(|host| {
        let mut api = host.up();
        let hold = host.hold_commit_of("orphan");
        let write = thread::spawn(move || api.call("POST", MAPS, &config_map("orphan")));
        hold.until_reached();
        host.kill("troupe");
        hold.release();
        assert!(write.join().unwrap().is_err());
        let committed = || host.sql("SELECT revision FROM k8s.objects WHERE name = 'orphan'").parse();
        let committed: i64 = until("the commit lands", committed);

        assert_eq!(revision(&host.up().get(&format!("{MAPS}/orphan"))), committed);
        assert_stream_is_whole(&host, committed);
    });
}

/// Reads JetStream as another tool would, until it has reached `head`: every revision is there, once and in order.
fn assert_stream_is_whole(host: &Host, head: i64) {
    #[derive(Deserialize)]
    struct Envelope {
        body: Vec<Change>,
    }
    let read = async || -> Result<Vec<i64>, async_nats::Error> {
        let stream = host.jetstream().await?.get_stream(CHANGES_STREAM).await?;
        let mut revisions = Vec::new();
        for sequence in 1..=stream.cached_info().state.last_sequence {
            let envelope: Envelope = rmp_serde::from_slice(&stream.get_raw_message(sequence).await?.payload)?;
            revisions.extend(envelope.body.iter().map(|change| change.revision.0));
        }
        if revisions.contains(&head) { Ok(revisions) } else { Err(format!("it ends at {:?}", revisions.last()).into()) }
    };
    let revisions = until("the stream reaches the head", || block_on(read()));
    assert_eq!(revisions, Vec::from_iter(1..=revisions.len() as i64));
}
