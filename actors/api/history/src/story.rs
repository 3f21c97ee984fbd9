//! Chooses, from the changes around an object, the steps that tell its story. It does no I/O.

use std::collections::{BTreeMap, HashMap, HashSet};

use k8s_openapi::api::core::v1::Endpoints;
use troupe_model::history::CausalStep;
use troupe_model::{Key, Revision};

use crate::inquiry::Seen;
use crate::summary::summarize;

/// Of an object with a long life, so many steps are told from its beginning, and so many from its end.
const FIRST_STEPS: usize = 5;
const LAST_STEPS: usize = 10;

#[derive(Default)]
pub struct Story {
    pub changes: BTreeMap<Revision, Seen>,
    /// Causes that stand in for the recorded ones, where a chain has been shortened.
    pub bridges: HashMap<Revision, Revision>,
    pub abridged: bool,
}

impl Story {
    pub fn add(&mut self, changes: impl IntoIterator<Item = Seen>) {
        self.changes.extend(changes.into_iter().map(|seen| (seen.revision, seen)));
    }

    /// What led to a change, nearest first, as far as it is known here.
    pub fn causes<'a>(&'a self, seen: &'a Seen) -> impl Iterator<Item = &'a Seen> {
        let cause = |seen: &&Seen| {
            let cause = self.bridges.get(&seen.revision).copied().or(seen.cause)?;
            self.changes.get(&cause).filter(|_| cause < seen.revision)
        };
        std::iter::successors(Some(seen), cause).skip(1)
    }

    /// The steps, and how many more there would be if the user could see every object.
    pub fn tell(&mut self, subject: &Key, may_see: impl Fn(&Seen) -> bool) -> (Vec<CausalStep>, usize) {
        let mut by_object = HashMap::<_, Vec<_>>::new();
        let mut hidden = 0;
        for seen in self.changes.values() {
            let summary = summarize(seen);
            let is_own = seen.key == *subject;
            // Endpoints repeat what the slices say. Whatever begins a chain is told, however dull.
            let is_dull = summary.text.is_empty() || (!is_own && (summary.is_report || seen.key.is::<Endpoints>()));
            if is_dull && (self.causes(seen).next().is_some() || (is_own && seen.cause.is_some())) {
                continue;
            } else if may_see(seen) {
                by_object.entry(seen.uid()).or_default().push((seen, summary.text));
            } else {
                hidden += 1;
            }
        }
        let mut told = Vec::new();
        for mut life in by_object.into_values() {
            if life.len() > FIRST_STEPS + LAST_STEPS {
                life.drain(FIRST_STEPS..life.len() - LAST_STEPS);
                self.abridged = true;
            }
            told.append(&mut life);
        }
        told.sort_by_key(|(seen, _)| seen.revision);
        let kept: HashSet<Revision> = told.iter().map(|(seen, _)| seen.revision).collect();
        let steps = told.into_iter().map(|(seen, summary)| {
            let cause = self.causes(seen).find(|cause| kept.contains(&cause.revision));
            CausalStep {
                revision: seen.revision,
                time: seen.at,
                author: seen.author.clone(),
                impersonator: seen.impersonator.clone(),
                verb: seen.verb,
                object: seen.subject(),
                summary: if summary.is_empty() { seen.verb.name().into() } else { summary },
                cause: cause.map(|cause| cause.revision),
                milliseconds_after_cause: cause
                    .map(|cause| seen.at.duration_since(cause.at).as_micros() as f64 / 1000.0),
            }
        });
        (steps.collect(), hidden)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use troupe_model::history::ChangeVerb;
    use troupe_model::{Resource, Timestamp};

    use super::*;

    /// A change to `part` of the object `name`, made as many milliseconds into the story as its revision says.
    fn change(revision: i64, name: &str, part: &str, cause: Option<i64>) -> Seen {
        let version = |number: i64| json!({"metadata": {"uid": name}, part: {"count": number}});
        Seen {
            revision: Revision(revision),
            key: Resource::new("", "things").key("", name),
            verb: ChangeVerb::Updated,
            author: String::new(),
            impersonator: None,
            shows_values: true,
            at: Timestamp::from_millisecond(revision).unwrap(),
            cause: cause.map(Revision),
            before: version(0),
            after: version(revision),
        }
    }

    /// A step's revision, its cause, and the milliseconds between them.
    type Link = (i64, Option<i64>, Option<f64>);

    fn links(story: &mut Story, hidden: &str) -> (Vec<Link>, usize) {
        let (steps, hidden) = story.tell(&Resource::new("", "things").key("", "own"), |seen| seen.key.name != hidden);
        let link = |step: CausalStep| (step.revision.0, step.cause.map(|it| it.0), step.milliseconds_after_cause);
        (steps.into_iter().map(link).collect(), hidden)
    }

    #[test]
    fn the_chain_closes_over_reports_and_over_what_may_not_be_seen() {
        let mut story = Story::default();
        story.add([
            change(1, "top", "spec", None),
            change(2, "top", "status", Some(1)),
            change(4, "middle", "spec", Some(2)),
            change(9, "own", "status", Some(4)),
        ]);
        let whole = vec![(1, None, None), (4, Some(1), Some(3.0)), (9, Some(4), Some(5.0))];
        assert_eq!(links(&mut story, ""), (whole, 0));
        assert_eq!(links(&mut story, "middle"), (vec![(1, None, None), (9, Some(1), Some(8.0))], 1));
        assert!(!story.abridged);
    }

    #[test]
    fn a_long_life_keeps_its_beginning_and_its_end() {
        let mut story = Story::default();
        story.add((1..=40).map(|revision| change(revision, "own", "spec", Some(revision - 1))));
        let (steps, _) = links(&mut story, "");
        assert_eq!((steps.len(), steps[5], story.abridged), (15, (31, Some(5), Some(26.0)), true));
    }
}
