//! Scratch.
#[path = "../tests/rules/pipeline.rs"]
pub mod pipeline;
use serde_json::{Value, json};
use troupe_model::kinds::Subresource::*;
fn main() {
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let r: Value = serde_json::from_str(&line).unwrap_or_default();
        let sub = [Status, Resize, EphemeralContainers, Approval, Finalize].into_iter().find(|s| r["sub"] == s.name());
        let o = pipeline::write(r["object"].clone(), Some(&r["old"]).filter(|o| !o.is_null()), sub);
        let rules = pipeline::kind_of(&r["object"]).map(troupe_rules::of);
        let facts = rules.map(|r| json!({"needs_version": r.needs_version_to_update(), "creates": r.creates_on_update(), "returns": r.returns_deleted_object()}));
        println!("{}", o.map_or(Value::Null, |o| json!({"facts": facts, "body": o.answer, "warnings": o.warnings, "cells": o.cells,
            "errors": o.errors.iter().map(|e| json!({"reason": e.problem.reason(), "field": e.field, "message": e.message()})).collect::<Vec<_>>()})));
    }
}
