//! Approving or signing a certificate needs permission for its signer, and no signer makes administrators.

use base64::prelude::*;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use serde_json::Value;
use troupe_model::kinds::Subresource;
use troupe_model::pki::{CLIENT_SIGNER, MASTERS};
use troupe_model::{Json, Resource, Status};
use x509_parser::prelude::{FromDer, X509CertificationRequest};

use super::Attributes;
use crate::attempt::Attempt;
use crate::auth::Access;

pub fn check(attempt: &mut Attempt, change: &Attributes, request: &Value) -> Result<(), Status> {
    if !change.resource.is::<CertificateSigningRequest>() {
        return Ok(());
    }
    let signer = request["spec"]["signerName"].text();
    let verb = match (change.subresource, change.old) {
        (Some(Subresource::Approval), _) => "approve",
        (Some(Subresource::Status), Some(old)) if old["status"] != request["status"] => "sign",
        (None, None) if signer == CLIENT_SIGNER && asks_for_masters(request) => {
            return Err(attempt.forbid(format_args!("use of {signer} signer with {MASTERS} group is not allowed")));
        }
        _ => return Ok(()),
    };
    let whole_domain = format!("{}/*", signer.split('/').next().unwrap_or_default());
    let allowed = [signer, &whole_domain].into_iter().any(|name| {
        let key = Resource::fixed("certificates.k8s.io", "signers").key("", name);
        attempt.authorizer().allows(&attempt.request.user, Access::to(verb, &key, ""))
    });
    if allowed {
        Ok(())
    } else {
        Err(attempt.forbid(format_args!("user not permitted to {verb} requests with signerName {signer:?}")))
    }
}

fn asks_for_masters(request: &Value) -> bool {
    let pem = BASE64_STANDARD.decode(request["spec"]["request"].text()).unwrap_or_default();
    let Ok((_, block)) = x509_parser::pem::parse_x509_pem(&pem) else { return false };
    let Ok((_, request)) = X509CertificationRequest::from_der(&block.contents) else { return false };
    request.certification_request_info.subject.iter_organization().any(|group| group.as_str() == Ok(MASTERS))
}
