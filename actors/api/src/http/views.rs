//! The paths under `/troupe/v1/views`, which the console's pages are drawn from. `at` asks for an earlier moment.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};
use troupe_history::views::{self, ListQuery};
use troupe_history::{Backends, Scene, Scope, State, Viewer};
use troupe_model::{Snapshot, Status, Timestamp, User};

use super::parameters::{Parameters, value};
use crate::api::Api;

pub const PREFIX: &str = "views/";
const DEFAULT_NODES: usize = 24;
const DEFAULT_SPAN_SECONDS: u64 = 3600;

/// A past state may hold much in memory, so a process has only a few at once.
static PAST_STATES: Semaphore = Semaphore::const_new(4);

pub async fn turn_for(asked: &Parameters) -> Result<Option<SemaphorePermit<'static>>, Status> {
    match asked.given("at").or(asked.given("from")) {
        Some(_) => PAST_STATES.acquire().await.map(Some).map_err(Status::internal),
        None => Ok(None),
    }
}

struct Question {
    api: Arc<Api>,
    user: Arc<User>,
    present: Snapshot,
    now: Timestamp,
    asked: Parameters,
}

pub async fn serve(
    api: &Arc<Api>,
    sources: Backends<'_>,
    user: &Arc<User>,
    view: &str,
    asked: Parameters,
) -> Result<Value, Status> {
    if **user == User::anonymous() {
        return Err(Status::unauthorized());
    }
    let _turn = turn_for(&asked).await?;
    let present = api.runtime.cache.catch_up().await?;
    let question = Question { api: api.clone(), user: user.clone(), present, now: Timestamp::now(), asked };
    let Question { asked, .. } = &question;
    let viewer = question.viewer();
    let namespace = asked.text("namespace");
    match view {
        "catalog" => {
            let scope = viewer.scope("")?;
            question.draw(scope, |scene, _, _| views::catalog(scene)).await
        }
        "overview" => {
            let nodes = asked.parsed("nodes")?.unwrap_or(DEFAULT_NODES);
            let scope = viewer.scope("")?;
            question.draw(scope, move |scene, _, it| views::overview(scene, &it.api.digests, nodes)).await
        }
        "map" => {
            let scope = viewer.scope(asked.required("namespace")?)?;
            question
                .draw(scope, |scene, _, it| views::map(scene, it.asked.text("namespace"), it.asked.text("search")))
                .await
        }
        "list" => {
            let scope = viewer.scope(namespace)?;
            question.draw(scope, |scene, scope, it| views::list(scene, scope, &it.list_query()?)).await
        }
        "object" => {
            let scope = viewer.scope_of(&asked.object()?)?;
            question.draw(scope, |scene, _, it| views::describe(scene, &it.asked.object()?)).await
        }
        "comparison" => {
            let scope = viewer.scope(namespace)?;
            asked.required("from")?;
            let from = question.state(&scope, "from").await?;
            let compare = move |to: &Scene, scope: &Scope, it: &Question| {
                views::compare(&it.viewer().looking_at(&from), to, scope, it.asked.text("namespace"))
            };
            question.draw(scope, compare).await
        }
        "changes" => value(views::recent_changes(sources, viewer, namespace, asked.parsed("at")?).await?),
        "timeline" => {
            let span = Duration::from_secs(asked.parsed("seconds")?.unwrap_or(DEFAULT_SPAN_SECONDS));
            value(views::timeline(sources, viewer, namespace, span).await?)
        }
        _ => Err(Status::no_such_path()),
    }
}

impl Question {
    fn viewer(&self) -> Viewer<'_> {
        Viewer { pipeline: &self.api.pipeline, user: &self.user, present: &self.present }
    }

    fn list_query(&self) -> Result<ListQuery<'_>, Status> {
        let [namespace, search, after] = ["namespace", "search", "after"].map(|name| self.asked.text(name));
        Ok(ListQuery { kind: self.asked.required("kind")?, namespace, search, after })
    }

    /// The cluster at the moment that a parameter names.
    async fn state(&self, scope: &Scope, parameter: &str) -> Result<State, Status> {
        let time = self.asked.parsed(parameter)?;
        State::present(self.present.clone(), self.now).at(&self.api.runtime.bus, scope, time).await
    }

    /// A view may read a whole namespace, so it is kept off the threads that serve requests.
    async fn draw<T: Serialize>(
        self,
        scope: Scope,
        view: impl FnOnce(&Scene, &Scope, &Self) -> Result<T, Status> + Send + 'static,
    ) -> Result<Value, Status> {
        let state = self.state(&scope, "at").await?;
        let work = move || value(view(&self.viewer().looking_at(&state), &scope, &self)?);
        tokio::task::spawn_blocking(work).await.map_err(Status::internal)?
    }
}
