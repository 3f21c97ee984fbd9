//! What Troupe serves beyond Kubernetes, under `/troupe/v1`: the past, and logins to SQL and the feed.
//!
//! An object's past needs the right to get that object. A login shows every object, so it needs a right to the path.

use std::collections::HashMap;
use std::str::FromStr;

use http::{Method, Uri};
use serde::Serialize;
use serde_json::Value;
use troupe_history::{Backends, Inquiry, ObjectName, changes, connection};
use troupe_model::{Revision, Status, User};
use troupe_pipeline::auth::Access;

use super::logins;
use crate::api::Api;
use crate::limits::Lane;
use crate::read::view::Encoding;

pub const PREFIX: &str = "/troupe/v1/";

pub async fn serve(api: &Api, user: &User, method: &Method, uri: &Uri) -> Result<(Encoding, Value), Status> {
    let _place = api.lanes.enter(Lane::Read)?;
    let asked = Parameters::parse(uri)?;
    let verb = method.as_str().to_lowercase();
    let path = uri.path();
    let inquiry = async || {
        let question = ObjectName {
            kind: asked.required("kind")?,
            namespace: asked.text("namespace"),
            name: asked.required("name")?,
        };
        let sources = Backends { bus: &api.runtime.bus, pipeline: &api.pipeline };
        Inquiry::open(sources, api.runtime.cache.catch_up().await?, user, question).await
    };
    let answer = match (verb.as_str(), path.trim_start_matches(PREFIX)) {
        ("get", "why") => value(troupe_history::explain(&inquiry().await?).await?),
        ("get", "connection") => {
            let target = asked.parsed("to")?.ok_or_else(|| Status::bad_request("a destination is needed"))?;
            value(connection::explain(&inquiry().await?, &target, asked.given("to-namespace"))?)
        }
        ("get", "history") => {
            let inquiry = inquiry().await?;
            value(changes::page(&inquiry, asked.parsed("before")?.map(Revision), asked.parsed("limit")?).await?)
        }
        ("get", "manifest") => {
            changes::manifest(&inquiry().await?, asked.parsed("at")?, asked.parsed("revision")?).await
        }
        route => {
            api.decide(|cluster| api.pipeline.authorizer(cluster).require(user, Access::Path { verb: &verb, path }))
                .await?;
            logins::serve(api, route, &asked).await
        }
    };
    Ok((if asked.text("format") == "yaml" { Encoding::Yaml } else { Encoding::Json }, answer?))
}

pub(super) fn value(report: impl Serialize) -> Result<Value, Status> {
    serde_json::to_value(report).map_err(Status::internal)
}

pub(super) struct Parameters(HashMap<String, String>);

impl Parameters {
    fn parse(uri: &Uri) -> Result<Self, Status> {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let parameters: HashMap<_, _> = pairs.into_owned().collect();
        match parameters.iter().find(|(_, text)| text.contains('\0')) {
            Some((name, _)) => Err(Status::bad_request(format_args!("the {name} holds a NUL"))),
            None => Ok(Self(parameters)),
        }
    }

    /// The value, or `""`.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn given(&self, name: &str) -> Option<&str> {
        Some(self.text(name)).filter(|text| !text.is_empty())
    }

    pub fn required(&self, name: &str) -> Result<&str, Status> {
        self.given(name).ok_or_else(|| Status::bad_request(format_args!("a {name} is needed")))
    }

    pub fn parsed<T: FromStr>(&self, name: &str) -> Result<Option<T>, Status> {
        let parse =
            |text: &str| text.parse().map_err(|_| Status::bad_request(format_args!("{name} cannot be {text:?}")));
        self.given(name).map(parse).transpose()
    }
}
