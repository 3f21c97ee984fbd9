//! Fields that hold an expression in CEL.

use troupe_schema::cel::{Expression, Scope, Yields};

use super::Field;

/// The API server evaluates it, and so must be able to compile it.
pub fn compiles(field: Field, yields: Yields, scope: Scope) {
    field.is(|source| Expression::compile(source, yields, scope).map(drop));
}

pub fn webhook_condition(field: Field) {
    compiles(field.missing_if(field.text().trim().is_empty(), ""), Yields::Bool, Scope::default());
}

/// An expression that is only stored. It may use names and functions that the evaluator here lacks.
pub fn stored(field: Field) {
    field.is(|source| match Expression::compile(source, Yields::Anything, Scope::default()) {
        Err(why) if why.contains("Syntax error") => Err(why),
        _ => Ok(()),
    });
}
