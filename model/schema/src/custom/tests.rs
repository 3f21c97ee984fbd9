//! Custom resources from CRD to validation.

use serde_json::json;

use super::*;
use crate::Schema;

fn with_spec(spec: &Value) -> Value {
    json!({"type": "object", "properties": {"spec": spec}})
}

fn errors(spec_schema: &Value, new: Value, old: Option<Value>) -> Vec<String> {
    let old = old.map(|old| json!({"spec": old}));
    let errors = Schema::custom(&with_spec(spec_schema)).validate(&json!({"spec": new}), old.as_ref());
    errors.iter().map(FieldError::to_string).collect()
}

#[test]
fn objects_are_pruned_and_defaulted() {
    let schema = Schema::custom(&with_spec(&json!({"type": "object", "properties": {
        "size": {"type": "integer", "default": 3},
        "gone": {"type": "string"},
        "empty": {"type": "string", "nullable": true, "default": "a"},
        "free": {"type": "object", PRESERVE: true, "properties": {"known": {"type": "object"}}},
        "inner": {"type": "object", EMBEDDED: true, PRESERVE: true},
    }})));
    let mut object = json!({"kind": "Goose", "metadata": {"name": "a", "x": 1}, "x": 1, "spec": {
        "size": null, "gone": null, "empty": null, "free": {"x": [2.0], "known": {"x": 1}},
        "inner": {"metadata": {"x": 1}},
    }});
    let unknown = ["metadata.x", "spec.free.known.x", "spec.inner.metadata.x", "x"];
    assert_eq!(
        schema.normalize(&mut object).unwrap(),
        unknown.map(|path| crate::body::FieldFault::Unknown(path.into()))
    );
    schema.apply_defaults(&mut object).unwrap();
    let spec = json!({"size": 3, "empty": null, "free": {"x": [2], "known": {}}, "inner": {"metadata": {}}});
    assert_eq!(object, json!({"kind": "Goose", "metadata": {"name": "a"}, "spec": spec}));
    assert_eq!(
        troupe_model::Status::from(schema.normalize(&mut json!({"metadata": {"name": 1}})).unwrap_err()).code,
        400
    );
}

#[test]
fn values_are_validated() {
    let cases = [
        (json!({"type": "integer"}), json!(1), json!(1.5), r#"must be of type integer: "number""#),
        (json!({INT_OR_STRING: true}), json!("a"), json!(true), "must be of type integer,string"),
        (json!({"maximum": 5, "exclusiveMaximum": true}), json!(4), json!(5), "should be less than 5"),
        (json!({"multipleOf": 0.1}), json!(0.3), json!(0.35), "should be a multiple of 0.1"),
        (json!({"maxLength": 2}), json!("äö"), json!("abc"), "Too long"),
        (json!({"pattern": r"^[\w[]+{x}\d$"}), json!("a[{x}1"), json!("ä{x}1"), "should match"),
        (json!({"enum": ["a", 1]}), json!(1), json!("b"), r#"supported values: "a", "1""#),
        (json!({"required": ["a"]}), json!({"a": 1}), json!({}), "spec.a: Required value"),
        (json!({LIST_TYPE: "set"}), json!([1, 2]), json!([1, 1]), "spec[1]: Duplicate value: 1"),
        (json!({"not": {"minItems": 1}}), json!([]), json!([1]), r#"<nil>: Invalid value: "": "spec" must not"#),
        (json!({"oneOf": [{"minimum": 1}, {"maximum": 3}]}), json!(9), json!(2), "Found 2 valid alternatives"),
    ];
    for (schema, good, bad, cause) in cases {
        assert_eq!(errors(&schema, good, None), [""; 0]);
        let found = errors(&schema, bad.clone(), None);
        assert!(found.len() == 1 && found[0].contains(cause), "{found:?}");
        assert_eq!(errors(&schema, bad.clone(), Some(bad)), [""; 0], "an unchanged value is not judged again");
    }
}

#[test]
fn rules_see_the_new_and_the_old() {
    let item = json!({
        "type": "object", "required": ["id"], "properties": {"id": {"type": "string"}, "age": {"type": "integer"}},
        VALIDATIONS: [
            {"rule": "self.age < 9", "messageExpression": "self.id + ' is too old'", "fieldPath": ".age"},
            {"rule": "self.age >= oldSelf.age", "reason": "FieldValueForbidden"},
        ],
    });
    let schema = json!({"type": "array", LIST_TYPE: "map", LIST_KEYS: ["id"], "items": item});
    let old = json!([{"id": "a", "age": 10}, {"id": "b", "age": 2}]);
    assert_eq!(errors(&schema, old.clone(), None), [r#"spec[0].age: Invalid value: "object": a is too old"#]);
    let new = json!([{"id": "b", "age": 1}, {"id": "a", "age": 10}]);
    assert_eq!(errors(&schema, new, Some(old)), ["spec[0]: Forbidden: failed rule: self.age >= oldSelf.age"]);
    assert!(errors(&schema, json!([{"id": "a"}]), None)[0].contains("no such key: age evaluating rule"));
    assert!(errors(&schema, json!([{}]), None)[1].contains("rules were not checked"));
}

#[test]
fn crds_are_checked() {
    let pairs = |most: u32| {
        json!({"type": "array", "maxItems": most, "items": {"type": "integer"},
            VALIDATIONS: [{"rule": "self.all(a, self.all(b, a >= b))"}]})
    };
    let rule = |rule: &str| json!({"type": "object", VALIDATIONS: [{"rule": rule}]});
    let cases = [
        (json!({INT_OR_STRING: true, "anyOf": [{"type": "integer"}, {"type": "string"}]}), None),
        (json!({}), Some("type: Required")),
        (json!({"type": "array"}), Some("items: Required")),
        (json!({"type": "string", "$ref": "a"}), Some("$ref: Forbidden")),
        (json!({"type": "string", "pattern": "("}), Some("pattern: Invalid")),
        (json!({"type": "string", "anyOf": [{"type": "string"}]}), Some("anyOf[0].type: Forbidden")),
        (json!({"type": "integer", "maximum": 1, "default": 2}), Some("default: Invalid")),
        (json!({"type": "object", "default": {"a": 1}}), Some("default: Invalid")),
        (
            json!({"type": "array", LIST_TYPE: "map", "items": {"type": "object"}}),
            Some("x-kubernetes-list-map-keys: Required"),
        ),
        (pairs(100), None),
        (pairs(3000), Some("x-kubernetes-validations[0].rule: Forbidden")),
        (rule("self.nope > 1"), Some("x-kubernetes-validations[0].rule: Invalid")),
        (
            json!({"type": "array", "items": rule("self == oldSelf")}),
            Some("items.x-kubernetes-validations[0].rule: Invalid"),
        ),
    ];
    for (spec, start) in cases {
        let found = check_schema(&with_spec(&spec), &FieldPath::new("schema"));
        assert_eq!(found.len(), start.iter().len(), "{found:?}");
        for (error, start) in found.iter().zip(start) {
            assert!(error.to_string().starts_with(&format!("schema.properties[spec].{start}")), "{error}");
        }
    }
}
