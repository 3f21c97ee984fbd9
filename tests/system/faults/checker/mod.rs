//! Decides whether a history keeps Troupe's promises. It is a pure function, and knows nothing of the faults.

mod linearizability;
mod tests;

use std::collections::BTreeMap;

use troupe_model::Json;

use super::history::{Change, FENCED, History, QUOTA, REGISTER, Watched};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    GaplessLog,
    Linearizable,
    WholeWatches,
    Fencing,
    Quota,
    UniqueAddresses,
    NoRestarts,
    ClearOutages,
}

/// The promises that were broken, each with the first sign of it.
pub fn check(history: &History, log: &[Change]) -> BTreeMap<Promise, String> {
    let maps = |prefix: &str| -> Vec<&Change> {
        let is_ours = |change: &&Change| change.resource == "configmaps" && change.namespace == history.namespace;
        log.iter().filter(is_ours).filter(|change| change.name.starts_with(prefix)).collect()
    };
    let registers = maps(REGISTER);
    let gap = log.windows(2).find(|pair| pair[1].revision != pair[0].revision + 1);
    let findings = [
        (Promise::GaplessLog, gap.map(|pair| format!("{} follows {}", pair[1].revision, pair[0].revision))),
        (Promise::Linearizable, linearizability::check(&history.operations, &registers).err()),
        (Promise::WholeWatches, history.watches.iter().find_map(|watched| flaw_in(watched, &registers))),
        (Promise::Fencing, maps(FENCED).into_iter().find_map(|change| deposed(change, &history.grants))),
        (Promise::Quota, over_quota(&history.namespace, log)),
        (Promise::UniqueAddresses, shared_address(log)),
        (Promise::NoRestarts, log.iter().find_map(restarted)),
        (Promise::ClearOutages, history.odd_answers.first().cloned()),
    ];
    findings.into_iter().filter_map(|(promise, sign)| Some((promise, sign?))).collect()
}

/// A watch must be exactly the log, up to where it came.
fn flaw_in(watched: &Watched, registers: &[&Change]) -> Option<String> {
    let mut values = BTreeMap::new();
    let mut seen = watched.events.iter();
    for Change { revision, name, body, .. } in registers.iter().take_while(|change| change.revision <= watched.reached)
    {
        let (kind, value) = match (values.remove(name), body["data"]["value"].as_str()) {
            (last, None) => ("DELETED", last.unwrap_or_default()),
            (last, Some(value)) => {
                values.insert(name, value);
                (if last.is_some() { "MODIFIED" } else { "ADDED" }, value)
            }
        };
        let due = (*revision, kind.to_owned(), name.clone(), value.to_owned());
        let came = seen.next();
        if came != Some(&due) {
            return Some(format!("{due:?} was due, and {came:?} came"));
        }
    }
    seen.next().map(|extra| format!("{extra:?} came, and nothing was due"))
}

fn deposed(write: &Change, grants: &[(i64, i64)]) -> Option<String> {
    let epoch = write.body["data"]["epoch"].text().parse::<i64>().ok()?;
    let revision = write.revision;
    let (later, since) = grants.iter().find(|(other, since)| *other > epoch && *since < revision)?;
    Some(format!("epoch {epoch} wrote revision {revision}, although epoch {later} began at {since}"))
}

/// The Services that exist, by namespace and name, with their addresses.
type Services<'a> = BTreeMap<(&'a str, &'a str), &'a str>;

/// The first fault that `look` finds in the Services, after any change to them.
fn in_services(log: &[Change], look: impl Fn(&Services) -> bool) -> Option<String> {
    let mut services = Services::new();
    log.iter().filter(|change| change.resource == "services").find_map(|change| {
        match change.body["spec"]["clusterIP"].as_str() {
            Some(address) => services.insert((&change.namespace, &change.name), address),
            None => services.remove(&(&*change.namespace, &*change.name)),
        };
        look(&services).then(|| format!("at revision {}: {services:?}", change.revision))
    })
}

fn over_quota(namespace: &str, log: &[Change]) -> Option<String> {
    in_services(log, |services| services.keys().filter(|(within, _)| *within == namespace).count() > QUOTA)
}

fn shared_address(log: &[Change]) -> Option<String> {
    in_services(log, |services| {
        services.values().any(|one| services.values().filter(|other| one == *other).count() > 1)
    })
}

fn restarted(change: &Change) -> Option<String> {
    let containers = change.body["status"]["containerStatuses"].items();
    let restarted = containers.iter().any(|container| container["restartCount"].integer() > 0);
    restarted.then(|| format!("the pod {} at revision {}", change.name, change.revision))
}
