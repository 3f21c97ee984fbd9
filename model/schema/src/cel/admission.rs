//! Expressions about an admission request: a webhook's conditions, and all parts of a ValidatingAdmissionPolicy.

use std::collections::HashMap;

use kube_cel::cel::Value;
use kube_cel::cel::objects::Key;
use serde_json::{Value as JsonValue, json};

use super::authorizer::{self, Authorize};
use super::evaluate::{CelError, Setting, truth};
use super::values::{self, from_json};
use super::{CelProgram, MAX_COST, Type, UnorderedLists};
use crate::Schema;
use crate::shape::Shape;

/// How many steps all the expressions of one policy may take for one request.
const MAX_POLICY_COST: usize = 10 * MAX_COST;
/// A schema's own schema has no end, so below this depth a field has any type.
const MAX_TYPED_DEPTH: usize = 12;

#[derive(Clone, Copy)]
pub enum Yields {
    Bool,
    String,
    Anything,
}

/// What an expression may name, beside `object`, `oldObject`, `request`, `namespaceObject` and `authorizer`.
#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    pub has_params: bool,
    pub variables: &'a [&'a str],
    /// With these, a field that the object or the params cannot have is an error.
    pub object: Option<&'a Schema>,
    pub params: Option<&'a Schema>,
}

#[derive(Debug)]
pub struct Expression(CelProgram);

impl Expression {
    pub fn compile(source: &str, yields: Yields, scope: Scope) -> Result<Self, String> {
        let [object, params] =
            [scope.object, scope.params].map(|schema| schema.map_or(JsonValue::Null, |it| described(it.shape(), 0)));
        let properties: JsonValue = scope.variables.iter().map(|name| (*name, json!({}))).collect();
        let variables = json!({"type": "object", "properties": properties});
        let mut names = ["request", "namespaceObject", "authorizer"].map(|name| (name, Type::ANY)).to_vec();
        names.extend(["object", "oldObject"].map(|name| (name, Type::of(&object, false))));
        names.push(("variables", Type::of(&variables, false)));
        names.extend(scope.has_params.then(|| ("params", Type::of(&params, false))));
        let result = match yields {
            Yields::Bool => "bool",
            Yields::String => "string",
            Yields::Anything => Type::ANY.name,
        };
        CelProgram::compile(source, &names, result).map(Self)
    }

    fn uses(&self, variable: &Variable) -> bool {
        self.0.mentions(&format!("variables.{}", variable.name))
    }
}

/// A shape, as much of a JSON schema as the checker reads.
fn described(shape: &Shape, depth: usize) -> JsonValue {
    match (shape, shape.record()) {
        _ if depth > MAX_TYPED_DEPTH => json!({}),
        (Shape::Bool, _) => json!({"type": "boolean"}),
        (Shape::Int32 | Shape::Int64, _) => json!({"type": "integer"}),
        (Shape::Text, _) => json!({"type": "string"}),
        (Shape::List(list), _) => json!({"type": "array", "items": described(&list.item, depth)}),
        (_, Some(record)) => {
            let fields = record.fields.iter().map(|field| (field.name.as_str(), described(&field.shape, depth + 1)));
            let others = record.others.as_ref().map(|shape| described(shape, depth + 1));
            json!({"type": "object", "properties": fields.collect::<JsonValue>(), "additionalProperties": others})
        }
        (_, None) => json!({}),
    }
}

/// One of a policy's `variables`.
pub struct Variable {
    pub name: String,
    pub expression: Result<Expression, String>,
}

impl Variable {
    /// From names and sources. Each may use those before it.
    pub fn compile_all<'a>(written: impl IntoIterator<Item = (&'a str, &'a str)>, scope: Scope) -> Vec<Self> {
        let mut earlier = Vec::new();
        let compile = |(name, source): (&'a str, &str)| {
            let expression = Expression::compile(source, Yields::Anything, Scope { variables: &earlier, ..scope });
            earlier.push(name);
            Self { name: name.into(), expression }
        };
        written.into_iter().map(compile).collect()
    }
}

/// What the names stand for in one request. Each is worked out once, and only if an expression mentions it.
pub struct Bindings<'a> {
    objects: &'a [(&'a str, &'a JsonValue)],
    variables: &'a [Variable],
    authorize: Authorize<'a>,
    converted: Vec<(&'a str, Value)>,
    results: HashMap<&'a str, Result<Value, String>>,
    lists: UnorderedLists,
    budget: usize,
}

impl<'a> Bindings<'a> {
    pub fn new(objects: &'a [(&'a str, &'a JsonValue)], variables: &'a [Variable], authorize: Authorize<'a>) -> Self {
        let request = objects.iter().find(|(name, _)| *name == "request").map_or(&JsonValue::Null, |found| found.1);
        Self {
            objects,
            variables,
            authorize,
            converted: vec![("authorizer", authorizer::root(request))],
            results: HashMap::new(),
            lists: UnorderedLists::default(),
            budget: MAX_POLICY_COST,
        }
    }

    pub fn holds(&mut self, expression: &Expression) -> Result<bool, String> {
        truth(self.evaluate(expression)?).map_err(|failure| failure.to_string())
    }

    /// `None` for `null`.
    pub fn text(&mut self, expression: &Expression) -> Result<Option<String>, String> {
        match self.evaluate(expression)? {
            Value::String(text) => Ok(Some(text.to_string())),
            Value::Null => Ok(None),
            other => Err(format!("it gave a {}, not a string", values::type_name(&other))),
        }
    }

    /// Works out the variables that it needs first, in their order, so that no chain of them can exhaust the stack.
    fn evaluate(&mut self, expression: &Expression) -> Result<Value, String> {
        let mut needed: Vec<&Variable> = Vec::new();
        for variable in self.variables.iter().rev().filter(|it| !self.results.contains_key(it.name.as_str())) {
            if needed.iter().flat_map(|it| &it.expression).chain([expression]).any(|user| user.uses(variable)) {
                needed.push(variable);
            }
        }
        for variable in needed.into_iter().rev() {
            let result = variable.expression.as_ref().map_err(String::clone).and_then(|it| self.run(it));
            self.results.insert(&variable.name, result);
        }
        self.run(expression)
    }

    fn run(&mut self, expression: &Expression) -> Result<Value, String> {
        let program = &expression.0;
        for (name, object) in self.objects.iter().filter(|(name, _)| program.mentions(name)) {
            if self.converted.iter().all(|(known, _)| known != name) {
                self.converted.push((name, from_json(object, &JsonValue::Null, &mut self.lists)));
            }
        }
        let used = self.variables.iter().filter(|variable| expression.uses(variable));
        let results =
            used.filter_map(|it| Some((Key::from(it.name.clone()), self.results.get(&*it.name)?.clone().ok()?)));
        let mut scope = self.converted.clone();
        scope.push(("variables", values::map(results.collect())));
        let setting = Setting { lists: &mut self.lists, authorize: Some(self.authorize) };
        program.run(&scope, setting, &mut self.budget).map_err(|failure| match &failure {
            // A variable that failed is left out, so that it matters only where it is reached.
            CelError::NoSuchKey(name) if let Some(Err(cause)) = self.results.get(name.as_str()) => {
                format!("composited variable {name:?} fails to evaluate: {cause}")
            }
            _ => failure.to_string(),
        })
    }
}
