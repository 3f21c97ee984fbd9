//! The cache's promises, with its sources played by the test.

use futures::FutureExt;
use proptest::prelude::*;
use serde_json::json;
use troupe_model::{Object, Timestamp};

use super::subscription::MAX_BACKLOG_LENGTH;
use super::*;

const THINGS: Resource = Resource::fixed("", "things");

fn loaded() -> Cache {
    let cache = Cache::empty(HeadReader(tokio::sync::mpsc::channel(1).0));
    cache.replace(Snapshot::default());
    cache
}

/// Writes one of three keys.
fn change(revision: i64) -> Change {
    Change {
        revision: Revision(revision),
        key: THINGS.key("", &(revision % 3).to_string()),
        body: Some(Object::encode(&json!({"metadata": {"uid": "u"}}))),
        author: "test".into(),
        at: Timestamp::UNIX_EPOCH,
        cause: None,
        previous: None,
    }
}

fn subscribe(cache: &Cache) -> Subscription {
    cache.subscribe(THINGS, Vec::new(), |_| true).now_or_never().unwrap().1
}

fn waiting(subscription: &mut Subscription) -> Option<Vec<i64>> {
    let deltas = subscription.next(usize::MAX).now_or_never()?;
    Some(deltas.iter().map(|delta| delta.revision.0).collect())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_the_stream_does_a_subscriber_sees_each_revision_once(
        messages in prop::collection::vec((1..30i64, 1..8i64), 0..60),
    ) {
        let cache = loaded();
        let mut subscription = subscribe(&cache);
        for (first, length) in messages {
            let reached = cache.revision().unwrap().0;
            let whole = cache.apply((first..first + length).map(change).collect());
            prop_assert_eq!(whole, first <= reached + 1);
        }
        let all: Vec<i64> = (1..=cache.revision().unwrap().0).collect();
        prop_assert_eq!(waiting(&mut subscription).unwrap_or_default(), all);
        prop_assert_eq!(subscription.caught_up_to(), cache.revision());
    }
}

#[test]
fn a_slow_subscriber_is_cut_off_and_a_slow_follower_is_not() {
    let cache = loaded();
    let mut subscription = subscribe(&cache);
    let mut follower = cache.follow(|_| true);
    assert_eq!(follower.try_next().unwrap().deltas, []);
    let last = MAX_BACKLOG_LENGTH as i64 + 5;
    cache.apply((1..=last).map(change).collect());

    assert_eq!(waiting(&mut subscription), Some((1..=MAX_BACKLOG_LENGTH as i64).collect()));
    assert_eq!((waiting(&mut subscription), subscription.caught_up_to()), (Some(vec![]), None));
    let changes = follower.try_next().unwrap();
    assert_eq!((changes.deltas.len(), changes.cluster.revision()), (3, Revision(last)));
    assert!(follower.try_next().is_none());
}

#[test]
fn a_reload_cuts_subscribers_off_and_shows_followers_what_vanished() {
    let cache = loaded();
    cache.apply(vec![change(1)]);
    let mut subscription = subscribe(&cache);
    let mut follower = cache.follow(|_| true);
    follower.try_next();
    let mut reloaded = Snapshot::default();
    reloaded.loaded_at(Revision(9));
    cache.replace(reloaded);

    assert_eq!(waiting(&mut subscription), Some(vec![]));
    let deltas = follower.try_next().unwrap().deltas;
    assert_eq!((deltas.len(), &deltas[0].key, &deltas[0].after), (1, &change(1).key, &None));
}
