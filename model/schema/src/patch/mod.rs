//! The three kinds of patch that are not apply. After an error the object may be half patched.

mod operations;
mod strategic;
mod three_way;

pub use json_patch::merge;

pub use self::operations::{MAX_COPIED, MAX_OPERATIONS, json};
pub use self::strategic::strategic;
pub use self::three_way::three_way;
