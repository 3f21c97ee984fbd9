//! The signed claims by which a NATS server in operator mode knows its accounts and users.

use base64::prelude::*;
use jiff::Timestamp;
use nkeys::KeyPair;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::BusError;

/// To NATS, a limit that is left out is zero.
const UNLIMITED: i64 = -1;

/// What a user may do, within its account.
#[derive(Clone, Debug, Default)]
pub struct Permit {
    pub name: String,
    /// Subjects, with wildcards. To NATS, an empty list allows all.
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
    pub expires: Option<Timestamp>,
}

pub fn operator(operator: &KeyPair, system_account: &str) -> Result<String, BusError> {
    let nats = json!({"type": "operator", "system_account": system_account});
    sign(operator, json!({"sub": operator.public_key(), "name": "troupe", "iat": 1, "nats": nats}))
}

/// Of two claims for one account, a server keeps the later `issued`. The users in `revoked` are refused for good.
pub fn account(
    operator: &KeyPair,
    (name, key): (&str, &str),
    has_streams: bool,
    issued: i64,
    revoked: &[String],
) -> Result<String, BusError> {
    let streams = ["mem_storage", "disk_storage", "streams", "consumer"].into_iter().filter(|_| has_streams);
    let limits = ["subs", "data", "payload", "conn"].into_iter().chain(streams).map(|limit| (limit, UNLIMITED));
    let revocations = revoked.iter().map(|user| (user, Timestamp::MAX.as_second()));
    let nats =
        json!({"type": "account", "limits": Value::from_iter(limits), "revocations": Value::from_iter(revocations)});
    sign(operator, json!({"sub": key, "name": name, "iat": issued, "nats": nats}))
}

pub fn user(account: &KeyPair, key: &str, permit: &Permit) -> Result<String, BusError> {
    let nats = json!({
        "type": "user", "pub": {"allow": permit.publish}, "sub": {"allow": permit.subscribe},
        "subs": UNLIMITED, "data": UNLIMITED, "payload": UNLIMITED,
    });
    let issued = Timestamp::now().as_second();
    let expires = permit.expires.map_or(0, Timestamp::as_second);
    sign(account, json!({"sub": key, "name": permit.name, "iat": issued, "exp": expires, "nats": nats}))
}

fn sign(issuer: &KeyPair, mut claims: Value) -> Result<String, BusError> {
    claims["iss"] = issuer.public_key().into();
    claims["nats"]["version"] = 2.into();
    claims["jti"] = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, claims.to_string().as_bytes())).into();
    let header = json!({"typ": "JWT", "alg": "ed25519-nkey"});
    let signed = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = issuer.sign(signed.as_bytes()).map_err(BusError::credentials)?;
    Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}
