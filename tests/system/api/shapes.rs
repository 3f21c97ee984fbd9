//! Requests that are within the limits in bytes, and would cost far more than their size; and clients that misbehave.

use std::io::Read;
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use base64::prelude::*;
use serde_json::{Value, json};

use super::hook_server::HookServer;
use super::{define_geese, refusal};
use crate::harness::*;

const PODS: &str = "/api/v1/namespaces/default/pods";
const GEESE: &str = "/apis/farm.test/v1/geese";

fn pod(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "a", "image": "a"}]}})
}

fn hook(host: &Host, server: &HookServer, operation: &str) {
    let rule = json!({"operations": [operation], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]});
    host.apply(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "a"},
        "webhooks": [{
            "name": "slow.hooks.test", "clientConfig": server.client_config(), "timeoutSeconds": 30,
            "sideEffects": "None", "admissionReviewVersions": ["v1"], "rules": [rule],
        }],
    }));
}

#[test]
fn what_would_multiply_is_refused_before_the_work_and_errors_are_capped() {
    sealed(|host| {
        let mut api = host.up();
        let empty = |count| json!({"metadata": {"name": "a"}, "spec": {"containers": vec![json!({}); count]}});
        assert_eq!(refusal(&mut api, "POST", PODS, &empty(1_000_000)).0, 413);
        let answer = api.call("POST", PODS, &empty(2000)).unwrap();
        assert_eq!((answer.code, answer.body["details"]["causes"].as_array().unwrap().len()), (422, 1000));

        let list = |items: Value| json!({"type": "array", "items": items});
        let choices = Vec::from_iter((0..20_000).map(|number| format!("breed-{number}")));
        let properties = json!({
            "eggs": list(json!({"type": "object", "properties": {"a": {"type": "string", "default": "x".repeat(10_000)}}})),
            "breeds": list(json!({"type": "string", "enum": choices})),
            "name": {"type": "string", "pattern": r"^[\p{L}\p{N}_ -]{1,1000}$"},
        });
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": properties}});
        define_geese(&host, json!({"versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]}));
        let goose = |field: &str, value: Value| json!({"apiVersion": "farm.test/v1", "kind": "Goose", "metadata": {"generateName": "a"}, field: value});
        let (code, message) = refusal(&mut api, "POST", GEESE, &goose("eggs", vec![json!({}); 40_000].into()));
        assert_eq!((code, message.contains("defaults may add 3 MiB")), (413, true), "{message}");
        let (code, message) = refusal(&mut api, "POST", GEESE, &goose("breeds", vec!["x"; 10].into()));
        assert!(code == 422 && message.contains(r#"supported values: "breed-0""#) && message.len() < 100_000);
        api.post(GEESE, &goose("breeds", vec!["breed-19999"; 100_000].into()));
        api.post(GEESE, &goose("name", "Gänse 鹅 ٣".into()));
        assert_eq!(refusal(&mut api, "POST", GEESE, &goose("name", "Gänse 🪿".into())).0, 422);
    });
}

#[test]
fn a_lost_race_for_a_quota_calls_no_webhook_again() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    const RACERS: usize = 20;
    sealed(|host| {
        let api = host.up();
        host.run("kubectl create quota roomy --hard pods=15");
        let used = || host.get("quota/roomy")["status"]["used"]["pods"].clone();
        until("the quota is counted", || used() == "0" && host.attempt("kubectl get serviceaccount default").is_ok());
        // All are admitted at the same moment, and all but one then find the quota changed.
        let server = HookServer::start(|_| {
            CALLS.fetch_add(1, Ordering::SeqCst);
            until("all have come", || CALLS.load(Ordering::SeqCst) >= RACERS);
            json!({"allowed": true})
        });
        hook(&host, &server, "CREATE");
        let racer = |number| {
            let mut api = api.another();
            thread::spawn(move || api.call("POST", PODS, &pod(&format!("p{number}"))).unwrap().code)
        };
        let racers = Vec::from_iter((0..RACERS).map(racer));
        let mut codes = Vec::from_iter(racers.into_iter().map(|racer| racer.join().unwrap()));
        codes.sort_unstable();
        assert_eq!(codes, [vec![201; 15], vec![403; 5]].concat());
        assert_eq!((CALLS.load(Ordering::SeqCst), used()), (RACERS, "15".into()));
    });
}

#[test]
fn a_deletion_outlives_its_client_and_one_that_was_cut_in_two_is_finished() {
    static STAGE: AtomicUsize = AtomicUsize::new(0);
    sealed(|host| {
        let mut api = host.up();
        ["a", "b", "cut"].into_iter().for_each(|name| drop(api.post(PODS, &pod(name))));
        let server = HookServer::start(|_| {
            STAGE.fetch_max(1, Ordering::SeqCst);
            until("the client has gone", || STAGE.load(Ordering::SeqCst) == 2);
            json!({"allowed": true})
        });
        hook(&host, &server, "DELETE");
        let mut client =
            host.spawn("delete", format!("kubectl delete --raw '{PODS}?fieldSelector=metadata.name!=cut'"));
        until("the deletion has begun", || STAGE.load(Ordering::SeqCst) == 1);
        client.signal(nix::sys::signal::Signal::SIGKILL);
        client.wait();
        thread::sleep(Duration::from_millis(200));
        STAGE.store(2, Ordering::SeqCst);
        until("the pods are gone", || names(&api.get(PODS)) == ["cut"]);

        // What a process leaves that ends between a deletion's two commits.
        let marked = r#""metadata":{"deletionTimestamp":"2020-01-01T00:00:00Z","deletionGracePeriodSeconds":0,"#;
        let finished = r#"replace(replace(troupe.whole(body), '"Pending"', '"Succeeded"'), '"spec":{', '"spec":{"nodeName":"gone",')"#;
        host.sql(&format!(
            r#"UPDATE troupe.objects SET body = replace({finished}, '"metadata":{{', '{marked}') WHERE name = 'cut'"#
        ));
        host.run("troupe down");
        let mut api = host.up();
        until("the pod is gone", || names(&api.get(PODS)).is_empty());
    });
}

#[test]
fn a_client_that_sends_all_before_it_reads_gets_its_refusal_and_keeps_its_connection() {
    sealed(|host| {
        host.up();
        let script = r#"
import http.client, ssl
connection = http.client.HTTPSConnection("127.0.0.1:6443", context=ssl._create_unverified_context())
for _ in range(3):
    connection.request("POST", "/api/v1/namespaces", b" " * 3_000_000, {"Authorization": "Bearer wrong"})
    port = connection.sock.getsockname()[1]
    answer = connection.getresponse()
    answer.read()
    print(answer.status, port)
"#;
        let answers = host.feed("python3 -", script);
        let answers = Vec::from_iter(answers.lines());
        assert!(answers[0].starts_with("401 ") && answers == [answers[0]; 3], "{answers:?}");
    });
}

#[test]
fn connections_are_capped() {
    sealed(|host| {
        let mut api = host.with("TROUPE_API__CONNECTIONS", 8).up();
        api.get("/livez");
        let connect = |_| TcpStream::connect("127.0.0.1:6443").unwrap();
        let mut idle = Vec::from_iter((0..8).map(connect));
        // The others wait for a handshake, for ten seconds.
        idle[7].set_read_timeout(Some(Duration::from_secs(9))).unwrap();
        assert_eq!(idle[7].read(&mut [0]).unwrap(), 0);
        api.get("/livez");
        drop(idle);
        until("there is room again", || api.another().call("GET", "/livez", &Value::Null));
    });
}

#[test]
fn a_list_of_many_pieces_is_whole_in_every_form_and_metadata_needs_no_values() {
    sealed(|host| {
        let mut api = host.up();
        let secrets = "/api/v1/namespaces/default/secrets";
        let value = BASE64_STANDARD.encode("x".repeat(100_000));
        for number in 0..5 {
            let metadata = json!({"name": format!("s{number}"), "annotations": {"note": "a: b\n"}});
            api.post(secrets, &json!({"metadata": metadata, "data": {"v": value}}));
        }
        host.run("for it in certificate-authority client-certificate client-key; do sed -n \"s/ *$it-data: //p\" $KUBECONFIG | base64 -d >$it; done");
        let fetch = |accept: &str| {
            let keys = "--cacert certificate-authority --cert client-certificate --key client-key";
            host.run(format!(
                "curl -fsS {keys} -H 'Accept: application/{accept}' -o answer https://127.0.0.1:6443{secrets}"
            ));
            std::fs::read(scratch("answer")).unwrap()
        };
        let list = api.get(secrets);
        assert_eq!((names(&list).len(), &list["items"][4]["data"]["v"]), (5, &json!(value)));
        assert_eq!(serde_saphyr::from_slice::<Value>(&fetch("yaml")).unwrap()["items"], list["items"]);
        let protobuf = "vnd.kubernetes.protobuf";
        let decoded = troupe_schema::body::decode(&format!("application/{protobuf}"), &fetch(protobuf)).unwrap().value;
        assert_eq!((names(&decoded), &decoded["items"][4]["data"]), (names(&list), &list["items"][4]["data"]));
        assert!(revision(&decoded) >= revision(&list));

        // With the values damaged, only what does not unseal them can answer.
        host.sql(r#"UPDATE troupe.bodies SET body = regexp_replace(body, '(,"sealed":"[^"]{200})', '\1AAAA')"#);
        host.run("troupe down");
        assert_eq!(refusal(&mut host.up(), "GET", secrets, &Value::Null).0, 500);
        let metadata: Value =
            serde_json::from_slice(&fetch("json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")).unwrap();
        assert_eq!(metadata["items"][4]["metadata"], list["items"][4]["metadata"]);
    });
}
