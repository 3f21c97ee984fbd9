//! Finds what is wrong with an expression before it runs: unknown names, and the plainer mistakes of type.

use std::collections::HashMap;

use kube_cel::cel::IdedExpr;
use kube_cel::cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use regex::Regex;
use serde_json::Value;
use troupe_model::Json;

use super::evaluate::PairLoop;
use super::library;
use super::values::{TYPE_NAMES, type_name, unescape};
use crate::custom::{EMBEDDED, compile_pattern, member_schema};

const MOST_DEPTH: usize = 100;

#[derive(Clone, Copy)]
pub struct Type<'a> {
    pub name: &'static str,
    /// Of a list or an object of a custom resource, and otherwise `null`.
    schema: &'a Value,
    /// It has `apiVersion`, `kind` and `metadata`, whatever its schema says.
    is_resource: bool,
}

impl<'a> Type<'a> {
    pub const ANY: Self = Self::named("dyn");
    const BOOL: Self = Self::named("bool");

    const fn named(name: &'static str) -> Self {
        Self { name, schema: &Value::Null, is_resource: false }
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
        Self { name, schema, is_resource: is_root || schema[EMBEDDED].flag() }
    }

    fn field(self, field: &str) -> Result<Self, String> {
        let name = unescape(field);
        match (self.name, member_schema(self.schema, &name)) {
            ("map", _) if self.schema.is_null() => Ok(Self::ANY),
            ("map", _) if self.is_resource && ["apiVersion", "kind", "metadata"].contains(&field) => Ok(Self::ANY),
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
    pub patterns: HashMap<String, Regex>,
    pub mentioned: Vec<String>,
}

fn undeclared(name: &str) -> String {
    format!("undeclared reference to '{name}'")
}

impl<'a> Checker<'a> {
    pub fn new(variables: &[(&str, Type<'a>)]) -> Self {
        let scope = variables.iter().map(|(name, of)| (name.to_string(), *of)).collect();
        Self { scope, patterns: HashMap::new(), mentioned: Vec::new() }
    }

    fn variable(&self, name: &str) -> Option<Type<'a>> {
        self.scope.iter().rev().find(|(known, _)| known == name).map(|(_, of)| *of)
    }

    pub fn check(&mut self, expression: &IdedExpr, depth: usize) -> Result<Type<'a>, String> {
        if depth > MOST_DEPTH {
            return Err(format!("the expression nests deeper than {MOST_DEPTH} levels"));
        }
        let depth = depth + 1;
        match &expression.expr {
            Expr::Literal(LiteralValue::Null) => Ok(Type::ANY),
            Expr::Literal(_) => {
                Ok(library::literal(expression).map_or(Type::ANY, |value| Type::named(type_name(&value))))
            }
            Expr::Ident(name) => {
                if !self.mentioned.contains(name) {
                    self.mentioned.push(name.clone());
                }
                let type_value = TYPE_NAMES.contains(&name.as_str()).then_some(Type::ANY);
                self.variable(name).or(type_value).ok_or_else(|| undeclared(name))
            }
            Expr::Select(select) => {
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
                let (range, start) = (self.check(&each.iter_range, depth)?, self.check(&each.accu_init, depth)?);
                let item = if range.name == "list" { range.contents().1 } else { Type::ANY };
                let variables = [(each.accu_var.as_str(), start), (each.iter_var.as_str(), item)];
                let types = self.with(variables, [&each.loop_cond, &each.loop_step, &each.result], depth)?;
                Ok(types.last().copied().unwrap_or(Type::ANY))
            }
            Expr::Call(call) => self.call(call, depth),
            Expr::Struct(_) | Expr::Unspecified => Err("objects cannot be constructed".into()),
        }
    }

    fn all<'e>(&mut self, each: impl IntoIterator<Item = &'e IdedExpr>, depth: usize) -> Result<Vec<Type<'a>>, String> {
        each.into_iter().map(|expression| self.check(expression, depth)).collect()
    }

    fn with<'e>(
        &mut self,
        variables: [(&str, Type<'a>); 2],
        each: impl IntoIterator<Item = &'e IdedExpr>,
        depth: usize,
    ) -> Result<Vec<Type<'a>>, String> {
        let outer = self.scope.len();
        self.scope.extend(variables.map(|(name, of)| (name.to_owned(), of)));
        let types = self.all(each, depth);
        self.scope.truncate(outer);
        types
    }

    fn call(&mut self, call: &CallExpr, depth: usize) -> Result<Type<'a>, String> {
        if let Some(each) = PairLoop::of(call) {
            let (key, value) = self.check(each.range, depth)?.contents();
            return self.with([(each.key, key), (each.value, value)], [each.body], depth).map(|_| Type::ANY);
        }
        let (mut function, mut target) = (call.func_name.clone(), call.target.as_deref());
        if let Some(Expr::Ident(prefix)) = target.map(|target| &target.expr)
            && self.variable(prefix).is_none()
        {
            (function, target) = (format!("{prefix}.{function}"), None);
        }
        let types = self.all(target.into_iter().chain(&call.args), depth)?;
        if let ("matches", Some(Expr::Literal(LiteralValue::String(pattern)))) =
            (function.as_str(), call.args.last().map(|last| &last.expr))
        {
            self.patterns.insert(pattern.inner().into(), compile_pattern(pattern.inner())?);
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
        ("startsWith" | "endsWith" | "matches", _) => (known.iter().all(|name| *name == "string"), Type::BOOL),
        (CONDITIONAL | IN | NEGATE | OPT_INDEX | OPT_SELECT | NOT_STRICTLY_FALSE | "type" | "dyn", _) => {
            (true, Type::ANY)
        }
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
