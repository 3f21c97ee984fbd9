//! All that a page can have the console ask of the cluster. None of it answers with a Secret's values.

use std::collections::HashMap;
use std::error::Error;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Method, Request};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use troupe_model::plan::MAX_PROPOSAL_BYTES;
use troupe_model::{Status, names};

use crate::respond::{self, Response};

/// Until an answer begins. A log may then go on for ever.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const LOG_TAIL_LINES: u32 = 1000;
/// The reason by which a page knows that no answer came.
const CLUSTER_AWAY: &str = "ClusterAway";

/// Each goes to the path of the same name under `/troupe/v1`, with its query and its body.
const FORWARDED: [(Method, &str); 14] = [
    (Method::GET, "views/catalog"),
    (Method::GET, "views/overview"),
    (Method::GET, "views/changes"),
    (Method::GET, "views/timeline"),
    (Method::GET, "views/map"),
    (Method::GET, "views/list"),
    (Method::GET, "views/object"),
    (Method::GET, "views/comparison"),
    (Method::GET, "why"),
    (Method::GET, "history"),
    (Method::GET, "rewind"),
    (Method::POST, "rewind"),
    (Method::POST, "plan"),
    (Method::POST, "sql/query"),
];

pub struct Cluster(pub kube::Client);

impl Cluster {
    pub async fn carry_out(
        &self,
        method: &Method,
        name: &str,
        query: &str,
        body: Incoming,
    ) -> Result<Response, Status> {
        let uri = uri_of(method, name, query)?;
        let body = Limited::new(body, MAX_PROPOSAL_BYTES).collect().await;
        let body = body.map_err(|_| Status::too_large(format_args!("limit is {MAX_PROPOSAL_BYTES}")))?.to_bytes();
        let request = Request::builder().method(method).uri(uri).body(body.into()).map_err(Status::bad_request)?;
        let answer = tokio::time::timeout(ANSWER_TIMEOUT, self.0.send(request)).await;
        let (head, body) = answer.map_err(|late| away(&late))?.map_err(|error| away(&error))?.into_parts();
        // A page never renders an answer as anything but data, whatever type the cluster gives it.
        let is_json = head.headers.get(CONTENT_TYPE).is_some_and(|it| it == respond::JSON);
        Ok(respond::with(head.status, if is_json { respond::JSON } else { respond::TEXT }, body))
    }
}

fn uri_of(method: &Method, name: &str, query: &str) -> Result<String, Status> {
    if FORWARDED.iter().any(|(allowed, path)| allowed == method && *path == name) {
        Ok(format!("/troupe/v1/{name}?{query}"))
    } else if method == Method::GET && name == "log" {
        log_uri(query)
    } else {
        Err(Status::no_such_path())
    }
}

fn log_uri(query: &str) -> Result<String, Status> {
    let asked = HashMap::<_, _>::from_iter(form_urlencoded::parse(query.as_bytes()));
    let name = |parameter: &str| {
        let given = asked.get(parameter).map_or("", |given| given);
        names::dns_subdomain(given)
            .map_err(|why| Status::bad_request(format_args!("the {parameter} is invalid: {why}")))?;
        Ok::<_, Status>(given)
    };
    let [namespace, pod, container] = [name("namespace")?, name("pod")?, name("container")?];
    let run = if asked.contains_key("previous") { "previous" } else { "follow" };
    Ok(format!(
        "/api/v1/namespaces/{namespace}/pods/{pod}/log?container={container}&{run}=true&tailLines={LOG_TAIL_LINES}"
    ))
}

fn away(error: &(dyn Error + 'static)) -> Status {
    let cause = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
    Status::new(502, CLUSTER_AWAY, format_args!("no answer from the cluster: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_but_the_listed_operations_reaches_the_cluster() {
        let log = "/api/v1/namespaces/a/pods/b/log?container=c&follow=true&tailLines=1000";
        let cases = [
            (Method::GET, "views/map", "namespace=a", Ok("/troupe/v1/views/map?namespace=a")),
            (Method::GET, "log", "namespace=a&pod=b&container=c&limitBytes=1", Ok(log)),
            (Method::GET, "log", "namespace=a&pod=..%2Fsecrets%2Fb%3F&container=c", Err(400)),
            (Method::GET, "log", "namespace=a&pod=..&container=c", Err(400)),
            (Method::GET, "log", "namespace=a&container=c", Err(400)),
            (Method::GET, "views/../manifest", "", Err(404)),
            (Method::GET, "v1/secrets", "", Err(404)),
            (Method::POST, "forget", "", Err(404)),
            (Method::POST, "sql/login", "", Err(404)),
            (Method::DELETE, "rewind", "", Err(404)),
        ];
        for (method, name, query, expected) in cases {
            let found = uri_of(&method, name, query);
            assert_eq!(found.as_deref().map_err(|status| status.code), expected, "{method} {name}?{query}");
        }
    }
}
