//! What a database must not do to names and values: match them loosely, sort them its own way, or refuse them.

use serde_json::{Value, json};

use crate::harness::*;

const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";

fn role(name: &str) -> Value {
    let metadata = json!({"name": name, "labels": {"mine": "yes"}});
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata})
}

#[test]
fn a_name_is_no_pattern_and_no_prefix() {
    sealed(|host| {
        let mut api = host.up();
        let made = api.post(ROLES, &role("axb"));
        for method in ["GET", "DELETE"] {
            assert_eq!(api.call(method, &format!("{ROLES}/a_b"), &Value::Null).unwrap().code, 404);
        }
        api.post(ROLES, &role("a_b"));
        api.delete(&format!("{ROLES}/a_b"));
        for namespace in ["app", "app2"] {
            host.run(format!("kubectl create namespace {namespace}"));
            host.run(format!("kubectl create secret generic in-{namespace} -n {namespace}"));
        }
        // A new process knows only what Postgres kept.
        host.run("troupe down");
        let mut api = host.up();
        assert_eq!(api.get(&format!("{ROLES}/axb")), made);
        assert_eq!(names(&api.get("/api/v1/namespaces/app/secrets")), ["in-app"]);
    });
}

#[test]
fn pages_keep_byte_order_and_their_revision_in_an_english_database() {
    sealed(|host| {
        let host = start_outside_servers(&host);
        let mut api = host.up();
        assert_eq!(host.sql("SELECT 'a_z' < 'a-c'"), "t", "this database sorts by bytes, and proves nothing");
        for name in ["a_z", "ab", "a-c", "a.b"] {
            api.post(ROLES, &role(name));
        }
        let query = format!("{ROLES}?labelSelector=mine&limit=1");
        let mut pages = vec![api.get(&query)];
        api.delete(&format!("{ROLES}/ab"));
        while let Some(token) = pages.last().unwrap()["metadata"]["continue"].as_str().filter(|token| !token.is_empty())
        {
            let path = format!("{query}&continue={token}");
            api.post(ROLES, &role(&format!("a_{}", pages.len())));
            if pages.len() == 2 {
                host.run("troupe down");
                api = host.up();
            }
            pages.push(api.get(&path));
        }
        assert_eq!(pages.iter().flat_map(names).collect::<Vec<_>>(), ["a-c", "a.b", "a_z", "ab"]);
        assert!(pages.iter().all(|page| revision(page) == revision(&pages[0])));
    });
}

#[test]
fn an_expired_continue_token_is_answered_with_one_that_goes_on() {
    sealed(|host| {
        let mut api = host.up();
        for name in ["a", "b", "c"] {
            api.post(ROLES, &role(name));
        }
        let after = |page: &Value| {
            format!("{ROLES}?labelSelector=mine&limit=1&continue={}", page["metadata"]["continue"].as_str().unwrap())
        };
        let first = api.get(&format!("{ROLES}?labelSelector=mine&limit=1"));
        // No role changes: a token expires with its revision all the same.
        let later = revision(&api.post("/api/v1/namespaces/default/configmaps", &config_map("later")));
        host.sql(&format!("SELECT troupe.compact('0 s', 0, {later} - revision) FROM troupe.horizon"));
        host.until_compacted(later);

        let expired = api.call("GET", &after(&first), &Value::Null).unwrap();
        assert_eq!((expired.code, &expired.body["reason"]), (410, &json!("Expired")));
        let second = api.get(&after(&expired.body));
        let third = api.get(&after(&second));
        assert_eq!([&first, &second, &third].map(names).concat(), ["a", "b", "c"]);
        assert!(revision(&second) >= later && revision(&third) == revision(&second));
    });
}

#[test]
fn a_nul_in_a_value_is_kept_and_breaks_no_view() {
    sealed(|host| {
        let maps = "/api/v1/namespaces/default/configmaps";
        let mut api = host.up();
        let mut watch = api.watch(maps, "fieldSelector=metadata.name%3Dodd").unwrap();
        let mut map = config_map("odd");
        let data = json!({"nul": "a\0b", "lookalike": r"a\u0000b"});
        map["data"] = data.clone();
        assert_eq!(api.post(maps, &map)["data"], data);
        assert_eq!(watch.next().unwrap().1["data"], data);
        host.run("troupe down");
        assert_eq!(host.up().get(&format!("{maps}/odd"))["data"], data);

        let view = "SELECT body #>> '{data,nul}' = U&'a\\FFFDb', body #>> '{data,lookalike}' FROM k8s.objects";
        assert_eq!(host.sql(&format!("{view} WHERE name = 'odd'")), r"t|a\u0000b");
    });
}
