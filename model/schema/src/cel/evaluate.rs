//! Walks an expression within a budget. Loops, logic and selection happen here, and the rest in the library.

use std::collections::HashMap;
use std::sync::Arc;

use kube_cel::cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, operators};
use kube_cel::cel::objects::Key;
use kube_cel::cel::{ExecutionError, IdedExpr, Value};

use super::authorizer::{self, Authorize, CHECK_COST};
use super::values::{self, TYPE_NAMES, as_optional, optional};
use super::{MAX_COST, UnorderedLists, library};
use crate::custom::Patterns;

/// The cost of compiling a regular expression that is known only at run time.
const PATTERN_COST: usize = 500;

/// Loops can wrap a value again and again. Deeper ones are not handed to code that recurses.
const MAX_VALUE_DEPTH: usize = 2 * crate::body::MAX_DEPTH;

#[derive(Debug, thiserror::Error)]
pub enum CelError {
    #[error("call cost exceeds limit: the cost limit is {MAX_COST} steps for one expression")]
    Cost,
    #[error("no such key: {0}")]
    NoSuchKey(String),
    #[error("no such overload")]
    Overload,
    #[error("{0}")]
    Library(Box<ExecutionError>),
}

impl From<ExecutionError> for CelError {
    fn from(error: ExecutionError) -> Self {
        Self::Library(Box::new(error))
    }
}

type CelResult = Result<Value, CelError>;

pub fn truth(value: Value) -> Result<bool, CelError> {
    if let Value::Bool(flag) = value { Ok(flag) } else { Err(CelError::Overload) }
}

/// A macro that the parser takes for a call: `range.all(key, value, body)`, or `optional.optMap(value, body)`.
pub struct Macro<'a> {
    pub range: &'a IdedExpr,
    /// Empty for an optional, which has no keys.
    pub key: &'a str,
    pub value: &'a str,
    pub filter: Option<&'a IdedExpr>,
    pub body: &'a IdedExpr,
}

impl<'a> Macro<'a> {
    pub fn of(call: &'a CallExpr) -> Option<Self> {
        let name =
            |argument: &'a IdedExpr| if let Expr::Ident(name) = &argument.expr { Some(name.as_str()) } else { None };
        let transforms = matches!(&*call.func_name, "transformList" | "transformMap" | "transformMapEntry");
        let (key, value, filter, body) = match (&*call.func_name, &call.args[..]) {
            ("optMap" | "optFlatMap", [value, body]) => ("", value, None, body),
            ("all" | "exists" | "existsOne" | "exists_one", [key, value, body]) => (name(key)?, value, None, body),
            (_, [key, value, body]) if transforms => (name(key)?, value, None, body),
            (_, [key, value, filter, body]) if transforms => (name(key)?, value, Some(filter), body),
            _ => return None,
        };
        Some(Self { range: call.target.as_deref()?, key, value: name(value)?, filter, body })
    }
}

/// What an evaluation needs beside its variables.
pub struct Setting<'a> {
    pub lists: &'a mut UnorderedLists,
    pub authorize: Option<Authorize<'a>>,
}

pub struct Evaluation<'a, 'b> {
    pub setting: Setting<'b>,
    pub patterns: &'a Patterns,
    pub scope: Vec<(&'a str, Value)>,
    pub left: usize,
}

impl<'a> Evaluation<'a, '_> {
    /// Once the budget is spent every step fails, so that no `||` can hide it.
    fn spend(&mut self, cost: usize) -> Result<(), CelError> {
        self.left = self.left.saturating_sub(cost);
        if self.left == 0 { Err(CelError::Cost) } else { Ok(()) }
    }

    /// Pays for going through all of `value`, and returns what that cost.
    fn weigh(&mut self, value: &Value, depth: usize) -> Result<usize, CelError> {
        let before = self.left;
        self.spend(if depth > MAX_VALUE_DEPTH { usize::MAX } else { 1 })?;
        let mut inner = |value| self.weigh(value, depth + 1).map(drop);
        match value {
            Value::List(items) => items.iter().try_for_each(inner)?,
            Value::Map(map) => map.map.values().try_for_each(inner)?,
            Value::String(text) => self.spend(text.len() / 10)?,
            Value::Bytes(bytes) => self.spend(bytes.len() / 10)?,
            _ => as_optional(value).flatten().map_or(Ok(()), &mut inner)?,
        }
        Ok(before - self.left)
    }

    fn variable(&mut self, name: &str) -> Option<&mut Value> {
        self.scope.iter_mut().rev().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    pub fn evaluate(&mut self, expression: &'a IdedExpr) -> CelResult {
        self.spend(1)?;
        match &expression.expr {
            Expr::Literal(_) => Ok(library::literal(expression)?),
            Expr::Ident(name) => match self.variable(name) {
                Some(value) => Ok(value.clone()),
                None if TYPE_NAMES.contains(&name.as_str()) => Ok(name.clone().into()),
                None => Err(CelError::NoSuchKey(name.clone())),
            },
            Expr::Select(select) => {
                let operand = self.evaluate(&select.operand)?;
                let field = Value::from(select.field.clone());
                let found = index(&operand, &field, true, select.test)?;
                Ok(if select.test { as_optional(&found).flatten().is_some().into() } else { found })
            }
            Expr::List(list) => {
                let mut items = Vec::new();
                for (place, element) in list.elements.iter().enumerate() {
                    items.extend(self.element(element, list.optional_indices.contains(&place))?);
                }
                Ok(values::list(items))
            }
            Expr::Map(map) => {
                let mut entries = HashMap::new();
                for entry in &map.entries {
                    let EntryExpr::MapEntry(entry) = &entry.expr else { return Err(CelError::Overload) };
                    let key = to_key(self.evaluate(&entry.key)?)?;
                    entries.extend(self.element(&entry.value, entry.optional)?.map(|value| (key, value)));
                }
                Ok(values::map(entries))
            }
            Expr::Comprehension(each) => self.comprehension(each),
            Expr::Call(call) => self.call(call),
            Expr::Struct(_) | Expr::Unspecified => Err(CelError::Overload),
        }
    }

    fn element(&mut self, expression: &'a IdedExpr, is_optional: bool) -> Result<Option<Value>, CelError> {
        let value = self.evaluate(expression)?;
        self.weigh(&value, 0)?;
        if is_optional { Ok(as_optional(&value).ok_or(CelError::Overload)?.cloned()) } else { Ok(Some(value)) }
    }

    /// The indexes and items of a list, or the keys and values of a map.
    fn pairs(&mut self, range: &Value) -> Result<Vec<(Value, Value)>, CelError> {
        let pairs: Vec<_> = match range {
            Value::List(items) => (0..).map(Value::Int).zip(items.iter().cloned()).collect(),
            Value::Map(map) => {
                let mut entries: Vec<_> = map.map.iter().collect();
                entries.sort_by_key(|(key, _)| *key);
                entries.into_iter().map(|(key, value)| (key.into(), value.clone())).collect()
            }
            _ => return Err(CelError::Overload),
        };
        self.spend(pairs.len() / 10).map(|()| pairs)
    }

    fn with<const N: usize>(&mut self, variables: [(&'a str, Value); N], body: &'a IdedExpr) -> CelResult {
        let outer = self.scope.len();
        self.scope.extend(variables);
        let outcome = self.evaluate(body);
        self.scope.truncate(outer);
        outcome
    }

    fn comprehension(&mut self, each: &'a ComprehensionExpr) -> CelResult {
        let range = self.evaluate(&each.iter_range)?;
        let mut so_far = self.evaluate(&each.accu_init)?;
        let total = each.accu_var.as_str();
        let mut failure = None;
        for (key, item) in self.pairs(&range)? {
            let item = if matches!(range, Value::Map(_)) { key } else { item };
            // A list is handed over, not shared, so that appending to it copies nothing.
            let spare = if matches!(so_far, Value::List(_)) { Value::Null } else { so_far.clone() };
            let handed = std::mem::replace(&mut so_far, spare);
            match self.with([(total, handed), (&each.iter_var, item)], &each.loop_step) {
                Ok(next) => so_far = next,
                Err(error) if matches!(so_far, Value::Bool(_)) => failure = failure.or(Some(error)),
                Err(error) => return Err(error),
            }
            // An item that decides `all` or `exists` makes the errors of others not matter.
            if !truth(self.with([(total, so_far.clone())], &each.loop_cond)?)? {
                failure = None;
                break;
            }
        }
        failure.map_or_else(|| self.with([(total, so_far)], &each.result), Err)
    }

    fn expand(&mut self, function: &str, each: &Macro<'a>) -> CelResult {
        let range = self.evaluate(each.range)?;
        let mut results = Vec::new();
        if each.key.is_empty() {
            let Some(held) = as_optional(&range).ok_or(CelError::Overload)? else { return Ok(range) };
            let result = self.with([(each.value, held.clone())], each.body)?;
            return Ok(if function == "optMap" { optional(Some(result)) } else { result });
        }
        for (key, value) in self.pairs(&range)? {
            let variables = [(each.key, key.clone()), (each.value, value)];
            if each.filter.map_or(Ok(true), |filter| truth(self.with(variables.clone(), filter)?))? {
                results.push((key, self.with(variables, each.body)));
            }
        }
        let decides =
            |flag| results.iter().any(|(_, result)| matches!(result, Ok(Value::Bool(found)) if *found == flag));
        match function {
            "all" if decides(false) => Ok(false.into()),
            "exists" if decides(true) => Ok(true.into()),
            "transformList" => {
                results.into_iter().map(|(_, result)| result).collect::<Result<_, _>>().map(values::list)
            }
            "transformMapEntry" => {
                let mut entries = HashMap::new();
                for (_, result) in results {
                    let Value::Map(more) = result? else { return Err(CelError::Overload) };
                    entries.extend(more.map.iter().map(|(key, value)| (key.clone(), value.clone())));
                }
                Ok(values::map(entries))
            }
            "transformMap" => {
                let entries = results.into_iter().map(|(key, result)| Ok((to_key(key)?, result?)));
                entries.collect::<Result<_, _>>().map(values::map)
            }
            _ => {
                let held = results.into_iter().map(|(_, result)| result.and_then(truth).map(usize::from));
                Ok((held.sum::<Result<usize, _>>()? == 1 || function == "all").into())
            }
        }
    }

    fn call(&mut self, call: &'a CallExpr) -> CelResult {
        let function = call.func_name.as_str();
        match (function, &call.args[..]) {
            (operators::CONDITIONAL, [test, yes, no]) => {
                let chosen = if truth(self.evaluate(test)?)? { yes } else { no };
                return self.evaluate(chosen);
            }
            (operators::LOGICAL_AND | operators::LOGICAL_OR, [left, right]) => {
                let decisive = function == operators::LOGICAL_OR;
                let left = self.evaluate(left).and_then(truth);
                let decided = matches!(left, Ok(flag) if flag == decisive) || truth(self.evaluate(right)?)? == decisive;
                return if decided { Ok(decisive.into()) } else { left.map(Value::Bool) };
            }
            (operators::ADD, [IdedExpr { expr: Expr::Ident(total), .. }, more]) if total.starts_with('@') => {
                let more = self.evaluate(more)?;
                return match (self.variable(total).map(|total| std::mem::replace(total, Value::Null)), more) {
                    (Some(Value::List(mut items)), Value::List(more)) => {
                        Arc::make_mut(&mut items).extend(more.iter().cloned());
                        Ok(Value::List(items))
                    }
                    (total, more) => Ok((total.unwrap_or(Value::Null) + more)?),
                };
            }
            _ => {}
        }
        if let Some(each) = Macro::of(call) {
            return self.expand(function, &each);
        }
        let (function, target) = match call.target.as_deref() {
            Some(IdedExpr { expr: Expr::Ident(prefix), .. }) if self.variable(prefix).is_none() => {
                (&*format!("{prefix}.{function}"), None)
            }
            target => (function, target),
        };
        let arguments = target.into_iter().chain(&call.args).map(|argument| self.evaluate(argument));
        let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
        self.function(function, target.is_some(), arguments)
    }

    fn function(&mut self, function: &str, has_target: bool, mut arguments: Vec<Value>) -> CelResult {
        let count = |length: usize| Ok(Value::Int(length.try_into().unwrap_or(i64::MAX)));
        match (function, &arguments[..]) {
            (operators::INDEX, [operand, key]) => return index(operand, key, false, false),
            (operators::OPT_INDEX, [operand, key]) => return index(operand, key, false, true),
            (operators::OPT_SELECT, [operand, field]) => return index(operand, field, true, true),
            (operators::IN, [key, Value::Map(map)]) => return Ok(map.map.contains_key(&to_key(key.clone())?).into()),
            (operators::LOGICAL_NOT, [Value::Bool(flag)]) => return Ok((!flag).into()),
            (operators::NOT_STRICTLY_FALSE | "dyn", [value]) => return Ok(value.clone()),
            ("type", [value]) => return Ok(values::type_name(value).into()),
            ("size", [Value::List(items)]) => return count(items.len()),
            ("size", [Value::Map(map)]) => return count(map.map.len()),
            _ => {}
        }
        let weights = arguments.iter().map(|argument| self.weigh(argument, 0)).collect::<Result<Vec<_>, _>>()?;
        let first = weights.first().copied().unwrap_or(1);
        let last = weights.last().copied().unwrap_or(1);
        match (function, &arguments[..]) {
            (operators::EQUALS, [left, right]) => return Ok(self.setting.lists.equal(left, right).into()),
            (operators::NOT_EQUALS, [left, right]) => return Ok((!self.setting.lists.equal(left, right)).into()),
            (operators::IN, [item, Value::List(items)]) => {
                return Ok(items.iter().any(|other| self.setting.lists.equal(item, other)).into());
            }
            (operators::ADD, [Value::List(left), Value::List(right)]) => {
                if let Some(joined) = self.setting.lists.join(left, right) {
                    return Ok(joined);
                }
            }
            ("check", _) => self.spend(CHECK_COST)?,
            ("size", [Value::String(text)]) => return count(text.chars().count()),
            ("matches", [Value::String(text), Value::String(pattern)])
                if let Some(found) = self.patterns.is_match(pattern, text) =>
            {
                return Ok(found.into());
            }
            // These can do far more work than their arguments are long.
            ("matches" | "find" | "findAll", _) => self.spend(PATTERN_COST.saturating_mul(last))?,
            ("lists.range", [Value::Int(length)]) => self.spend(usize::try_from(*length).unwrap_or_default())?,
            ("replace" | "distinct" | "sets.contains" | "sets.equivalent" | "sets.intersects", _)
            | ("join", [_, _]) => {
                self.spend(first.saturating_mul(last))?;
            }
            _ => {}
        }
        if let Some(result) =
            self.setting.authorize.and_then(|authorize| authorizer::call(function, &arguments, authorize))
        {
            return Ok(result);
        }
        let target = (has_target && !arguments.is_empty()).then(|| arguments.remove(0));
        let result = library::call(function, target, arguments)?;
        self.weigh(&result, 0).map(|_| result)
    }
}

fn to_key(value: Value) -> Result<Key, CelError> {
    value.try_into().map_err(|_| CelError::Overload)
}

/// An element of a list or map. If the access or the operand is optional, so is the result.
fn index(operand: &Value, key: &Value, is_field: bool, is_optional: bool) -> CelResult {
    let found = match (operand, key) {
        (Value::List(items), Value::Int(place)) => usize::try_from(*place).ok().and_then(|place| items.get(place)),
        (Value::Map(map), Value::String(name)) if is_field => map
            .map
            .get(&Key::String(name.clone()))
            .or_else(|| map.map.get(&Key::from(values::unescape(name).into_owned()))),
        (Value::Map(map), _) => map.map.get(&to_key(key.clone())?),
        _ => {
            let held = as_optional(operand).ok_or(CelError::Overload)?;
            return held.map_or(Ok(optional(None)), |held| index(held, key, is_field, true));
        }
    };
    match (found, key) {
        _ if is_optional => Ok(optional(found.cloned())),
        (Some(found), _) => Ok(found.clone()),
        (None, Value::String(name)) => Err(CelError::NoSuchKey(name.to_string())),
        (None, Value::Int(place)) => Err(CelError::NoSuchKey(place.to_string())),
        (None, _) => Err(CelError::Overload),
    }
}
