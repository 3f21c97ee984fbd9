//! CertificateSigningRequests. Approval and signing are separate rights, so each has its own endpoint.

use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use std::collections::BTreeSet;

use serde_json::{Value, json};
use troupe_model::kinds::Subresource;
use troupe_model::names::{Check, dns_subdomain, path_segment};
use troupe_model::{Json, time};
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::error::X509Error;
use x509_parser::pem::Pem;
use x509_parser::prelude::FromDer;

use crate::check::Field;
use crate::check::conditions::TRUTHS;
use crate::check::formats::{bytes, domain_of, require};
use crate::declaration::selectable;
use crate::edit::{copy, each};
use crate::nodes::{Grant, NodeAccess, READ};
use crate::table::{AGE, Column, NAME, NONE, condition, duration, join};
use crate::{Declaration, Names, WriteContext};

const VERDICTS: [&str; 2] = ["Approved", "Denied"];
const FINAL: [&str; 3] = ["Approved", "Denied", "Failed"];
#[rustfmt::skip]
const USAGES: &[&str] = &[
    "any", "cert sign", "client auth", "code signing", "content commitment", "crl sign", "data encipherment",
    "decipher only", "digital signature", "email protection", "encipher only", "ipsec end system", "ipsec tunnel",
    "ipsec user", "key agreement", "key encipherment", "microsoft sgc", "netscape sgc", "ocsp signing", "s/mime",
    "server auth", "signing", "timestamping",
];

pub static CSR: Declaration = Declaration {
    names: Names::of::<CertificateSigningRequest>().short(&["csr"]).with(&[Subresource::Approval, Subresource::Status]),
    nodes: NodeAccess::NONE.granting(&[Grant::any(READ), Grant::any(&["create"])]),
    name: Some(path_segment),
    initial_status: Some(|| json!({})),
    fixed_spec: true,
    prepare,
    validate,
    validate_status: |request| validate_status(request, true),
    columns: &[
        NAME,
        AGE,
        Column::text("SignerName", "Who is asked to sign.", "spec.signerName", NONE),
        Column::text("Requestor", "Who asks.", "spec.username", ""),
        Column::new("RequestedDuration", "How long the certificate should last.", |request| {
            request["spec"]["expirationSeconds"].as_i64().map_or(NONE.into(), |seconds| duration(seconds).into())
        }),
        Column::new("Condition", "How far it has come.", progress),
    ],
    selectable: &[selectable("spec.signerName", &["spec", "signerName"], "")],
    ..Declaration::PLAIN
};

fn prepare(write: &WriteContext, request: &mut Value) {
    let Some(old) = write.old else {
        let spec = request.slot("spec");
        return copy(spec, &json!(write.user), &["username", "uid", "groups", "extra"]);
    };

    let now = time::seconds(write.now);
    each(request, "status.conditions", |written| {
        let before = condition(old, written["type"].text());
        let unchanged_since = Some(&before["lastTransitionTime"])
            .filter(|since| since.is_string() && before["status"] == written["status"]);
        written.set_default("lastUpdateTime", now.as_str());
        written.set_default("lastTransitionTime", unchanged_since.cloned().unwrap_or_else(|| now.as_str().into()));
    });
}

fn validate(write: &WriteContext, request: Field) {
    if write.subresource == Some(Subresource::Approval) {
        return validate_status(request, false);
    }
    let spec = request.at("spec").if_new();
    spec.at("request").then(|pem| _ = pem.is(|_| signed_request(&bytes(pem.value))));
    spec.required("usages").all_among(USAGES).distinct();
    let signer = spec.required("signerName");
    signer
        .invalid_if(
            signer.text() == "kubernetes.io/legacy-unknown",
            "the legacy signerName is not allowed via this API version",
        )
        .is(signer_name);
    spec.optional("expirationSeconds")
        .number(|seconds| seconds >= 600, "may not specify a duration less than 600 seconds (10 minutes)");
}

fn signed_request(pem: &[u8]) -> Check {
    let block =
        Pem::iter_from_buffer(pem).next().and_then(Result::ok).filter(|block| block.label == "CERTIFICATE REQUEST");
    let block = block.ok_or("PEM block type must be CERTIFICATE REQUEST")?;
    let (_, request) =
        X509CertificationRequest::from_der(&block.contents).map_err(|error| format!("malformed request: {error}"))?;
    match request.verify_signature() {
        // The signer has the last word on a key that cannot be checked here.
        Ok(()) | Err(X509Error::SignatureUnsupportedAlgorithm) => Ok(()),
        Err(error) => Err(error.to_string()),
    }
}

fn signer_name(name: &str) -> Check {
    let (domain, path) = name
        .split_once('/')
        .filter(|(_, path)| !path.contains('/'))
        .ok_or("must be a fully qualified domain and path of the form 'example.com/signer-name'")?;
    domain_of(2, domain)?;
    path.split('.').try_for_each(dns_subdomain)
}

/// The `signer` sets the certificate, and an approver the verdict.
fn validate_status(request: Field, signer: bool) {
    let conditions = request.at("status.conditions");
    let mut seen = BTreeSet::new();
    conditions.each(|condition| {
        let sort = condition.required("type").text();
        condition.required("status").one_of(if FINAL.contains(&sort) { &["True"] } else { TRUTHS });
        condition.at("type").unique(&mut seen);
        let contradicts = VERDICTS.contains(&sort) && VERDICTS.iter().all(|verdict| seen.contains(verdict));
        condition.at("type").invalid_if(contradicts, "Approved and Denied conditions are mutually exclusive");
    });
    for sort in FINAL {
        let before = condition(request.before(), sort);
        let after = condition(request.value, sort);
        let verb = match (before.is_null(), after.is_null()) {
            (false, true) => "remove",
            _ if !signer || !VERDICTS.contains(&sort) || before == after => continue,
            (true, _) => "add",
            (false, _) => "modify",
        };
        conditions.forbidden(format_args!("updates may not {verb} a condition of type {sort:?}"));
    }
    let certificate = request.at("status.certificate").if_changed();
    certificate
        .forbidden_if(!signer, "updates may not set certificate content")
        .forbidden_if(!certificate.before().is_null(), "updates may not modify existing certificate content")
        .text_is("<certificate data>", |_| certificates(&bytes(certificate.value)));
}

fn certificates(pem: &[u8]) -> Check {
    let blocks: Vec<Pem> = Pem::iter_from_buffer(pem).map_while(Result::ok).collect();
    require(!blocks.is_empty(), "must contain at least one CERTIFICATE PEM block")?;
    blocks.iter().try_for_each(|block| match block.label.as_str() {
        "CERTIFICATE" => block.parse_x509().map(drop).map_err(|error| format!("malformed certificate: {error}")),
        other => Err(format!("only CERTIFICATE PEM blocks are allowed, found {other:?}")),
    })
}

fn progress(request: &Value) -> Value {
    let has = |sort: &&str| !condition(request, sort).is_null();
    let verdict = ["Denied", "Approved"].into_iter().find(has).unwrap_or("Pending");
    let issued = request["status"].get("certificate").map(|_| "Issued");
    join([Some(verdict), Some("Failed").filter(has), issued].into_iter().flatten(), "")
}
