//! Warns of what Troupe stores and does not act on.

use serde_json::Value;
use troupe_model::Status;

use super::Attributes;
use crate::attempt::Attempt;

pub fn warn(attempt: &mut Attempt, change: &Attributes, object: &Value) -> Result<(), Status> {
    if change.is_write() {
        let ignored = attempt.request.served.declaration.ignored_in(object).into_iter();
        attempt.warnings.extend(ignored.map(|what| format!("{what} is stored, but Troupe does not act on it")));
    }
    Ok(())
}
