//! `troupe history`, `objects_at`, and the bounds of what they remember.

use serde_json::{Value, json};
use troupe_model::Json;

use super::MAPS;
use crate::harness::*;

fn changes(host: &Host, what: &str) -> Vec<Value> {
    host.json(format!("troupe history {what} -o json"))["changes"].items().to_vec()
}

#[test]
fn every_change_is_shown_and_any_version_can_be_applied_again() {
    sealed(|host| {
        // The log is so short that what is asked for here has to come from the history.
        let mut api = host.with("TROUPE_CHANGE_WINDOW", "400ms").up();
        host.admit_alice();
        a_deleted_object_is_shown_and_brought_back(&host);
        workloads_are_brought_back(&host);
        a_long_history_is_read_in_pages(&host, &mut api);
        only_a_leases_new_holder_is_kept(&host, &mut api);
        a_namespace_does_not_inherit_the_past_of_its_name(&host);
    });
}

fn a_deleted_object_is_shown_and_brought_back(host: &Host) {
    // YAML would take these for other things if they were not quoted.
    let data = json!({"colour": "red", "on": "yes", "octal": "0755", "time": "1:30", "none": "~", "file": "a\nb\n", "nul": "\0"});
    host.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m"}, "data": data}));
    host.run(r#"kubectl --as alice patch configmap m -p '{"data": {"colour": "blue"}}'"#);
    let then = host.get("configmap/m");
    host.run("kubectl delete configmap m");
    host.until_compacted(revision(&then) + 1);

    let changes = changes(host, "cm/m");
    let told: Vec<_> = changes.iter().map(|change| (change["verb"].text(), change["author"].text())).collect();
    assert_eq!(told, [("created", "troupe-admin"), ("updated", "alice"), ("deleted", "troupe-admin")]);
    assert_eq!(changes[1]["diff"], json!([{"path": "data.colour", "from": "red", "to": "blue"}]));
    assert_contains(&host.run("troupe history configmap/m"), "  - data.colour: \"red\"\n  + data.colour: \"blue\"");
    assert_contains(&host.run("troupe history configmap/m --color always"), "\u{1b}[32m  + data.colour");

    let [created, updated, deleted] = [0, 1, 2].map(|place| changes[place]["time"].text());
    let as_it_was = |time| format!("SELECT body #>> '{{data,colour}}' FROM objects_at('{time}') WHERE name = 'm';");
    assert_eq!([created, updated, deleted].map(|time| host.read_sql(&as_it_was(time))), ["red", "blue", ""]);
    assert_contains(&host.refused(format!("troupe history cm/m --at {deleted}")), "troupe-admin had deleted it at");
    assert_contains(&host.refused("troupe history cm/m --at 2000-01-01"), "did not exist then");
    host.run(format!("troupe history cm/m --revision {} | kubectl apply -f -", revision(&then)));
    assert_eq!(host.get("configmap/m")["data"], then["data"]);
    host.run(format!("troupe history cm/m --at {created} | kubectl apply -f -"));
    assert_eq!(host.get("configmap/m")["data"], data);

    let everything = "SELECT kind, namespace, name, revision, body FROM";
    let leftover = format!(
        "({everything} objects EXCEPT {everything} objects_at('infinity')) UNION ALL
        ({everything} objects_at('infinity') EXCEPT {everything} objects)"
    );
    assert_eq!(host.read_sql(&format!("SELECT kind, name FROM ({leftover}) d WHERE kind <> 'Lease'")), "");
}

fn workloads_are_brought_back(host: &Host) {
    host.run("kubectl create deployment w --image web:1; kubectl create job w --image web:1; kubectl expose deploy w --port 80");
    host.run("for kind in deployment job service; do troupe history $kind/w --at 0s >$kind.yaml; done");
    host.run("kubectl set image deployment/w web=web:2; kubectl delete job/w service/w");
    assert_contains(&host.run("troupe history deploy/w"), "+ spec.template.spec.containers[web].image: \"web:2\"");
    host.run("kubectl apply -f deployment.yaml -f job.yaml -f service.yaml");
    assert_eq!(host.get("deployment/w")["spec"]["template"]["spec"]["containers"][0]["image"], "web:1");
}

fn a_long_history_is_read_in_pages(host: &Host, api: &mut Api) {
    let mut revisions = vec![revision(&api.post(MAPS, &config_map("busy")))];
    for number in 0..210 {
        let padding = if number % 50 == 0 { "x".repeat(900_000) } else { String::new() };
        revisions
            .push(revision(&api.patch(&format!("{MAPS}/busy"), &json!({"data": {"n": format!("{number}{padding}")}}))));
    }
    let shown = |options| changes(host, options).iter().map(|change| change["revision"].integer()).collect::<Vec<_>>();
    assert_eq!(shown("cm/busy"), revisions);
    assert_eq!(shown("cm/busy --limit 2"), revisions[209..]);
}

fn only_a_leases_new_holder_is_kept(host: &Host, api: &mut Api) {
    let leases = "/apis/coordination.k8s.io/v1/namespaces/default/leases";
    api.post(leases, &json!({"metadata": {"name": "l"}, "spec": {"holderIdentity": "a"}}));
    for (holder, second) in [("a", 1), ("b", 2), ("b", 3)] {
        let spec = json!({"holderIdentity": holder, "renewTime": format!("2026-01-01T00:00:0{second}.000000Z")});
        api.patch(&format!("{leases}/l"), &json!({"spec": spec}));
    }
    assert_eq!(
        host.read_sql("SELECT body #>> '{spec,holderIdentity}' FROM history WHERE name = 'l' ORDER BY revision"),
        "a\nb"
    );
    assert_eq!(changes(host, "lease/l").len(), 2);
}

fn a_namespace_does_not_inherit_the_past_of_its_name(host: &Host) {
    host.run("kubectl create namespace shop; kubectl -n shop create configmap old; kubectl delete namespace shop");
    // A namespace knows only the second in which it was made.
    let emptied = host.sql("SELECT date_trunc('second', now())");
    until("a second has passed", || host.sql("SELECT date_trunc('second', now())") != emptied);
    host.run(
        "kubectl create namespace shop; kubectl -n shop create rolebinding bob --clusterrole cluster-admin --user bob",
    );
    assert_contains(&host.refused("troupe history cm/old -n shop --as bob"), "not found");
    assert_eq!(changes(host, "cm/old -n shop --as alice").len(), 2);
}

#[test]
fn the_history_is_bounded_by_size_and_by_age() {
    sealed(|host| {
        let host = host.with("TROUPE_CHANGE_WINDOW", "400ms");
        let mut api = host.with("TROUPE_STORE__HISTORY_SIZE", "100Ki").up();
        for name in ["still", "busy", "gone"] {
            api.post(MAPS, &config_map(name));
        }
        api.delete(&format!("{MAPS}/gone"));
        for number in 0..50 {
            api.patch(&format!("{MAPS}/busy"), &json!({"data": {"n": format!("{number:09000}")}}));
        }
        // Reading brings the history up to date. Ten would fit, but other namespaces keep their share.
        changes(&host, "cm/busy");
        until("the history has shrunk", || host.sql("SELECT bytes <= 102400 FROM troupe.history_marks") == "t");
        assert!((3..11).contains(&changes(&host, "cm/busy").len()));
        let counted = "SELECT sum(troupe.size(body)) FROM troupe.history JOIN troupe.history_shares s USING (namespace)
                       WHERE revision > s.horizon";
        assert_eq!(host.sql(&format!("SELECT bytes = ({counted}) FROM troupe.history_marks")), "t");
        assert_eq!(changes(&host, "cm/busy")[0]["diff"], Value::Null);
        assert_contains(&host.refused("troupe history cm/gone"), "nor in the history, which goes back to");
        assert_contains(&host.refused("troupe history cm/busy --at 1h"), "goes back only to");
        assert_contains(&host.refused("troupe sql \"SELECT * FROM objects_at('2000-01-01')\""), "goes back only to");

        host.run("troupe down");
        host.with("TROUPE_STORE__HISTORY_RETENTION", "1s").up();
        until("only the last version is left", || changes(&host, "cm/busy").len() == 1);
        let maps = "SELECT name FROM objects_at(now()) WHERE kind = 'ConfigMap' AND name <> 'kube-root-ca.crt' AND namespace = 'default'";
        assert_eq!(host.read_sql(&format!("{maps} ORDER BY 1")), "busy\nstill");
        until("nothing counts towards the size", || host.sql("SELECT bytes FROM troupe.history_marks") == "0");
    });
}
