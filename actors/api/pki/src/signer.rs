//! The rules of the three signers that a cluster has built in.

use base64::prelude::*;
use rcgen::{ExtendedKeyUsagePurpose, KeyUsagePurpose, SanType};
use serde_json::Value;
use troupe_model::Json;
use troupe_model::pki::{CLIENT_SIGNER, NODE_CLIENT_SIGNER, NODE_SERVING_SIGNER, Signed};
use troupe_model::user::{NODE_PREFIX, NODES};

use crate::ca::{Ca, CertificateProfile, SigningRequest, YEAR};

/// Signs the `spec` of a CertificateSigningRequest.
pub fn sign(ca: &Ca, spec: &Value) -> Signed {
    let pem = BASE64_STANDARD.decode(spec["request"].text()).map_err(|error| error.to_string())?;
    let request = SigningRequest::from_pem(&pem).map_err(|error| error.to_string())?;
    let signer = spec["signerName"].text();
    let names = &request.alternative_names;
    let (usage, purpose) = match signer {
        NODE_SERVING_SIGNER => ("server auth", ExtendedKeyUsagePurpose::ServerAuth),
        _ => ("client auth", ExtendedKeyUsagePurpose::ClientAuth),
    };
    let usages: Vec<&str> = spec["usages"].texts().collect();
    let is_node = request.common_name.starts_with(NODE_PREFIX) && request.organizations == [NODES];
    let hosts_only =
        !names.is_empty() && names.iter().all(|name| matches!(name, SanType::DnsName(_) | SanType::IpAddress(_)));
    if !usages.contains(&usage)
        || usages.iter().any(|asked| ![usage, "digital signature", "key encipherment"].contains(asked))
    {
        return Err(format!("the usages must be {usage}, and at most digital signature and key encipherment besides"));
    } else if signer != CLIENT_SIGNER && !is_node {
        return Err(format!("the subject must be {NODE_PREFIX}NAME, in the organization {NODES} alone"));
    } else if signer == NODE_CLIENT_SIGNER && !names.is_empty() {
        return Err("subject alternative names are not allowed".into());
    } else if signer == NODE_SERVING_SIGNER && !hosts_only {
        return Err("the subject alternative names must be one or more DNS names and IP addresses".into());
    }

    let lasting = spec["expirationSeconds"].as_i64().map_or(YEAR, |seconds| YEAR.min(time::Duration::seconds(seconds)));
    let mut profile = CertificateProfile::new(&request.common_name, lasting);
    profile.0.key_usages.extend(usages.contains(&"key encipherment").then_some(KeyUsagePurpose::KeyEncipherment));
    profile.0.extended_key_usages = vec![purpose];
    profile.0.subject_alt_names = names.clone();
    ca.grant(profile, &request).map_err(|error| error.to_string())
}
