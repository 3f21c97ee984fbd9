//! The Ingress class `troupe`.

use super::{NODE, until_answered};
use crate::harness::*;

pub fn the_built_in_class_routes_by_host_and_path(host: &Host) {
    let ports = || host.run("ss -Hltn 'sport = 80 or sport = 443' | awk '{print $4}' | sort | xargs");
    host.run("kubectl create ingress theirs --class nginx --rule 'theirs.test/*=shop:80'");
    assert_eq!(ports(), "");

    host.run(
        "kubectl create ingress ours --class troupe --rule 'shop.test/*=shop:80' --rule 'shop.test/index.html=cart:80'",
    );
    until("it has an address", || host.get("ingress/ours")["status"]["loadBalancer"]["ingress"][0]["ip"] == NODE);
    for (name, path, wanted) in
        [("shop", "/", "hello from shop"), ("shop", "/index.html", "hello from cart"), ("theirs", "/", "404")]
    {
        until_answered(host, &format!("-H 'Host: {name}.test' {NODE}{path}"), wanted);
    }
    assert_eq!(ports(), "0.0.0.0:80");
    assert!(host.get("ingress/theirs")["status"]["loadBalancer"]["ingress"].is_null());

    tls_ends_at_the_node_with_the_latest_certificate(host, NODE, "cart");
    certificates_that_go_accepts_are_served_in_http2(host);
    assert_eq!(ports(), "0.0.0.0:443 0.0.0.0:80");
    host.run("kubectl delete ingress ours safe");
    until("the ports are free again", || ports().is_empty());
}

/// They are X.509 v1, as `openssl x509 -req` makes them when it is given no extensions.
fn certificates_that_go_accepts_are_served_in_http2(host: &Host) {
    for key in ["rsa:2048", "ec -pkeyopt ec_paramgen_curve:P-521"] {
        host.run(format!(
            "openssl req -new -noenc -newkey {key} -subj /CN=safe.test -keyout tls.key -out tls.csr
             openssl x509 -req -in tls.csr -key tls.key -out tls.crt
             kubectl create secret tls safe --cert tls.crt --key tls.key --dry-run=client -o json | kubectl apply -f -"
        ));
        let arguments = format!("--cacert tls.crt --resolve safe.test:443:{NODE} -i https://safe.test/");
        until_answered(host, &arguments, "HTTP/2 200");
    }
}

pub fn tls_ends_at_the_node_with_the_latest_certificate(host: &Host, node: &str, backend: &str) {
    host.run(format!("kubectl create ingress safe --class troupe --rule 'safe.test/*={backend}:80,tls=safe'"));
    until("the lack is told", || host.run("kubectl events --for ingress/safe").contains("it does not exist"));
    // The second certificate is a renewal.
    for _ in 0..2 {
        let key = troupe_bus::tls::new_key().unwrap();
        let certificate = rcgen::CertificateParams::new(["safe.test".into()]).unwrap().self_signed(&key).unwrap();
        host.feed("cat >tls.crt", &certificate.pem());
        host.feed("cat >tls.key", &key.serialize_pem());
        host.run(
            "kubectl create secret tls safe --cert tls.crt --key tls.key --dry-run=client -o json | kubectl apply -f -",
        );
        until_answered(
            host,
            &format!("--cacert tls.crt --resolve safe.test:443:{node} https://safe.test/"),
            &format!("hello from {backend}"),
        );
    }
}
