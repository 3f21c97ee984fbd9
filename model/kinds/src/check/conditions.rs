//! The standard form of a status condition.

use troupe_model::names::{Check, qualified_name};

use super::Field;
use super::formats::{is_made_of, require};

pub const TRUTHS: &[&str] = &["False", "True", "Unknown"];

pub fn conditions(conditions: Field) {
    conditions.distinct_by("type").each(|condition| {
        condition.at("type").is(qualified_name);
        condition.at("status").one_of(TRUTHS);
        condition.at("observedGeneration").number(|number| number >= 0, "must be greater than or equal to zero");
        condition.at("lastTransitionTime").or_missing("");
        condition.at("reason").or_missing("").is(reason).most_bytes(1024);
        condition.at("message").most_bytes(32 << 10);
    });
}

fn reason(text: &str) -> Check {
    require(
        is_made_of(text, "_,:") && text.starts_with(char::is_alphabetic) && !text.ends_with([',', ':']),
        "a condition reason must start with alphabetic character, optionally followed by a string of alphanumeric \
         characters or '_,:', and must end with an alphanumeric character or '_' (e.g. 'my_name',  or 'MY_NAME',  or \
         'MyName',  or 'ReasonA,ReasonB',  or 'ReasonA:ReasonB', regex used for validation is \
         '[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?')",
    )
}
