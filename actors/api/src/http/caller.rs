//! Who a request is from.

use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use troupe_model::{Snapshot, Status, Timestamp, User};
use troupe_pipeline::Env;
use troupe_pipeline::auth::token_user;

use super::header;
use crate::api::Api;
use crate::authn::{Certified, impersonate};
use crate::nodes;

/// What a request brings to prove it. Whether that still holds depends on the cluster.
pub enum Caller {
    Anonymous,
    Certificate(Arc<Certified>),
    /// It may be a service account's.
    Token(String),
    /// The OpenID provider vouches for this user.
    Oidc(Arc<User>),
}

impl Caller {
    pub async fn of(api: &Api, certified: Option<Arc<Certified>>, headers: &HeaderMap) -> Result<Self, Status> {
        let bearer = header(headers, AUTHORIZATION).split_once(' ').filter(|(it, _)| it.eq_ignore_ascii_case("bearer"));
        let token = match (certified, bearer.map(|(_, token)| token.trim())) {
            (Some(certified), _) if certified.until > Timestamp::now() => return Ok(Self::Certificate(certified)),
            (None, None | Some("")) => return Ok(Self::Anonymous),
            (_, token) => token.ok_or_else(Status::unauthorized)?,
        };
        match api.oidc_user(token).await {
            None => Ok(Self::Token(token.into())),
            Some(Ok(user)) => Ok(Self::Oidc(user.into())),
            Some(Err(error)) => Err(Status::new(401, "Unauthorized", format_args!("the ID token is refused: {error}"))),
        }
    }

    /// For a connection that has been upgraded, which the server no longer looks after. See [`Certified::revoked`].
    pub fn revoked(&self, api: &Api) -> impl Future<Output = ()> + use<> {
        let certified = if let Self::Certificate(certified) = self { Some(certified.clone()) } else { None };
        let cache = api.runtime.cache.clone();
        async move {
            match certified {
                Some(certified) => certified.revoked(&cache).await,
                None => std::future::pending().await,
            }
        }
    }

    /// Who the request acts as.
    pub fn identify(&self, api: &Api, cluster: &Snapshot, headers: &HeaderMap) -> Result<Arc<User>, Status> {
        let user = match self {
            Self::Anonymous => Arc::new(User::anonymous()),
            Self::Oidc(user) => user.clone(),
            Self::Certificate(certified) if certified.is_removed(cluster) => return Err(Status::unauthorized()),
            Self::Certificate(certified) => {
                certified.node().map(|node| nodes::require_member(cluster, &node)).transpose()?;
                certified.user.clone()
            }
            Self::Token(token) => {
                let claims = api.read_token(token).ok_or_else(Status::unauthorized)?;
                let user = token_user(&claims, &api.pipeline.audiences(), cluster, Timestamp::now());
                Arc::new(user.map_err(|_| Status::unauthorized())?)
            }
        };
        let user = impersonate::borrowed(api.pipeline.authorizer(cluster), &user, headers)?.map_or(user, Arc::new);
        tracing::Span::current().record("user", user.name.as_str());
        Ok(user)
    }
}
