//! Calls to the API's paths under `/troupe/v1`.

use bytes::Bytes;
use http::{Method, Request};
use serde::de::DeserializeOwned;
use serde_json::Value;
use troupe_bus::tls::{self, Trust};

use super::arguments::{Access, Target};
use super::kubeconfig::{self, Context};
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::web::Web;

pub type Query = Vec<(&'static str, String)>;

pub struct Client {
    context: Context,
    web: Web,
    /// What the user is doing, for errors: `read the history`.
    action: &'static str,
}

impl Client {
    pub fn new(settings: &Settings, access: &Access, action: &'static str) -> Result<Self> {
        let context = kubeconfig::load(settings, access)?;
        let secure = || {
            let client = context.authority.as_deref().map_or(Ok(Trust::Anyone), Trust::bundle)?.client()?;
            let Some((certificate, key)) = &context.identity else { return Ok(client.with_no_client_auth()) };
            let (chain, key) = tls::identity(certificate, key)?;
            client.with_client_auth_cert(chain, key)
        };
        let web = Web::new(secure().map_err(Error::system("use the kubeconfig's certificates"))?);
        Ok(Self { context, web, action })
    }

    /// The parameters that name an object.
    pub fn naming(&self, target: &Target) -> Result<Query> {
        let parts = match (target.object.split_once('/'), target.name.as_deref()) {
            (Some(parts), None) => Some(parts),
            (None, Some(name)) => Some((target.object.as_str(), name)),
            _ => None,
        };
        let (kind, name) = parts.ok_or_else(|| self.failed("name the object as KIND/NAME, such as deployment/web"))?;
        let namespace = target.namespace.as_ref().unwrap_or(&self.context.namespace);
        Ok(vec![("kind", kind.into()), ("namespace", namespace.clone()), ("name", name.into())])
    }

    pub async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, query: &Query) -> Result<T> {
        let body = self.bytes(method, path, query).await?;
        serde_json::from_slice(&body).map_err(|error| self.failed(format!("the answer cannot be read: {error}")))
    }

    pub async fn bytes(&self, method: Method, path: &str, query: &Query) -> Result<Bytes> {
        let (server, query) =
            (&self.context.server, form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish());
        let request = Request::builder().method(method).uri(format!("{server}/troupe/v1/{path}?{query}"));
        let request = self.context.headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        let answer = self.web.exchange(request, Bytes::new()).await;
        let (code, body) = answer.map_err(|cause| self.failed(format!("no answer from {server}: {cause}")))?;
        if code.is_success() {
            return Ok(body);
        }
        let status: Value = serde_json::from_slice(&body).unwrap_or_default();
        Err(self.failed(status["message"].as_str().map_or_else(|| format!("{server} answered {code}"), String::from)))
    }

    pub fn failed(&self, cause: impl ToString) -> Error {
        Error::system(self.action)(cause)
    }
}
