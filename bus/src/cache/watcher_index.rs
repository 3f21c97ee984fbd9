//! Who is subscribed to one resource, indexed so that an event costs nothing for those whom it cannot concern.

use std::collections::{BTreeSet, HashMap};

use smol_str::SmolStr;
use troupe_model::{Delta, Object};

/// Something that is true of an object, and quick to look up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Anything,
    Namespace(SmolStr),
    Name(SmolStr),
    /// With no value, any value.
    Label(SmolStr, Option<SmolStr>),
    /// The member at this path is this string.
    Field(Vec<String>, SmolStr),
}

pub(super) struct WatcherIndex<S> {
    members: HashMap<u64, (S, Vec<Topic>)>,
    by_topic: HashMap<Topic, BTreeSet<u64>>,
    /// Every path that a topic has named. A resource has only a few that can be selected by.
    paths: BTreeSet<Vec<String>>,
}

impl<S> Default for WatcherIndex<S> {
    fn default() -> Self {
        Self { members: HashMap::new(), by_topic: HashMap::new(), paths: BTreeSet::new() }
    }
}

impl<S> WatcherIndex<S> {
    /// Each of `clues` lists topics of which every wanted object has one. The least crowded clue is used.
    pub fn add(&mut self, id: u64, member: S, clues: Vec<Vec<Topic>>) {
        let crowd = |topics: &Vec<Topic>| -> usize {
            topics.iter().filter_map(|topic| self.by_topic.get(topic)).map(BTreeSet::len).sum()
        };
        let topics = clues.into_iter().min_by_key(crowd).unwrap_or_else(|| vec![Topic::Anything]);
        for topic in &topics {
            if let Topic::Field(path, _) = topic {
                self.paths.insert(path.clone());
            }
            self.by_topic.entry(topic.clone()).or_default().insert(id);
        }
        self.members.insert(id, (member, topics));
    }

    pub fn remove(&mut self, id: u64) {
        for topic in self.members.remove(&id).into_iter().flat_map(|(_, topics)| topics) {
            if self.by_topic.get_mut(&topic).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                self.by_topic.remove(&topic);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Calls `tell` once for each member whom `delta` may concern, and removes those for whom it gives false.
    pub fn tell(&mut self, delta: &Delta, tell: impl Fn(&S) -> bool) {
        let mut ids: Vec<u64> = if delta.sides().any(|object| object.check().is_err()) {
            self.members.keys().copied().collect()
        } else {
            let topics = delta.sides().flat_map(|object| self.topics_of(object));
            topics.filter_map(|topic| self.by_topic.get(&topic)).flatten().copied().collect()
        };
        ids.sort_unstable();
        ids.dedup();
        for id in ids {
            if self.members.get(&id).is_some_and(|(member, _)| !tell(member)) {
                self.remove(id);
            }
        }
    }

    fn topics_of(&self, object: &Object) -> impl Iterator<Item = Topic> {
        let key =
            [Topic::Anything, Topic::Namespace(object.key.namespace.clone()), Topic::Name(object.key.name.clone())];
        let labels = object
            .meta
            .labels
            .iter()
            .flat_map(|(name, value)| [None, Some(value.into())].map(|value| Topic::Label(name.into(), value)));
        let fields = self.paths.iter().filter_map(|path| {
            let found = object.field(&Vec::from_iter(path.iter().map(String::as_str)));
            Some(Topic::Field(path.clone(), found.as_str()?.into()))
        });
        key.into_iter().chain(labels).chain(fields)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use serde_json::json;
    use troupe_model::{Resource, Revision, Snapshot};

    use super::*;

    #[test]
    fn an_event_reaches_once_those_whose_topics_either_side_has() {
        let label = |value: &str| Topic::Label("app".into(), Some(value.into()));
        let on_node = |node: &str| Topic::Field(vec!["spec".into(), "nodeName".into()], node.into());
        let mut watcher_index = WatcherIndex::default();
        let members = [
            ("all", vec![]),
            ("old or new", vec![vec![label("old"), label("new")]]),
            ("other label", vec![vec![label("other")]]),
            ("labelled", vec![vec![Topic::Label("app".into(), None)]]),
            ("its node", vec![vec![on_node("n1")]]),
            ("old, elsewhere", vec![vec![label("old")], vec![on_node("n2")]]),
            ("other name", vec![vec![Topic::Name("b".into())]]),
        ];
        (0..).zip(members).for_each(|(id, (name, clues))| watcher_index.add(id, name, clues));

        let mut cluster = Snapshot::default();
        let [_, relabelled] = ["old", "new"].map(|app| {
            let pod = json!({"metadata": {"uid": "u", "labels": {"app": app}}, "spec": {"nodeName": "n1"}});
            cluster.apply(Resource::new("", "pods").key("n", "a"), Revision(1), Some(Object::encode(&pod)))
        });
        let mut told = || {
            let told = RefCell::new(Vec::new());
            watcher_index.tell(&relabelled, |name| {
                told.borrow_mut().push(*name);
                *name != "labelled"
            });
            told.into_inner()
        };
        assert_eq!(told(), ["all", "old or new", "labelled", "its node"]);
        assert_eq!(told(), ["all", "old or new", "its node"]);
        (0..7).for_each(|id| watcher_index.remove(id));
        assert!(watcher_index.is_empty() && watcher_index.by_topic.is_empty());
    }
}
