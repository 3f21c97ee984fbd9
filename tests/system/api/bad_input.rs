//! Every limit on a request is named when it is passed, and the way that a file was saved makes no difference.

use std::fs;

use serde_json::{Value, json};

use super::{define_geese, refusal};
use crate::harness::*;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

#[test]
fn bad_input_is_refused_by_name_and_odd_files_are_read() {
    sealed(|host| {
        let mut api = host.up();
        host.run(
            "for part in certificate-authority client-certificate client-key; do
                 sed -n \"s/ *$part-data: //p\" $KUBECONFIG | base64 -d >$part
             done",
        );
        limits_are_named(&host, &mut api);
        a_costly_rule_is_stopped(&host, &mut api);
        line_ends_marks_and_scripts_change_nothing(&host);
    });
}

/// Sends these very bytes, which neither `kubectl` nor the JSON client would.
fn send(host: &Host, method: &str, path: &str, content_type: &str, body: &[u8]) -> Value {
    fs::write(scratch("body"), body).unwrap();
    let answer = host.run(format!(
        "curl -sS --cacert certificate-authority --cert client-certificate --key client-key -X {method} \
         -H 'Content-Type: application/{content_type}' --data-binary @body 'https://127.0.0.1:6443{path}'"
    ));
    serde_json::from_str(&answer).unwrap()
}

fn limits_are_named(host: &Host, api: &mut Api) {
    let path = format!("{MAPS}/kept");
    let kept = api.post(MAPS, &config_map("kept"));
    let laughs: String = (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
    let doubling = json!({"op": "copy", "from": "/metadata", "path": "/metadata/labels"});
    let cases = [
        ("merge-patch+json", " ".repeat((3 << 20) + 1), 413, "limit is 3145728"),
        ("merge-patch+json", "[".repeat(100_000), 400, "100 levels"),
        ("apply-patch+yaml", "- ".repeat(100_000), 400, "100 levels"),
        ("apply-patch+yaml", format!("a0: &a0 {}\n{laughs}", "ha".repeat(99)), 400, "aliases may copy 6 MiB"),
        ("json-patch+json", json!(vec![doubling; 10_001]).to_string(), 413, "operations in a JSON patch is 10000"),
        ("merge-patch+json", json!({"a": vec![json!({"": 0}); 200_000]}).to_string(), 413, "50000 maps"),
        ("apply-patch+yaml", "- a: 0\n".repeat(200_000), 413, "50000 maps"),
        ("merge-patch+json", r#"{"data": {"k": "#.into(), 400, "line 1 column 15"),
    ];
    for (content_type, body, code, cause) in cases {
        let status = send(host, "PATCH", &format!("{path}?fieldManager=test"), content_type, body.as_bytes());
        assert_eq!(status["code"], code, "{status}");
        assert_contains(status["message"].as_str().unwrap(), cause);
    }
    assert_eq!(api.get(&path), kept);
}

fn a_costly_rule_is_stopped(host: &Host, api: &mut Api) {
    let eggs = json!({
        "type": "array", "maxItems": 1000, "items": {"type": "integer"},
        "x-kubernetes-validations": [{"rule": "self.all(a, self.all(b, a + b >= 0))"}],
    });
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"eggs": eggs}}});
    define_geese(host, json!({"versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]}));
    let goose =
        |eggs| json!({"apiVersion": "farm.test/v1", "kind": "Goose", "metadata": {"name": "a"}, "eggs": vec![1; eggs]});
    let (code, message) = refusal(api, "POST", "/apis/farm.test/v1/geese", &goose(1000));
    assert_eq!(code, 422);
    assert_contains(&message, "the cost limit is 1000000 steps");
    api.post("/apis/farm.test/v1/geese", &goose(50));
}

fn line_ends_marks_and_scripts_change_nothing(host: &Host) {
    let yaml = "metadata:\n  name: odd\ndata:\n  text: |\n    Grüße, 世界\n    مرحبا 🪿\n";
    let object = json!({"metadata": {"name": "odd"}, "data": {"text": "Grüße, 世界\nمرحبا 🪿\n"}});
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let files = [
        ("yaml", yaml.into()),
        ("yaml", windows(yaml).into_bytes()),
        ("yaml", windows(yaml).encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("json", windows(&format!("{object:#}")).into_bytes()),
    ];
    for (content_type, bytes) in files {
        let made = send(host, "POST", &format!("{MAPS}?dryRun=All"), content_type, &bytes);
        assert_eq!(made["data"], object["data"], "{made}");
    }
}
