//! The views, their functions, and the limits of their login.

use serde_json::{Value, json};
use troupe_model::{Json, Quantity};

use super::MAPS;
use crate::harness::*;

#[test]
fn the_views_show_the_cluster_and_their_login_can_do_no_harm() {
    sealed(|host| {
        let host = host.with("TROUPE_STORE__SQL_TIMEOUT", "3s").with("TROUPE_STORE__SQL_CONNECTIONS", 3);
        let mut api = host.up();
        quantities_and_selectors_mean_what_they_do_to_the_api(&host, &mut api);
        pods_and_custom_resources_are_shown(&host, &mut api);
        each_format_keeps_what_it_can(&host);
        the_login_only_reads_the_views(&host);
        the_login_cannot_outstay_its_limits(&host, &mut api);
    });
}

fn quantities_and_selectors_mean_what_they_do_to_the_api(host: &Host, api: &mut Api) {
    let texts =
        ["0", "250m", "1.5Gi", "+2k", "-.5", "1e3", "1E-2", "1E", "3Ei", "7n", "1.", "", "Ki", "1K", "1e3m", "1 m"];
    let asked = texts.map(|text| format!("SELECT coalesce(quantity('{text}')::text, 'none');")).concat();
    for (text, answer) in texts.into_iter().zip(host.read_sql(&asked).lines()) {
        // The API reads a bare suffix as zero.
        let expected = text.parse().ok().filter(|_| text != "Ki").map(Quantity::as_f64);
        assert_eq!(answer.parse().ok(), expected, "{text}");
    }

    let labels = [json!({}), json!({"a": "1"}), json!({"a": "2", "b.io/c": ""}), json!({"b.io/c": "x"})];
    for (number, labels) in labels.iter().enumerate() {
        api.post(MAPS, &json!({"metadata": {"name": format!("map-{number}"), "labels": labels}}));
    }
    let matching = |selector: &str| {
        let maps =
            "SELECT string_agg(name, ' ' ORDER BY name) FROM objects WHERE kind = 'ConfigMap' AND name LIKE 'map-%'";
        host.read_sql(&format!("{maps} AND matches(labels, {selector})"))
    };
    for selector in ["", "a", "!a", "a==1", "a != 1", "a in (1, 2),!b.io/c", "a notin (2)", "b.io/c="] {
        let query = form_urlencoded::Serializer::new(String::new()).append_pair("labelSelector", selector).finish();
        let list = api.get(&format!("{MAPS}?{query}"));
        let listed: Vec<_> = names(&list).into_iter().filter(|name| name.starts_with("map-")).collect();
        assert_eq!(matching(&format!("'{selector}'")), listed.join(" "), "{selector}");
    }
    assert_eq!(matching(r#"'{"a": "1"}'::jsonb"#), "map-1");
    assert_eq!(matching(r#"'{"matchLabels": {"a": "2"}}'::jsonb"#), "map-2");
    assert_eq!(matching("NULL::jsonb"), "");
    assert_contains(&host.refused("troupe sql \"SELECT matches('{}', 'a in b')\""), "is not part of a label selector");
}

fn pods_and_custom_resources_are_shown(host: &Host, api: &mut Api) {
    let container = |name, cpu, restart: Value| json!({"name": name, "image": "web", "restartPolicy": restart, "resources": {"requests": {"cpu": cpu, "memory": "1Mi"}}});
    let spec = json!({
        "initContainers": [container("side", "100m", "Always".into()), container("setup", "2", Value::Null)],
        "containers": [container("a", "250m", Value::Null), container("b", "1", Value::Null)],
    });
    api.post("/api/v1/namespaces/default/pods", &json!({"metadata": {"name": "many"}, "spec": spec}));
    let pod = "SELECT namespace, phase, restarts, cpu_request, memory_request, cpu_limit FROM pods WHERE name = 'many'";
    assert_eq!(host.read_sql(pod), "default|Pending|0|2.1|3145728|");
    assert_eq!(host.read_sql("SELECT name, type FROM containers ORDER BY 1"), "a|app\nb|app\nsetup|init\nside|sidecar");

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    host.apply(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "pods.example.com"},
        "spec": {
            "group": "example.com", "scope": "Cluster", "names": {"kind": "Pea", "plural": "pods"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    }));
    host.run("kubectl wait --for condition=Established crd/pods.example.com");
    let pea =
        json!({"apiVersion": "example.com/v1", "kind": "Pea", "metadata": {"name": "p"}, "spec": [1], "status": "odd"});
    let pea = api.post("/apis/example.com/v1/pods", &pea);
    let shown = host.json("troupe sql -o json \"SELECT api_version, namespace, body FROM objects WHERE kind = 'Pea'\"");
    assert_eq!(shown, json!([{"api_version": "example.com/v1", "namespace": null, "body": pea}]));
    assert_eq!(host.read_sql("SELECT count(*) FROM pods"), "1");
    for view in ["objects", "pods", "containers", "nodes", "deployments", "services", "events", "history"] {
        host.read_sql(&format!("SELECT * FROM k8s.{view}"));
    }

    host.run("kubectl delete crd pods.example.com");
    let verbs = host.json("troupe history pods.example.com/p -o json");
    assert_eq!(verbs["changes"].items().iter().map(|it| it["verb"].text()).collect::<Vec<_>>(), ["created", "deleted"]);
}

fn each_format_keeps_what_it_can(host: &Host) {
    let query = r#"SELECT 1.5 AS n, E'a,"b"\x1b' AS t, NULL AS none, ARRAY[true] AS list; "#;
    let output = |format| host.feed(format!("troupe sql -o {format} -"), query);
    assert_eq!(output("table"), "N     T        NONE   LIST\n1.5   a,\"b\"           {t}");
    assert_eq!(output("csv"), "n,t,none,list\n1.5,\"a,\"\"b\"\"\\u{1b}\",,{t}");
    let expected = json!([{"n": 1.5, "t": "a,\"b\"\u{1b}", "none": null, "list": [true]}]);
    assert_eq!(serde_json::from_str::<Value>(&output("json")).unwrap(), expected);
    assert_eq!(host.json("troupe sql -o json 'SHOW search_path'"), json!([{"search_path": "k8s"}]));
    assert_eq!(host.run("troupe sql 'SELECT name FROM nodes'"), "NAME");
    assert_contains(&host.refused("troupe sql 'SELECT nme FROM pods'"), "Perhaps you meant to reference the column");
}

fn psql(url: &str, statements: &[&str]) -> String {
    let commands: String = statements.iter().map(|statement| format!(" -c \"{statement}\"")).collect();
    format!("psql -XAtq -v ON_ERROR_STOP=1 '{url}'{commands}")
}

fn the_login_only_reads_the_views(host: &Host) {
    let url = host.run("troupe sql --url");
    assert!(!url.contains(&host.read("secrets/postgres-password")));
    for statement in [
        "SELECT * FROM troupe.objects",
        "SELECT * FROM troupe.keys",
        "SELECT troupe.archive(1)",
        "DELETE FROM k8s.services",
        "BEGIN; LOCK k8s.objects IN EXCLUSIVE MODE",
        "SELECT * FROM k8s.objects FOR UPDATE",
        "CREATE TABLE public.mine ()",
        "CREATE TEMPORARY TABLE mine ()",
        "SELECT lo_create(0)",
    ] {
        let refusal = host.refused(psql(&url, &["SET default_transaction_read_only = off", statement]));
        assert!(
            refusal.contains("permission denied") || refusal.contains("cannot delete from view"),
            "{statement}: {refusal}"
        );
    }
}

fn the_login_cannot_outstay_its_limits(host: &Host, api: &mut Api) {
    let url = host.run("troupe sql --url");
    let lifted = ["SET statement_timeout = 0", "BEGIN", "SELECT count(*) FROM history", "SELECT pg_sleep(1000)"];
    let mut sessions = [("polite", &["SELECT pg_sleep(1000)"][..]), ("rude", &lifted)]
        .map(|(name, statements)| host.spawn(name, psql(&url, statements)));
    api.post(MAPS, &config_map("meanwhile"));
    sessions[0].wait_for("statement timeout");
    sessions[1].wait_for("terminating connection");

    let mut idle =
        [0, 1, 2].map(|number| host.spawn(&format!("idle-{number}"), psql(&url, &["\\! echo in; sleep 1000"])));
    idle.iter_mut().for_each(|session| session.wait_for("in\n"));
    assert_contains(&host.refused("troupe sql 'SELECT 1'"), "too many connections");
    let new_url = host.run("troupe sql --url --rotate");
    until("the old sessions have ended", || host.attempt(psql(&new_url, &["SELECT 1"])));
    assert_contains(&host.refused(psql(&url, &["SELECT 1"])), "password authentication failed");
}
