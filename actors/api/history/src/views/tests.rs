use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};
use troupe_kinds::fixture;
use troupe_model::{Json, Key, Snapshot, Timestamp, User, time};
use troupe_pipeline::{Pipeline, Settings};

use super::*;
use crate::state::Past;
use crate::{ObjectName, Scene, Scope, State, Viewer};

fn now() -> Timestamp {
    "2026-01-01T01:00:00Z".parse().unwrap()
}

/// An object in `shop` from `KIND/NAME`, and its further fields.
fn object(name: &str, mut fields: Value) -> Value {
    let (kind, name) = name.split_once('/').unwrap();
    let version = match kind {
        "Deployment" | "ReplicaSet" => "apps/v1",
        "Ingress" => "networking.k8s.io/v1",
        "Role" | "RoleBinding" | "ClusterRole" | "ClusterRoleBinding" => "rbac.authorization.k8s.io/v1",
        _ => "v1",
    };
    fields.set("apiVersion", version);
    fields.set("kind", kind);
    let metadata = fields.slot("metadata");
    metadata.set("name", name);
    metadata.set_default("uid", format!("{kind}/{name}"));
    metadata.set_default("creationTimestamp", "2026-01-01T00:00:00Z");
    if !matches!(kind, "Namespace" | "Node" | "ClusterRole" | "ClusterRoleBinding") {
        metadata.set_default("namespace", "shop");
    }
    fields
}

fn owned_by(owner: &str) -> Value {
    let (kind, name) = owner.split_once('/').unwrap();
    json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": owner, "controller": true}])
}

fn pod(name: &str, is_ready: bool) -> Value {
    let metadata = json!({"labels": {"app": "web"}, "ownerReferences": owned_by("ReplicaSet/web-1")});
    let uses = json!([{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "login"}}]);
    let container = json!({"name": "main", "envFrom": uses, "resources": {"requests": {"cpu": "250m"}}});
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
    let spec = json!({"nodeName": "n", "containers": [container]});
    let status = json!({"phase": "Running", "conditions": [ready]});
    object(&format!("Pod/{name}"), json!({"metadata": metadata, "spec": spec, "status": status}))
}

/// `reader` may list and get all in `shop` but Secrets, and `editor` may update it too.
fn shop(colour: &str, more: impl IntoIterator<Item = Value>) -> Snapshot {
    let grant = |user: &str, verbs: Value| {
        let resources = ["pods", "services", "configmaps", "deployments", "replicasets", "ingresses", "events"];
        let role = json!({"rules": [{"apiGroups": ["*"], "resources": resources, "verbs": verbs}]});
        let role_ref = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": user});
        let binding = json!({"roleRef": role_ref, "subjects": [{"kind": "User", "name": user}]});
        [object(&format!("Role/{user}"), role), object(&format!("RoleBinding/{user}"), binding)]
    };
    let node = json!({"conditions": [{"type": "Ready", "status": "True"}], "allocatable": {"cpu": "2", "pods": "10"}});
    let secret = json!({"metadata": {"annotations": {"copy": "hunter2"}}, "type": "Opaque", "sealed": "hunter2"});
    let objects = [
        object("Namespace/shop", json!({})),
        object("Namespace/bank", json!({})),
        object("Node/n", json!({"status": node})),
        object("Ingress/front", json!({"spec": {"defaultBackend": {"service": {"name": "web"}}}})),
        object("Service/web", json!({"spec": {"selector": {"app": "web"}}})),
        object("Service/vault", json!({"metadata": {"namespace": "bank"}, "spec": {"selector": {"app": "none"}}})),
        object("Deployment/web", json!({"spec": {"replicas": 2}})),
        object("ReplicaSet/web-1", json!({"metadata": {"ownerReferences": owned_by("Deployment/web")}})),
        pod("web-1-a", true),
        object("ConfigMap/settings", json!({"data": {"colour": colour}})),
        object("Secret/login", secret),
    ];
    let grants = [grant("reader", json!(["get", "list"])), grant("editor", json!(["get", "list", "update"]))];
    fixture::cluster(objects.into_iter().chain(grants.into_iter().flatten()).chain(more))
}

fn past(cluster: Snapshot) -> State {
    State { past: Some(Past::default()), ..State::present(cluster, now()) }
}

/// What `user` gets of `view`, for `then` or else for the present.
fn seen<T>(user: &str, present: &Snapshot, then: Option<Snapshot>, view: impl FnOnce(&Scene) -> T) -> T {
    let service_cidr = "10.96.0.0/16".parse().unwrap();
    let pipeline = Pipeline::new(Settings { service_cidr, cluster_domain: "test".into(), issuers: Vec::new() });
    let user = User::new(user, (user == "admin").then_some("system:masters"));
    let state = then.map_or_else(|| State::present(present.clone(), now()), past);
    view(&Viewer { pipeline: &pipeline, user: &user, present }.looking_at(&state))
}

/// Each item as `NAME HEALTH > TARGET...`.
fn drawn(scene: &Scene) -> Vec<String> {
    let map = map(scene, "shop", "").unwrap();
    let items = [map.ingresses, map.services, map.workloads, map.dependencies].into_iter().flatten();
    let line = |id: &str| id.replace("/shop/", "/");
    items
        .map(|it| format!("{} {:?} > {}", line(&it.id), it.rated.health, line(&Vec::from_iter(it.leads_to).join(" "))))
        .collect()
}

#[test]
fn a_map_leads_from_the_ingress_to_what_the_pods_use_and_marks_what_is_hidden() {
    let cluster = shop("red", []);
    let lines = seen("reader", &cluster, None, drawn);
    assert!(lines[0].starts_with("ingresses.networking.k8s.io/front") && lines[0].ends_with("> services/web"));
    assert!(lines[1].ends_with("> deployments.apps/web"));
    let rest = [
        "deployments.apps/web Well > configmaps/settings secrets/login",
        "configmaps/settings Well > ",
        "secrets/login Hidden > ",
    ];
    assert_eq!(lines[2..], rest);
}

#[test]
fn a_large_workload_is_drawn_by_its_worst_pods_and_all_are_counted() {
    let cluster = shop("red", (0..300).map(|number| pod(&format!("web-1-{number}"), number != 299)));
    let workload = seen("admin", &cluster, None, |scene| map(scene, "shop", "").unwrap()).workloads.remove(0);
    assert_eq!((workload.pods.len(), workload.tally.values().sum()), (120, 301));
    assert!(workload.pods.iter().any(|pod| pod.name == "web-1-299"));
}

#[test]
fn past_values_are_for_those_who_may_update_them_in_that_same_namespace() {
    let present = shop("blue", []);
    let name = ObjectName { kind: "cm", namespace: "shop", name: "settings" };
    let ask = |user, then| seen(user, &present, Some(then), |scene| describe(scene, &name).map(|it| it.yaml));
    assert!(ask("editor", shop("red", [])).unwrap().contains("red"));
    assert!(ask("reader", shop("red", [])).unwrap_err().message.contains("may update"));
    assert_eq!(seen("reader", &present, Some(shop("red", [])), drawn), Vec::<String>::new());

    let earlier = || shop("red", [object("Namespace/shop", json!({"metadata": {"uid": "earlier"}}))]);
    assert!(ask("editor", earlier()).unwrap_err().message.contains("earlier namespace"));
    assert_eq!(seen("editor", &present, Some(earlier()), drawn), Vec::<String>::new());
    assert!(ask("admin", earlier()).unwrap().contains("red"));
}

#[test]
fn a_namespace_whose_past_is_unknown_counts_as_an_earlier_one() {
    let key = Key::of::<Namespace>("", "shop");
    let mut then = shop("red", []);
    then.apply(key.clone(), then.revision(), None);
    let mut state = past(then);
    state.past.as_mut().unwrap().forgotten.insert(key);
    let items = |user| seen(user, &shop("blue", []), None, |scene| drawn(&scene.viewer.looking_at(&state)).len());
    assert_eq!(["editor", "admin"].map(items), [0, 5]);
}

#[test]
fn rights_that_have_been_taken_away_do_not_hold_in_the_past() {
    let present = fixture::cluster([object("Namespace/shop", json!({}))]);
    assert_eq!(seen("editor", &present, Some(shop("red", [])), drawn), Vec::<String>::new());
}

#[test]
fn a_right_to_what_has_no_namespace_tells_of_no_namespace() {
    let role = json!({"rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]});
    let role_ref = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "nodes"});
    let binding = json!({"roleRef": role_ref, "subjects": [{"kind": "User", "name": "reader"}]});
    let cluster = shop("red", [object("ClusterRole/nodes", role), object("ClusterRoleBinding/nodes", binding)]);
    seen("reader", &cluster, None, |scene| {
        assert_eq!(catalog(scene).unwrap().namespaces, ["shop"]);
        assert_eq!(scene.viewer.scope("bank").unwrap_err().code, 403);
        let nodes = overview(scene, &DigestCache::default(), 9).unwrap().nodes;
        assert_eq!(Vec::from_iter(nodes.iter().map(|node| node.requested)), [None]);
    });
}

#[test]
fn no_view_has_a_secrets_values() {
    let views = seen("admin", &shop("red", []), None, |scene| {
        let query = ListQuery { kind: "secrets", namespace: "", search: "", after: "" };
        let one = describe(scene, &ObjectName { kind: "secret", namespace: "shop", name: "login" });
        json!([one.unwrap(), list(scene, &Scope::Cluster, &query).unwrap(), map(scene, "shop", "").unwrap()])
    });
    assert!(views.items().iter().map(Value::to_string).all(|it| it.contains("login") && !it.contains("hunter2")));
}

#[test]
fn a_comparison_tells_a_reader_which_fields_changed_and_an_editor_how() {
    let then = shop("red", []);
    let mut present = then.clone();
    fixture::put(&mut present, object("ConfigMap/settings", json!({"data": {"colour": "blue"}})));
    fixture::put(&mut present, pod("web-1-b", true));
    fixture::put(&mut present, object("Secret/new", json!({})));
    let differences = |user| {
        let state = State::present(present.clone(), now());
        let found = seen(user, &present, Some(then.clone()), |from| {
            compare(from, &from.viewer.looking_at(&state), &Scope::Namespaces(vec!["shop".into()]), "shop").unwrap()
        });
        assert!(found.frame.hidden.contains("secrets") && !found.frame.hidden.contains("configmaps"));
        let line = |it: &comparison::NetChange| format!("{} {} {}", it.object, it.is_effect, json!(it.diff));
        Vec::from_iter(found.changes.iter().map(line))
    };
    let changed =
        |from, to| format!("ConfigMap settings false {}", json!([{"path": "data.colour", "from": from, "to": to}]));
    assert_eq!(differences("editor"), [changed("red", "blue"), "Pod web-1-b true []".into()]);
    assert_eq!(differences("reader")[0], changed("(hidden)", "(hidden)"));
}

#[test]
fn a_listing_is_searched_and_paged_within_the_users_namespaces() {
    let cluster = shop("red", (0..150).map(|number| pod(&format!("web-1-{number:03}"), true)));
    let names = |kind, search, after| {
        let listing = seen("reader", &cluster, None, |scene| {
            list(scene, &scene.viewer.scope("")?, &ListQuery { kind, namespace: "", search, after })
        });
        listing.map(|it| (Vec::from_iter(it.rows.into_iter().map(|row| row.rated.object.name)), it.next))
    };
    assert_eq!(names("svc", "", "").unwrap(), (vec!["web".into()], None));
    assert_eq!(names("pods", "", "").unwrap().1.as_deref(), Some("shop/web-1-099"));
    assert_eq!(names("pods", "", "shop/web-1-099").unwrap().0.len(), 51);
    assert_eq!(names("pods", "APP=web -149 running", "").unwrap().0, ["web-1-149"]);
    assert_eq!(["secrets", "nodes"].map(|kind| names(kind, "", "").unwrap_err().code), [403, 403]);
}

#[test]
fn one_digest_tells_each_user_only_their_own() {
    let cluster = shop("red", [pod("web-1-b", false)]);
    let digests = DigestCache::default();
    let [all, own] =
        ["admin", "reader"].map(|user| seen(user, &cluster, None, |it| overview(it, &digests, 9).unwrap()));
    let unwell =
        |it: &overview::Overview| BTreeSet::from_iter(it.problems.iter().map(|it| it.object.namespace.clone()));
    assert_eq!(unwell(&all), BTreeSet::from(["bank".into(), "shop".into()]));
    assert_eq!(all.nodes[0].requested.map(|it| (it.cpu_millis, it.pods)), Some((500.0, 2.0)));
    assert_eq!(unwell(&own), BTreeSet::from(["shop".into()]));
    assert!(own.is_confined && own.namespaces.len() == 1 && own.nodes.is_empty() && own.frame.hidden.contains("nodes"));
}

#[test]
fn a_digest_of_a_small_cluster_never_lags_and_one_of_a_large_cluster_lags_little() {
    for (pods, is_kept) in [(10, false), (2500, true)] {
        let mut cluster = shop("red", (0..pods).map(|number| pod(&format!("web-1-{number}"), true)));
        let digests = DigestCache::default();
        digests.recent(&cluster, now());
        fixture::put(&mut cluster, pod("web-1-new", true));
        assert_eq!(digests.recent(&cluster, time::after(now(), 1)).made == now(), is_kept);
        assert_ne!(digests.recent(&cluster, time::after(now(), 6)).made, now());
    }
}
