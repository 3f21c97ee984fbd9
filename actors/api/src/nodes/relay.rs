//! Feeds joined nodes' caches. A node asks for the next page, so a slow or absent one piles nothing up.
//!
//! Each page has a ticket, which the node shows to get the next. A page that was lost is made again from the last
//! ticket, and a ticket that is not known here starts the node anew.
//!
//! What concerns one node is told at once. What concerns all goes out in waves, each with all that has gathered since the
//! last, so that a busy Service costs a bounded share of the server however many nodes there are.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Once};
use std::time::Duration;

use k8s_openapi::api::networking::v1::NetworkPolicy;
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use troupe_kinds::nodes::{Root, Visible};
use troupe_model::node::{NodeId, ReadView, ViewPage};
use troupe_model::{Resource, Revision, Status, Typed};
use troupe_pipeline::auth::Reachable;

use super::require_member;
use super::view::{self, NodeView, ViewChange};
use crate::api::Api;

/// With nothing to say, a page is sent all the same after this long.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// A session holds an old snapshot, so it does not long outlive its node.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);
/// A page ends with the object that passes this, well within NATS's largest message.
const PAGE_BYTES: usize = 1 << 20;
/// The pause after a wave, for each node that it went to. It is several times what a page costs.
const PAUSE_FOR_EACH: Duration = Duration::from_millis(1);

pub struct ViewRelay {
    api: Arc<Api>,
    server: SmolStr,
    sessions: Mutex<HashMap<SmolStr, NodeSession>>,
    /// The revision that the latest wave brings every node up to.
    wave: Mutex<Revision>,
    /// The cluster is followed only once a node has asked.
    following: Once,
}

struct NodeSession {
    taken: Position,
    offered: Option<Position>,
    asked_at: Instant,
    /// Wakes the request that is waiting. The value counts requests, so that one which was given up can tell.
    wake: watch::Sender<u64>,
}

/// How far a node has come: it has `view`, but for `changes` from `sent` on. With no ticket, it has nothing.
#[derive(Clone, Default)]
struct Position {
    ticket: Option<u64>,
    view: Arc<NodeView>,
    changes: Arc<[ViewChange]>,
    sent: usize,
}

impl ViewRelay {
    pub fn new(api: Arc<Api>, server: SmolStr) -> Self {
        Self { api, server, sessions: Mutex::default(), wave: Mutex::default(), following: Once::new() }
    }

    pub async fn read(self: &Arc<Self>, node: &NodeId, asked: ReadView) -> Result<ViewPage, Status> {
        let cache = &self.api.runtime.cache;
        let deadline = Instant::now() + HEARTBEAT;
        self.api.decide(|cluster| require_member(cluster, node)).await?;
        self.following.call_once(|| self.api.runtime.supervisor.spawn("gateway/waker", self.clone(), Self::follow));
        let (from, mut wake) = self.resume(node, asked.ticket);
        let request = *wake.borrow_and_update();
        if from.sent < from.changes.len() {
            return Ok(self.offer(node, false, from));
        } else if from.ticket.is_none() {
            // A node that has just started must not be shown a pod that has since moved elsewhere.
            cache.catch_up().await?;
        }
        let mut is_due = from.ticket.is_none() || asked.until > from.view.revision();
        loop {
            // It is read first, so that the snapshot is no older.
            let has_missed_wave = from.view.revision() < *self.wave.lock();
            let cluster = cache.wait_for(asked.until).await?;
            require_member(&cluster, node)?;
            let view = NodeView::of(&node.name, &cluster, &self.api.pipeline.node_graph);
            let changes = view.changes_since(&from.view);
            if is_due || changes.iter().any(|(key, ..)| has_missed_wave || !view::is_shared(&key.resource)) {
                let to = Position { ticket: None, view: view.into(), changes: changes.into(), sent: 0 };
                return Ok(self.offer(node, from.ticket.is_none(), to));
            }
            is_due = !matches!(timeout_at(deadline, wake.changed()).await, Ok(Ok(())));
            if *wake.borrow() != request {
                let ticket = from.ticket.unwrap_or_default();
                return Ok(ViewPage { server: self.server.clone(), ticket, ..ViewPage::default() });
            }
        }
    }

    /// Where the node stands by its `ticket`.
    fn resume(&self, node: &NodeId, ticket: Option<u64>) -> (Position, watch::Receiver<u64>) {
        let mut sessions = self.sessions.lock();
        let asked_at = Instant::now();
        let fresh = || NodeSession { taken: Position::default(), offered: None, asked_at, wake: watch::Sender::new(0) };
        let session = sessions.entry(node.name.clone()).or_insert_with(fresh);
        let known = session.offered.iter().chain([&session.taken]).find(|position| position.ticket == ticket);
        session.taken = known.cloned().unwrap_or_default();
        session.asked_at = asked_at;
        session.wake.send_modify(|requests| *requests += 1);
        (session.taken.clone(), session.wake.subscribe())
    }

    /// The next page of `position`'s changes.
    fn offer(&self, node: &NodeId, anew: bool, mut position: Position) -> ViewPage {
        let ticket = rand::random();
        let mut bytes = 0;
        let fits = |(key, _, body): &&ViewChange| {
            let before = bytes;
            bytes += key.name.len() + body.as_ref().map_or(0, |body| body.len());
            before < PAGE_BYTES
        };
        let changes: Vec<_> = position.changes[position.sent..].iter().take_while(fits).cloned().collect();
        position.ticket = Some(ticket);
        position.sent += changes.len();
        let whole_at = (position.sent == position.changes.len()).then(|| position.view.revision());
        if let Some(session) = self.sessions.lock().get_mut(&node.name) {
            session.offered = Some(position);
        }
        ViewPage { server: self.server.clone(), ticket, anew, changes, whole_at }
    }

    /// Wakes the nodes that a change may concern. What they are then told is decided from state.
    async fn follow(self: Arc<Self>) -> Result<Infallible, Infallible> {
        let is_told = |resource: &Resource| view::visibility(resource) != Visible::None || view::is_outlined(resource);
        let mut follower = self.api.runtime.cache.follow(is_told);
        let mut seen = Reachable::default();
        let mut next_sweep = Instant::now() + FORGOTTEN_AFTER;
        let mut next_wave = Instant::now();
        let mut gathered = None;
        loop {
            let due = if gathered.is_some() { next_wave } else { next_sweep };
            if let Ok(changes) = timeout_at(due, follower.next()).await {
                let latest = self.api.pipeline.node_graph.as_of(&changes.cluster);
                let mut concerned = latest.changed_since(&seen);
                if changes.deltas.iter().any(view::concerns_all) {
                    gathered = Some(changes.cluster.revision());
                }
                if changes.cluster.count(&NetworkPolicy::RESOURCE) > 0
                    && changes.deltas.iter().any(view::changes_outline)
                {
                    let sessions = self.sessions.lock();
                    let enforcing = sessions.iter().filter(|(_, session)| session.taken.view.has_outlines());
                    concerned.extend(enforcing.map(|(name, _)| Root::Node(name.clone())));
                }
                self.wake(&concerned);
                seen = latest;
            }
            if let Some(revision) = gathered.take_if(|_| next_wave <= Instant::now()) {
                *self.wave.lock() = revision;
                self.wake(&[Root::EveryNode]);
                next_wave = Instant::now() + PAUSE_FOR_EACH * self.sessions.lock().len() as u32;
            }
            if next_sweep <= Instant::now() {
                self.sessions.lock().retain(|_, session| session.asked_at.elapsed() < FORGOTTEN_AFTER);
                next_sweep = Instant::now() + FORGOTTEN_AFTER;
            }
        }
    }

    fn wake(&self, concerned: &[Root]) {
        let sessions = self.sessions.lock();
        let wake = |session: &NodeSession| session.wake.send_modify(|_| ());
        for root in concerned {
            match root {
                Root::EveryNode => sessions.values().for_each(wake),
                Root::Node(name) => sessions.get(name).into_iter().for_each(wake),
            }
        }
    }
}
