//! What field validation finds in a body, and the order in which it is told.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// A field that is ignored, warned of or refused, as the request's `fieldValidation` says.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FieldFault {
    #[error("unknown field {0:?}")]
    Unknown(String),
    #[error("duplicate field {0:?}")]
    Duplicate(String),
    #[error("line {line}: key {key:?} already set in map")]
    DuplicateYamlKey { line: usize, key: String },
}

/// A fault that lies inside some value: its place among the faults, and its path from that value.
type Sought<'a> = (usize, &'a str);

/// Puts `faults` in the order that their fields have in `body`, if that is JSON.
///
/// Decoded objects keep no order. Reading the text again costs only the rare body that has several faults.
pub fn sort_as_sent(faults: &mut Vec<FieldFault>, body: &[u8]) {
    if faults.len() < 2 {
        return;
    }
    let Ok(root) = serde_json::from_slice(body) else { return };
    let paths = faults.iter().map(|fault| match fault {
        FieldFault::Unknown(path) | FieldFault::Duplicate(path) => format!(".{path}"),
        FieldFault::DuplicateYamlKey { .. } => String::new(),
    });
    let paths: Vec<String> = paths.collect();
    let sought: Vec<Sought> = paths.iter().map(String::as_str).enumerate().collect();
    let mut positions = vec![usize::MAX; faults.len()];
    locate(root, &sought, &mut positions);
    let mut placed: Vec<_> = positions.into_iter().zip(faults.drain(..)).collect();
    placed.sort_by_key(|(position, _)| *position);
    faults.extend(placed.into_iter().map(|(_, fault)| fault));
}

/// Raw values borrow from the body, so their addresses are in the body's order.
fn locate(value: &RawValue, sought: &[Sought], positions: &mut [usize]) {
    for (step, child) in children(value) {
        let mut deeper = Vec::new();
        for &(fault, path) in sought {
            match path.strip_prefix(&step) {
                Some("") => positions[fault] = child.get().as_ptr().addr(),
                Some(rest) if rest.starts_with(['.', '[']) => deeper.push((fault, rest)),
                _ => {}
            }
        }
        if !deeper.is_empty() {
            locate(child, &deeper, positions);
        }
    }
}

/// The members or items of `value`, each with the step of a path that leads to it.
fn children(value: &RawValue) -> Vec<(String, &RawValue)> {
    if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(value.get()) {
        return members.into_iter().map(|(name, member)| (format!(".{name}"), member)).collect();
    }
    let items: Vec<&RawValue> = serde_json::from_str(value.get()).unwrap_or_default();
    items.into_iter().enumerate().map(|(index, item)| (format!("[{index}]"), item)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn faults_follow_the_body() {
        let unknown = |path: &str| FieldFault::Unknown(path.into());
        let duplicate = |path: &str| FieldFault::Duplicate(path.into());
        let found = [duplicate("s.r"), unknown("l[0].a.b"), unknown("s.u"), unknown("z")];
        let cases = [
            (r#"{"z": 1, "s": {"u": 1, "r": 1, "r": 2}, "l": [{"a.b": 1}]}"#, [3, 2, 0, 1]),
            (r#"{"l": [{"a.b": 1}], "s": {"r": 1, "r": 2, "u": {}}, "z": 1}"#, [1, 0, 2, 3]),
            (r#"{"s": {"r": 1, "u": 1, "r": 2}}"#, [2, 0, 1, 3]),
            ("z: 1\ns: {u: 1}", [0, 1, 2, 3]),
        ];
        for (body, order) in cases {
            let mut faults = found.to_vec();
            sort_as_sent(&mut faults, body.as_bytes());
            assert_eq!(faults, order.map(|index| found[index].clone()), "{body}");
        }
    }
}
