//! One user's question about one object: which object is meant, what the user may see, and the reads that answer it.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, Secret};
use parking_lot::Mutex;
use serde_json::Value;
use smol_str::SmolStr;
use troupe_bus::Bus;
use troupe_model::history::{
    AccessRecord, ChangeVerb, Difference, Entry, EntryFilter, EntryPage, HIDDEN, ReadAccesses, ReadEntries, Subject,
    is_actor,
};
use troupe_model::rewind::FORGOTTEN;
use troupe_model::{Json, Key, Resource, Revision, Snapshot, Status, Timestamp, User, time};
use troupe_pipeline::auth::Access;
use troupe_pipeline::registry::Served;
use troupe_pipeline::{Env, Pipeline};

use crate::asked::asked;
use crate::kubelets::KubeletCaller;
use crate::scene::{Scene, Viewer};
use crate::state::{Scope, State};
use crate::survey::require_some_view;
use troupe_model::diff::hide_values;

/// With the store's size of a page, this bounds what one read holds in memory.
const MAX_PAGES: usize = 8;
/// A search gives up after so many reads of so many entries.
const MAX_SEARCH_READS: usize = 25;
const SEARCH_LENGTH: usize = 200;

/// An entry, decoded.
#[derive(Clone, Debug)]
pub struct Seen {
    pub revision: Revision,
    pub key: Key,
    pub verb: ChangeVerb,
    pub author: String,
    pub impersonator: Option<String>,
    /// Past values are for those who may update the object. Others see only which fields changed.
    pub shows_values: bool,
    pub at: Timestamp,
    pub cause: Option<Revision>,
    /// `null` for a creation, and if that version is no longer kept.
    pub before: Value,
    /// For a deletion, the last state.
    pub after: Value,
}

impl Seen {
    fn new(
        Entry { revision, key, verb, author, impersonator, at, cause, body, previous }: Entry,
        shows_values: bool,
    ) -> Self {
        let decode = |text: &str| serde_json::from_str(text).unwrap_or_default();
        let before = previous.as_deref().map_or(Value::Null, decode);
        let after = decode(&body);
        let impersonator = impersonator.map(Into::into);
        Self { revision, key, verb, author: author.into(), impersonator, shows_values, at, cause, before, after }
    }

    /// Its differences as the user may see them.
    pub fn as_shown(&self, mut differences: Vec<Difference>) -> Vec<Difference> {
        if !self.shows_values {
            hide_values(&mut differences);
        }
        differences
    }

    pub fn uid(&self) -> &str {
        self.after["metadata"]["uid"].text()
    }

    pub fn subject(&self) -> Subject {
        Subject::named_in(&self.after)
    }

    /// Whether the values of this version, or of the one before it, are gone.
    pub fn is_partial(&self) -> bool {
        let lacks_before = self.verb == ChangeVerb::Updated && self.before.is_null();
        lacks_before || self.before[FORGOTTEN].flag() || self.after[FORGOTTEN].flag()
    }

    /// Whether it changed nothing but fields that the cluster writes. The history cannot tell that of a Secret.
    pub fn is_report(&self) -> bool {
        let is_plain_update = self.verb == ChangeVerb::Updated && !self.begins_deletion() && !self.is_partial();
        is_plain_update && !self.key.is::<Secret>() && asked(&self.key, &self.before) == asked(&self.key, &self.after)
    }

    /// Whether a person, or somebody's program, asked for something with it.
    pub fn was_asked(&self) -> bool {
        let ends_deletion = self.verb == ChangeVerb::Deleted && !self.begins_deletion();
        !is_actor(&self.author) && !ends_deletion && !self.is_report()
    }

    /// Whether this is where someone asked for the object's deletion.
    pub fn begins_deletion(&self) -> bool {
        let marked = |object: &Value| !object["metadata"]["deletionTimestamp"].is_null();
        match self.verb {
            ChangeVerb::Created => false,
            ChangeVerb::Updated => marked(&self.after) && !marked(&self.before),
            ChangeVerb::Deleted => !marked(&self.after),
        }
    }
}

/// Where answers come from.
#[derive(Clone, Copy)]
pub struct Backends<'a> {
    pub bus: &'a Bus,
    pub pipeline: &'a Pipeline,
    pub env: &'a dyn Env,
    pub kubelets: &'a dyn KubeletCaller,
}

/// An object, as a user names it.
#[derive(Clone, Copy)]
pub struct ObjectName<'a> {
    /// See [`resolve`].
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl ObjectName<'_> {
    pub(crate) fn key_in(&self, served: &Served) -> Key {
        served.stored_as.key(if served.kind.namespaced { self.namespace } else { "" }, self.name)
    }
}

pub struct Inquiry<'a> {
    pub(crate) sources: Backends<'a>,
    pub(crate) user: &'a User,
    pub cluster: Snapshot,
    /// Where the object is, or was, stored.
    pub key: Key,
    /// The moment that is asked about. Nothing later is read.
    pub(crate) state: State,
    /// For each namespace met so far, the revision that created it, if the history still has that.
    beginnings: Mutex<HashMap<SmolStr, Option<Revision>>>,
}

/// The resource that a word such as `deploy`, `Deployment` or `deployments.apps` names.
pub fn resolve(pipeline: &Pipeline, cluster: &Snapshot, word: &str) -> Option<Arc<Served>> {
    let word = word.to_lowercase();
    let (name, group) = word.split_once('.').map_or((word.as_str(), None), |(name, group)| (name, Some(group)));
    pipeline.registry.all(cluster).into_iter().find(|served| {
        let kind = &served.kind;
        let in_group =
            |group| kind.resource.group == group || format!("{}.{}", kind.version, kind.resource.group) == group;
        let mut names = [&kind.resource.plural, &kind.singular, &kind.name].into_iter().chain(&kind.short_names);
        kind.is_stored() && group.is_none_or(in_group) && names.any(|known| known.eq_ignore_ascii_case(name))
    })
}

/// The namespace whose RoleBindings count for an object. They also cover the Namespace itself.
pub(crate) fn namespace_of(key: &Key) -> &SmolStr {
    if key.is::<Namespace>() { &key.name } else { &key.namespace }
}

pub fn unknown_kind(word: &str) -> Status {
    Status::new(404, "NotFound", format_args!("the server doesn't have a resource type {word:?}"))
}

impl<'a> Inquiry<'a> {
    pub async fn open(
        sources: Backends<'a>,
        cluster: Snapshot,
        user: &'a User,
        question: ObjectName<'_>,
    ) -> Result<Self, Status> {
        let ObjectName { kind: word, namespace, name } = question;
        let served = resolve(sources.pipeline, &cluster, word);
        // The past of a custom resource outlives its CRD, and is then found by its full name.
        let (plural, group) = word.split_once('.').unwrap_or((word, ""));
        let key = match &served {
            Some(served) => question.key_in(served),
            None => Resource::new(group, plural).key(namespace, name),
        };
        sources.pipeline.authorizer(&cluster).require(user, Access::to("get", &key, ""))?;
        let mut inquiry = Self::about(sources, cluster, user, key);
        if served.is_none() && group.is_empty() {
            return Err(unknown_kind(word));
        } else if served.is_none() && inquiry.own(None, None, 1).await?.0.is_empty() {
            // Nothing says any more whether it had a namespace. Each change is checked before it is shown.
            inquiry.key.namespace = "".into();
        }
        Ok(inquiry)
    }

    /// About what is in a namespace. Each change is checked before it is shown.
    pub fn within(sources: Backends<'a>, cluster: Snapshot, user: &'a User, namespace: &str) -> Result<Self, Status> {
        require_some_view(sources.pipeline.authorizer(&cluster), user, namespace)?;
        Ok(Self::about(sources, cluster, user, Key::of::<Namespace>("", namespace)))
    }

    /// It asks for no right. Each change is checked before it is shown.
    pub(crate) fn about(sources: Backends<'a>, cluster: Snapshot, user: &'a User, key: Key) -> Self {
        let state = State::present(cluster.clone(), sources.env.now());
        Self { sources, user, cluster, key, state, beginnings: Mutex::default() }
    }

    /// The same question, as it would have been answered at `time`.
    pub async fn at(self, time: Option<Timestamp>) -> Result<Self, Status> {
        let state = self.state.at(self.sources.bus, &Scope::around(&self.key), time).await?;
        Ok(Self { state, ..self })
    }

    pub(crate) fn scene(&self) -> Scene<'_> {
        Viewer { pipeline: self.sources.pipeline, user: self.user, present: &self.cluster }.looking_at(&self.state)
    }

    /// Where the owner that a reference in `namespace` names would be stored.
    pub(crate) fn owner_key(&self, namespace: &str, api_version: &str, kind: &str, name: &str) -> Option<Key> {
        self.sources.pipeline.registry.owner_key(&self.cluster, namespace, api_version, kind, name)
    }

    /// How far back the user's right reaches. The object's history must have been read.
    pub(crate) fn reach(&self, verb: &str) -> Revision {
        let beginning = self.beginnings.lock().get(namespace_of(&self.key)).copied().flatten();
        beginning.filter(|_| !self.may(verb, &self.key.resource.key("", ""))).unwrap_or_default()
    }

    pub fn may(&self, verb: &str, key: &Key) -> bool {
        self.sources.pipeline.authorizer(&self.cluster).allows(self.user, Access::to(verb, key, ""))
    }

    pub(crate) fn may_see(&self, seen: &Seen) -> bool {
        self.may_then("get", &seen.key, seen.revision, seen.at)
    }

    /// Rights in a namespace do not reach back to an earlier namespace of the same name.
    pub(crate) fn may_then(&self, verb: &str, key: &Key, revision: Revision, at: Timestamp) -> bool {
        let name = namespace_of(key);
        let is_earlier = self.cluster.find::<Namespace>("", name).is_some_and(|namespace| {
            match self.beginnings.lock().get(name).copied().flatten() {
                Some(created) => revision < created,
                // A creationTimestamp has whole seconds.
                None => at < time::after(namespace.meta.created, 1),
            }
        });
        if is_earlier { self.may(verb, &key.resource.key("", "")) } else { self.may(verb, key) }
    }

    pub(crate) async fn learn_beginning(&self, namespace: &SmolStr) -> Result<(), Status> {
        if namespace.is_empty() || self.beginnings.lock().contains_key(namespace) {
            return Ok(());
        }
        let wanted = EntryFilter::CreationOf(Key::of::<Namespace>("", namespace));
        let page = self.sources.bus.ask(ReadEntries { wanted, before: None, limit: 1 }).await?;
        self.beginnings.lock().insert(namespace.clone(), page.entries.first().map(|entry| entry.revision));
        Ok(())
    }

    /// Up to `limit` entries, newest first, whether or not the user may see them, and since when all are kept.
    pub(crate) async fn read(
        &self,
        wanted: EntryFilter,
        mut before: Option<Revision>,
        limit: usize,
    ) -> Result<(Vec<Seen>, Option<Timestamp>), Status> {
        let mut found = Vec::new();
        let mut since = None;
        before = before.into_iter().chain(self.state.past_revision().map(Revision::next)).min();
        for _ in 0..MAX_PAGES {
            let asked = ReadEntries { wanted: wanted.clone(), before, limit: (limit - found.len()) as u32 };
            let EntryPage { entries, more, kept_since } = self.sources.bus.ask(asked).await?;
            before = entries.last().map(|entry| entry.revision);
            since = kept_since;
            for entry in entries {
                self.learn_beginning(namespace_of(&entry.key)).await?;
                let shows_values =
                    ["update", "patch"].iter().any(|verb| self.may_then(verb, &entry.key, entry.revision, entry.at));
                found.push(Seen::new(entry, shows_values));
            }
            if !more || found.len() >= limit {
                break;
            }
        }
        Ok((found, since))
    }

    /// Up to `limit` entries that the user may see and that `count`, newest first.
    pub(crate) async fn search(
        &self,
        wanted: EntryFilter,
        mut before: Option<Revision>,
        limit: usize,
        count: impl Fn(&Seen) -> bool,
    ) -> Result<(Vec<Seen>, Option<Timestamp>), Status> {
        let mut found = Vec::new();
        let mut since = None;
        for _ in 0..MAX_SEARCH_READS {
            let page;
            (page, since) = self.read(wanted.clone(), before, SEARCH_LENGTH).await?;
            before = page.last().map(|seen| seen.revision);
            found.extend(page.into_iter().filter(|seen| count(seen) && self.may_see(seen)).take(limit));
            if before.is_none() || !found.is_empty() {
                break;
            }
        }
        Ok((found, since))
    }

    /// The changes of the object itself that the user may see, newest first.
    pub(crate) async fn own(
        &self,
        until: Option<Timestamp>,
        before: Option<Revision>,
        limit: usize,
    ) -> Result<(Vec<Seen>, Option<Timestamp>), Status> {
        let (mut own, since) = self.read(EntryFilter::Of(self.key.clone(), until), before, limit).await?;
        own.retain(|seen| self.may_see(seen));
        Ok((own, since))
    }

    /// The latest accesses to the object that the user may know of. A command can hold as much as a past value can.
    pub(crate) async fn accesses(&self, limit: usize) -> Result<Vec<AccessRecord>, Status> {
        let mut accesses = self.sources.bus.ask(ReadAccesses { key: self.key.clone(), limit: limit as u32 }).await?;
        self.learn_beginning(namespace_of(&self.key)).await?;
        let may = |verb, access: &AccessRecord| self.may_then(verb, &self.key, access.revision, access.time);
        accesses.retain(|access| may("get", access));
        for access in accesses.iter_mut().filter(|it| !it.detail.is_empty() && !may("update", it) && !may("patch", it))
        {
            access.detail = HIDDEN.into();
        }
        Ok(accesses)
    }

    pub fn never_heard_of(&self, kept_since: Option<Timestamp>) -> Status {
        let mut status = Status::not_found(&self.key);
        if let Some(since) = kept_since {
            status.message += &format!(", nor in the history, which goes back to {}", time::seconds(since));
        }
        status
    }
}
