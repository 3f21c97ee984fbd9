//! Telling versions of a pod template apart.

use serde_json::{Value, json};
use troupe_model::kinds::Subresource;
use troupe_model::{Action, Json, Object, names};

const HASH_LENGTH: usize = 10;
/// Leaves room for a hyphen and the hash in the longest name that an object may have.
const MAX_STEM_LENGTH: usize = 253 - 1 - HASH_LENGTH;

/// A word that stands for `template`, and is another one after each collision. It is FNV-1a, and must never change.
pub fn hash(template: &Value, collisions: i64) -> String {
    let text = format!("{template}{collisions}");
    let hash = text
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    names::suffix(hash, HASH_LENGTH)
}

/// The name of the object that keeps one version of the template of `owner`.
pub fn versioned_name(owner: &str, hash: &str) -> String {
    format!("{}-{hash}", owner[..owner.floor_char_boundary(MAX_STEM_LENGTH)].trim_end_matches('.'))
}

pub fn collisions(owner: &Object) -> i64 {
    owner.field(&["status", "collisionCount"]).integer()
}

/// Changes the owner's hashes, because the name that its template leads to is taken by something else.
pub fn count_collision(owner: &Object) -> Action {
    Action::patch(owner, json!({"status": {"collisionCount": collisions(owner) + 1}})).through(Subresource::Status)
}
