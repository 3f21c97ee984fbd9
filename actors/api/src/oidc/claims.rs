//! The user that an ID token's claims stand for.

use serde_json::Value;
use troupe_model::user::SYSTEM_PREFIX;
use troupe_model::{Json, Timestamp, User};

use super::OidcSettings;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadClaim {
    #[error("it has expired")]
    Expired,
    #[error("it lacks the claim {0}")]
    Missing(String),
    #[error("its email address has not been verified")]
    Unverified,
    #[error("no provider may give the name {0:?}")]
    Reserved(String),
}

pub fn user(settings: &OidcSettings, claims: &Value, now: Timestamp) -> Result<User, BadClaim> {
    if claims["exp"].as_f64().is_none_or(|expires| expires <= now.as_second() as f64) {
        return Err(BadClaim::Expired);
    }
    let mut required = settings.required_claims.split_terminator(',').filter_map(|it| it.trim().split_once('='));
    if let Some((name, value)) = required.find(|(name, value)| claims[name] != *value) {
        return Err(BadClaim::Missing(format!("{name}={value}")));
    }
    let claim = settings.username_claim.as_deref().unwrap_or("sub");
    let name = Some(claims[claim].text()).filter(|name| !name.is_empty()).ok_or(BadClaim::Missing(claim.into()))?;
    if claim == "email" && !matches!(claims["email_verified"], Value::Null | Value::Bool(true)) {
        return Err(BadClaim::Unverified);
    }
    let name = match settings.username_prefix.as_deref() {
        Some("-") => name.into(),
        Some(prefix) => format!("{prefix}{name}"),
        None if claim == "email" => name.into(),
        None => format!("{}#{name}", settings.issuer_url),
    };
    if name.starts_with(SYSTEM_PREFIX) || name.contains(char::is_control) {
        return Err(BadClaim::Reserved(name));
    }
    let groups = &claims[settings.groups_claim.as_deref().unwrap_or("groups")];
    let groups = groups.texts().chain(groups.as_str()).map(|group| format!("{}{group}", settings.groups_prefix));
    // Whoever can name a group at the provider would otherwise make themselves one of `system:masters`.
    Ok(User::new(&name, groups.filter(|group| !group.starts_with(SYSTEM_PREFIX))))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn claims_give_a_name_and_groups_that_are_never_the_systems() {
        let email = json!({"username_claim": "email"});
        let cases = [
            (json!({}), json!({"groups": ["a", "b"]}), Ok("https://id.test#7 a b")),
            (json!({}), json!({"groups": "a"}), Ok("https://id.test#7 a")),
            (json!({}), json!({"groups": ["system:masters", "a"]}), Ok("https://id.test#7 a")),
            (
                json!({"groups_claim": "teams", "groups_prefix": "id:"}),
                json!({"teams": ["a"]}),
                Ok("https://id.test#7 id:a"),
            ),
            (json!({"username_prefix": "id:"}), json!({}), Ok("id:7")),
            (
                json!({"username_prefix": "-"}),
                json!({"sub": "system:node:a"}),
                Err(BadClaim::Reserved("system:node:a".into())),
            ),
            (json!({"username_prefix": "-"}), json!({"sub": "a\nb"}), Err(BadClaim::Reserved("a\nb".into()))),
            (email.clone(), json!({"email": "a@id.test", "email_verified": true}), Ok("a@id.test")),
            (email.clone(), json!({"email": "a@id.test", "email_verified": "false"}), Err(BadClaim::Unverified)),
            (email, json!({}), Err(BadClaim::Missing("email".into()))),
            (json!({"required_claims": "hd=a, sub=7"}), json!({"hd": "a"}), Ok("https://id.test#7")),
            (json!({"required_claims": "hd=a"}), json!({"hd": "b"}), Err(BadClaim::Missing("hd=a".into()))),
            (json!({}), json!({"exp": 100}), Err(BadClaim::Expired)),
        ];
        for (mut settings, mut claims, expected) in cases {
            settings.set("issuer_url", "https://id.test");
            settings.set("client_id", "troupe");
            claims.set_default("sub", "7");
            claims.set_default("exp", 101);
            let found = user(&serde_json::from_value(settings).unwrap(), &claims, Timestamp::from_second(100).unwrap());
            let found = found.map(|user| [vec![user.name], user.groups].concat().join(" "));
            assert_eq!(found, expected.map(|text| format!("{text} system:authenticated")), "{claims}");
        }
    }
}
