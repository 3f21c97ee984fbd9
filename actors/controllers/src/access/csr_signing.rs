//! Has approved CertificateSigningRequests signed, for the three signers that a cluster has built in.

use base64::prelude::*;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use troupe_model::pki::{CLIENT_SIGNER, NODE_CLIENT_SIGNER, NODE_SERVING_SIGNER};
use troupe_model::{Condition, Json, Object};

use crate::framework::{Context, Controller, Plan, PlanResult, Report, Watch, wake};

pub const CONTROLLER: Controller =
    Controller::of_objects("certificate-signer", &[Watch::on::<CertificateSigningRequest>(wake::itself)], decide);

fn decide(csr: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let spec = csr.field(&["spec"]);
    let mut report = Report::of(csr, context.now);
    let is = |name| report.condition(name)["status"] == "True";
    let is_ours = [CLIENT_SIGNER, NODE_CLIENT_SIGNER, NODE_SERVING_SIGNER].contains(&spec["signerName"].text());
    if !is_ours || !is("Approved") || is("Denied") || is("Failed") || !report.get("certificate").is_null() {
        return Ok(());
    }
    match plan.certificate(spec, context) {
        None => return Ok(()),
        Some(Ok(certificate)) => report.set("certificate", BASE64_STANDARD.encode(certificate)),
        Some(Err(why)) => _ = report.set_condition(Condition::new("Failed", true, "SignerValidationFailure", why)),
    }
    plan.act_if(report.action());
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::framework::Learned;
    use crate::framework::check::*;

    #[test]
    #[rustfmt::skip]
    fn only_what_is_approved_and_ours_is_signed() {
        let csr = |signer: &str, verdict: &str| object("CertificateSigningRequest", "ann", json!({
            "spec": {"signerName": signer}, "status": {"conditions": [{"type": verdict, "status": "True"}]},
        }));
        let approved = csr(CLIENT_SIGNER, "Approved");
        check(&CONTROLLER, [
            ("approved", vec![approved.clone()], &["ask certificate"]),
            ("denied", vec![csr(CLIENT_SIGNER, "Denied")], &[]),
            ("for another signer", vec![csr("example.test/signer", "Approved")], &[]),
            ("issued", vec![approved.clone().status(json!({"certificate": "UEVN"}))], &[]),
        ]);
        let answered = |signed| Given { learned: Learned { certificate: Some(signed), ..Learned::default() }, ..Given::default() };
        check_after(&CONTROLLER, &answered(Ok("PEM".into())), [("signed", vec![approved.clone()], &["status certificate=UEVN"])]);
        check_after(&CONTROLLER, &answered(Err("no".into())), [("refused", vec![approved], &["status Failed.message=no"])]);
    }
}
