//! The kinds that are questions: who is this, and what may they do? They are answered, and never stored.

use serde_json::{Value, json};
use troupe_kinds::Review;
use troupe_model::{Json, Resource, Status, User, time};
use troupe_schema::managed;

use crate::admission::{self, AdmissionVerb};
use crate::attempt::{Attempt, Handled};
use crate::auth::{Access, BadToken, rbac, token_user};
use crate::env::EnvError;

pub async fn answer(attempt: &mut Attempt<'_>, question: Review, body: &Value) -> Result<Handled, Status> {
    let request = attempt.request;
    let served = &attempt.request.served;
    let mut review = attempt.receive(body.clone())?;
    served.declaration.default(&mut review);
    managed::record_update(&served.schema, None, &mut review, &super::write::manager(attempt));
    let write = troupe_kinds::WriteContext {
        old: None,
        sent: body,
        subresource: None,
        user: &request.user,
        requested_version: &served.kind.api_version,
        now: attempt.now,
    };
    attempt.require_valid(&served.declaration.validate(&write, &review, served.kind.namespaced))?;
    admission::admit(attempt, AdmissionVerb::Create, None, &mut review).await?;

    let spec = &review["spec"];
    let status = match question {
        Review::Token => token(attempt, spec).await?,
        Review::OwnAccess => access(attempt, &request.user, spec),
        Review::OwnRules => rules(attempt, spec["namespace"].text())?,
        Review::OwnIdentity => {
            review.set("metadata", json!({"creationTimestamp": time::seconds(attempt.now)}));
            json!({"userInfo": *request.user})
        }
        Review::Access => {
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
    Ok(Handled::plain(201, review))
}

async fn token(attempt: &Attempt<'_>, spec: &Value) -> Result<Value, Status> {
    let token = spec["token"]
        .as_str()
        .ok_or_else(|| Status::bad_request("token is required for TokenReview in authentication"))?;
    let mut audiences: Vec<String> = spec["audiences"].texts().map(String::from).collect();
    let own = attempt.pipeline.audiences();
    if audiences.is_empty() {
        audiences.clone_from(&own);
    }
    let checked = match attempt.env.read_token(token) {
        Some(claims) => token_user(&claims, &audiences, &attempt.cluster, attempt.now)
            .map_err(EnvError::from)
            .inspect(|_| audiences.retain(|audience| claims.aud.contains(audience))),
        // An ID token is for this API, and for no other audience.
        None => {
            audiences.retain(|audience| own.contains(audience));
            let user = attempt.env.oidc_user(token).await.filter(|_| !audiences.is_empty());
            user.unwrap_or(Err(BadToken::NotOurs.into()))
        }
    };
    Ok(match checked {
        Ok(user) => json!({"authenticated": true, "user": user, "audiences": audiences}),
        Err(error) => json!({"error": error.to_string()}),
    })
}

fn access(attempt: &Attempt, user: &User, spec: &Value) -> Value {
    let asked = &spec["resourceAttributes"];
    let path = &spec["nonResourceAttributes"];
    let key = Resource::new(asked["group"].text(), asked["resource"].text())
        .key(asked["namespace"].text(), asked["name"].text());
    let access = match asked {
        Value::Null => Access::Path { verb: path["verb"].text(), path: path["path"].text() },
        _ => Access::to(asked["verb"].text(), &key, asked["subresource"].text()),
    };
    let authorizer = attempt.authorizer();
    let grant = authorizer.grant(user, access);
    let reason = match grant {
        Some(grant) => grant.map(|grant| grant.to_string()),
        None => rbac::missing_role(&attempt.cluster, user, access),
    };
    json!({"allowed": grant.is_some(), "reason": reason, "evaluationError": troupe_kinds::ignored_selectors(asked)})
}

fn rules(attempt: &Attempt, namespace: &str) -> Result<Value, Status> {
    if namespace.is_empty() {
        return Err(Status::bad_request("no namespace on request"));
    }
    let rules = rbac::grants(&attempt.cluster, &attempt.request.user, namespace).flat_map(|grant| grant.rules);
    let (paths, resources): (Vec<_>, Vec<_>) = rules.partition(|rule| rule.non_resource_urls.is_some());
    Ok(json!({"resourceRules": resources, "nonResourceRules": paths, "incomplete": false}))
}
