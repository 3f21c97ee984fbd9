//! What Troupe serves beyond Kubernetes, under `/troupe/v1`: diagnoses, plans, the past and its undoing, and logins to SQL and the feed.
//!
//! An object's past needs the right to get that object. A login shows every object, so it needs a right to the path.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use serde_json::{Value, json};
use troupe_history::views::SQL_RIGHT;
use troupe_history::{Backends, Inquiry, changes, connection, rewind};
use troupe_model::plan::{MAX_PROPOSAL_BYTES, MakePlan};
use troupe_model::query::{MAX_QUERY_BYTES, RunQuery};
use troupe_model::rewind::Moment;
use troupe_model::{Revision, Snapshot, Status, User};
use troupe_pipeline::auth::Access;
use troupe_pipeline::{Reply, Request};

use super::parameters::{Parameters, value};
use super::{logins, views};
use crate::api::Api;
use crate::limits::Lane;
use crate::read::view::Encoding;
use crate::request_body::RequestBody;
use crate::{problems, write};

pub const PREFIX: &str = "/troupe/v1/";
/// A rewind that follows hard on a deletion waits so often, for so long, for that to end.
const MAX_WAITS: usize = 25;
const WAIT: Duration = Duration::from_millis(200);

pub async fn serve(api: &Arc<Api>, user: &Arc<User>, request: super::Request) -> Result<(Encoding, Value), Status> {
    let (Parts { method, uri, .. }, body) = request.into_parts();
    let _place = api.lanes.enter(Lane::Read)?;
    let asked = Parameters::parse(&uri)?;
    let verb = method.as_str().to_lowercase();
    let path = uri.path();
    let sources =
        Backends { bus: &api.runtime.bus, pipeline: &api.pipeline, env: &**api, kubelets: &*api.outbound.kubelets };
    let route = path.trim_start_matches(PREFIX);
    if let Some(view) = route.strip_prefix(views::PREFIX).filter(|_| verb == "get") {
        return Ok((Encoding::Json, views::serve(api, sources, user, view, asked).await?));
    }
    let inquiry = async || Inquiry::open(sources, api.runtime.cache.catch_up().await?, user, asked.object()?).await;
    let answer = match (verb.as_str(), route) {
        ("get", "why") => {
            let _turn = views::turn_for(&asked).await?;
            value(troupe_history::explain(&inquiry().await?.at(asked.parsed("at")?).await?).await?)
        }
        ("get", "problems") => problems(api.clone(), user.clone(), asked.text("namespace").into()).await,
        ("get", "connection") => {
            let target = asked.parsed("to")?.ok_or_else(|| Status::bad_request("a destination is needed"))?;
            value(connection::explain(&inquiry().await?, &target, asked.given("to-namespace"))?)
        }
        ("get", "history") => {
            let before = asked.parsed("before")?.map(Revision);
            let limit = asked.parsed("limit")?;
            if asked.given("kind").or(asked.given("name")).is_some() {
                value(changes::page(&inquiry().await?, before, limit).await?)
            } else {
                let cluster = api.runtime.cache.catch_up().await?;
                let inquiry = Inquiry::within(sources, cluster, user, asked.required("namespace")?)?;
                value(changes::asked_in(&inquiry, before, limit).await?)
            }
        }
        ("get", "manifest") => {
            changes::manifest(&inquiry().await?, asked.parsed("at")?, asked.parsed("revision")?).await
        }
        ("get", "rewind") => {
            let revision = asked.parsed("revision")?.map(|number| Moment::Revision(Revision(number)));
            let moment = revision.or(asked.parsed("at")?.map(Moment::Time));
            let mut waits = 0..MAX_WAITS;
            loop {
                match rewind::preview(&inquiry().await?, moment).await {
                    Err(status) if status.reason == rewind::STILL_DELETING && waits.next().is_some() => {
                        tokio::time::sleep(WAIT).await;
                    }
                    preview => break value(preview?),
                }
            }
        }
        ("post", "rewind") => {
            let revision = asked.parsed("revision")?.ok_or_else(|| Status::bad_request("a revision is needed"))?;
            let fingerprint = asked.required("fingerprint")?;
            value(rewind::carry_out(&inquiry().await?, &**api, Revision(revision), fingerprint).await?)
        }
        ("post", "plan") => plan(api, user, body).await,
        ("post", "sql/query") => query(api, user, body).await,
        ("post", "forget") => Ok(json!({"erased": troupe_history::forget(&inquiry().await?).await?})),
        route => {
            api.decide(|cluster| api.pipeline.authorizer(cluster).require(user, Access::Path { verb: &verb, path }))
                .await?;
            logins::serve(api, route, &asked).await
        }
    };
    Ok((if asked.text("format") == "yaml" { Encoding::Yaml } else { Encoding::Json }, answer?))
}

async fn problems(api: Arc<Api>, user: Arc<User>, namespace: String) -> Result<Value, Status> {
    let cluster = api.runtime.cache.catch_up().await?;
    value(problems::survey(api, cluster, user, namespace).await?)
}

async fn plan(api: &Api, user: &User, body: RequestBody) -> Result<Value, Status> {
    if *user == User::anonymous() {
        return Err(Status::unauthorized());
    }
    let _place = api.lanes.enter(Lane::Plan)?;
    let proposal = serde_json::from_slice(&api.uploads.receive(body, MAX_PROPOSAL_BYTES).await?.bytes);
    let proposal =
        proposal.map_err(|error| Status::bad_request(format_args!("the proposal cannot be read: {error}")))?;
    value(api.runtime.bus.ask(MakePlan { user: user.clone(), proposal }).await?)
}

async fn query(api: &Api, user: &User, body: RequestBody) -> Result<Value, Status> {
    api.decide(|cluster| api.pipeline.authorizer(cluster).require(user, SQL_RIGHT)).await?;
    let upload = api.uploads.receive(body, MAX_QUERY_BYTES).await?;
    let text = str::from_utf8(&upload.bytes).map_err(Status::bad_request)?;
    value(api.runtime.bus.ask(RunQuery(text.into())).await?)
}

impl rewind::Writer for Api {
    async fn snapshot(&self) -> Result<Snapshot, Status> {
        Ok(self.runtime.cache.catch_up().await?)
    }

    async fn write(&self, request: &Request) -> Result<Reply, Status> {
        write::run(self, request, &mut Vec::new()).await
    }
}
