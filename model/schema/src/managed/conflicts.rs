//! The refusal of an apply that would change the fields of other managers.

use serde_json::Value;
use troupe_model::{Json, Status};

use super::entries::{self, ManagedFields};
use super::set::{self, FieldSet};

pub fn check(others: &ManagedFields, changed: &FieldSet) -> Result<(), Status> {
    let paths = |entry| Some(set::common_paths(changed, entries::fields(entry)?)).filter(|paths| !paths.is_empty());
    let mut conflicts: Vec<_> =
        others.all().iter().filter_map(|entry| Some((paths(entry)?, describe(entry)))).collect();
    conflicts.sort_by(|left, right| left.1.cmp(&right.1));
    let message = match (conflicts.iter().map(|(paths, _)| paths.len()).sum::<usize>(), conflicts.first()) {
        (_, None) => return Ok(()),
        (1, Some((paths, owner))) => format!("Apply failed with 1 conflict: conflict with {owner}: {}", paths.concat()),
        (count, _) => {
            let lists =
                conflicts.iter().map(|(paths, owner)| format!("conflicts with {owner}:\n- {}", paths.join("\n- ")));
            format!("Apply failed with {count} conflicts: {}", lists.collect::<Vec<_>>().join("\n"))
        }
    };
    let causes = conflicts.iter().flat_map(|(paths, owner)| paths.iter().map(move |path| (path, owner)));
    Err(causes.fold(Status::new(409, "Conflict", message), |status, (path, owner)| {
        status.with_cause("FieldManagerConflict", path, format_args!("conflict with {owner}"))
    }))
}

fn describe(entry: &Value) -> String {
    let mut words = format!("{:?}", entry["manager"].text());
    if let Some(subresource) = entry["subresource"].as_str() {
        words += &format!(" with subresource {subresource:?}");
    }
    if entry["operation"] == "Update" {
        words += &format!(" using {}", entry["apiVersion"].text());
    }
    words
}
