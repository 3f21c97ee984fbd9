//! The API, as its clients see it: what needs a second server, many clients at once, or input that no client would send.
//!
//! Single answers are compared with kube-apiserver's by the cases in `tests/apidiff`.

mod aggregation;
mod bad_input;
mod clients;
mod credentials;
mod extension_server;
pub mod hook_server;
mod quota;
mod replicas;
mod shapes;
mod webhooks;

use serde_json::{Value, json};

use crate::harness::*;

/// Defines `geese.farm.test` with these parts of its spec, and waits until it is served.
fn define_geese(host: &Host, mut spec: Value) {
    spec["group"] = "farm.test".into();
    spec["scope"] = "Cluster".into();
    spec["names"] = json!({"plural": "geese", "kind": "Goose"});
    host.apply(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "geese.farm.test"}, "spec": spec,
    }));
    until("geese are served", || host.attempt("kubectl get --raw /apis/farm.test/v1/geese"));
}

/// The code and message of a request that must be refused.
#[track_caller]
fn refusal(api: &mut Api, method: &str, path: &str, body: &Value) -> (u16, String) {
    let reply = api.call(method, path, body).unwrap();
    assert_eq!(reply.body["status"], "Failure", "{reply:?}");
    (reply.code, reply.body["message"].as_str().unwrap().into())
}
