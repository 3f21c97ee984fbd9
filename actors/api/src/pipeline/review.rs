//! The kinds that are questions: who is this, and what may they do? They are answered, and never stored.

use serde_json::{Value, json};
use troupe_model::{Json, Resource, Status, time};

use super::attempt::{Answer, Attempt};
use crate::admission::Verb;
use crate::auth::{Access, User, authenticate, rbac};

pub async fn answer(attempt: &mut Attempt<'_>, body: &Value) -> Result<Answer, Status> {
    let (request, served) = (attempt.request, &attempt.request.served);
    let mut review = attempt.receive(body.clone())?;
    served.rules.default(&mut review);
    let write = troupe_rules::Write {
        old: None,
        subresource: None,
        user: &Value::Null,
        requested_version: &served.kind.api_version,
        now: attempt.now,
    };
    attempt.require_valid(&served.rules.validate(&write, &review, served.kind.namespaced))?;
    attempt.admit(Verb::Create, None, &mut review).await?;

    let spec = &review["spec"];
    let status = match served.kind.name.as_str() {
        "TokenReview" => token(attempt, spec)?,
        "SelfSubjectAccessReview" => access(attempt, &request.user, spec),
        "SelfSubjectRulesReview" => rules(attempt, spec["namespace"].text())?,
        "SelfSubjectReview" => {
            review.set("metadata", json!({"creationTimestamp": time::seconds(attempt.now)}));
            json!({"userInfo": *request.user})
        }
        _ => {
            let user = User {
                name: spec["user"].text().into(),
                groups: spec["groups"].texts().map(Into::into).collect(),
                ..User::default()
            };
            access(attempt, &user, spec)
        }
    };
    review.set("status", status);
    served.schema.normalize(&mut review)?;
    Ok(Answer::plain(201, review))
}

fn token(attempt: &Attempt, spec: &Value) -> Result<Value, Status> {
    let token = spec["token"]
        .as_str()
        .ok_or_else(|| Status::bad_request("token is required for TokenReview in authentication"))?;
    let mut audiences: Vec<String> = spec["audiences"].texts().map(String::from).collect();
    if audiences.is_empty() {
        audiences.push(attempt.api.issuer());
    }
    let checked = attempt.api.keys.tokens.read(token).ok_or(authenticate::BadToken::NotOurs).and_then(|claims| {
        let user = authenticate::token(&claims, &audiences, &attempt.cluster, attempt.now)?;
        audiences.retain(|audience| claims.aud.contains(audience));
        Ok(user)
    });
    Ok(match checked {
        Ok(user) => json!({"authenticated": true, "user": user, "audiences": audiences}),
        Err(error) => json!({"error": error.to_string()}),
    })
}

fn access(attempt: &Attempt, user: &User, spec: &Value) -> Value {
    let (asked, path) = (&spec["resourceAttributes"], &spec["nonResourceAttributes"]);
    let key = Resource::new(asked["group"].text(), asked["resource"].text())
        .key(asked["namespace"].text(), asked["name"].text());
    let access = match asked {
        Value::Null => Access::Path { verb: path["verb"].text(), path: path["path"].text() },
        _ => Access::to(asked["verb"].text(), &key, asked["subresource"].text()),
    };
    let authorizer = attempt.api.authorizer(&attempt.cluster);
    let grant = authorizer.grant(user, access);
    let reason = match grant {
        Some(grant) => grant.map(|grant| grant.to_string()),
        None => rbac::missing_role(&attempt.cluster, user, access),
    };
    json!({"allowed": grant.is_some(), "reason": reason})
}

fn rules(attempt: &Attempt, namespace: &str) -> Result<Value, Status> {
    if namespace.is_empty() {
        return Err(Status::bad_request("no namespace on request"));
    }
    let rules = rbac::grants(&attempt.cluster, &attempt.request.user, namespace).flat_map(|grant| grant.rules);
    let (paths, resources): (Vec<_>, Vec<_>) = rules.partition(|rule| rule.non_resource_urls.is_some());
    Ok(json!({"resourceRules": resources, "nonResourceRules": paths, "incomplete": false}))
}
