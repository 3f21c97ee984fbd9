//! Watches: what the log has between the client's revision and the cache's, and from then on what the cache hears.
//!
//! A watch that cannot go on without a hole ends. The client then resumes it, or is told 410.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, interval_at, sleep_until};
use troupe_bus::Subscription;
use troupe_model::store::Change;
use troupe_model::{Delta, Json, Object, Revision, Snapshot, Status};

use super::LogPages;
use super::filter::ListFilter;
use super::list::in_order;
use super::view::View;
use crate::api::Api;
use troupe_pipeline::registry::Served;

const EVENTS_AT_ONCE: usize = 128;
const BOOKMARK_EVERY: Duration = Duration::from_secs(5);
/// A client that takes nothing for this long is cut off, so that it holds no backlog.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub enum Beginning {
    /// With every object as added. If `marked`, a bookmark says where those end.
    State { marked: bool },
    /// With the changes after a revision.
    After(Revision),
}

pub struct WatchRequest {
    pub api: Arc<Api>,
    pub served: Arc<Served>,
    pub filter: ListFilter,
    pub view: View,
    pub bookmarks: bool,
    pub lasts: Duration,
}

enum WatchEnd {
    Over,
    Failed(Status),
}

impl<E: Into<Status>> From<E> for WatchEnd {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

struct Running {
    watch: WatchRequest,
    client: mpsc::Sender<Bytes>,
    /// The client has been sent everything up to here.
    reached: Revision,
    sent_any: bool,
}

impl WatchRequest {
    /// Subscribes now, and gives the bytes of the response as they come.
    pub async fn start(self, beginning: Beginning) -> mpsc::Receiver<Bytes> {
        let filter = self.filter.clone();
        let clues = self.filter.clues();
        let wanted = move |delta: &Delta| delta.sides().any(|object| filter.may_match(object));
        let (cluster, subscription) =
            self.api.runtime.cache.subscribe(self.served.stored_as.clone(), clues, wanted).await;
        let (client, response) = mpsc::channel(1);
        let mut running =
            Running { watch: self, client: client.clone(), reached: Revision::default(), sent_any: false };
        let api = running.watch.api.clone();
        tokio::spawn(async move {
            let ending = tokio::select! {
                Err(ending) = running.run(beginning, cluster, subscription) => ending,
                () = client.closed() => WatchEnd::Over,
                () = api.runtime.supervisor.stopping() => WatchEnd::Over,
            };
            if let WatchEnd::Failed(status) = ending {
                let _ = running.send_value("ERROR", status.to_value()).await;
            }
        });
        response
    }
}

impl Running {
    async fn run(
        &mut self,
        beginning: Beginning,
        cluster: Snapshot,
        mut subscription: Subscription,
    ) -> Result<std::convert::Infallible, WatchEnd> {
        let deadline = Instant::now() + self.watch.lasts;
        self.begin(beginning, cluster).await?;
        let mut bookmarks = interval_at(Instant::now() + BOOKMARK_EVERY, BOOKMARK_EVERY);
        let mut ended = std::pin::pin!(sleep_until(deadline));
        loop {
            tokio::select! {
                deltas = subscription.next(EVENTS_AT_ONCE) => {
                    if deltas.is_empty() {
                        return Err(WatchEnd::Over);
                    }
                    self.send_events(deltas).await?;
                }
                _ = bookmarks.tick() => {
                    self.send_progress(&subscription).await?;
                    self.check_crd().await?;
                }
                () = &mut ended => {
                    self.send_progress(&subscription).await?;
                    return Err(WatchEnd::Over);
                }
            }
        }
    }

    async fn begin(&mut self, beginning: Beginning, cluster: Snapshot) -> Result<(), WatchEnd> {
        let api = self.watch.api.clone();
        let resource = self.watch.served.stored_as.clone();
        match beginning {
            Beginning::State { marked } => {
                let namespace = self.watch.filter.namespace.as_deref();
                let all = in_order(&cluster, &resource.key(namespace.unwrap_or_default(), ""), namespace.is_some());
                let candidates: Vec<_> = all.filter(|object| self.watch.filter.may_match(object)).cloned().collect();
                for candidates in candidates.chunks(EVENTS_AT_ONCE) {
                    let selected = self.select(&Vec::from_iter(candidates)).await?;
                    let objects: Vec<_> = selected.into_iter().flatten().collect();
                    self.send_objects(vec!["ADDED"; objects.len()], objects).await?;
                }
                self.reached = cluster.revision();
                if marked {
                    self.send_bookmark(true).await?;
                }
            }
            Beginning::After(revision) => {
                self.reached = revision;
                let mut past = LogPages::since(&api, &resource, revision, &cluster);
                while let Some(changes) = past.next_page().await? {
                    self.send_events(changes.into_iter().map(event_of).collect()).await?;
                }
            }
        }
        Ok(())
    }

    async fn select(&self, objects: &[&Arc<Object>]) -> Result<Vec<Option<Arc<Object>>>, Status> {
        let WatchRequest { api, served, filter, .. } = &self.watch;
        filter.select(api, served, objects).await
    }

    async fn send_events(&mut self, mut deltas: Vec<Arc<Delta>>) -> Result<(), WatchEnd> {
        // The client may know a later revision than this process had reached when the watch began.
        deltas.retain(|delta| delta.revision > self.reached);
        let sides: Vec<_> = deltas.iter().flat_map(|delta| [&delta.before, &delta.after]).flatten().collect();
        let mut selected = self.select(&sides).await?.into_iter();
        let mut types = Vec::new();
        let mut objects = Vec::new();
        for delta in &deltas {
            let matching = [&delta.before, &delta.after].map(|side| side.as_ref().and_then(|_| selected.next()?));
            if let Some((seen_as, object)) = seen_as(delta, matching) {
                // Only by what it is sent: past anything else, it is a bookmark that must move it.
                self.reached = delta.revision;
                types.push(seen_as);
                objects.push(object);
            }
        }
        self.send_objects(types, objects).await
    }

    async fn send_objects(&mut self, types: Vec<&str>, objects: Vec<Arc<Object>>) -> Result<(), WatchEnd> {
        let WatchRequest { api, served, view, .. } = &self.watch;
        let mut bytes = Vec::new();
        for (seen_as, item) in types.into_iter().zip(view.items(api, served, objects).await?) {
            let first = !std::mem::replace(&mut self.sent_any, true);
            view.write_event(seen_as, &mut bytes, |out| view.write_single(served, &item, first, out))?;
        }
        self.send(bytes).await
    }

    /// Lets a watch on something quiet resume later without a 410.
    async fn send_progress(&mut self, subscription: &Subscription) -> Result<(), WatchEnd> {
        match subscription.caught_up_to() {
            Some(revision) if self.watch.bookmarks && revision > self.reached => {
                self.reached = revision;
                self.send_bookmark(false).await
            }
            _ => Ok(()),
        }
    }

    async fn send_bookmark(&mut self, ends_state: bool) -> Result<(), WatchEnd> {
        let mut metadata = json!({"resourceVersion": self.reached.to_string()});
        metadata.set("annotations", ends_state.then(|| json!({"k8s.io/initial-events-end": "true"})));
        self.send_value("BOOKMARK", self.watch.view.blank(&self.watch.served, metadata)).await
    }

    /// A custom resource is served by the CRD that the watch began with, so it ends when that changes.
    async fn check_crd(&self) -> Result<(), WatchEnd> {
        let Some(custom) = &self.watch.served.custom else { return Ok(()) };
        let current = self.watch.api.runtime.cache.snapshot().await.get(&custom.crd.key).map(|found| found.revision);
        if current == custom.crd.revision { Ok(()) } else { Err(WatchEnd::Over) }
    }

    async fn send_value(&self, seen_as: &str, object: serde_json::Value) -> Result<(), WatchEnd> {
        let mut bytes = Vec::new();
        self.watch
            .view
            .write_event(seen_as, &mut bytes, |out| serde_json::to_writer(out, &object).map_err(Status::internal))?;
        self.send(bytes).await
    }

    async fn send(&self, bytes: Vec<u8>) -> Result<(), WatchEnd> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.client.send_timeout(bytes.into(), STALL_TIMEOUT).await.map_err(|_| WatchEnd::Over)
    }
}

fn event_of(Change { revision, key, body, previous, .. }: Change) -> Arc<Delta> {
    let object = |(revision, body)| Arc::new(Object::new(key.clone(), revision, body));
    let before = previous.map(object);
    let after = body.map(|body| object((revision, body)));
    Arc::new(Delta { key, revision, before, after })
}

/// An object that comes to match is added, and one that stops matching is deleted, as it last was.
fn seen_as(delta: &Delta, matching: [Option<Arc<Object>>; 2]) -> Option<(&'static str, Arc<Object>)> {
    match matching {
        [None, Some(after)] => Some(("ADDED", after)),
        [Some(_), Some(after)] => Some(("MODIFIED", after)),
        [Some(before), None] => {
            Some(("DELETED", Arc::new(Object::new(delta.key.clone(), delta.revision, before.body().clone()))))
        }
        [None, None] => None,
    }
}
