//! Authentication: who holds a client certificate, and whom they ask to act as.

pub mod impersonate;

use ring::digest::{SHA256, digest};
use troupe_model::node::NodeId;
use troupe_model::{Timestamp, User};
use troupe_pipeline::auth::CREDENTIAL_ID;
use troupe_pki::ca::names_in;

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
    let mut user = User::new(Some(&name).filter(|name| !name.is_empty())?, groups);
    let mut units = certificate.subject().iter_organizational_unit().filter_map(|unit| unit.as_str().ok());
    user.uid = units.find_map(|unit| unit.strip_prefix(NODE_UID)).unwrap_or_default().into();
    let fingerprint: String = digest(&SHA256, der).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    user.extra.insert(CREDENTIAL_ID.into(), vec![format!("X509SHA256={fingerprint}")]);
    let until = Timestamp::from_second(certificate.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX);
    Some(Certified { user: user.into(), until })
}
