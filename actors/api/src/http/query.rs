//! A request's query string.

use std::str::FromStr;

use troupe_model::{FieldError, Revision, Status};

pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(uri: &http::Uri) -> Self {
        Self(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect())
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.pairs().filter(move |(found, _)| *found == name).map(|(_, value)| value)
    }

    /// The first value, or `""`.
    pub fn text<'a>(&'a self, name: &'a str) -> &'a str {
        self.all(name).next().unwrap_or_default()
    }

    /// Anything but `false` and `0` is true, an empty value too.
    pub fn flag(&self, name: &str) -> Option<bool> {
        self.all(name).next().map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub fn number<N: FromStr>(&self, name: &str) -> Result<Option<N>, Status> {
        let given = Some(self.text(name)).filter(|text| !text.is_empty());
        given
            .map(|text| {
                text.parse()
                    .map_err(|_| Status::bad_request(format_args!("{name} must be a whole number, not {text:?}")))
            })
            .transpose()
    }

    pub fn revision(&self) -> Result<Option<Revision>, Status> {
        let given = Some(self.text("resourceVersion")).filter(|text| !text.is_empty());
        given
            .map(|text| {
                Revision::parse(text)
                    .ok_or_else(|| Status::bad_request(format_args!("invalid resource version: {text:?}")))
            })
            .transpose()
    }
}

/// Refuses a query if there are `errors` in it. `kind` is `ListOptions` or the like.
pub fn require_valid(kind: &str, errors: impl IntoIterator<Item = Option<FieldError>>) -> Result<(), Status> {
    let errors: Vec<_> = errors.into_iter().flatten().collect();
    if errors.is_empty() { Ok(()) } else { Err(Status::invalid("meta.k8s.io", kind, "", &errors)) }
}
