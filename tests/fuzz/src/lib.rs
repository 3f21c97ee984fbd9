//! Each parser of Troupe's own that faces the network. No input may make one panic, hang or fill the memory.

#[path = "../../../actors/kubelet/src/server/spdy.rs"]
mod spdy;

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use futures::executor::block_on;
use serde_json::{Value, json};
use troupe_model::cron::Schedule;
use troupe_model::{Key, Object, Selector, Snapshot, Timestamp};
use troupe_proxy::Catalog;
use troupe_schema::cel::{AccessAnswer, Bindings, Expression, Scope, Yields};
use troupe_schema::managed::{self, Manager, Resets};
use troupe_schema::{Schema, body, patch, protobuf};

pub struct Target {
    pub name: &'static str,
    /// Says whether the input was accepted.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that are accepted.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub static TARGETS: [Target; 8] = [
    Target {
        name: "spdy",
        run: spdy,
        seeds: || vec![[spdy::open_streams(["stdin"].into_iter()), spdy::data(1, b"hi"), spdy::close(1)].concat()],
    },
    Target { name: "protobuf", run: protobuf, seeds: || body::to_protobuf(&DEPLOYMENT).into_iter().collect() },
    Target {
        name: "yaml",
        run: yaml,
        seeds: || {
            texts(&["a: &a {b: [1, 0x2, yes]}\nc: {<<: *a}\nd: !!binary aGk=\n---\n- |\n  e\n", r#"{"a": "\ud83e"}"#])
        },
    },
    Target { name: "selectors", run: selectors, seeds: || texts(&["a=b,c!=d", "a in (b, c), !d, e>1, f/g notin (h)"]) },
    Target { name: "patches", run: patches, seeds: || texts(&PATCHES) },
    Target { name: "cel", run: cel, seeds: || texts(&EXPRESSIONS) },
    Target { name: "dns", run: dns, seeds: || QUERIES.map(Vec::from).into() },
    Target { name: "cron", run: cron, seeds: || texts(&["*/5 1-3,7 29 FEB mon-FRI", "@weekly", "@every 1h30m"]) },
];

static DEPLOYMENT: LazyLock<Value> = LazyLock::new(|| {
    let container = json!({
        "name": "main", "image": "web:1", "ports": [{"containerPort": 80}], "env": [{"name": "A", "value": "b"}],
        "resources": {"limits": {"cpu": "500m"}}, "livenessProbe": {"httpGet": {"port": "http"}},
    });
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": "web", "labels": {"app": "web"}, "finalizers": ["a/b"], "creationTimestamp": "2020-01-01T00:00:00Z"},
        "spec": {"replicas": 2, "template": {"spec": {"containers": [container], "volumes": [{"name": "v", "emptyDir": {}}]}}},
    })
});

const PATCHES: [&str; 3] = [
    r#"[{"op": "copy", "from": "/metadata", "path": "/spec/a"}, {"op": "remove", "path": "/metadata/finalizers/-1"}]"#,
    r#"{"metadata": {"$deleteFromPrimitiveList/finalizers": ["a/b"]}, "spec": {"strategy": {"$retainKeys": ["type"]},
        "template": {"spec": {"$setElementOrder/containers": [{"name": "main"}], "containers": [{"name": "x", "$patch": "delete"}]}}}}"#,
    r#"{"metadata": {"managedFields": [{"manager": "m", "operation": "Apply", "fieldsType": "FieldsV1", "apiVersion": "apps/v1",
        "fieldsV1": {"f:spec": {"f:template": {"f:spec": {"f:containers": {"k:{\"name\":\"main\"}": {".": {}}}}}}}}]}}"#,
];
const EXPRESSIONS: [&str; 3] = [
    r"object.spec.template.spec.containers.all(c, c.image.matches('^[\\pL]+:\\d$') && has(c.ports))",
    "quantity('1Gi').isGreaterThan(quantity('5')) ? [1, 2].map(x, x * 2).sum() > 3 : 'a,b'.split(',').size() == 2",
    "object.?metadata.labels.orValue({}).exists(k, url('https://a/' + k).getHost() != '') || cidr('10.0.0.0/8').containsIP('10.0.0.1')",
];
const QUERIES: [&[u8]; 3] = [
    b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x03web\x07default\x03svc\x07cluster\x05local\0\0\x01\0\x01",
    b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x05_http\x04_tcp\x03web\x07default\x03svc\x07cluster\x05local\0\0\x21\0\x01",
    b"\0\x01\x01\0\0\x01\0\0\0\0\0\x01\x015\x010\x0296\x0210\x07in-addr\x04arpa\0\0\x0c\0\x01\0\0\x29\x10\0\0\0\0\0\0\0",
];

fn texts(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_bytes().into()).collect()
}

fn spdy(mut input: &[u8]) -> bool {
    std::iter::from_fn(|| block_on(spdy::read_data(&mut input)).ok()).count() > 0
}

/// What is read can be normalized, written and read again.
fn protobuf(input: &[u8]) -> bool {
    let Ok(mut object) = body::decode(protobuf::MEDIA_TYPE, input).map(|decoded| decoded.value) else { return false };
    let schema = Schema::built_in(
        object["apiVersion"].as_str().unwrap_or_default(),
        object["kind"].as_str().unwrap_or_default(),
    );
    let written = schema.and_then(|schema| schema.normalize(&mut object).ok()).and_then(|_| body::to_protobuf(&object));
    written.is_some_and(|bytes| body::decode(protobuf::MEDIA_TYPE, &bytes).is_ok())
}

fn yaml(input: &[u8]) -> bool {
    let first = body::decode("application/yaml", input).and_then(|decoded| body::to_yaml(&decoded.value));
    body::decode_all(&String::from_utf8_lossy(input)).is_ok() && first.is_ok()
}

fn selectors(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let _ = troupe_kinds::field_selector::terms(&text);
    let Ok(selector) = text.parse::<Selector>() else { return false };
    let labels = json!({"a": "b", "e": "7"});
    let printed = selector.to_string().parse::<Selector>().expect("a selector reads as it is printed");
    assert_eq!(printed.matches(&labels), selector.matches(&labels));
    true
}

/// The input is tried as each kind of patch.
fn patches(input: &[u8]) -> bool {
    let Ok(change) = body::decode("", input).map(|decoded| decoded.value) else { return false };
    let schema = Schema::built_in("apps/v1", "Deployment").expect("the table has Deployments");
    let manager = Manager {
        name: "fuzz",
        api_version: "apps/v1",
        subresource: "",
        now: Timestamp::UNIX_EPOCH,
        resets: Resets::default(),
    };
    let [mut by_operations, mut strategic, mut applied] = [(); 3].map(|()| DEPLOYMENT.clone());
    let three_way = patch::three_way(Some(&schema), &DEPLOYMENT, &change, &DEPLOYMENT);
    let results = [
        patch::json(&mut by_operations, &change).map(|()| by_operations),
        patch::strategic(&schema, &mut strategic, &change).map(|()| strategic),
        patch::strategic(&schema, &mut applied, &three_way).map(|()| applied),
        managed::apply(&schema, Some(&DEPLOYMENT), change, &manager, true),
    ];
    let patched = results.into_iter().flatten().filter_map(|mut object| {
        schema.normalize(&mut object).ok()?;
        managed::record_update(&schema, Some(&DEPLOYMENT), &mut object, &manager);
        Some(())
    });
    patched.count() > 0
}

fn cel(input: &[u8]) -> bool {
    let Ok(expression) = Expression::compile(&String::from_utf8_lossy(input), Yields::Anything, Scope::default())
    else {
        return false;
    };
    let objects = [
        ("object", &*DEPLOYMENT),
        ("oldObject", &Value::Null),
        ("request", &Value::Null),
        ("namespaceObject", &Value::Null),
    ];
    Bindings::new(&objects, &[], &|_| AccessAnswer { allowed: true, reason: String::new() }).holds(&expression).is_ok()
}

fn dns(input: &[u8]) -> bool {
    static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
        let mut catalog = Catalog::default();
        let mut cluster = Snapshot::default();
        let ports = json!([{"name": "http", "port": 80, "protocol": "TCP"}]);
        let alias = json!({"type": "ExternalName", "externalName": "web.default.svc.cluster.local"});
        for (name, spec) in [("web", json!({"clusterIP": "10.96.0.5", "ports": ports})), ("alias", alias)] {
            let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"uid": name}, "spec": spec});
            let key = Key {
                resource: troupe_model::Resource::new("", "services"),
                namespace: "default".into(),
                name: name.into(),
            };
            catalog.apply(&cluster.apply(key, cluster.revision().next(), Some(Object::encode(&service))), "node");
        }
        catalog
    });
    let settings = troupe_proxy::Settings {
        node_name: "node".into(),
        address: Ipv4Addr::new(192, 0, 2, 1).into(),
        kubelet_port: 10250,
        pod_cidr: "10.244.0.0/16".parse().expect("it is a CIDR"),
        service_cidr: "10.96.0.0/16".parse().expect("it is a CIDR"),
        cluster_dns: Ipv4Addr::new(10, 96, 0, 10),
        cluster_domain: "cluster.local".into(),
        own_bridge: true,
    };
    troupe_proxy::answer_locally(input, &CATALOG, &settings).is_some()
}

fn cron(input: &[u8]) -> bool {
    let Ok(schedule) = String::from_utf8_lossy(input).parse() else { return false };
    if let Schedule::Calendar(calendar) = schedule {
        for from in [jiff::civil::date(2024, 2, 28).at(23, 59, 0, 0), jiff::civil::DateTime::MAX] {
            assert!(calendar.first_from(from).is_none_or(|next| next.date() >= from.date()));
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_seed_is_accepted_and_no_part_of_it_panics() {
        for Target { name, run, seeds } in &TARGETS {
            assert!(!seeds().is_empty(), "{name}");
            for seed in seeds() {
                assert!(run(&seed), "{name}: {}", seed.escape_ascii());
                (0..seed.len()).for_each(|end| _ = run(&seed[..end]));
            }
        }
    }
}
