//! The ways into a pod, and who may take them.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

pub const CHECKS: &[fn(&Host)] = &[
    streams_work_over_both_protocols,
    a_websocket_takes_text_and_gives_a_log,
    proxies_reach_their_targets,
    the_port_asks_who_calls,
    top_needs_no_add_on,
];

fn serving(name: &str) -> Value {
    let script =
        format!("echo one; echo two; mkdir /tmp/deep; echo hello >/tmp/deep/index.html; httpd -h /tmp; {IDLE}");
    let mut pod = pod(name, &script, json!({"ports": [{"containerPort": 80}]}), json!({}));
    pod["metadata"].set("labels", json!({"app": name}));
    pod
}

fn streams_work_over_both_protocols(host: &Host) {
    start(host, &serving("streams"));
    let echo = json!({"stdin": true});
    start(host, &pod("echo", "trap exit TERM; while read line; do echo got $line; done", echo, json!({})));
    for (websockets, port) in [(true, 8001), (false, 8002)] {
        let host = host
            .with("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets)
            .with("KUBECTL_PORT_FORWARD_WEBSOCKETS", websockets);
        assert_eq!(host.run("seq 200000 | kubectl exec -i streams -- sha256sum"), host.run("seq 200000 | sha256sum"));
        let failed = host.refused("kubectl exec streams -- sh -c 'echo oops >&2; exit 42'");
        assert_eq!(failed, "oops\ncommand terminated with exit code 42");
        let sized = "until [ \\\"\\$(stty size)\\\" = \\\"31 97\\\" ]; do sleep 0.1; done; echo sized";
        let terminal = format!("stty rows 31 cols 97; kubectl exec -it streams -- sh -c '{sized}'");
        assert_contains(&host.run(format!("script -qec \"{terminal}\" /dev/null")), "sized");
        host.run(format!("seq 9 >in{port}; kubectl cp in{port} streams:/tmp/copy; kubectl cp streams:/tmp/copy out{port}; cmp {{in,out}}{port}"));
        host.spawn(&format!("attach-{port}"), format!("kubectl attach -i echo < <(echo {port}; sleep 600)"))
            .wait_for(&format!("got {port}"));
        host.spawn(&format!("forward-{port}"), format!("kubectl port-forward streams {port}:80"))
            .wait_for("Forwarding");
        assert_eq!(host.run(format!("curl -fsS http://127.0.0.1:{port}/deep/")), "hello");
    }
    assert_eq!(host.run("kubectl logs streams --since 1h --tail 1 --limit-bytes 2"), "tw");
    assert_eq!(host.run("kubectl logs streams --since-time 2999-01-01T00:00:00Z"), "");
    assert_contains(&host.refused("kubectl logs streams --previous"), "previous terminated container");
}

fn a_websocket_takes_text_and_gives_a_log(host: &Host) {
    start(host, &serving("sockets"));
    let mut proxy = host.spawn("proxy", "kubectl proxy --port 8003 --reject-paths '^$'");
    proxy.wait_for("Starting to serve");
    let hear = |socket: &mut TcpStream, end: &str| {
        let mut heard = Vec::new();
        while !heard.ends_with(end.as_bytes()) {
            let mut byte = [0];
            socket.read_exact(&mut byte).unwrap_or_else(|error| panic!("{error}: {}", String::from_utf8_lossy(&heard)));
            heard.extend(byte);
        }
        String::from_utf8_lossy(&heard).into_owned()
    };
    let open = |path: &str, protocol: &str| {
        let mut socket = TcpStream::connect("127.0.0.1:8003").unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let head = format!(
            "GET {PODS}/sockets/{path} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
             Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\
             Sec-WebSocket-Protocol: {protocol}\r\n\r\n"
        );
        socket.write_all(head.as_bytes()).unwrap();
        assert_contains(&hear(&mut socket, "\r\n\r\n"), " 101 ");
        socket
    };
    let mut shell = open("exec?command=sh&stdin=true&stdout=true", "v5.channel.k8s.io");
    let input = b"\0echo $((6 * 7))!\n";
    // One text frame, masked with zeros.
    shell.write_all(&[&[0x81, 0x80 | input.len() as u8, 0, 0, 0, 0][..], input].concat()).unwrap();
    hear(&mut shell, "42!");
    hear(&mut open("log?follow=true", "binary.k8s.io"), "two\n");
    hear(&mut open("log?limitBytes=3", "base64.binary.k8s.io"), "b25l");
}

fn proxies_reach_their_targets(host: &Host) {
    start(host, &serving("proxied"));
    host.run("kubectl expose pod proxied --port 8000 --target-port 80");
    // The server redirects `/deep` to `/deep/`, and kubectl follows.
    for target in ["pods/proxied", "services/proxied:8000"] {
        let line = format!("kubectl get --raw /api/v1/namespaces/default/{target}/proxy/deep");
        assert_eq!(until("the proxy answers", || host.attempt(&line)), "hello");
    }
    assert!(names(&host.api().get("/api/v1/nodes/host/proxy/pods")).contains(&"proxied"));
    assert_contains(host.api().get("/api/v1/nodes/host/proxy/metrics").text(), "kubelet_running_pods");
}

fn the_port_asks_who_calls(host: &Host) {
    host.run("kubectl create serviceaccount scraper; kubectl create clusterrole scraper --verb get --resource nodes/metrics,nodes/proxy");
    host.run("kubectl create clusterrolebinding scraper --clusterrole scraper --serviceaccount default:scraper");
    host.run("kubectl get configmap kube-root-ca.crt -o 'jsonpath={.data.ca\\.crt}' >authority.pem");
    let [scraper, stranger] = ["scraper", "default"].map(|account| host.run(format!("kubectl create token {account}")));
    let cases = [
        ("", "pods", "401"),
        ("nonsense", "pods", "401"),
        (&*stranger, "metrics", "403"),
        (&*scraper, "metrics/resource", "200"),
        (&*scraper, "pods", "200"),
        (&*scraper, "stats/summary", "403"),
        (&*scraper, "exec/default/streams/main?command=true&output=1", "403"),
    ];
    for (token, path, code) in cases {
        let curl = format!(
            "curl -sS --cacert authority.pem -o /dev/null -w '%{{http_code}}' -H 'Authorization: Bearer {token}'"
        );
        assert_eq!(host.run(format!("{curl} 'https://192.168.77.1:10250/{path}'")), code, "{path}");
    }
    assert_eq!(host.run("curl -fsS http://127.0.0.1:10248/healthz"), "ok");
}

fn top_needs_no_add_on(host: &Host) {
    let script = "head -c 20971520 /dev/zero >/dev/shm/file; trap exit TERM; while :; do :; done";
    let mut busy = pod("busy", script, json!({"resources": {"limits": {"cpu": "100m"}}}), json!({}));
    busy["metadata"].set("labels", json!({"app": "busy"}));
    start(host, &busy);
    until("top shows what the pod uses", || {
        let row = host.attempt("kubectl top pod -l app=busy --no-headers")?;
        let figures = Vec::<u32>::from_iter(
            row.split_whitespace().filter_map(|word| word.trim_end_matches(['m', 'M', 'i']).parse().ok()),
        );
        matches!(figures[..], [1..150, 20..30]).then_some(()).ok_or(row)
    });
    assert_contains(&host.run("kubectl top pod busy --containers"), "main");
    assert_contains(&host.run("kubectl top node"), "host");
    delete(host, "busy");
}
