//! Logins of their own, and those that are confined to namespaces.

#![allow(deprecated)]

use nats::jetstream::{self, AckPolicy, ConsumerConfig};
use serde_json::{Value, json};
use troupe_model::Json;

use super::feed::{connect, read_stream};
use crate::harness::*;

const SHOP_MAPS: &str = "/api/v1/namespaces/shop/configmaps";

/// Gives `shop` a past that is another team's, and a neighbour.
fn two_teams(host: &Host) {
    host.run("kubectl create namespace shop && kubectl -n shop create configmap predecessor && kubectl delete namespace shop");
    host.run(
        "for team in shop bank; do kubectl create namespace $team; kubectl -n $team create configmap of-$team; done",
    );
}

fn replace_shop(host: &Host) {
    host.run(
        "kubectl delete namespace shop && kubectl create namespace shop && kubectl -n shop create configmap successor",
    );
}

#[test]
fn a_confined_sql_login_sees_one_life_of_its_namespaces() {
    sealed(|host| {
        host.up();
        two_teams(&host);
        host.run("kubectl -n shop get secrets; kubectl -n bank get secrets; kubectl -n bank run other --image private");
        assert_contains(&host.refused("troupe sql credentials team -n nowhere"), "\"nowhere\" not found");
        assert_contains(&host.refused("troupe sql credentials team -n ''"), "cannot be empty");
        let url = host.run("troupe sql credentials team -n shop");
        assert_contains(&host.refused("troupe sql credentials team"), "has other namespaces");
        let maps = |source: &str| {
            let wanted = "kind = 'ConfigMap' AND name <> 'kube-root-ca.crt'";
            host.psql(&url, &format!("SELECT string_agg(DISTINCT name, ' ') FROM {source} WHERE {wanted}"))
        };
        assert_eq!(["objects", "history", "objects_at(now())"].map(maps), ["of-shop"; 3]);
        let then = host.read_sql("SELECT changed_at FROM history WHERE name = 'predecessor' AND verb = 'created'");
        assert_eq!(maps(&format!("objects_at('{then}')")), "");
        assert_eq!(host.psql(&url, "SELECT namespace FROM accesses"), "shop");
        let views = host.read_sql("SELECT viewname FROM pg_views WHERE schemaname = 'k8s' AND viewname <> 'nodes'");
        for view in views.lines() {
            assert_eq!(
                host.psql(&url, &format!("SELECT count(*) FROM {view} WHERE namespace IS DISTINCT FROM 'shop'")),
                "0"
            );
        }
        for source in ["nodes", "k8s.objects", "k8s.objects_at(now())", "troupe.own_scopes"] {
            assert_contains(&host.refused(format!("psql '{url}' -c 'SELECT * FROM {source}'")), "permission denied");
        }
        // A plan's counts of rows must not tell a right guess from a wrong one.
        let counts = |guess| {
            let options = "ANALYZE, COSTS off, TIMING off, SUMMARY off";
            host.psql(&url, &format!("EXPLAIN ({options}) SELECT name FROM containers WHERE image = '{guess}'"))
                .replace(guess, "")
        };
        assert_eq!(counts("private"), counts("unknown"));

        host.run("troupe backup saved.sql");
        assert!(!std::fs::read_to_string("saved.sql").unwrap().contains(url.split([':', '@']).nth(2).unwrap()));
        replace_shop(&host);
        assert_eq!(["objects", "history", "objects_at(now())"].map(maps), [""; 3]);
        assert_contains(&host.run("troupe sql logins"), "(none)");

        let whole = host.run("troupe sql credentials grafana");
        host.run("troupe sql revoke team && troupe down && troupe restore saved.sql");
        host.up();
        host.refused(format!("psql '{url}' -c 'SELECT 1'"));
        assert_eq!(host.psql(&whole, "SELECT count(*) FROM k8s.objects WHERE name LIKE 'of-%'"), "2");
        assert_eq!(host.run("troupe sql logins | cut -d' ' -f1"), "NAME\ngrafana");
    });
}

#[test]
fn what_a_sql_login_does_to_its_own_role_is_undone() {
    sealed(|host| {
        host.up();
        for url in ["troupe sql --url", "troupe sql credentials team -n default"].map(|issue| host.run(issue)) {
            let settings =
                || host.attempt(format!("psql -XAt '{url}' -c 'SHOW statement_timeout' -c 'SHOW search_path'"));
            let before = settings().unwrap();
            for change in
                ["SET statement_timeout = 0", "IN DATABASE postgres SET search_path = public", "PASSWORD 'mine'"]
            {
                let line = format!(
                    "psql -X '{url}' -c 'SET default_transaction_read_only = off' -c \"ALTER ROLE CURRENT_USER {change}\""
                );
                // Troupe may end the session in the act.
                until("the role is changed", || host.attempt(&line));
                until("that is undone", || settings().as_ref() == Ok(&before));
            }
        }
    });
}

#[test]
fn each_feed_login_has_a_stream_of_its_own_with_only_its_namespaces() {
    sealed(|host| {
        let mut api = host.up();
        two_teams(&host);
        host.run(
            "troupe feed credentials team -n shop >url; troupe feed credentials audit; troupe feed credentials rival",
        );
        let [team, audit, rival] = ["team", "audit", "rival"].map(|name| connect(name).unwrap());
        let overheard = rival.subscribe("_INBOX.>").unwrap();
        let durable =
            ConsumerConfig { durable_name: Some("mine".into()), ack_policy: AckPolicy::Explicit, ..Default::default() };
        jetstream::new(audit.clone()).add_consumer("FEED_V1", durable).unwrap();
        assert!(overheard.try_next().is_none());
        assert!(jetstream::new(rival.clone()).delete_consumer("FEED_V1", "mine").is_err());
        rival.publish_request("$JS.API.INFO", "k8s.v1.core.pod.shop.planted.created", "").unwrap();
        rival.flush().unwrap();

        let last = revision(&api.post(SHOP_MAPS, &config_map("last")));
        for nats in [&audit, &rival] {
            until("nothing but events is there", || {
                read_stream(nats, last).iter().all(|(subject, _)| !subject.contains("planted"))
            });
        }
        let subjects = |events: Vec<(String, Value)>| {
            let mut subjects = Vec::from_iter(events.iter().map(|(_, event)| event["subject"].text().to_owned()));
            subjects.sort();
            subjects
        };
        let own = [
            "configmaps/shop/kube-root-ca.crt",
            "configmaps/shop/last",
            "configmaps/shop/of-shop",
            "serviceaccounts/shop/default",
        ];
        assert_eq!(subjects(read_stream(&team, last)), own);
        let list = || {
            let page = team.request_timeout("k8s.list.v1", json!({}).to_string(), TIMEOUT).unwrap();
            Vec::from_iter(
                serde_json::from_slice::<Value>(&page.data).unwrap()["objects"]
                    .entries()
                    .map(|(key, _)| key.to_owned()),
            )
        };
        assert_eq!(list(), own);

        replace_shop(&host);
        read_stream(&audit, revision(&api.post(SHOP_MAPS, &config_map("later"))));
        let messages = || jetstream::new(team.clone()).stream_info("FEED_V1").unwrap().state.messages;
        until("the deletions have come", || messages() >= 2 * own.len() as u64);
        assert_eq!((messages(), list()), (2 * own.len() as u64, vec![]));

        let streams = || host.run("find $TROUPE_DATA_DIR/nats -name FEED_V1 | wc -l");
        assert_eq!(streams(), "3");
        host.run("troupe feed revoke rival");
        assert!(connect("rival").is_err());
        assert_eq!(streams(), "2");
    });
}
