//! JSON patch (RFC 6902), within limits, and as lenient as Kubernetes is.

use std::fmt::Display;

use json_patch::PatchOperation;
use serde_json::Value;
use troupe_model::{Json, Status};

use crate::body::{MAX_DEPTH, depth, too_deep, weight};

pub const MAX_OPERATIONS: usize = 10_000;

/// How many bytes the operations of one patch may copy, or move to a deeper place.
pub const MAX_COPIED: usize = 3 << 20;

pub fn json(object: &mut Value, patch: &Value) -> Result<(), Status> {
    let Some(operations) = patch.as_array().filter(|operations| operations.iter().all(Value::is_object)) else {
        return Err(Status::bad_request("a JSON patch must be an array of operations"));
    };
    if operations.len() > MAX_OPERATIONS {
        return Err(Status::too_large(format_args!(
            "The allowed maximum operations in a JSON patch is {MAX_OPERATIONS}, got {}",
            operations.len()
        )));
    }
    let mut copied = 0;
    for (index, written) in operations.iter().enumerate() {
        let failure = |cause: &dyn Display| {
            let verb = written["op"].text();
            let path = written["path"].text();
            Status::new(422, "Invalid", format_args!("operation {index} of the patch ({verb:?} at {path:?}): {cause}"))
        };
        let Some(strict) = to_strict(object, written) else { continue };
        let verb = strict["op"].text();
        let path = strict["path"].text();
        let from = strict["from"].text();
        let level = |pointer: &str| pointer.matches('/').count();
        let placed = match verb {
            "add" | "replace" => strict.get("value"),
            "copy" | "move" if verb == "copy" || level(path) > level(from) => {
                object.pointer(from).inspect(|source| copied += weight(source))
            }
            _ => None,
        };
        if copied > MAX_COPIED {
            return Err(failure(&format_args!("a patch may copy at most {MAX_COPIED} bytes")));
        }
        if placed.is_some_and(|value| level(path) + depth(value) > MAX_DEPTH) {
            return Err(too_deep());
        }
        let operation: PatchOperation = serde_json::from_value(strict).map_err(|error| failure(&error))?;
        json_patch::patch_unsafe(object, &[operation]).map_err(|error| failure(&error.kind))?;
    }
    Ok(())
}

/// The operation as the RFC would have it, or `None` if there is nothing to do. To Kubernetes a missing value or
/// member is `null`, and a negative index counts from the end.
fn to_strict(object: &Value, written: &Value) -> Option<Value> {
    let mut strict = written.clone();
    strict.slot("value");
    let (parent, last) = written["path"].text().rsplit_once('/').unwrap_or_default();
    let missing = object.pointer(written["path"].text()).is_none();
    match (written["op"].text(), object.pointer(parent), last.parse::<isize>()) {
        ("replace", Some(Value::Object(_)), _) if missing => strict.set("op", "add"),
        ("test", Some(Value::Object(_)), _) if missing && written["value"].is_null() => return None,
        (verb, Some(Value::Array(items)), Ok(index @ ..0)) => {
            let places = items.len() + usize::from(verb == "add");
            if let Some(index) = places.checked_add_signed(index) {
                strict.set("path", format!("{parent}/{index}"));
            }
        }
        _ => {}
    }
    Some(strict)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patched(patch: Value) -> Result<Value, u16> {
        let mut object = json!({"a": [1, 2]});
        super::json(&mut object, &patch).map(|()| object).map_err(|status| status.code)
    }

    #[test]
    fn operations_are_as_lenient_as_in_kubernetes() {
        let cases = [
            (json!({"op": "replace", "path": "/b", "value": 1}), Ok(json!({"a": [1, 2], "b": 1}))),
            (json!({"op": "test", "path": "/b", "value": null}), Ok(json!({"a": [1, 2]}))),
            (json!({"op": "remove", "path": "/a/-1"}), Ok(json!({"a": [1]}))),
            (json!({"op": "add", "path": "/a/-1"}), Ok(json!({"a": [1, 2, null]}))),
            (json!({"op": "remove", "path": "/a/-3"}), Err(422)),
            (json!({"op": "remove", "path": "/b"}), Err(422)),
            (json!({"op": "add", "path": "/b/c", "value": 1}), Err(422)),
            (json!({"op": "test", "path": "/a/0", "value": 2}), Err(422)),
            (json!({"op": "frob", "path": "/a"}), Err(422)),
            (json!(1), Err(400)),
        ];
        for (operation, outcome) in cases {
            assert_eq!(patched(json!([operation])), outcome, "{operation}");
        }
    }

    #[test]
    fn count_growth_and_depth_are_limited() {
        let test = json!({"op": "test", "path": "/a/0", "value": 1});
        assert_eq!(patched(vec![test; MAX_OPERATIONS + 1].into()), Err(413));
        let mut doubling = vec![json!({"op": "copy", "from": "/a", "path": "/a/-"}); 60];
        doubling.insert(0, json!({"op": "add", "path": "/a/-", "value": "x".repeat(9999)}));
        assert_eq!(patched(doubling.into()), Err(422));
        let deepening = (1..200).map(|level| json!({"op": "add", "path": "/b".repeat(level), "value": {}}));
        assert_eq!(patched(deepening.collect()), Err(400));
    }
}
