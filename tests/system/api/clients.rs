//! What other clients than kubectl need: WebSockets, compression, the proxy, and the keys that Go accepts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use base64::prelude::*;
use rustls::{ClientConnection, StreamOwned};
use serde_json::{Value, json};
use troupe_bus::tls::Trust;
use troupe_model::Json;

use super::hook_server::HookServer;
use crate::harness::*;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// curl as an administrator. The path comes last.
fn curl(host: &Host) -> String {
    host.run("kubectl create clusterrolebinding all --clusterrole cluster-admin --serviceaccount default:default");
    format!("curl -sSk --oauth2-bearer {} https://127.0.0.1:6443", host.run("kubectl create token default"))
}

/// The head of the answer, and the socket.
fn open_socket(path: &str, protocols: &str) -> (String, impl Read + use<>) {
    let tls = Arc::new(Trust::Anyone.client().unwrap().with_no_client_auth());
    let tls = ClientConnection::new(tls, "localhost".try_into().unwrap()).unwrap();
    let socket = TcpStream::connect("127.0.0.1:6443").unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    let mut socket = BufReader::new(StreamOwned::new(tls, socket));
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==";
    write!(
        socket.get_mut(),
        "GET {path} HTTP/1.1\r\nHost: x\r\n{upgrade}\r\nSec-WebSocket-Protocol: {protocols}\r\n\r\n"
    )
    .unwrap();
    let head = Vec::from_iter((&mut socket).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
    (head.join("\n"), socket)
}

#[test]
fn a_browser_watches_over_a_websocket_with_its_token_among_the_subprotocols() {
    sealed(|host| {
        let mut api = host.up();
        host.run("kubectl create rolebinding view --clusterrole view --serviceaccount default:default");
        let bearer =
            |token: &str| format!("base64url.bearer.authorization.k8s.io.{}, v1", BASE64_URL_SAFE_NO_PAD.encode(token));
        api.post(MAPS, &config_map("a"));
        api.post(MAPS, &config_map("b"));
        let path = format!("{MAPS}?watch=true&fieldSelector=metadata.name!%3Dkube-root-ca.crt");
        assert_contains(&open_socket(&path, &bearer("wrong")).0, "401");

        let (head, mut socket) = open_socket(&path, &bearer(&host.run("kubectl create token default")));
        assert_contains(&head, "sec-websocket-accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
        assert!(head.contains("sec-websocket-protocol: v1") && !head.contains("bearer"), "{head}");
        api.delete(&format!("{MAPS}/a"));
        for expected in ["ADDED a", "ADDED b", "DELETED a"] {
            let mut frame = [0; 4];
            socket.read_exact(&mut frame).unwrap();
            let [0x81, 126, length @ ..] = frame else { panic!("{frame:?} begins no whole text of middling size") };
            let event: Value = serde_json::from_reader((&mut socket).take(u16::from_be_bytes(length).into())).unwrap();
            assert_eq!(format!("{} {}", event["type"].text(), name(&event["object"])), expected);
        }
    });
}

#[test]
fn only_large_answers_are_compressed() {
    sealed(|host| {
        let mut api = host.up();
        let curl = curl(&host);
        api.post(MAPS, &json!({"metadata": {"name": "large"}, "data": {"text": "words ".repeat(50_000)}}));
        let coding = |path: &str, options: &str| {
            host.run(format!("{curl}{path} {options} -o got -w '%header{{content-encoding}}'"))
        };
        assert_eq!(coding(&format!("{MAPS}/kube-root-ca.crt"), "--compressed"), "");
        for path in [MAPS, &format!("{MAPS}/large"), "/openapi/v3/api/v1"] {
            assert_eq!(coding(path, ""), "");
            let plain: Value = serde_json::from_str(&host.run("cat got")).unwrap();
            assert_eq!(coding(path, "--compressed"), "gzip");
            let mut inflated: Value = serde_json::from_str(&host.run("cat got")).unwrap();
            inflated.set("metadata", plain["metadata"].clone());
            assert!(inflated == plain, "{path}");
        }
    });
}

#[test]
fn the_proxy_passes_any_method_and_keeps_links_inside_itself() {
    sealed(|host| {
        host.up_with_node();
        let curl = curl(&host);
        let serve = r#"mkdir /tmp/w; echo "<a href=/next>" >/tmp/w/index.html; exec httpd -f -h /tmp/w"#;
        host.run(format!("kubectl run web --image {IMAGE} --command -- sh -c '{serve}'"));
        let proxy = "/api/v1/namespaces/default/pods/web/proxy";
        let page = until("the pod serves", || host.attempt(format!("{curl}{proxy}/ -f")));
        assert_eq!(page, format!("<a href={proxy}/next>"));
        assert_eq!(
            host.run(format!("{curl}{proxy}?a=b -w '%{{http_code}} %header{{location}}'")),
            format!("301 {proxy}/?a=b")
        );
        // This is the pod's own answer to it.
        assert_eq!(host.run(format!("{curl}{proxy}/ -X OPTIONS -o /dev/null -w '%{{http_code}}'")), "501");
    });
}

#[test]
fn webhooks_and_users_may_have_any_key_that_go_accepts() {
    sealed(|host| {
        host.up();
        let key = |curve: &str| format!("-newkey ec -pkeyopt ec_paramgen_curve:{curve} -noenc");
        let cases = [
            ("P-521", "sha512", "FALSE"),
            ("P-521", "sha256", "TRUE"),
            ("P-256", "sha512", "TRUE"),
            ("P-384", "sha512", "FALSE"),
        ];
        for (number, (curve, hash, is_ca)) in cases.into_iter().enumerate() {
            let key = key(curve);
            host.run(format!(
                "openssl req -x509 {key} -{hash} -subj /CN=ca -keyout ca.key -out ca.crt
                 openssl req -x509 {key} -{hash} -subj /CN=hook -keyout hook.key -out hook.crt -CA ca.crt -CAkey ca.key \
                     -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:{is_ca}
                 openssl req -new {key} -{hash} -subj /CN=ann -keyout ann.key -out ann.csr"
            ));
            let [certificate, key, ca] =
                ["hook.crt", "hook.key", "ca.crt"].map(|file| host.run(format!("cat {file}")) + "\n");
            let hook = HookServer::with_identity(
                |_| json!({"allowed": false, "status": {"message": "reached"}}),
                &certificate,
                &key,
                &ca,
            );
            host.apply(&json!({
                "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "hook"},
                "webhooks": [{
                    "name": "hook.farm.test", "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": hook.client_config(),
                    "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"]}],
                }],
            }));
            assert_contains(&host.refused("kubectl create secret generic any"), "reached");

            host.apply(&json!({
                "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": format!("ann-{number}")},
                "spec": {"request": host.run("base64 -w0 ann.csr"), "signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth"]},
            }));
            host.run(format!("kubectl certificate approve ann-{number}"));
            let issued = format!(
                "kubectl get csr ann-{number} -o jsonpath={{.status.certificate}} | base64 -d >ann.crt; test -s ann.crt"
            );
            until("it is signed", || host.attempt(&issued));
            for version in ["--tls-max 1.2", "--tlsv1.3"] {
                host.run(format!("curl -fsSk {version} --cert ann.crt --key ann.key https://127.0.0.1:6443/api"));
            }
        }
    });
}

#[test]
fn the_certificate_of_nats_passes_the_strictest_checks() {
    sealed(|host| {
        host.up();
        host.run("troupe feed credentials strict");
        host.run(
            "openssl verify -x509_strict -purpose sslserver -CAfile strict-ca.pem $TROUPE_DATA_DIR/secrets/nats.pem",
        );
    });
}
