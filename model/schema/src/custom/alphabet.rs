//! Shrinks a pattern's Unicode classes. Compiled for UTF-8, each `\pL` takes some 50 KiB, where Go's takes one instruction.
//!
//! Beyond ASCII, characters that the pattern cannot tell apart are all spelt as the first of them, in the pattern and
//! in the text.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Repetition};

const FIRST: char = '\u{80}';

#[derive(Debug)]
pub struct Alphabet {
    /// Where each run of alike characters begins, and what they are spelt as.
    runs: Vec<(char, char)>,
    letters: BTreeSet<char>,
}

type Ranges = Vec<(char, char)>;

impl Alphabet {
    pub fn of(pattern: &Hir) -> Self {
        let mut sets = BTreeSet::new();
        gather(pattern, &mut sets);
        let edges = sets.iter().flatten().flat_map(|(start, end)| [Some(*start), (*end..=char::MAX).nth(1)]).flatten();
        let starts = BTreeSet::from_iter(edges.filter(|start| *start > FIRST).chain([FIRST]));
        let mut firsts = HashMap::new();
        let mut spelling = |start: char| {
            let memberships = Vec::from_iter(sets.iter().map(|ranges| contains(ranges, start)));
            *firsts.entry(memberships).or_insert(start)
        };
        let runs = Vec::from_iter(starts.into_iter().map(|start| (start, spelling(start))));
        Self { runs, letters: firsts.into_values().collect() }
    }

    pub fn spell<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let run = |letter: char| self.runs[..self.runs.partition_point(|(start, _)| *start <= letter)].last();
        if text.is_ascii() { text.into() } else { text.chars().map(|it| run(it).map_or(it, |run| run.1)).collect() }
    }

    /// The pattern for texts that have been spelt so. Each character of a literal is alike to none but itself.
    pub fn narrow(&self, pattern: &Hir) -> Hir {
        let each = |parts: &[Hir]| parts.iter().map(|part| self.narrow(part)).collect();
        match pattern.kind() {
            HirKind::Class(Class::Unicode(class)) => {
                let letters = self.letters.iter().map(|letter| ClassUnicodeRange::new(*letter, *letter));
                let mut narrow = ClassUnicode::new(letters.chain([ClassUnicodeRange::new('\0', '\x7f')]));
                narrow.intersect(class);
                Hir::class(Class::Unicode(narrow))
            }
            HirKind::Repetition(repetition) => {
                Hir::repetition(Repetition::with(repetition, self.narrow(&repetition.sub)))
            }
            HirKind::Capture(capture) => self.narrow(&capture.sub),
            HirKind::Concat(parts) => Hir::concat(each(parts)),
            HirKind::Alternation(parts) => Hir::alternation(each(parts)),
            _ => pattern.clone(),
        }
    }
}

/// Every set of characters that the pattern names, if it reaches beyond ASCII.
fn gather(pattern: &Hir, sets: &mut BTreeSet<Ranges>) {
    match pattern.kind() {
        HirKind::Class(Class::Unicode(class)) if !class.is_ascii() => {
            sets.insert(
                class.iter().map(|range| (range.start().max(FIRST), range.end())).filter(|(a, b)| a <= b).collect(),
            );
        }
        HirKind::Literal(bytes) => {
            sets.extend(String::from_utf8_lossy(&bytes.0).chars().filter(|it| *it >= FIRST).map(|it| vec![(it, it)]));
        }
        other => other.subs().iter().for_each(|part| gather(part, sets)),
    }
}

fn contains(ranges: &Ranges, letter: char) -> bool {
    ranges.get(ranges.partition_point(|(_, end)| *end < letter)).is_some_and(|(start, _)| *start <= letter)
}
