//! Turns a client certificate or a bearer token into a user.

use k8s_openapi::api::core::v1::{Node, Pod, Secret, ServiceAccount};
use ring::digest::{SHA256, digest};
use troupe_model::node::NodeId;
use troupe_model::{Key, Snapshot, Timestamp, time};

use super::User;
use crate::keys::authority::names_in;
use crate::keys::tokens::{Claims, Reference};

const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";
/// In a joined node's certificate, an organizational unit of this and then the Node's UID.
pub const NODE_UID: &str = "node-uid:";
/// A token still works for this long after its object should have gone: its holder may be shutting down.
const DELETION_LEEWAY_SECONDS: i64 = 60;

/// The holder of a certificate that TLS has already checked against the authority.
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

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadToken {
    #[error("invalid bearer token")]
    NotOurs,
    #[error("service account token has expired")]
    Expired,
    #[error("token audiences {found:?} is invalid for the target audiences {wanted:?}")]
    Audience { found: Vec<String>, wanted: Vec<String> },
    #[error("service account token has been invalidated: {0} is gone")]
    Unbound(Box<Key>),
}

/// The user of a signed token, if it is meant for one of `audiences` and all that it is bound to still exists.
pub fn token(claims: &Claims, audiences: &[String], cluster: &Snapshot, now: Timestamp) -> Result<User, BadToken> {
    if now.as_second() >= claims.exp {
        return Err(BadToken::Expired);
    } else if !audiences.iter().any(|audience| claims.aud.contains(audience)) {
        return Err(BadToken::Audience { found: claims.aud.clone(), wanted: audiences.to_vec() });
    }
    let bound = &claims.bound;
    let exists = |key: Key, reference: &Reference| {
        let found = cluster.get(&key).filter(|found| found.meta.uid == reference.uid);
        let lingering = |deleted| time::after(deleted, DELETION_LEEWAY_SECONDS) > now;
        found.filter(|found| found.meta.deleted.is_none_or(lingering)).map(drop).ok_or(BadToken::Unbound(key.into()))
    };
    exists(Key::of::<ServiceAccount>(&bound.namespace, &bound.serviceaccount.name), &bound.serviceaccount)?;
    match (&bound.pod, &bound.secret, &bound.node) {
        (Some(pod), ..) => exists(Key::of::<Pod>(&bound.namespace, &pod.name), pod)?,
        (_, Some(secret), _) => exists(Key::of::<Secret>(&bound.namespace, &secret.name), secret)?,
        (.., Some(node)) => exists(Key::of::<Node>("", &node.name), node)?,
        _ => {}
    }

    let mut user = User::service_account(&bound.namespace, &bound.serviceaccount.name);
    user.uid = bound.serviceaccount.uid.as_str().into();
    user.extra.insert(CREDENTIAL_ID.into(), vec![format!("JTI={}", claims.jti)]);
    for (kind, Reference { name, uid }) in [("pod", &bound.pod), ("node", &bound.node)]
        .into_iter()
        .filter_map(|(kind, found)| Some((kind, found.as_ref()?)))
    {
        for (part, value) in [("name", name), ("uid", uid)].into_iter().filter(|(_, value)| !value.is_empty()) {
            user.extra.insert(format!("authentication.kubernetes.io/{kind}-{part}"), vec![value.clone()]);
        }
    }
    Ok(user)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use troupe_model::fixture;

    use super::*;
    use crate::keys::tokens::{Bound, Tokens};

    #[test]
    fn a_token_lasts_while_its_time_audience_and_objects_do() {
        let reference = |name: &str| Reference { name: name.into(), uid: format!("uid-{name}") };
        let bound = Bound {
            namespace: "default".into(),
            serviceaccount: reference("robot"),
            pod: Some(reference("web")),
            ..Bound::default()
        };
        let claims = Claims {
            iss: "us".into(),
            sub: String::new(),
            aud: vec!["api".into()],
            iat: 0,
            nbf: 0,
            exp: 100,
            jti: "j".into(),
            bound,
        };
        let [ours, theirs] =
            [(); 2].map(|()| Tokens::new(&troupe_bus::tls::new_key().unwrap().serialize_der()).unwrap());
        let signed = ours.sign(&claims).unwrap();
        assert_eq!((ours.read(&signed).as_deref(), theirs.read(&signed)), (Some(&claims), None));

        let check = |pod_uid: &str, audience: &str, second| {
            let cluster = fixture::cluster([
                json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "robot"}}),
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web", "uid": pod_uid}}),
            ]);
            token(&claims, &[audience.into()], &cluster, Timestamp::from_second(second).unwrap())
        };
        assert_eq!(check("uid-web", "api", 99).unwrap().name, "system:serviceaccount:default:robot");
        assert_eq!(check("uid-web", "api", 100), Err(BadToken::Expired));
        assert!(matches!(check("uid-web", "vault", 0), Err(BadToken::Audience { .. })));
        assert!(matches!(check("made-anew", "api", 0), Err(BadToken::Unbound(_))));
    }
}
