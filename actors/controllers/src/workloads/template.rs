//! Telling versions of a pod template apart.

use serde_json::{Value, json};
use troupe_model::kinds::Subresource;
use troupe_model::{Action, Event, Json, Object, names};

use crate::framework::Plan;

const HASH_LENGTH: usize = 10;
pub const MAX_NAME_LENGTH: usize = 253;
/// Of a label's value, and of a host name.
pub const MAX_LABEL_LENGTH: usize = 63;
/// Chance gives one or two. Beyond this, something takes each new object from its owner, and would do so for ever.
const MAX_COLLISIONS: i64 = 16;

/// A word that stands for `template`, and is another one after each collision. It is FNV-1a, and must never change.
pub fn hash(template: &Value, collisions: i64) -> String {
    let text = format!("{template}{collisions}");
    let hash = text
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    names::suffix(hash, HASH_LENGTH)
}

/// `stem-suffix`, with as much of the stem as fits.
pub fn suffixed(stem: &str, suffix: &str, max_length: usize) -> String {
    let end = stem.floor_char_boundary(max_length.saturating_sub(suffix.len() + 1));
    format!("{}-{suffix}", stem[..end].trim_end_matches('.'))
}

pub fn collisions(owner: &Object) -> i64 {
    owner.field(&["status", "collisionCount"]).integer()
}

/// Changes the owner's hashes, because the name that its template leads to is taken by something else.
pub fn count_collision(owner: &Object, plan: &mut Plan) {
    let count = collisions(owner) + 1;
    if count > MAX_COLLISIONS {
        let message = "Each object that is made for this template is taken from its owner. Does a webhook edit labels?";
        plan.notify(Event::warning(owner, "FailedCreate", message));
    } else {
        plan.act(Action::patch(owner, json!({"status": {"collisionCount": count}})).through(Subresource::Status));
    }
}
