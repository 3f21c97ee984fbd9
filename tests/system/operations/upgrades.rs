//! What a release stored opens in every later one. `tests/fixtures/make` says what the fixtures hold.

use troupe_bus::accounts::Account;

use crate::harness::*;
use crate::open::feed::{connect, read_stream};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const DATABASE: &str = "postgres://postgres@127.0.0.1/postgres";

fn releases() -> Vec<String> {
    let entries = std::fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path());
    let releases = Vec::from_iter(entries.filter(|path| path.is_dir()).map(|path| path.display().to_string()));
    assert!(!releases.is_empty());
    releases
}

/// A fixture's history grows older each day, and would be pruned after a week.
fn with_long_memory(host: &Host) -> Host {
    host.with("TROUPE_STORE__HISTORY_RETENTION", "876000h")
}

fn assert_whole(host: &Host) {
    assert_eq!(host.get("secret/kept")["data"]["password"], "aHVudGVyMg==");
    assert_eq!(host.get("widget/kept")["spec"]["size"], 3);
    assert_contains(&host.run("troupe history configmap/kept"), "first");
    assert_eq!(host.run("troupe sql -o csv \"SELECT name FROM k8s.deployments\" | tail -n 1"), "kept");
    assert_contains(
        &host.refused("kubectl create service clusterip other --tcp 80 --clusterip 10.96.0.77"),
        "allocated",
    );
    host.run("kubectl scale deployment kept --replicas 2");
    until("the Deployment has grown", || names(&host.get("pods")).len() == 2);
    assert_eq!(names(&host.get("replicasets")).len(), 1);
}

#[test]
fn every_release_s_backup_is_restored() {
    sealed(|host| {
        for release in releases() {
            let host = with_long_memory(&host).with("TROUPE_ROOT_KEY_FILE", format!("{release}/root-key"));
            host.run(format!("troupe restore {release}/backup.sql"));
            host.up();
            assert_whole(&host);
            host.run("troupe reset");
        }
    });
}

#[test]
fn format_1_s_feed_logins_go_on_and_its_secrets_annotations_are_sealed() {
    sealed(|host| {
        let host = with_long_memory(&host).with("TROUPE_ROOT_KEY_FILE", format!("{FIXTURES}/0.1.0/root-key"));
        Host::new("troupe").up();
        let login = host.accounts().login(Account::Feed, &troupe_bus::feed::permit("early", None)).unwrap();
        for (file, text) in
            [("early.creds", login.credentials_file()), ("early-ca.pem", login.ca.clone()), ("url", login.url.clone())]
        {
            std::fs::write(file, text).unwrap();
        }
        let mut backup = std::fs::read_to_string(format!("{FIXTURES}/0.1.0/backup.sql")).unwrap();
        for (after, text) in [
            ("(only_row, source) FROM stdin;\n", "t\t3f0c6e52-8d0b-4a37-9c1e-5b7a2d94e610\n".into()),
            ("issued_at, revoked) FROM stdin;\n", format!("{}\tearly\t2026-01-01\tf\n", login.user().unwrap())),
            (r#"{"apiVersion":"v1","kind":"Secret","metadata":{"#, r#""annotations":{"copy":"hunter2"},"#.into()),
        ] {
            backup = backup.replace(after, &format!("{after}{text}"));
        }
        std::fs::write("backup.sql", backup).unwrap();
        host.run("troupe down && troupe restore backup.sql");
        let mut api = host.up();

        let in_clear = "SELECT count(*) FROM troupe.objects WHERE strpos(troupe.whole(body), 'hunter2') > 0";
        until("the annotation is sealed", || host.sql(in_clear) == "0");
        assert_eq!(host.get("secret/kept")["metadata"]["annotations"]["copy"], "hunter2");
        assert_whole(&host);
        let last = revision(&api.post("/api/v1/namespaces/default/configmaps", &config_map("last")));
        until("the stream is there", || host.attempt("find $TROUPE_DATA_DIR/nats -name FEED_V1 | grep ."));
        read_stream(&connect("early").unwrap(), last);
        host.run("troupe feed logins | grep early && troupe feed revoke early");
        assert!(connect("early").is_err());
    });
}

#[test]
fn every_release_s_data_opens_and_newer_data_does_not() {
    sealed(|host| {
        let host = start_outside_servers(&host);
        for release in releases() {
            let host = with_long_memory(&host).with("TROUPE_ROOT_KEY_FILE", format!("{release}/root-key"));
            host.psql(DATABASE, "DROP SCHEMA IF EXISTS k8s, troupe CASCADE; DROP TABLE IF EXISTS troupe_migrations");
            host.psql(DATABASE, &format!("\\i {release}/database.sql"));
            host.up();
            assert_whole(&host);
            host.run("troupe down");
        }
        host.psql(DATABASE, "INSERT INTO troupe_migrations VALUES (999, 'later', now(), true, '', 0)");
        assert_contains(&host.refused("troupe up --detach --nodes 0"), "written by a newer Troupe");
    });
}

#[test]
fn an_object_that_cannot_be_decoded_fails_its_list_by_name() {
    sealed(|host| {
        host.up();
        host.run("kubectl create configmap good && kubectl create configmap bad");
        host.sql("UPDATE troupe.objects SET body = '{\"metadata\": 7' WHERE name = 'bad'");
        host.run("troupe down");
        host.up();
        let refusal = host.refused("kubectl get configmaps");
        assert!(refusal.contains("bad") && refusal.contains("cannot be decoded"), "{refusal}");
        host.run("kubectl get configmap good && kubectl get configmaps -n kube-system");
    });
}
