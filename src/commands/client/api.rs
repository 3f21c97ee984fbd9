//! Calls to the API.

use std::time::Duration;

use http::header::{CONTENT_TYPE, WARNING};
use http::{Method, Request, Uri};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::arguments::{ClientFlags, ObjectArguments, Output};
use super::kubeconfig;
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::terminal::answer;
use crate::web::NoAnswer;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub type QueryParameters = Vec<(&'static str, String)>;

pub struct ApiClient {
    pub kube: kube::Client,
    pub server: Uri,
    /// What the user is doing, for errors: `read the history`.
    action: &'static str,
}

impl ApiClient {
    pub async fn new(settings: &Settings, access: &ClientFlags, action: &'static str) -> Result<Self> {
        Self::connect(settings, access, action, Some(READ_TIMEOUT)).await
    }

    /// For answers that may be silent for any time, as a log that is followed is.
    pub async fn patient(settings: &Settings, access: &ClientFlags, action: &'static str) -> Result<Self> {
        Self::connect(settings, access, action, None).await
    }

    async fn connect(
        settings: &Settings,
        access: &ClientFlags,
        action: &'static str,
        read_timeout: Option<Duration>,
    ) -> Result<Self> {
        let mut config = kubeconfig::load(settings, access).await?;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.read_timeout = read_timeout;
        // A person is waiting, and would rather hear that the cluster is ailing.
        config.default_retry = false;
        let server = config.cluster_url.clone();
        let kube = kube::Client::try_from(config).map_err(Error::system("use the kubeconfig"))?;
        Ok(Self { kube, server, action })
    }

    pub fn default_namespace(&self) -> &str {
        self.kube.default_namespace()
    }

    /// The parameters that name an object, or with none a namespace.
    pub fn naming(&self, target: &ObjectArguments) -> Result<QueryParameters> {
        let namespace = ("namespace", target.namespace.as_deref().unwrap_or(self.default_namespace()).into());
        let Some(object) = &target.object else { return Ok(vec![namespace]) };
        let parts = match (object.split_once('/'), target.name.as_deref()) {
            (Some(parts), None) => Some(parts),
            (None, Some(name)) => Some((object.as_str(), name)),
            _ => None,
        };
        let (kind, name) = parts.ok_or_else(|| self.failed("name the object as KIND/NAME, such as deployment/web"))?;
        Ok(vec![("kind", kind.into()), namespace, ("name", name.into())])
    }

    /// Prints a report as JSON, or as the text that `render` makes of it.
    pub fn print<T: Serialize>(&self, output: Output, report: &T, render: impl Fn(&T) -> String) -> Result<()> {
        answer(match output {
            Output::Json => serde_json::to_string_pretty(report).map_err(|error| self.failed(error))?,
            Output::Text => render(report),
        });
        Ok(())
    }

    /// Calls one of the paths under `/troupe/v1`.
    pub async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, query: &QueryParameters) -> Result<T> {
        let body = self.text(method, path, query).await?;
        serde_json::from_str(&body).map_err(|error| self.failed(format!("the answer cannot be read: {error}")))
    }

    pub async fn text(&self, method: Method, path: &str, query: &QueryParameters) -> Result<String> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let request = Request::builder().method(method).uri(format!("/troupe/v1/{path}?{query}"));
        let request = request.body(Vec::new()).map_err(|error| self.failed(error))?;
        self.kube.request_text(request).await.map_err(|error| self.explain(error))
    }

    /// Calls any path. A `PATCH` is a server-side apply, and a `null` body is none.
    pub async fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        self.exchange(method, path, body).await.map_err(|error| self.explain(error))
    }

    /// The same without a body, for an object that may not be there.
    pub async fn find(&self, method: Method, path: &str) -> Result<Option<Value>> {
        match self.exchange(method, path, &Value::Null).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            answer => answer.map(Some).map_err(|error| self.explain(error)),
        }
    }

    /// The same, for the warnings that it is answered with.
    pub async fn warnings(&self, method: Method, path: &str, body: &Value) -> Result<Vec<String>> {
        let sent = async { self.kube.send(request(method, path, body)?.map(Into::into)).await };
        let response = sent.await.map_err(|error| self.explain(error))?;
        let texts = response.headers().get_all(WARNING).iter().filter_map(|warning| warning.to_str().ok());
        Ok(texts.filter_map(|text| serde_json::from_str(text.strip_prefix("299 - ")?).ok()).collect())
    }

    async fn exchange(&self, method: Method, path: &str, body: &Value) -> kube::Result<Value> {
        self.kube.request(request(method, path, body)?).await
    }

    fn explain(&self, error: kube::Error) -> Error {
        match error {
            kube::Error::Api(status) => self.failed(status.message),
            kube::Error::Service(cause) => self.failed(format!("no answer from {}: {}", self.server, NoAnswer(cause))),
            other => self.failed(other),
        }
    }

    pub fn failed(&self, cause: impl ToString) -> Error {
        Error::system(self.action)(cause)
    }
}

fn request(method: Method, path: &str, body: &Value) -> kube::Result<Request<Vec<u8>>> {
    let form = if method == Method::PATCH { "application/apply-patch+yaml" } else { "application/json" };
    let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
    Request::builder().method(method).uri(path).header(CONTENT_TYPE, form).body(body).map_err(kube::Error::HttpError)
}
