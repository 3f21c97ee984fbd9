//! Authentication: who holds a client certificate, and whom they ask to act as.

pub mod impersonate;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use ring::digest::{SHA256, digest};
use rustls::pki_types::{CertificateDer, UnixTime};
use tokio::sync::watch;
use troupe_bus::{Cache, tls};
use troupe_model::node::NodeId;
use troupe_model::pki::{NODE_UID, USER_UID};
use troupe_model::user::USER_RECORD_PREFIX;
use troupe_model::{Key, Snapshot, Timestamp, User};
use troupe_pipeline::auth::CREDENTIAL_ID;
use troupe_pki::Keys;
use troupe_pki::ca::names_in;

use crate::outbound::kubelets::KUBELET_CLIENT;

const FIRST_ANSWER: Duration = Duration::from_secs(5);

/// The holder of a certificate that TLS has already checked against the CA.
pub struct Certified {
    pub user: Arc<User>,
    /// A connection can outlive its certificate.
    pub until: Timestamp,
    /// The UID of the record that `troupe user add` made for the holder.
    record: Option<String>,
    chain: Vec<CertificateDer<'static>>,
    /// It has seen the keys that the chain was checked with.
    keys: watch::Receiver<Arc<Keys>>,
}

impl Certified {
    pub fn new(chain: &[CertificateDer<'static>], keys: watch::Receiver<Arc<Keys>>) -> Option<Self> {
        let der = chain.first()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let (name, groups) = names_in(certificate.subject());
        // Whoever could aim the API at itself would otherwise be its administrator.
        let mut user = User::new(Some(&name).filter(|name| !name.is_empty() && *name != KUBELET_CLIENT)?, groups);
        let units = || certificate.subject().iter_organizational_unit().filter_map(|unit| unit.as_str().ok());
        let uid = |prefix| units().find_map(|unit| unit.strip_prefix(prefix));
        user.uid = uid(NODE_UID).unwrap_or_default().into();
        let fingerprint: String = digest(&SHA256, der).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        user.extra.insert(CREDENTIAL_ID.into(), vec![format!("X509SHA256={fingerprint}")]);
        let until = Timestamp::from_second(certificate.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX);
        Some(Self { user: user.into(), until, record: uid(USER_UID).map(String::from), chain: chain.into(), keys })
    }

    /// The Node that the certificate was issued for, if its holder joined with a token.
    pub fn node(&self) -> Option<NodeId> {
        let name = self.user.node().filter(|_| !self.user.uid.is_empty())?;
        Some(NodeId { name: name.into(), uid: self.user.uid.clone() })
    }

    fn record_key(&self) -> Key {
        Key::of::<ClusterRoleBinding>("", &format!("{USER_RECORD_PREFIX}{}", self.user.name))
    }

    /// Whether the holder was added with `troupe user`, and has been removed since.
    pub fn is_removed(&self, cluster: &Snapshot) -> bool {
        self.record.as_ref().is_some_and(|uid| {
            let record = cluster.get(&self.record_key());
            record.is_none_or(|record| record.meta.uid != uid || record.meta.is_deleting())
        })
    }

    /// Resolves when the holder is removed, or their CA is retired. What they have open must then be closed.
    pub async fn revoked(&self, cache: &Cache) {
        let mut keys = self.keys.clone();
        let retired = async { while keys.changed().await.is_ok() && self.is_trusted_by(&keys.borrow_and_update()) {} };
        let removed = async {
            if self.is_removed(&cache.snapshot().await) {
                // Its request gets 401, which says more than a closed connection. Or else the cache is only behind.
                tokio::time::sleep(FIRST_ANSWER).await;
            }
            cache.until([self.record_key()], |cluster| self.is_removed(cluster)).await;
        };
        tokio::select! {
            () = retired => {}
            () = removed, if self.record.is_some() => {}
        }
    }

    fn is_trusted_by(&self, keys: &Keys) -> bool {
        let verdict = self.chain.split_first().zip(tls::clients_of(keys.ca.bundle()).ok());
        verdict.is_some_and(|((own, rest), verifier)| verifier.verify_client_cert(own, rest, UnixTime::now()).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::pem::PemObject;
    use troupe_model::pki::MASTERS;
    use troupe_pki::StoredKeys;
    use troupe_pki::ca::CertificateProfile;
    use troupe_pki::root::RootKeys;

    use super::*;

    #[test]
    fn the_identity_that_kubelets_are_shown_is_nobody_here() {
        let root = RootKeys::new(&[[1; 32]]).unwrap();
        let keys = StoredKeys(StoredKeys(Default::default()).complete(&root).unwrap().add).open(&root).unwrap();
        let keys = watch::channel(Arc::new(keys)).1;
        let user = |name| {
            let pem = keys.borrow().ca.issue(CertificateProfile::client(name, MASTERS)).unwrap().certificate;
            Certified::new(&[CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()], keys.clone())
                .map(|it| it.user.name.to_string())
        };
        assert_eq!([user("alice"), user(KUBELET_CLIENT)], [Some("alice".into()), None]);
    }
}
