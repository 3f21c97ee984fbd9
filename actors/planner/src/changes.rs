//! What is different in the end. Changes to the status, and to other fields that the cluster writes, do not count.

use std::sync::Arc;

use futures::executor::block_on;
use k8s_openapi::api::core::v1::{Endpoints, Pod};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use troupe_history::asked;
use troupe_model::diff::{differences, hide_values};
use troupe_model::history::Difference;
use troupe_model::plan::{PlannedChange, Reference};
use troupe_model::rewind::WriteVerb;
use troupe_model::{Delta, Object};

use crate::outcome::{Outcome, ends};

/// The changes that the user may see, and how many others there are.
pub fn net(outcome: &Outcome, deltas: &[Delta]) -> (Vec<PlannedChange>, usize) {
    let mut changes = Vec::new();
    let mut hidden = 0;
    for delta in deltas {
        let (deleted, created) = ends(delta);
        let whole = [(WriteVerb::Delete, deleted), (WriteVerb::Create, created)];
        let whole = whole.into_iter().filter_map(|(verb, object)| Some((verb, object?, Vec::new())));
        let updated = update(outcome, delta).map(|(object, diff)| (WriteVerb::Update, object, diff));
        for (verb, object, diff) in whole.chain(updated) {
            match outcome.may_get(&delta.key) {
                true => changes.push(change(outcome, verb, object, diff)),
                false => hidden += 1,
            }
        }
    }
    changes.sort_by_cached_key(|it| (it.owner.clone().unwrap_or_else(|| it.object.clone()), it.owner.is_some()));
    (changes, hidden)
}

/// The object and its differences, if it stays and is asked to be otherwise, or has got a node.
pub fn update<'a>(outcome: &Outcome, delta: &'a Delta) -> Option<(&'a Arc<Object>, Vec<Difference>)> {
    let (before, after) = delta.before.as_ref().zip(delta.after.as_ref())?;
    if before.meta.uid != after.meta.uid || after.meta.is_deleting() {
        return None;
    }
    let fork = &outcome.fork;
    let served = fork.pipeline().registry.find(fork.cluster(), &delta.key.resource, None).ok()?;
    let essence = |object| Some(asked(&delta.key, &block_on(served.load(fork.env(), object)).ok()?));
    let mut diff = differences(&essence(before)?, &essence(after)?);
    if diff.is_empty() && node_of(before) == node_of(after) {
        return None;
    } else if served.declaration.is_sealed {
        hide_values(&mut diff);
    } else if (delta.key.is::<Endpoints>() || delta.key.is::<EndpointSlice>()) && !outcome.proposed.contains(&delta.key)
    {
        // The new pods' addresses are made up.
        diff.clear();
    }
    Some((after, diff))
}

fn node_of(object: &Object) -> Option<String> {
    object.key.is::<Pod>().then(|| object.field(&["spec", "nodeName"]).as_str().map(String::from))?
}

fn change(outcome: &Outcome, verb: WriteVerb, object: &Arc<Object>, diff: Vec<Difference>) -> PlannedChange {
    let owners = outcome.lineage(object).skip(1).take_while(|owner| outcome.may_get(&owner.key));
    PlannedChange {
        verb,
        object: Reference::to(object),
        node: node_of(object),
        disruption: outcome.disruption_of(object).filter(|_| verb == WriteVerb::Delete),
        owner: owners.last().map(|owner| Reference::to(owner)),
        is_proposed: outcome.proposed.contains(&object.key),
        diff,
    }
}
