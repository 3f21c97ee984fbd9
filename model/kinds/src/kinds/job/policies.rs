//! The rules by which a Job fails or succeeds early.

use serde_json::Value;
use troupe_model::Json;
use troupe_model::names::qualified_name;

use crate::check::Field;
use crate::check::conditions::TRUTHS;

const MAX_RULES: usize = 20;

pub fn failure(policy: Field, spec: &Value) {
    policy.at("rules").max_items(MAX_RULES).each(|rule| {
        let action = rule.at("action").or_missing(r#"valid values: ["Count" "FailIndex" "FailJob" "Ignore"]"#);
        let per_index = action.one_of(&["Count", "FailIndex", "FailJob", "Ignore"]).text() == "FailIndex";
        action.invalid_if(
            per_index && spec["backoffLimitPerIndex"].is_null(),
            "requires the backoffLimitPerIndex to be set",
        );
        rule.optional("onExitCodes").then(|codes| exit_codes(codes, &spec["template"]["spec"]));
        rule.at("onPodConditions").max_items(MAX_RULES).each(|pattern| {
            pattern.at("type").is(qualified_name);
            pattern.at("status").one_of(TRUTHS);
        });
        let triggers = rule.count(&["onExitCodes", "onPodConditions"]);
        rule.invalid_if(triggers == 2, "specifying both OnExitCodes and OnPodConditions is not supported");
        rule.invalid_if(triggers == 0, "specifying one of OnExitCodes and OnPodConditions is required");
    });
}

fn exit_codes(codes: Field, pod: &Value) {
    codes.at("operator").or_missing(r#"valid values: ["In" "NotIn"]"#).one_of(&["In", "NotIn"]);
    let name = codes.optional("containerName");
    let is_known = crate::pod::containers(pod).any(|container| container["name"] == *name.value);
    name.invalid_if(!is_known, "must be one of the container or initContainer names in the pod template");
    let values = codes.at("values");
    let mut seen = std::collections::BTreeSet::new();
    values.invalid_if(values.is_zero(), "at least one value is required").max_items(255);
    values.each(|code| {
        code.invalid_if(codes["operator"] == "In" && code.integer() == 0, "must not be 0 for the In operator");
        code.duplicate_if(!seen.insert(code.integer()));
    });
    values.invalid_if(!values.value.items().is_sorted_by_key(Json::integer), "must be ordered");
}

pub fn success(policy: Field, spec: &Value) {
    let completions = spec["completions"].integer();
    let rules = policy.at("rules");
    rules
        .or_missing("at least one rules must be specified when the successPolicy is specified")
        .max_items(MAX_RULES)
        .each(|rule| {
            let unset = rule.count(&["succeededCount", "succeededIndexes"]) == 0;
            rule.missing_if(unset, "at least one of succeededCount or succeededIndexes must be specified");
            let indexes = rule.optional("succeededIndexes").most_bytes(64 << 10);
            let listed = count_indexes(indexes.text(), completions).unwrap_or_else(|why| {
                indexes.invalid(format_args!("error parsing succeededIndexes: {why}"));
                0
            });
            let count = rule.optional("succeededCount");
            count.not_negative();
            let detail =
                format_args!("must be less than or equal to {completions} (the number of specified completions)");
            count.number(|count| count <= completions, detail);
            let detail = format_args!(
                "must be less than or equal to {listed} (the number of indexes in the specified succeededIndexes field)"
            );
            count.when(indexes.is_set()).number(|count| count <= listed, detail);
        });
}

/// How many indexes a list such as `1,3-5` names. They must rise, and stay below `completions`.
pub fn count_indexes(list: &str, completions: i64) -> Result<i64, String> {
    let mut count = 0;
    let mut previous = None;
    for interval in list.split(',').filter(|_| !list.is_empty()) {
        if interval.matches('-').count() > 1 {
            return Err(format!(
                "the fragment {interval:?} violates the requirement that an index interval can have at most two parts separated by '-'"
            ));
        }
        let mut first = None;
        for text in interval.split('-') {
            let index: i64 =
                text.parse().map_err(|_| format!("cannot convert string to integer for index: {text:?}"))?;
            if index >= completions {
                return Err(format!("too large index: {text:?}"));
            }
            if let Some(previous) = previous.replace(index).filter(|previous| *previous >= index) {
                return Err(format!("non-increasing order, previous: {previous}, current: {index}"));
            }
            count += first.replace(index).map_or(1, |first| index - first);
        }
    }
    Ok(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indexes_rise_and_stay_in_range() {
        for (list, count) in [("", 0), ("0", 1), ("1,3-5,9", 5), ("0-9", 10)] {
            assert_eq!(count_indexes(list, 10), Ok(count), "{list}");
        }
        for list in ["10", "3-3", "2,1", "1-2-3", "a", "-1", "1,", "1-4,4"] {
            assert!(count_indexes(list, 10).is_err(), "{list}");
        }
    }
}
