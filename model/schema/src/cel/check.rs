//! Finds what is wrong with an expression before it runs: unknown names, and the plainer mistakes of type.

use std::sync::LazyLock;

use kube_cel::cel::IdedExpr;
use kube_cel::cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use serde_json::{Value, json};
use troupe_model::Json;

use super::evaluate::Macro;
use super::values::{TYPE_NAMES, type_name, unescape};
use super::{authorizer, library};
use crate::custom::{EMBEDDED, Patterns, largest_size, member_schema};

const MAX_DEPTH: usize = 100;

/// All that a rule may know of its resource's metadata.
static VISIBLE_METADATA: LazyLock<Value> = LazyLock::new(|| {
    let name = json!({"type": "string", "maxLength": 253});
    json!({"type": "object", "properties": {"name": name, "generateName": name}})
});

#[derive(Clone, Copy)]
pub struct Type<'a> {
    pub name: &'static str,
    /// Of a part of a custom resource, and otherwise `null`.
    schema: &'a Value,
    is_root: bool,
}

impl<'a> Type<'a> {
    pub const ANY: Self = Self::named("dyn");
    const BOOL: Self = Self::named("bool");

    const fn named(name: &'static str) -> Self {
        Self { name, schema: &Value::Null, is_root: false }
    }

    pub fn of(schema: &'a Value, is_root: bool) -> Self {
        let name = match (schema["type"].text(), schema["format"].text()) {
            ("string", "date" | "date-time" | "duration" | "byte") => return Self::ANY,
            ("string", _) => "string",
            ("boolean", _) => "bool",
            ("integer", _) => "int",
            ("number", _) => "double",
            ("array", _) => "list",
            ("object", _) => "map",
            _ => return Self::ANY,
        };
        Self { name, schema, is_root }
    }

    fn field(self, field: &str) -> Result<Self, String> {
        let name = unescape(field);
        let is_resource = self.is_root || self.schema[EMBEDDED].flag();
        match (self.name, member_schema(self.schema, &name)) {
            ("map", _) if self.schema.is_null() => Ok(Self::ANY),
            ("map", _) if self.is_root && field == "metadata" => Ok(Self::of(&VISIBLE_METADATA, false)),
            ("map", _) if is_resource && ["apiVersion", "kind", "metadata"].contains(&field) => Ok(Self::ANY),
            ("map", Value::Null) => Err(format!("undefined field '{field}'")),
            ("map" | "dyn", schema) => Ok(Self::of(schema, false)),
            (other, _) => Err(format!("type '{other}' does not support field selection")),
        }
    }

    /// The types of its indexes or keys, and of its elements.
    fn contents(self) -> (Self, Self) {
        match self.name {
            "list" => (Self::named("int"), Self::of(&self.schema["items"], false)),
            _ => (Self::ANY, Self::of(&self.schema["additionalProperties"], false)),
        }
    }
}

pub struct Checker<'a> {
    scope: Vec<(String, Type<'a>)>,
    pub patterns: Patterns,
    pub mentioned: Vec<String>,
    /// The steps that the largest values would take at least.
    pub cost: u64,
    /// How often the loops around the present expression can run it.
    repeats: u64,
}

fn undeclared(name: &str) -> String {
    format!("undeclared reference to '{name}'")
}

impl<'a> Checker<'a> {
    pub fn new(variables: &[(&str, Type<'a>)]) -> Self {
        let scope = variables.iter().map(|(name, of)| (name.to_string(), *of)).collect();
        Self { scope, patterns: Patterns::default(), mentioned: Vec::new(), cost: 0, repeats: 1 }
    }

    fn charge(&mut self, steps: u64) {
        self.cost = self.cost.saturating_add(steps.saturating_mul(self.repeats));
    }

    fn variable(&self, name: &str) -> Option<Type<'a>> {
        self.scope.iter().rev().find(|(known, _)| known == name).map(|(_, of)| *of)
    }

    /// Notes `variables.NAME`, since only the variables that are mentioned are worked out.
    fn mention_field(&mut self, operand: &IdedExpr, field: &str) {
        if matches!(&operand.expr, Expr::Ident(name) if name == "variables") {
            self.mentioned.push(format!("variables.{field}"));
        }
    }

    pub fn check(&mut self, expression: &IdedExpr, depth: usize) -> Result<Type<'a>, String> {
        if depth > MAX_DEPTH {
            return Err(format!("the expression nests deeper than {MAX_DEPTH} levels"));
        }
        let depth = depth + 1;
        match &expression.expr {
            Expr::Literal(LiteralValue::Null) => Ok(Type::ANY),
            Expr::Literal(_) => {
                Ok(library::literal(expression).map_or(Type::ANY, |value| Type::named(type_name(&value))))
            }
            Expr::Ident(name) => {
                self.charge(1);
                if !self.mentioned.contains(name) {
                    self.mentioned.push(name.clone());
                }
                let type_value = TYPE_NAMES.contains(&name.as_str()).then_some(Type::ANY);
                self.variable(name).or(type_value).ok_or_else(|| undeclared(name))
            }
            Expr::Select(select) => {
                self.mention_field(&select.operand, &select.field);
                let field = self.check(&select.operand, depth)?.field(&select.field)?;
                Ok(if select.test { Type::BOOL } else { field })
            }
            Expr::List(list) => self.all(&list.elements, depth).map(|_| Type::named("list")),
            Expr::Map(map) => {
                for entry in &map.entries {
                    if let EntryExpr::MapEntry(entry) = &entry.expr {
                        self.all([&entry.key, &entry.value], depth)?;
                    }
                }
                Ok(Type::named("map"))
            }
            Expr::Comprehension(each) => {
                let range = self.check(&each.iter_range, depth)?;
                let start = self.check(&each.accu_init, depth)?;
                let item = if range.name == "list" { range.contents().1 } else { Type::ANY };
                let variables = [(each.accu_var.as_str(), start), (each.iter_var.as_str(), item)];
                self.each(range, variables, [&each.loop_cond, &each.loop_step], depth)?;
                // Only `exists_one` ends with another type than it starts with.
                Ok(if start.name == "int" { Type::BOOL } else { start })
            }
            Expr::Call(call) => self.call(call, depth),
            Expr::Struct(_) | Expr::Unspecified => Err("objects cannot be constructed".into()),
        }
    }

    fn all<'e>(&mut self, each: impl IntoIterator<Item = &'e IdedExpr>, depth: usize) -> Result<Vec<Type<'a>>, String> {
        each.into_iter().map(|expression| self.check(expression, depth)).collect()
    }

    /// Checks the body of a loop over `range`.
    fn each<'e>(
        &mut self,
        range: Type<'a>,
        variables: [(&str, Type<'a>); 2],
        body: impl IntoIterator<Item = &'e IdedExpr>,
        depth: usize,
    ) -> Result<(), String> {
        let outer = self.scope.len();
        let repeats = self.repeats;
        self.repeats = repeats.saturating_mul(largest_size(range.schema));
        self.scope.extend(variables.map(|(name, of)| (name.to_owned(), of)));
        self.all(body, depth)?;
        self.scope.truncate(outer);
        self.repeats = repeats;
        Ok(())
    }

    fn call(&mut self, call: &CallExpr, depth: usize) -> Result<Type<'a>, String> {
        if let Some(each) = Macro::of(call) {
            let range = self.check(each.range, depth)?;
            let (key, value) = range.contents();
            let body = each.filter.into_iter().chain([each.body]);
            return self.each(range, [(each.key, key), (each.value, value)], body, depth).map(|()| Type::ANY);
        }
        let mut function = call.func_name.clone();
        let mut target = call.target.as_deref();
        if let Some(Expr::Ident(prefix)) = target.map(|target| &target.expr)
            && self.variable(prefix).is_none()
        {
            function = format!("{prefix}.{function}");
            target = None;
        }
        let before = self.cost;
        let types = self.all(target.into_iter().chain(&call.args), depth)?;
        match (function.as_str(), types.first()) {
            // Only one branch runs.
            (operators::CONDITIONAL, _) => self.cost = before + (self.cost - before) / 2,
            ("matches" | "contains" | "lowerAscii" | "upperAscii" | "split" | "replace", Some(text)) => {
                self.charge(largest_size(text.schema) / 10)
            }
            _ => {}
        }
        if let ("matches", Some(Expr::Literal(LiteralValue::String(pattern)))) =
            (function.as_str(), call.args.last().map(|last| &last.expr))
        {
            self.patterns.add(pattern.inner())?;
        }
        if let [operand, IdedExpr { expr: Expr::Literal(LiteralValue::String(field)), .. }] = &call.args[..] {
            self.mention_field(operand, field.inner());
        }
        if self.variable("authorizer").is_some() && authorizer::FUNCTIONS.contains(&function.as_str()) {
            return Ok(Type::ANY);
        }
        result_of(&function, &types)
    }
}

fn result_of<'a>(function: &str, arguments: &[Type<'a>]) -> Result<Type<'a>, String> {
    use operators::*;
    let known: Vec<&str> = arguments.iter().map(|of| of.name).filter(|name| *name != Type::ANY.name).collect();
    let alike = known.windows(2).all(|pair| pair[0] == pair[1]);
    let numbers = known.iter().all(|name| ["int", "uint", "double"].contains(name));
    let (fits, result) = match (function, arguments) {
        (LOGICAL_AND | LOGICAL_OR | LOGICAL_NOT, _) => (known.iter().all(|name| *name == "bool"), Type::BOOL),
        (EQUALS | NOT_EQUALS, _) => (alike, Type::BOOL),
        (LESS | LESS_EQUALS | GREATER | GREATER_EQUALS, _) => (alike || numbers, Type::BOOL),
        (ADD | SUBSTRACT | MULTIPLY | DIVIDE | MODULO, [left, _]) => (alike, Type::named(left.name)),
        (INDEX, [container, _]) => (true, container.contents().1),
        ("size", [sized]) => (!["int", "uint", "double", "bool"].contains(&sized.name), Type::named("int")),
        ("lowerAscii" | "upperAscii" | "trim", _) => {
            (known.iter().all(|name| *name == "string"), Type::named("string"))
        }
        (CONDITIONAL, [_, yes, no]) if yes.name == no.name => (true, Type::named(yes.name)),
        (IN, _) => (true, Type::BOOL),
        ("startsWith" | "endsWith" | "matches", _) => (known.iter().all(|name| *name == "string"), Type::BOOL),
        (CONDITIONAL | NEGATE | OPT_INDEX | OPT_SELECT | NOT_STRICTLY_FALSE | "type" | "dyn", _) => (true, Type::ANY),
        _ if library::has(function) => (true, Type::ANY),
        _ => return Err(undeclared(function)),
    };
    let names = || arguments.iter().map(|of| of.name).collect::<Vec<_>>().join(", ");
    if fits {
        Ok(result)
    } else {
        Err(format!("found no matching overload for '{function}' applied to '({})'", names()))
    }
}
