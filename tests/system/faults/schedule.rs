//! Which faults happen, together with which, and for how long. The seed decides all of it.

use std::time::Duration;

use rand::prelude::*;

use super::site::MEMBERS;

#[derive(Clone, Debug, PartialEq)]
pub enum Harm {
    Kill,
    Terminate,
    Pause,
    /// Cut off from every other member.
    Isolate,
    CutFrom(Vec<&'static str>),
    /// Its disk has no room left. It is restarted when there is room again, as an operator would.
    FillDisk,
    /// Its clock moves by so many seconds, and later back.
    JumpClock(i64),
    /// The primary comes to this harm for good, and its standby is promoted.
    Replace(Box<Harm>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub member: &'static str,
    pub harm: Harm,
}

#[derive(Debug, PartialEq)]
pub struct Round {
    pub faults: Vec<Fault>,
    pub lasts: Duration,
}

const MAX_AT_ONCE: usize = 4;

impl Fault {
    pub fn fills_database(&self) -> bool {
        self.is_of_postgres() && self.harm == Harm::FillDisk
    }

    fn is_of_postgres(&self) -> bool {
        ["primary", "standby"].contains(&self.member)
    }

    /// Postgres has one fault at a time: with two, a promotion could rightly lose writes.
    fn clashes(&self, other: &Self) -> bool {
        self.member == other.member || (self.is_of_postgres() && other.is_of_postgres())
    }
}

/// Deals `count` faults from shuffled decks, so that every fault happens before any does again.
pub fn draw(seed: u64, count: usize) -> Vec<Round> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut faults = std::iter::repeat_with(|| deck(&mut random)).flatten().take(count).collect::<Vec<_>>();
    let mut rounds = Vec::new();
    while !faults.is_empty() {
        let wanted = random.random_range(1..=MAX_AT_ONCE);
        let mut chosen = Vec::<Fault>::new();
        faults.retain(|fault| {
            let fits = chosen.len() < wanted && !chosen.iter().any(|other| other.clashes(fault));
            chosen.extend(fits.then(|| fault.clone()));
            !fits
        });
        // Some pass unnoticed, and some outlast a lease and NATS's patience.
        let milliseconds = if random.random_bool(0.5) { 100..1500 } else { 4500..7000 };
        rounds.push(Round { faults: chosen, lasts: Duration::from_millis(random.random_range(milliseconds)) });
    }
    rounds
}

fn deck(random: &mut StdRng) -> Vec<Fault> {
    let mut deck = Vec::new();
    for member in MEMBERS {
        let some = MEMBERS.into_iter().filter(|other| *other != member && random.random_bool(0.5)).collect();
        let mut harms = vec![Harm::Kill, Harm::Pause, Harm::Isolate];
        match member {
            "primary" => harms.extend(harms.clone().into_iter().map(|harm| Harm::Replace(harm.into()))),
            "standby" => {}
            _ => harms.push(Harm::Terminate),
        }
        harms.push(match member.split('-').next() {
            Some("primary" | "standby" | "nats") => Harm::FillDisk,
            _ => Harm::JumpClock(*[-86_400, -3600, -90, 90, 3600, 86_400].choose(random).unwrap()),
        });
        deck.extend(harms.into_iter().chain([Harm::CutFrom(some)]).map(|harm| Fault { member, harm }));
    }
    deck.shuffle(random);
    // However short the run, it has a promotion.
    let promotion = deck.iter().position(|fault| matches!(fault.harm, Harm::Replace(_))).unwrap();
    deck.swap(promotion, promotion.min(MAX_AT_ONCE));
    // And a full disk, and a clock that jumps.
    for place in [MAX_AT_ONCE + 1, MAX_AT_ONCE + 2] {
        let is_wanted =
            |harm: &Harm| if place % 2 == 1 { *harm == Harm::FillDisk } else { matches!(harm, Harm::JumpClock(_)) };
        let found = deck.iter().position(|fault| is_wanted(&fault.harm)).unwrap();
        deck.swap(found, found.min(place));
    }
    deck
}

#[test]
fn a_seed_decides_the_schedule() {
    assert_eq!(draw(1, 100), draw(1, 100));
    assert_ne!(draw(1, 100), draw(2, 100));
    assert_eq!(draw(3, 100).iter().map(|round| round.faults.len()).sum::<usize>(), 100);
}
