//! Fields that hold an expression in CEL.

use troupe_schema::cel::MatchCondition;

use super::Field;

/// A condition that the API server evaluates, and so must be able to compile.
pub fn condition(field: Field) {
    field.missing_if(field.text().trim().is_empty(), "").is(|source| MatchCondition::compile(source).map(drop));
}

/// An expression that is only stored. It may use names and functions that the evaluator here lacks.
pub fn stored(field: Field) {
    field.is(|source| {
        MatchCondition::compile(source)
            .map(drop)
            .or_else(|why| if why.contains("Syntax error") { Err(why) } else { Ok(()) })
    });
}
