//! Certificates and tokens that the API gives out work, and stop working with what they are bound to.

use std::fs;

use base64::prelude::*;
use rcgen::{CertificateParams, DistinguishedName, DnType};
use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn what_the_api_issues_it_also_accepts() {
    sealed(|host| {
        let mut api = host.up();
        an_approved_request_gives_a_certificate(&host);
        host.run("kubectl create serviceaccount robot");
        a_token_ends_with_its_pod(&host);
        a_secret_is_given_a_token(&host, &mut api);
    });
}

/// Who holds `token`, or the code of the refusal.
fn holder(host: &Host, token: &str) -> Result<Value, u16> {
    let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
    let reply = host.api_for_token(token).call("POST", path, &json!({})).unwrap();
    if reply.code == 201 { Ok(reply.body["status"]["userInfo"]["username"].clone()) } else { Err(reply.code) }
}

fn an_approved_request_gives_a_certificate(host: &Host) {
    let key = troupe_bus::tls::new_key().unwrap();
    let mut subject = CertificateParams::default();
    subject.distinguished_name = DistinguishedName::new();
    subject.distinguished_name.push(DnType::CommonName, "ann");
    subject.distinguished_name.push(DnType::OrganizationName, "staff");
    let request = BASE64_STANDARD.encode(subject.serialize_request(&key).unwrap().pem().unwrap());
    host.apply(&json!({
        "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": "ann"},
        "spec": {"signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth"], "request": request},
    }));
    assert_eq!(host.get("csr/ann")["status"], json!({}));
    host.run("kubectl certificate approve ann");
    let signed = until("it is signed", || host.get("csr/ann")["status"]["certificate"].as_str().map(String::from));

    fs::write(scratch("ann.crt"), BASE64_STANDARD.decode(signed).unwrap()).unwrap();
    fs::write(scratch("ann.key"), key.serialize_pem()).unwrap();
    host.run("kubectl config set-credentials ann --client-certificate ann.crt --client-key ann.key");
    let ann: Value = serde_json::from_str(&host.run("kubectl --user ann auth whoami -o json")).unwrap();
    assert_eq!(ann["status"]["userInfo"]["groups"], json!(["staff", "system:authenticated"]));
    assert_contains(&host.refused("kubectl --user ann get pods"), r#"User "ann" cannot list"#);
}

fn a_token_ends_with_its_pod(host: &Host) {
    host.run(r#"kubectl run holder --image a --overrides '{"spec": {"serviceAccountName": "robot"}}'"#);
    let token = host.run("kubectl create token robot --bound-object-kind Pod --bound-object-name holder");
    assert_eq!(holder(host, &token), Ok("system:serviceaccount:default:robot".into()));
    host.run("kubectl delete pod holder");
    assert_eq!(holder(host, &token), Err(401));
}

fn a_secret_is_given_a_token(host: &Host, api: &mut Api) {
    let secrets = "/api/v1/namespaces/default/secrets";
    let metadata = json!({"name": "lasting", "annotations": {"kubernetes.io/service-account.name": "robot"}});
    api.post(secrets, &json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"}));
    let path = format!("{secrets}/lasting");
    let token = until("it has a token", || api.get(&path)["data"]["token"].as_str().map(String::from));
    let token = String::from_utf8(BASE64_STANDARD.decode(token).unwrap()).unwrap();
    assert_eq!(holder(host, &token), Ok("system:serviceaccount:default:robot".into()));
    api.delete(&path);
    assert_eq!(holder(host, &token), Err(401));
}
