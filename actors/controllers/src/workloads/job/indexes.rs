//! Sets of completion indexes, written `0-2,7`. They are kept as runs, since a Job may have millions.

use std::collections::BTreeMap;
use std::fmt;

/// The first and last index of each run. No two runs touch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Indexes(BTreeMap<i64, i64>);

impl Indexes {
    /// Reads the indexes that are below `end`, and skips what makes no sense.
    pub fn parse(text: Option<&str>, end: i64) -> Self {
        let mut indexes = Self::default();
        for run in text.unwrap_or_default().split(',') {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            if let (Ok(first), Ok(last)) = (first.parse::<u32>(), last.parse::<u32>()) {
                indexes.insert_run(first.into(), i64::from(last).min(end - 1));
            }
        }
        indexes
    }

    pub fn insert(&mut self, index: i64) {
        self.insert_run(index, index);
    }

    fn insert_run(&mut self, mut first: i64, mut last: i64) {
        if first > last {
            return;
        }
        while let Some((&start, &end)) = self.0.range(..=last + 1).next_back().filter(|(_, end)| **end >= first - 1) {
            self.0.remove(&start);
            first = first.min(start);
            last = last.max(end);
        }
        self.0.insert(first, last);
    }

    pub fn contains(&self, index: i64) -> bool {
        self.0.range(..=index).next_back().is_some_and(|(_, last)| index <= *last)
    }

    pub fn count(&self) -> i64 {
        self.0.iter().map(|(first, last)| last - first + 1).sum()
    }

    pub fn count_shared(&self, other: &Self) -> i64 {
        self.count() + other.count() - self.union(other).count()
    }

    pub fn union(&self, other: &Self) -> Self {
        let mut union = self.clone();
        other.0.iter().for_each(|(first, last)| union.insert_run(*first, *last));
        union
    }

    /// The indexes below `end` that are not in the set, in order.
    pub fn gaps(&self, end: i64) -> impl Iterator<Item = i64> {
        let starts = [0].into_iter().chain(self.0.values().map(|last| last + 1));
        starts.zip(self.0.keys().copied().chain([end])).flat_map(|(start, end)| start..end)
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.0.iter().map(|(first, last)| match last - first {
            0 => first.to_string(),
            1 => format!("{first},{last}"),
            _ => format!("{first}-{last}"),
        });
        formatter.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::framework::check::seeded;

    #[test]
    fn text_is_cut_and_merged() {
        assert_eq!(Indexes::parse(Some("0,1-2,4-5,x,7-3,8-99"), 9).to_string(), "0-2,4,5,8");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn runs_agree_with_a_plain_set(inserted in prop::collection::vec(0..30i64, 0..40)) {
            let mut indexes = Indexes::default();
            let plain = BTreeSet::from_iter(inserted.clone());
            inserted.into_iter().for_each(|index| indexes.insert(index));
            prop_assert!((0..30).all(|index| indexes.contains(index) == plain.contains(&index)));
            prop_assert!(indexes.gaps(30).eq((0..30).filter(|index| !plain.contains(index))));
            prop_assert_eq!(indexes.count_shared(&Indexes::parse(Some("0-9"), 30)), plain.range(..10).count() as i64);
            prop_assert_eq!(Indexes::parse(Some(&indexes.to_string()), 30), indexes);
        }
    }
}
