//! Authentication: who holds a client certificate, and whom they ask to act as.

pub mod impersonate;

use ring::digest::{SHA256, digest};
use troupe_model::node::NodeId;
use troupe_model::{Timestamp, User};
use troupe_pipeline::auth::CREDENTIAL_ID;
use troupe_pki::ca::names_in;

use crate::outbound::kubelets::KUBELET_CLIENT;

/// In a joined node's certificate, an organizational unit of this and then the Node's UID.
pub const NODE_UID: &str = "node-uid:";

/// The holder of a certificate that TLS has already checked against the CA.
pub struct Certified {
    pub user: std::sync::Arc<User>,
    /// A connection can outlive its certificate.
    pub until: Timestamp,
}

impl Certified {
    /// The Node that the certificate was issued for, if its holder joined with a token.
    pub fn node(&self) -> Option<NodeId> {
        let name = self.user.node().filter(|_| !self.user.uid.is_empty())?;
        Some(NodeId { name: name.into(), uid: self.user.uid.clone() })
    }
}

pub fn certificate(der: &[u8]) -> Option<Certified> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    let (name, groups) = names_in(certificate.subject());
    // Whoever could aim the API at itself would otherwise be its administrator.
    let mut user = User::new(Some(&name).filter(|name| !name.is_empty() && *name != KUBELET_CLIENT)?, groups);
    let mut units = certificate.subject().iter_organizational_unit().filter_map(|unit| unit.as_str().ok());
    user.uid = units.find_map(|unit| unit.strip_prefix(NODE_UID)).unwrap_or_default().into();
    let fingerprint: String = digest(&SHA256, der).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    user.extra.insert(CREDENTIAL_ID.into(), vec![format!("X509SHA256={fingerprint}")]);
    let until = Timestamp::from_second(certificate.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX);
    Some(Certified { user: user.into(), until })
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::CertificateDer;
    use rustls::pki_types::pem::PemObject;
    use troupe_model::pki::MASTERS;
    use troupe_pki::ca::{Ca, CertificateProfile};

    use super::*;

    #[test]
    fn the_identity_that_kubelets_are_shown_is_nobody_here() {
        let ca = Ca::from_pem(&Ca::generate().unwrap()).unwrap();
        let user = |name| {
            let pem = ca.issue(CertificateProfile::client(name, MASTERS)).unwrap().certificate;
            certificate(&CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()).map(|it| it.user.name.to_string())
        };
        assert_eq!([user("alice"), user(KUBELET_CLIENT)], [Some("alice".into()), None]);
    }
}
