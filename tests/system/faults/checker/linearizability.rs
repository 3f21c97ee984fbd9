//! Whether reads, lists and swaps could all have happened one at a time, each between its request and its answer.
//!
//! In general that takes a search. Here the log offers an order for the writes, and it is enough to verify that one:
//! every write in it was asked for and was legal, every answered write is in it, and each operation can be given a
//! place that explains its answer and is no earlier than that of any operation which had ended when it began. A wrong
//! log can thus fail a good history, but never pass a bad one. Lists make the check span keys.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::super::history::{Call, Change, Operation, Registers, Swap, Version};

/// The registers after a write. A place is an index into a list of these, which begins with no registers at all.
struct State {
    revision: i64,
    registers: Registers,
}

pub fn check(operations: &[Operation], log: &[&Change]) -> Result<(), String> {
    let mut operations: Vec<_> = operations.iter().collect();
    operations.sort_by_key(|operation| operation.began);
    let (states, writers) = replay(&operations, log)?;

    // The earliest place that will do is always the best, since it leaves the most to later operations.
    let mut floor = 0;
    let mut running = BinaryHeap::new();
    for (index, operation) in operations.iter().enumerate() {
        while let Some(Reverse((_, place))) = running.peek().filter(|Reverse((ended, _))| *ended < operation.began) {
            floor = floor.max(*place);
            running.pop();
        }
        let first = |fits: &dyn Fn(&Registers) -> bool| (floor..states.len()).find(|at| fits(&states[*at].registers));
        let place = match (&operation.call, writers.get(&index)) {
            (_, Some(place)) => Some(*place).filter(|place| *place > floor),
            (Call::Unanswered(_), None) => continue,
            (Call::Swapped(..), None) => return Err(format!("{operation:?} was answered, and is lost")),
            (Call::Got(key, version), None) => first(&|registers| registers.get(key) == version.as_ref()),
            (Call::Refused(swap), None) => first(&|registers| revision_of(registers, &swap.key) != swap.over),
            (Call::Listed(revision, listed), None) => {
                let place = states.partition_point(|state| state.revision <= *revision) - 1;
                (place >= floor && states[place].registers == *listed).then_some(place)
            }
        };
        let reached = states[floor].revision;
        let place = place.ok_or_else(|| format!("{operation:?} has no place: revision {reached} had been seen"))?;
        if !matches!(operation.call, Call::Unanswered(_)) {
            running.push(Reverse((operation.ended, place)));
        }
    }
    Ok(())
}

/// Every state that the log goes through, and the place of each operation that made one.
fn replay(operations: &[&Operation], log: &[&Change]) -> Result<(Vec<State>, HashMap<usize, usize>), String> {
    // Only deletions can be alike. One that was answered has the best claim, and otherwise the one that began first.
    let mut asked = HashMap::new();
    for (index, operation) in operations.iter().enumerate() {
        match &operation.call {
            Call::Swapped(swap, revision) => drop(asked.insert(swap, (index, *revision))),
            Call::Unanswered(swap) => drop(asked.entry(swap).or_insert((index, None))),
            _ => {}
        }
    }
    let mut states = vec![State { revision: 0, registers: Registers::new() }];
    let mut writers = HashMap::new();
    for Change { revision, name: key, body, .. } in log {
        let revision = *revision;
        let mut registers = states[states.len() - 1].registers.clone();
        let value = body["data"]["value"].as_str().map(String::from);
        let swap = Swap { key: key.clone(), over: revision_of(&registers, key), value };
        let writer = asked.remove(&swap).filter(|(_, answered)| answered.is_none_or(|answered| answered == revision));
        let (index, _) = writer.ok_or_else(|| format!("revision {revision} is {swap:?}, which no client did"))?;
        match swap.value {
            Some(value) => registers.insert(swap.key, Version { revision, value }),
            None => registers.remove(key),
        };
        writers.insert(index, states.len());
        states.push(State { revision, registers });
    }
    Ok((states, writers))
}

fn revision_of(registers: &Registers, key: &str) -> Option<i64> {
    registers.get(key).map(|version| version.revision)
}
