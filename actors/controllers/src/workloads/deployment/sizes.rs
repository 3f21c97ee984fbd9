//! The arithmetic of a rollout: how large each ReplicaSet should be next.

/// What a Deployment asks for, with its percentages worked out.
#[derive(Clone, Copy, Debug)]
pub struct RolloutBounds {
    pub replicas: i64,
    pub surge: i64,
    pub unavailable: i64,
}

impl RolloutBounds {
    pub fn most(self) -> i64 {
        self.replicas + self.surge
    }

    pub fn fewest_available(self) -> i64 {
        self.replicas - self.unavailable
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Size {
    pub replicas: i64,
    pub available: i64,
    /// [`RolloutBounds::most`] at the time that `replicas` was chosen.
    pub out_of: i64,
}

impl Size {
    /// A status lags behind a cut, and pods that are about to go must not be counted on.
    fn dependable(self) -> i64 {
        self.available.min(self.replicas)
    }
}

/// Gives the new set what room there is. False if there is none.
pub fn grow(bounds: RolloutBounds, new: &mut Size, old: &[Size]) -> bool {
    let others: i64 = old.iter().map(|set| set.replicas).sum();
    let grown = bounds.replicas.min(new.replicas.max(bounds.most() - others));
    std::mem::replace(&mut new.replicas, grown) != grown
}

/// Takes what can be spared from the `old` sets, oldest first.
pub fn shrink(bounds: RolloutBounds, new: Size, old: &mut [Size]) {
    let total = new.replicas + old.iter().map(|set| set.replicas).sum::<i64>();
    // Pods that are not available cost nothing to lose, so they go first, but not faster than new ones become so.
    let mut spare = (total - bounds.fewest_available() - (new.replicas - new.dependable())).max(0);
    for removable in [|set: Size| set.replicas - set.dependable(), |set: Size| set.replicas] {
        for set in old.iter_mut() {
            let cut = removable(*set).min(spare);
            set.replicas -= cut;
            spare -= cut;
        }
    }
}

/// Spreads a change of scale over `sets`, oldest first, in proportion to their sizes.
pub fn spread(bounds: RolloutBounds, sets: &mut [Size]) {
    let total: i64 = sets.iter().map(|set| set.replicas).sum();
    let allowed = if bounds.replicas > 0 { bounds.most() } else { 0 };
    let mut left = allowed - total;

    // The largest first. Among equals, the newer one gains and the older one loses.
    let mut active: Vec<&mut Size> = sets.iter_mut().filter(|set| set.replicas > 0).collect();
    if left > 0 {
        active.reverse();
    }
    active.sort_by_key(|set| -set.replicas);
    for set in &mut active {
        let out_of = if set.out_of > 0 { set.out_of } else { total };
        let share = (set.replicas as f64 * allowed as f64 / out_of as f64).round() as i64;
        let change = (share - set.replicas).clamp(left.min(0), left.max(0));
        set.replicas += change;
        left -= change;
    }
    for set in active {
        let change = left.max(-set.replicas);
        set.replicas += change;
        left -= change;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::framework::check::seeded;

    #[test]
    fn growth_is_shared_by_size() {
        let mut sets = [8, 5].map(|replicas| Size { replicas, available: 0, out_of: 13 });
        spread(RolloutBounds { replicas: 15, surge: 3, unavailable: 2 }, &mut sets);
        assert_eq!(sets.map(|set| set.replicas), [11, 7]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_rollout_ends_and_keeps_its_bounds_though_statuses_lag(
            (replicas, surge, unavailable) in (1..20i64, 0..4i64, 0..4i64), split in 0..20i64, lags in any::<u64>(),
        ) {
            let bounds = RolloutBounds { replicas, surge, unavailable: unavailable.max((surge == 0).into()).min(replicas) };
            let sizes = [0, split.min(replicas), replicas - split.min(replicas)];
            let [mut new, mut old @ ..] = sizes.map(|replicas| Size { replicas, available: replicas, out_of: 0 });
            for step in 0..200 {
                if !grow(bounds, &mut new, &old) {
                    shrink(bounds, new, &mut old);
                }
                let all = [new, old[0], old[1]];
                prop_assert!(all.iter().map(|set| set.replicas).sum::<i64>() <= bounds.most());
                prop_assert!(all.iter().map(|set| set.dependable()).sum::<i64>() >= bounds.fewest_available());
                for (place, set) in old.iter_mut().chain([&mut new]).enumerate() {
                    if step > 100 || (lags >> ((step * 3 + place) % 64)) & 1 == 1 {
                        set.available = set.replicas.min(set.available + 1);
                    }
                }
            }
            prop_assert_eq!([new.replicas, old[0].replicas, old[1].replicas], [replicas, 0, 0]);
        }

        #[test]
        fn a_spread_adds_up(sets in prop::collection::vec((1..50i64, 0..60i64), 1..5), replicas in 0..100i64) {
            let mut sets: Vec<_> = sets.into_iter().map(|(replicas, out_of)| Size { replicas, available: 0, out_of }).collect();
            spread(RolloutBounds { replicas, surge: 2, unavailable: 0 }, &mut sets);
            prop_assert!(sets.iter().all(|set| set.replicas >= 0));
            prop_assert_eq!(sets.iter().map(|set| set.replicas).sum::<i64>(), if replicas > 0 { replicas + 2 } else { 0 });
        }
    }
}
