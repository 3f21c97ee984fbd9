//! What the paths under `/troupe/v1` share: their parameters, and the form of their answers.

use std::collections::HashMap;
use std::str::FromStr;

use http::Uri;
use serde::Serialize;
use serde_json::Value;
use troupe_history::ObjectName;
use troupe_model::Status;

pub fn value(report: impl Serialize) -> Result<Value, Status> {
    serde_json::to_value(report).map_err(Status::internal)
}

pub struct Parameters(HashMap<String, String>);

impl Parameters {
    pub fn parse(uri: &Uri) -> Result<Self, Status> {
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

    pub fn object(&self) -> Result<ObjectName<'_>, Status> {
        Ok(ObjectName { kind: self.required("kind")?, namespace: self.text("namespace"), name: self.required("name")? })
    }

    pub fn parsed<T: FromStr>(&self, name: &str) -> Result<Option<T>, Status> {
        let parse =
            |text: &str| text.parse().map_err(|_| Status::bad_request(format_args!("{name} cannot be {text:?}")));
        self.given(name).map(parse).transpose()
    }
}
