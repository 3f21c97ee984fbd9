//! Spans, as a collector gets them and as the JSON log has them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use serde_json::Value;
use troupe_model::Json;

use crate::harness::*;

/// A collector's URL, and each span that it is sent, with its attributes as plain members.
fn collect() -> (String, Receiver<Value>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (found, spans) = mpsc::channel();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let head: Vec<_> =
                stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            assert_eq!(head[0], "POST /v1/traces HTTP/1.1");
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap();
            let body: Value = serde_json::from_reader(stream.by_ref().take(length)).unwrap();
            stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").unwrap();
            for mut span in body["resourceSpans"][0]["scopeSpans"][0]["spans"].items().iter().cloned() {
                for attribute in span.remove("attributes").items() {
                    span.set(attribute["key"].text(), attribute["value"].entries().next().unwrap().1.clone());
                }
                let _ = found.send(span);
            }
        }
    });
    (url, spans)
}

#[test]
fn spans_lead_from_a_request_to_what_it_caused() {
    sealed(|host| {
        let (url, arriving) = collect();
        let logging = host.with("TROUPE_LOG_FORMAT", "json").with("TROUPE_LOG", "info,troupe_api=debug");
        logging.with("TROUPE_OTLP_ENDPOINT", url).up();
        let asked = host.run("kubectl create deployment web --image web -o jsonpath={.metadata.resourceVersion}");

        let mut spans = Vec::new();
        let mut find = |wanted: &dyn Fn(&Value) -> bool| {
            until("the span arrives", || {
                spans.extend(arriving.try_iter());
                spans.iter().find(|span| wanted(span)).cloned()
            })
        };
        let request = find(&|span| span["name"] == "request" && span["revision"] == *asked);
        assert_eq!([&request["method"], &request["user"], &request["code"]], ["POST", "troupe-admin", "201"]);
        let effect =
            find(&|span| span["cause"] == *asked && span["key"].text().starts_with("replicasets.apps/default/web-"));
        let reconcile = find(&|span| span["spanId"] == effect["parentSpanId"]);
        assert_eq!([&reconcile["name"], &reconcile["cause"]], ["reconcile", &asked]);
        assert_eq!((&reconcile["traceId"], reconcile["traceId"].text().len()), (&effect["traceId"], 32));
        assert!(reconcile["revision"].is_string() && effect["revision"].is_string(), "{reconcile} {effect}");

        let log = host.read("logs/troupe.log");
        let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
        let mut logged = lines.iter().map(|line| &line["span"]);
        let asked: i64 = asked.parse().unwrap();
        assert!(logged.any(|span| span["method"] == "POST" && span["revision"] == asked), "{log}");
        assert_contains(&host.with("TROUPE_OTLP_ENDPOINT", "nowhere").refused("troupe status"), "must be a URL");
    });
}

#[test]
fn a_trace_crosses_the_bus() {
    sealed(|host| {
        let (url, arriving) = collect();
        let traced = start_outside_servers(&host).with("TROUPE_OTLP_ENDPOINT", url);
        let _processes = [traced.run_roles("api", "store api"), traced.run_roles("controllers", "controllers")];
        host.run("kubectl create deployment web --image web");

        let mut spans = Vec::new();
        until("the api's span is a child of the controller's", || {
            spans.extend(arriving.try_iter());
            let mut writes = spans.iter().filter(|span| span["key"].text().starts_with("replicasets.apps/default/"));
            writes.any(|write| {
                let mut parents = spans.iter().filter(|span| span["spanId"] == write["parentSpanId"]);
                parents.any(|parent| parent["name"] == "reconcile" && parent["traceId"] == write["traceId"])
            })
        });
    });
}
