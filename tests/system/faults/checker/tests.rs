//! The checker on histories that are written by hand: one that is good, and each way of spoiling it.

use serde_json::{Value, json};

use super::super::history::{Call, Operation, Swap, Version};
use super::Promise::*;
use super::*;

const KEY: &str = "register-0";

fn change(revision: i64, resource: &str, name: &str, body: Value) -> Change {
    Change { revision, resource: resource.into(), namespace: "here".into(), name: name.into(), body }
}

fn swap(over: Option<i64>, value: &str) -> Swap {
    Swap { key: KEY.into(), over, value: Some(value.into()) }
}

fn got(revision: i64, value: &str) -> Call {
    Call::Got(KEY.into(), Some(Version { revision, value: value.into() }))
}

fn at(began: u128, call: Call) -> Operation {
    Operation { began, ended: began + 5, call }
}

fn service(log: &mut Vec<Change>, name: &str, address: &str) {
    log.push(change(log.len() as i64 + 1, "services", name, json!({"spec": {"clusterIP": address}})));
}

/// The register is made, and then written by a request that got no answer and took effect much later.
fn good() -> (History, Vec<Change>) {
    let mut log = vec![
        change(1, "configmaps", KEY, json!({"data": {"value": "a"}})),
        change(2, "configmaps", KEY, json!({"data": {"value": "b"}})),
        change(3, "configmaps", "fenced-0", json!({"data": {"epoch": "1"}})),
    ];
    ["1", "2", "3"].iter().for_each(|name| service(&mut log, name, name));
    let operations = vec![
        at(10, Call::Swapped(swap(None, "a"), Some(1))),
        at(12, Call::Got(KEY.into(), None)),
        at(20, Call::Unanswered(swap(Some(1), "b"))),
        at(30, got(1, "a")),
        at(40, got(2, "b")),
        at(50, Call::Refused(swap(Some(1), "c"))),
    ];
    let events = [(1, "ADDED", "a"), (2, "MODIFIED", "b")];
    let events = events.map(|(revision, kind, value)| (revision, kind.into(), KEY.into(), value.into())).into();
    let watches = vec![Watched { events, reached: 3 }];
    let grants = vec![(1, 0), (2, 3)];
    (History { namespace: "here".into(), operations, watches, grants, ..History::default() }, log)
}

#[test]
fn each_way_of_spoiling_a_history_breaks_its_own_promise() {
    type Spoil = fn(&mut History, &mut Vec<Change>);
    let cases: [(&str, Promise, Spoil); 17] = [
        ("a stale read", Linearizable, |history, _| history.operations.push(at(60, got(1, "a")))),
        ("a stale list", Linearizable, |history, _| history.operations.push(at(20, Call::Listed(0, [].into())))),
        ("a wrong list", Linearizable, |history, _| history.operations.push(at(60, Call::Listed(2, [].into())))),
        ("a read of the future", Linearizable, |history, _| history.operations.push(at(11, got(2, "b")))),
        ("a read of nothing written", Linearizable, |history, _| history.operations.push(at(60, got(2, "z")))),
        ("a wrong refusal", Linearizable, |history, _| {
            history.operations.push(at(60, Call::Refused(swap(Some(2), "d"))));
        }),
        ("a lost write", Linearizable, |history, _| {
            history.operations.push(at(60, Call::Swapped(swap(Some(2), "d"), Some(7))));
        }),
        ("a refused write that happened", Linearizable, |history, _| {
            history.operations[2].call = Call::Refused(swap(Some(1), "b"));
        }),
        ("a swap over another version", Linearizable, |history, _| {
            history.operations[2].call = Call::Swapped(swap(Some(9), "b"), Some(2));
        }),
        ("a missing event", WholeWatches, |history, _| drop(history.watches[0].events.pop())),
        ("a repeated event", WholeWatches, |history, _| history.watches[0].events.extend_from_within(1..)),
        ("events out of order", WholeWatches, |history, _| history.watches[0].events.reverse()),
        ("a write after a later grant", Fencing, |history, _| history.grants[1].1 = 2),
        ("one Service too many", Quota, |_, log| service(log, "4", "4")),
        ("an address given twice", UniqueAddresses, |_, log| service(log, "3", "1")),
        ("a gap", GaplessLog, |_, log| drop(log.remove(4))),
        ("a restart", NoRestarts, |_, log| {
            log.push(change(7, "pods", "web", json!({"status": {"containerStatuses": [{"restartCount": 1}]}})));
        }),
    ];
    let (history, log) = good();
    assert_eq!(check(&history, &log), BTreeMap::new());
    for (name, promise, spoil) in cases {
        let (mut history, mut log) = good();
        spoil(&mut history, &mut log);
        assert_eq!(Vec::from_iter(check(&history, &log).into_keys()), [promise], "{name}");
    }
}
