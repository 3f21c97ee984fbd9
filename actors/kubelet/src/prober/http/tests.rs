//! Probes and hooks against a server on loopback.

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use troupe_model::Json;

use super::*;

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

/// Gives one of `answers` to each connection in turn. Returns why the check failed, if it did, and the requests.
async fn check(purpose: Purpose, mut action: Value, answers: &[&str]) -> (Option<String>, Vec<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    action.set("port", 0);
    let get = HttpGet::new(&serde_json::from_value(action).unwrap(), &listener.local_addr().unwrap().to_string());
    let get = get.unwrap();
    let requests = Mutex::new(Vec::new());
    let serve = async {
        for answer in answers {
            let (mut stream, _) = listener.accept().await.unwrap();
            let mut request = Vec::with_capacity(1 << 16);
            stream.read_buf(&mut request).await.unwrap();
            requests.lock().push(String::from_utf8_lossy(&request).into_owned());
            stream.write_all(answer.as_bytes()).await.unwrap();
        }
    };
    let ask = async { if purpose == Purpose::Probe { get.probe().await } else { get.hook().await } };
    let (outcome, ()) = tokio::join!(ask, serve);
    (outcome.err().map(|error| error.to_string()), requests.into_inner())
}

fn target(request: &str) -> &str {
    request.split(' ').nth(1).unwrap()
}

fn redirect(location: &str) -> String {
    format!("HTTP/1.1 302 Found\r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n")
}

#[tokio::test]
async fn a_path_need_not_be_a_strict_uri() {
    let cases = [
        ("", "/"),
        ("healthz", "/healthz"),
        ("/a b/é<>#top", "/a%20b/%C3%A9%3C%3E"),
        ("/q?query={shop(id:\"1\")} x", "/q?query={shop(id:%221%22)}%20x"),
        ("/100%", "/100%25"),
        ("/a%2Fb", "/a%2Fb"),
    ];
    for (path, sent) in cases {
        let (failure, requests) = check(Purpose::Probe, json!({"path": path}), &[OK]).await;
        assert_eq!((failure, target(&requests[0])), (None, sent));
    }
}

#[tokio::test]
async fn redirects_are_followed_on_the_same_host_only() {
    let unavailable = "HTTP/1.1 503 No\r\nContent-Length: 0\r\n\r\n";
    for (location, next) in [("login", "/a/login"), ("../up?x", "/up?x"), ("?page=2", "/a/b?page=2"), ("/c", "/c")] {
        let (failure, requests) =
            check(Purpose::Probe, json!({"path": "/a/b"}), &[&redirect(location), unavailable]).await;
        assert_eq!((failure.as_deref(), target(&requests[1])), (Some("HTTP probe failed with statuscode: 503"), next));
    }
    assert_eq!(check(Purpose::Probe, json!({}), &[&redirect("//elsewhere.invalid/")]).await.0, None);
    let (failure, _) = check(Purpose::Probe, json!({}), &[&*redirect("/"); MAX_REDIRECTS]).await;
    assert_eq!(failure.as_deref(), Some("stopped after 10 redirects"));
}

#[tokio::test]
async fn a_body_is_read_up_to_a_limit_and_only_a_probe_minds_one_that_is_cut_off() {
    let cut_after = |bytes| format!("HTTP/1.1 200 OK\r\nContent-Length: 999999\r\n\r\n{}", "x".repeat(bytes));
    let cases = [(Purpose::Probe, 1, false), (Purpose::Probe, MAX_BODY_BYTES, true), (Purpose::Hook, 1, true)];
    for (purpose, bytes, passes) in cases {
        assert_eq!(check(purpose, json!({}), &[&cut_after(bytes)]).await.0.is_none(), passes, "{bytes}");
    }
}

#[tokio::test]
async fn only_a_hook_falls_back_to_plain_http_and_then_without_its_credentials() {
    let headers =
        [("Authorization", "secret"), ("Accept", "")].map(|(name, value)| json!({"name": name, "value": value}));
    let action = json!({"scheme": "HTTPS", "path": "/bye", "httpHeaders": headers});
    let refusal = "HTTP/1.1 400 Bad Request\r\n\r\n";
    assert_eq!(check(Purpose::Probe, action.clone(), &[refusal]).await.0, Some(NotTls.to_string()));
    let (failure, requests) = check(Purpose::Hook, action, &[refusal, OK]).await;
    assert_eq!((failure, target(&requests[1])), (None, "/bye"));
    assert!(!requests[1].contains("secret") && !requests[1].contains("accept"), "{}", requests[1]);
}
