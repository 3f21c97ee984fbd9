//! Admission and conversion webhooks, against real HTTPS servers.

use base64::prelude::*;
use serde_json::{Value, json};

use super::hook_server::HookServer;
use super::{define_geese, refusal};
use crate::harness::*;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

#[test]
fn webhooks_change_refuse_and_convert() {
    sealed(|host| {
        let mut api = host.up();
        a_mutating_webhook_is_called_again_after_a_later_change(&host, &mut api);
        a_validating_webhook_behind_a_service_refuses_and_warns(&host, &mut api);
        a_failing_webhook_is_dealt_with_by_its_policy(&host, &mut api);
        a_conversion_webhook_serves_every_version(&host, &mut api);
        selectable_fields_match_after_conversion(&mut api);
    });
}

/// A webhook for the ConfigMaps that have a label of its `name`, with `more` settings.
fn webhook(name: &str, client_config: Value, more: &Value) -> Value {
    let mut webhook = json!({
        "name": format!("{name}.hooks.test"), "clientConfig": client_config,
        "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 30,
        "objectSelector": {"matchExpressions": [{"key": name, "operator": "Exists"}]},
        "rules": [{"operations": ["*"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}],
    });
    json_patch::merge(&mut webhook, more);
    webhook
}

fn configure(host: &Host, sort: &str, webhooks: &[Value]) {
    host.apply(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": format!("{sort}WebhookConfiguration"),
        "metadata": {"name": "hooks"}, "webhooks": webhooks,
    }));
}

fn labelled(name: &str, labels: &[&str]) -> Value {
    json!({"metadata": {"name": name, "labels": labels.iter().map(|label| (*label, "")).collect::<Value>()}})
}

fn adding(path: &str, value: Value) -> Value {
    let patch = json!([{"op": "add", "path": path, "value": value}]);
    json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())})
}

fn a_mutating_webhook_is_called_again_after_a_later_change(host: &Host, api: &mut Api) {
    let copier = HookServer::start(|request| adding("/metadata/annotations", request["object"]["data"].clone()));
    let signer = HookServer::start(|request| adding("/data", json!({"by": request["userInfo"]["username"]})));
    let again = json!({"reinvocationPolicy": "IfNeeded"});
    let webhooks =
        [webhook("copy", copier.client_config(), &again), webhook("sign", signer.client_config(), &json!({}))];
    configure(host, "Mutating", &webhooks);

    let made = api.post(MAPS, &labelled("both", &["copy", "sign"]));
    assert_eq!([&made["data"], &made["metadata"]["annotations"]], [&json!({"by": "troupe-admin"}); 2]);
    assert_eq!(api.post(MAPS, &labelled("neither", &[]))["data"], Value::Null);
}

fn a_validating_webhook_behind_a_service_refuses_and_warns(host: &Host, api: &mut Api) {
    let guard = HookServer::start(|request| match request["operation"].as_str() {
        Some("CREATE") => json!({"allowed": true, "warnings": ["it cannot be changed later"]}),
        _ => json!({"allowed": false, "status": {"code": 403, "message": format!("{} stays", request["name"])}}),
    });
    api.post(
        "/api/v1/namespaces/default/services",
        &json!({"metadata": {"name": "hook"}, "spec": {"ports": [{"port": 443}]}}),
    );
    host.apply(&json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": "hook", "labels": {"kubernetes.io/service-name": "hook"}},
        "endpoints": [{"addresses": ["192.168.77.1"]}], "ports": [{"port": guard.port}],
    }));
    let service = json!({"service": {"namespace": "default", "name": "hook"}, "caBundle": guard.bundle});
    let conditions = json!({"matchConditions": [{"name": "not-free", "expression": "request.name != 'free'"}]});
    configure(host, "Validating", &[webhook("guard", service, &conditions)]);

    let printed =
        host.feed(format!("kubectl create --raw {MAPS} -f - 2>&1"), &labelled("kept", &["guard"]).to_string());
    assert_contains(&printed, "Warning: it cannot be changed later");
    let denied = (403, r#"admission webhook "guard.hooks.test" denied the request: "kept" stays"#.into());
    // The selector sees the old object too, so taking the label off is no way out.
    assert_eq!(refusal(api, "PATCH", &format!("{MAPS}/kept"), &json!({"metadata": {"labels": null}})), denied);
    assert_eq!(refusal(api, "DELETE", &format!("{MAPS}/kept"), &Value::Null), denied);
    api.post(MAPS, &labelled("free", &["guard"]));
    api.delete(&format!("{MAPS}/free"));
}

fn a_failing_webhook_is_dealt_with_by_its_policy(host: &Host, api: &mut Api) {
    let silent = HookServer::start(|_| {
        loop {
            std::thread::park();
        }
    });
    let mut stranger = HookServer::start(|_| json!({"allowed": true})).client_config();
    stranger["caBundle"] = silent.bundle.clone().into();
    let policy = |policy| json!({"failurePolicy": policy, "timeoutSeconds": 1});
    let webhooks = [
        webhook("closed", silent.client_config(), &policy("Fail")),
        webhook("open", silent.client_config(), &policy("Ignore")),
        webhook("untrusted", stranger, &json!({})),
    ];
    configure(host, "Validating", &webhooks);

    for (label, cause) in [("closed", "/?timeout=1s\": context deadline exceeded"), ("untrusted", "certificate")] {
        let (code, message) = refusal(api, "POST", MAPS, &labelled("risky", &[label]));
        assert_eq!(code, 500);
        assert_contains(&message, cause);
    }
    api.post(MAPS, &labelled("risky", &["open"]));
}

fn a_conversion_webhook_serves_every_version(host: &Host, api: &mut Api) {
    let converter = HookServer::start(|request| {
        let wanted = &request["desiredAPIVersion"];
        let (from, to) = if wanted == "farm.test/v2" { ("colour", "color") } else { ("color", "colour") };
        let convert = |goose: &Value| json!({"apiVersion": wanted, "kind": "Goose", "metadata": goose["metadata"], to: goose[from]});
        let converted: Value = request["objects"].as_array().unwrap().iter().map(convert).collect();
        json!({"result": {"status": "Success"}, "convertedObjects": converted})
    });
    let version = |name: &str, field: &str| {
        let schema = json!({"type": "object", "properties": {field: {"type": "string"}}});
        json!({
            "name": name, "served": true, "storage": name == "v1", "schema": {"openAPIV3Schema": schema},
            "selectableFields": [{"jsonPath": format!(".{field}")}],
        })
    };
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": converter.client_config()});
    define_geese(
        host,
        json!({
            "versions": [version("v1", "colour"), version("v2", "color")],
            "conversion": {"strategy": "Webhook", "webhook": webhook},
        }),
    );

    let [older, newer] = ["v1", "v2"].map(|version| format!("/apis/farm.test/{version}/geese"));
    let made = api.post(
        &newer,
        &json!({"apiVersion": "farm.test/v2", "kind": "Goose", "metadata": {"name": "a"}, "color": "grey"}),
    );
    assert_eq!(api.get(&older)["items"][0]["colour"], "grey");
    let mut watch = api.watch(&newer, &format!("resourceVersion={}", revision(&made))).unwrap();
    api.patch(&format!("{older}/a"), &json!({"colour": "white"}));
    assert_eq!(watch.next().unwrap().1["color"], "white");
}

fn selectable_fields_match_after_conversion(api: &mut Api) {
    let [older, newer] = ["v1", "v2"].map(|version| format!("/apis/farm.test/{version}/geese"));
    let goose = |name, colour| json!({"apiVersion": "farm.test/v1", "kind": "Goose", "metadata": {"name": name}, "colour": colour});
    let selector = "fieldSelector=color%3Dbrown";
    let brown = format!("{newer}?{selector}");
    api.post(&older, &goose("b", "brown"));
    api.post(&older, &goose("c", "black"));
    let first = api.get(&format!("{brown}&limit=1"));
    assert_eq!(names(&first), ["b"]);

    let mut watch = api.watch(&newer, selector).unwrap();
    let mut expect = |kind: &str, goose: &str| {
        let (seen_as, object) = watch.next().unwrap();
        assert_eq!((seen_as.as_str(), name(&object), &object["color"]), (kind, goose, &json!("brown")));
    };
    expect("ADDED", "b");
    api.patch(&format!("{older}/c"), &json!({"colour": "brown"}));
    expect("ADDED", "c");
    api.patch(&format!("{older}/b"), &json!({"colour": "grey"}));
    expect("DELETED", "b");
    assert_eq!(names(&api.delete(&brown)), ["c"]);
    expect("DELETED", "c");
    assert_eq!(names(&api.get(&older)), ["a", "b"]);
}
