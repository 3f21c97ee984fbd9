//! Whether what a service account's token says still holds, and who that makes its bearer.

use k8s_openapi::api::core::v1::{Node, Pod, Secret, ServiceAccount};
use troupe_model::token::{Reference, TokenClaims};
use troupe_model::{Key, Snapshot, Timestamp, User, time};

/// The key in a user's `extra` that names their token or certificate.
pub const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";
/// The key there that names the pod which their token is bound to.
pub const POD_NAME: &str = "authentication.kubernetes.io/pod-name";
/// A token still works for this long after its object should have gone: its holder may be shutting down.
const DELETION_LEEWAY_SECONDS: i64 = 60;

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
pub fn token_user(
    claims: &TokenClaims,
    audiences: &[String],
    cluster: &Snapshot,
    now: Timestamp,
) -> Result<User, BadToken> {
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
    use troupe_kinds::fixture;

    use super::*;
    use troupe_model::token::Bound;

    #[test]
    fn a_token_lasts_while_its_time_audience_and_objects_do() {
        let reference = |name: &str| Reference { name: name.into(), uid: format!("uid-{name}") };
        let bound = Bound {
            namespace: "default".into(),
            serviceaccount: reference("robot"),
            pod: Some(reference("web")),
            ..Bound::default()
        };
        let claims = TokenClaims { aud: vec!["api".into()], exp: 100, bound, ..TokenClaims::default() };
        let check = |pod_uid: &str, audience: &str, second| {
            let cluster = fixture::cluster([
                json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "robot"}}),
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web", "uid": pod_uid}}),
            ]);
            token_user(&claims, &[audience.into()], &cluster, Timestamp::from_second(second).unwrap())
        };
        assert_eq!(check("uid-web", "api", 99).unwrap().name, "system:serviceaccount:default:robot");
        assert_eq!(check("uid-web", "api", 100), Err(BadToken::Expired));
        assert!(matches!(check("uid-web", "vault", 0), Err(BadToken::Audience { .. })));
        assert!(matches!(check("made-anew", "api", 0), Err(BadToken::Unbound(_))));
    }
}
