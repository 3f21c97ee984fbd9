//! `troupe rewind` and `troupe forget`.

use base64::prelude::*;
use nix::sys::signal::Signal;
use rand::prelude::*;
use serde_json::{Value, json};
use troupe_model::Json;

use super::MAPS;
use crate::harness::*;

fn head(api: &mut Api) -> i64 {
    revision(&api.get(MAPS))
}

#[test]
fn objects_and_namespaces_are_put_back() {
    sealed(|host| {
        let mut api = host.up();
        the_last_change_is_undone_with_consent_alone(&host, &mut api);
        a_rewind_makes_all_its_writes_or_none(&host, &mut api);
        a_deleted_namespace_comes_back(&host);
        what_a_controller_decides_is_left_to_it(&host);
    });
}

fn the_last_change_is_undone_with_consent_alone(host: &Host, api: &mut Api) {
    host.run("kubectl create configmap dial --from-literal v=one");
    api.patch(&format!("{MAPS}/dial"), &json!({"data": {"v": "two", "added": "x"}}));
    assert_contains(&host.run("troupe rewind cm/dial --dry-run"), "  - data.v: \"two\"\n  + data.v: \"one\"");
    assert_contains(&host.refused("troupe rewind cm/dial"), "add --yes");
    assert_contains(&host.refused("troupe rewind cm/dial --revision 99999999 --yes"), "there is no revision");

    let shown = host.json("troupe rewind cm/dial --dry-run -o json");
    api.patch(&format!("{MAPS}/dial"), &json!({"data": {"v": "three"}}));
    let query = format!("revision={}&fingerprint={}", shown["revision"], shown["fingerprint"].text());
    let stale =
        format!("kubectl create --raw '/troupe/v1/rewind?kind=cm&namespace=default&name=dial&{query}' -f /dev/null");
    assert_contains(&host.refused(stale), "has changed since it was shown");

    host.run(format!("troupe rewind cm/dial --revision {} --yes", shown["revision"]));
    assert_eq!(host.get("cm/dial")["data"], json!({"v": "one"}));
    host.run("troupe rewind cm/dial --yes");
    assert_eq!(host.get("cm/dial")["data"], json!({"v": "three", "added": "x"}));
}

fn a_rewind_makes_all_its_writes_or_none(host: &Host, api: &mut Api) {
    host.run(
        "kubectl create deployment web --image web --replicas 0; kubectl create configmap fixed --from-literal a=1",
    );
    host.run(
        "kubectl create role look --verb get,list --resource '*.*'; kubectl create role maps --verb '*' --resource cm",
    );
    host.run("for role in look maps; do kubectl create rolebinding $role --role $role --user bob; done");
    let rewind = format!("troupe rewind namespace/default --revision {} --yes", head(api));
    api.patch(&format!("{MAPS}/dial"), &json!({"data": {"v": "four"}}));
    host.run("kubectl set image deployment/web web=web:2");
    assert_contains(&host.refused(format!("{rewind} --as bob")), "deployments.apps \"web\" is forbidden");
    api.patch(&format!("{MAPS}/fixed"), &json!({"data": {"a": "2"}, "immutable": true}));
    assert_contains(&host.refused(&rewind), "cannot update ConfigMap fixed, so nothing was written");
    assert_eq!(host.get("cm/dial")["data"]["v"], "four");
}

fn a_deleted_namespace_comes_back(host: &Host) {
    host.run("kubectl create namespace shop; kubectl -n shop create secret generic vault --from-literal word=sesame");
    host.run("for name in kept moved; do kubectl -n shop create service clusterip $name --tcp 80; done");
    host.run("kubectl -n shop create deployment web --image web; kubectl -n shop create quota all --hard pods=5");
    let owner = json!({"apiVersion": "v1", "kind": "Service", "name": "kept", "uid": host.get("-n shop svc/kept")["metadata"]["uid"]});
    let metadata = json!({"name": "owned", "namespace": "shop", "ownerReferences": [owner]});
    let owned = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "b"}});
    host.feed("kubectl apply --server-side --field-manager tool -f -", &owned.to_string());
    let address = |name: &str| host.get(&format!("-n shop svc/{name}"))["spec"]["clusterIP"].text().to_owned();
    let [kept, moved] = ["kept", "moved"].map(address);
    host.run(format!(
        "kubectl delete namespace shop; kubectl create service clusterip heir --tcp 80 --clusterip {moved}"
    ));

    let shown = host.run("troupe rewind namespace/shop --yes");
    assert_contains(&shown, "! Service moved cannot have its old address");
    assert!(!shown.contains("ReplicaSet") && !shown.contains(&BASE64_STANDARD.encode("sesame")), "{shown}");
    assert_eq!(address("kept"), kept);
    assert_eq!(host.get("-n shop secret/vault")["data"]["word"], BASE64_STANDARD.encode("sesame"));
    let owned = host.get("-n shop cm/owned --show-managed-fields");
    assert_eq!(owned["metadata"]["ownerReferences"][0]["uid"], host.get("-n shop svc/kept")["metadata"]["uid"]);
    assert_eq!(Vec::from_iter(owned["metadata"]["managedFields"].items().iter().map(|it| &it["manager"])), ["tool"]);
    assert_eq!(host.get("namespace/shop")["metadata"]["annotations"], Value::Null);
    until("the Deployment has a pod again", || names(&host.get("-n shop pods")).len() == 1);
    assert_contains(&host.run("troupe rewind namespace/shop --dry-run"), "- Namespace shop is deleted");

    // As a rewind leaves it when it is cut off after its first write.
    let revision = head(&mut host.api()).to_string();
    host.run("kubectl delete namespace shop");
    let metadata = json!({"name": "shop", "annotations": {"troupe.io/rewinding-to": revision}});
    host.feed(
        "kubectl create -f -",
        &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}).to_string(),
    );
    assert_contains(&host.run("troupe rewind namespace/shop --yes"), "+ Secret vault is restored");
    assert_eq!(host.get("namespace/shop")["metadata"]["annotations"], Value::Null);
}

fn what_a_controller_decides_is_left_to_it(host: &Host) {
    let set = until("there is a ReplicaSet", || names(&host.get("-n shop rs")).first().map(ToString::to_string));
    assert_contains(
        &host.refused(format!("troupe rewind -n shop rs/{set} --to 0s --yes")),
        "is managed by Deployment web",
    );

    host.run("kubectl create deployment scaled --image web:1; kubectl autoscale deployment scaled --min 2 --max 3");
    until("the autoscaler has acted", || host.get("deployment/scaled")["spec"]["replicas"] == 2);
    let created = &host.json("troupe history deployment/scaled -o json")["changes"][0]["revision"];
    host.run(format!(
        "kubectl set image deployment/scaled web=web:2; troupe rewind deployment/scaled --revision {created} --yes"
    ));
    let spec = &host.get("deployment/scaled")["spec"];
    assert_eq!((&spec["replicas"], &spec["template"]["spec"]["containers"][0]["image"]), (&json!(2), &json!("web:1")));

    host.run("kubectl create namespace batch; kubectl -n batch create job done --image web");
    let pod = until("the Job has a pod", || names(&host.get("-n batch pods")).first().map(ToString::to_string));
    host.run(format!(
        r#"kubectl -n batch patch pod {pod} --subresource status -p '{{"status": {{"phase": "Succeeded"}}}}'"#
    ));
    host.run("kubectl -n batch wait job/done --for condition=Complete; kubectl delete namespace batch");
    assert_contains(&host.run("troupe rewind namespace/batch --yes"), "! Job done had finished, and is not run again.");
    assert!(names(&host.get("-n batch jobs")).is_empty());
}

#[test]
fn a_quota_refuses_the_whole_of_a_rewind_or_none_of_it() {
    sealed(|host| {
        let mut api = host.up();
        let pods = || names(&host.get("pods")).into_iter().map(String::from).collect::<Vec<_>>();
        let until_used = |count: &str| {
            until("the quota is counted", || host.get("quota/few")["status"]["used"]["pods"] == count);
        };
        let rewind_to = |revision: i64| format!("troupe rewind namespace/default --revision {revision} --yes");
        host.run("kubectl run a --image web; kubectl run b --image web");
        let without_quota = rewind_to(head(&mut api));
        host.run("kubectl create quota few --hard pods=2");
        until_used("2");
        let with_room = rewind_to(head(&mut api));
        host.run("kubectl create deployment web --image web");
        let crowded = rewind_to(head(&mut api));

        // Either pod would fit beside the Deployment's, but not both.
        host.run("kubectl delete pod a b");
        until("the Deployment has its pod", || pods().len() == 1);
        until_used("1");
        let refusal = host.refused(crowded);
        assert_contains(&refusal, "cannot create Pod b, so nothing was written");
        assert_contains(&refusal, "exceeded quota: few");
        assert_eq!(pods().len(), 1);

        host.run("kubectl delete deployment web --cascade=foreground");
        for rewind in [with_room, without_quota] {
            host.run(r#"kubectl delete pods --all; kubectl patch quota few -p '{"spec": {"hard": {"pods": 1}}}'"#);
            until_used("0");
            host.run(rewind);
            assert_eq!(pods(), ["a", "b"]);
        }
        assert!(names(&host.get("quota")).is_empty());
    });
}

const KINDS: [(&str, &str); 4] =
    [("api/v1", "configmaps"), ("api/v1", "secrets"), ("api/v1", "services"), ("apis/apps/v1", "deployments")];

fn random_object(resource: &str, name: &str, random: &mut StdRng) -> Value {
    let number = random.random_range(1..5);
    let key = ["a", "b", "c"].choose(random).unwrap();
    let labels = json!({"app": name});
    let mut object = match resource {
        "configmaps" => json!({"data": {*key: number.to_string()}}),
        "secrets" => json!({"stringData": {*key: number.to_string()}}),
        "services" => json!({"spec": {"ports": [{"port": number}], "selector": {*key: name}}}),
        _ => json!({"spec": {"replicas": number - 1, "selector": {"matchLabels": labels}, "template": {
            "metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": key}]},
        }}}),
    };
    object.set("metadata", json!({"name": name, "labels": {*key: number.to_string()}}));
    object
}

/// What users have asked for in the namespace.
fn asked(api: &mut Api) -> Vec<Value> {
    let lists = KINDS.map(|(prefix, resource)| api.get(&format!("/{prefix}/namespaces/default/{resource}")));
    let objects = lists.iter().flat_map(|list| list["items"].items()).filter(|it| it["metadata"]["labels"].is_object());
    let essence = |object: &Value| {
        let mut spec = object["spec"].clone();
        spec.remove("clusterIP");
        spec.remove("clusterIPs");
        json!([name(object), object["metadata"]["labels"], object["data"], spec])
    };
    objects.map(essence).collect()
}

#[test]
fn after_random_changes_a_namespace_can_be_rewound_to_each_moment() {
    sealed(|host| {
        let mut api = host.up();
        let mut random = StdRng::seed_from_u64(19);
        let mut moments = vec![(head(&mut api), asked(&mut api))];
        for _ in 0..40 {
            let (prefix, resource) = KINDS.choose(&mut random).unwrap();
            let name = ["x", "y"].choose(&mut random).unwrap();
            let collection = format!("/{prefix}/namespaces/default/{resource}");
            let object = random_object(resource, name, &mut random);
            match names(&api.get(&collection)).contains(name) {
                false => api.post(&collection, &object),
                true if random.random_bool(0.3) => api.delete(&format!("{collection}/{name}")),
                true => api.patch(&format!("{collection}/{name}"), &object),
            };
            moments.push((head(&mut api), asked(&mut api)));
        }
        moments.shuffle(&mut random);
        for (revision, expected) in moments {
            host.run(format!("troupe rewind namespace/default --revision {revision} --yes"));
            assert_eq!(asked(&mut api), expected, "at revision {revision}");
        }
    });
}

#[test]
fn past_values_go_when_they_are_forgotten_or_their_time_is_up() {
    sealed(|host| {
        let mut api = host.up();
        let kept = |name: &str| host.sql(&format!("SELECT count(*) FROM troupe.kept_secrets WHERE name = '{name}'"));
        host.run("for name in leaked old; do kubectl create secret generic $name --from-literal a=b; done");
        host.run("kubectl create configmap notes --from-literal word=hunter2");
        let before = head(&mut api);
        host.run("kubectl delete secret leaked old");
        api.patch(&format!("{MAPS}/notes"), &json!({"data": {"word": "gone"}}));
        assert_eq!([kept("leaked"), kept("old")], ["1", "1"]);

        host.run("kubectl create rolebinding bob --clusterrole view --user bob");
        assert_contains(&host.refused("troupe forget cm/notes --yes --as bob"), "forbidden");
        assert_contains(&host.refused("troupe forget cm/notes"), "add --yes");
        host.run("troupe forget secret/leaked --yes; troupe forget cm/notes --yes");
        assert_eq!([kept("leaked"), kept("old")], ["0", "1"]);
        let history = host.run("troupe history cm/notes");
        assert_contains(&history, "past values erased by troupe-admin");
        assert!(!(history + &host.read_sql("SELECT * FROM history")).contains("hunter2"));
        let counted = "SELECT bytes = (SELECT sum(troupe.size(body)) FROM troupe.history) FROM troupe.history_marks";
        assert_eq!(host.sql(counted), "t");
        let rewind = format!("troupe rewind namespace/default --revision {before} --dry-run");
        let shown = host.run(&rewind);
        assert_contains(&shown, "! ConfigMap notes cannot be restored: its past has been forgotten.");
        assert_contains(&shown, "+ Secret old is restored");

        host.run("troupe down");
        host.with("TROUPE_UNDO_WINDOW", "1s").up();
        until("the window has passed", || kept("old") == "0");
        assert_contains(&host.run(&rewind), "! Secret old cannot be restored: its values of then are no longer kept.");
    });
}

#[test]
fn a_forgotten_value_is_in_no_table_and_no_watch() {
    sealed(|host| {
        let mut api = host.up();
        let secrets = "/api/v1/namespaces/default/secrets";
        let before = head(&mut api);
        for (name, padding) in [("small", 0), ("large", 100_000)] {
            let values = json!({"word": "hunter2", "padding": "x".repeat(padding)});
            api.post(MAPS, &json!({"metadata": {"name": name}, "data": values}));
            api.post(secrets, &json!({"metadata": {"name": name}, "stringData": values}));
            api.patch(&format!("{MAPS}/{name}"), &json!({"data": null}));
            api.delete(&format!("{secrets}/{name}"));
        }
        let first_event = |api: &Api, path: &str, after: i64| {
            api.watch(path, &format!("resourceVersion={after}")).unwrap().next().unwrap()
        };
        assert_eq!(first_event(&api, secrets, before).1["data"]["word"], BASE64_STANDARD.encode("hunter2"));
        let after = head(&mut api);
        host.run("for object in cm/small secret/small namespace/default; do troupe forget $object --yes; done");

        for path in [MAPS, secrets] {
            assert_eq!(first_event(&api, path, before).1["code"], 410);
            let exact = format!("{path}?resourceVersion={}&resourceVersionMatch=Exact", before + 2);
            assert_eq!(api.call("GET", &exact, &Value::Null).unwrap().code, 410);
        }
        let tables = ["changes", "history", "bodies", "kept_secrets"];
        let rows = tables.map(|table| host.sql(&format!("SELECT * FROM troupe.{table}"))).concat();
        assert!(!rows.contains("hunter2") && !rows.contains(r#""sealed":"#));
        api.delete(&format!("{MAPS}/small"));
        assert_eq!(first_event(&api, MAPS, after).0, "DELETED", "a watch from later on goes on");
    });
}

#[test]
fn a_cache_that_missed_a_forgotten_change_never_shows_it() {
    sealed(|host| {
        let mut api = host.up();
        let second = host.with("TROUPE_LISTEN", "0.0.0.0:6444").run_roles("second", "api");
        let mut late = host.api();
        let watch = late.watch(MAPS, &format!("resourceVersion={}", head(&mut api))).unwrap();
        second.signal(Signal::SIGSTOP);
        host.kill("nats-server");

        api.post(MAPS, &json!({"metadata": {"name": "notes"}, "data": {"word": "hunter2"}}));
        api.patch(&format!("{MAPS}/notes"), &json!({"data": {"word": "gone"}}));
        let forget = "/troupe/v1/forget?kind=cm&namespace=default&name=notes";
        until("NATS is back", || api.call("POST", forget, &Value::Null).unwrap().code == 200);
        second.signal(Signal::SIGCONT);

        assert_eq!(Vec::from_iter(watch), [], "it is cut off, and would resume to a 410");
        let notes = until("it serves again", || {
            Some(late.call("GET", &format!("{MAPS}/notes"), &Value::Null).unwrap()).filter(|reply| reply.code == 200)
        });
        assert_eq!(notes.body["data"], json!({"word": "gone"}));
    });
}

#[test]
fn a_rotation_leaves_nothing_kept_under_the_old_key_and_later_changes_can_be_undone() {
    sealed(|host| {
        let mut api = host.up();
        host.run("for name in gone same changed; do kubectl create secret generic $name --from-literal a=b; done");
        let rewind = format!("troupe rewind namespace/default --revision {} --yes", head(&mut api));
        host.run("kubectl delete secret gone; troupe rotate secrets-key; troupe rotate secrets-key");
        assert_eq!(host.sql("SELECT count(*) FROM troupe.kept_secrets"), "0");

        api.patch("/api/v1/namespaces/default/secrets/changed", &json!({"stringData": {"a": "c"}}));
        let shown = host.run(rewind);
        assert_contains(&shown, "! Secret gone cannot be restored");
        assert!(!shown.contains("Secret same"), "{shown}");
        assert_eq!(host.get("secret/changed")["data"]["a"], BASE64_STANDARD.encode("b"));
    });
}

#[test]
fn the_namespace_that_keeps_most_loses_its_old_secrets_first() {
    sealed(|host| {
        let mut api = host.with("TROUPE_STORE__HISTORY_SIZE", "1600Ki").with("TROUPE_CHANGE_WINDOW", "400ms").up();
        host.run("kubectl -n kube-public create secret generic quiet; kubectl -n kube-public delete secret quiet");
        host.run("kubectl create secret generic busy");
        for number in 0..30 {
            api.patch(
                "/api/v1/namespaces/default/secrets/busy",
                &json!({"stringData": {"n": format!("{number:09000}")}}),
            );
        }
        until("they fit", || host.sql("SELECT sum(size) <= 102400 FROM troupe.kept_secrets") == "t");
        assert_eq!(host.sql("SELECT string_agg(DISTINCT name, ' ') FROM troupe.kept_secrets"), "busy quiet");
    });
}
