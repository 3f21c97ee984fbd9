//! A body is stored once, for as long as the objects, the log or the history refer to it.

use rand::prelude::*;
use serde_json::{Value, json};

use crate::harness::*;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

#[test]
fn a_large_body_is_stored_once_read_everywhere_and_let_go_of() {
    sealed(|host| {
        let mut api = host.with("TROUPE_CHANGE_WINDOW", "2s").up();
        let text = "x".repeat(100_000);
        let big = format!("{MAPS}/big");
        api.post(MAPS, &json!({"metadata": {"name": "big"}, "data": {"text": text, "count": "0"}}));
        api.patch(&big, &json!({"data": {"count": "1"}}));
        api.post(
            "/api/v1/namespaces/default/secrets",
            &json!({"metadata": {"name": "big"}, "stringData": {"a": text}}),
        );
        host.run("kubectl delete secret big && troupe rewind secret/big --yes && kubectl delete secret big");
        let bodies = |host: &Host| {
            let marker = revision(&host.api().post(MAPS, &json!({"metadata": {"generateName": "marker-"}})));
            host.until_compacted(marker);
            host.sql("SELECT count(*) FROM troupe.bodies WHERE length(body) > 100000")
        };
        assert_eq!(bodies(&host), "2", "the history has the ConfigMap's versions, and no Secret's");
        let lengths = "SELECT length(body #>> '{data,text}'), previous_body #>> '{data,count}' FROM history
            WHERE name = 'big' AND kind = 'ConfigMap' AND verb = 'updated'";
        assert_eq!(host.psql(&host.run("troupe sql --url"), lengths), "100000|0");

        host.run("troupe backup saved && troupe down && troupe restore saved");
        let mut api = host.with("TROUPE_CHANGE_WINDOW", "2s").up();
        host.run("troupe rewind configmap/big --yes");
        assert_eq!(api.get(&big)["data"], json!({"text": text, "count": "0"}));
        host.run("troupe forget configmap/big --yes");
        assert_eq!(bodies(&host), "1");
        host.run("kubectl delete configmap big && troupe forget configmap/big --yes");
        assert_eq!(bodies(&host), "0");
    });
}

/// Gives the references that lead nowhere and the bodies that nothing refers to.
const STRAYS: &str = "
    WITH stored AS (
        SELECT body FROM troupe.objects UNION ALL SELECT body FROM troupe.history
        UNION ALL SELECT unnest(ARRAY[body, previous_body]) FROM troupe.changes
    )
    SELECT wanted, revision
    FROM (SELECT troupe.referent(body) AS wanted FROM stored WHERE troupe.is_reference(body)) referred
    FULL JOIN troupe.bodies ON revision = wanted WHERE wanted IS NULL OR revision IS NULL";

#[test]
fn whichever_lets_go_last_no_body_is_lost_or_left_behind() {
    sealed(|host| {
        let mut random = StdRng::seed_from_u64(1);
        // First the history is cut before the log is, and then the log before the history.
        for (window, history_size) in [("1h", "100Ki"), ("100ms", "1Gi"), ("400ms", "100Ki")] {
            let mut api =
                host.with("TROUPE_CHANGE_WINDOW", window).with("TROUPE_STORE__HISTORY_SIZE", history_size).up();
            for step in 0..600 {
                let kind = ["configmaps", "secrets"].choose(&mut random).unwrap();
                let name = ["a", "b", "c"].choose(&mut random).unwrap();
                let collection = format!("/api/v1/namespaces/default/{kind}");
                let text = format!("{step:04}").repeat(*[1, 500, 5_000].choose(&mut random).unwrap());
                let object = json!({"metadata": {"name": name}, "data": {"text": text}});
                let path = format!("{collection}/{name}");
                let forget = format!("/troupe/v1/forget?kind={kind}&namespace=default&name={name}");
                match (api.call("GET", &path, &Value::Null).unwrap().code, random.random_range(0..20)) {
                    (404, _) => api.post(&collection, &object),
                    (_, 0) => api.post(&forget, &Value::Null),
                    (_, 1..5) => api.delete(&path),
                    _ => api.patch(&path, &object),
                };
                if step % 50 == 49 {
                    assert_eq!(host.sql(STRAYS), "", "{window} {history_size} {step}");
                }
            }
            host.run("troupe down");
        }

        let mut api = host.up();
        api.patch("/api/v1/namespaces/kube-system", &json!({"metadata": {"annotations": {"a": "x".repeat(2_000)}}}));
        host.run("troupe backup saved && troupe down && troupe restore saved");
        let host = host.with("TROUPE_CHANGE_WINDOW", "100ms").with("TROUPE_STORE__HISTORY_RETENTION", "1s");
        let last = revision(&host.up().post(MAPS, &config_map("last")));
        until("the history is cut", || host.sql(&format!("SELECT horizon >= {last} FROM troupe.history_marks")) == "t");
        assert_eq!(host.sql(STRAYS), "");
    });
}
