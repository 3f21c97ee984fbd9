//! CEL expressions. `kube-cel` parses them and supplies Kubernetes' functions; we walk them, to count their cost.

mod admission;
mod authorizer;
mod check;
mod evaluate;
mod library;
mod lists;
mod values;

use kube_cel::cel::parser::Parser;
use kube_cel::cel::{IdedExpr, Value};

pub use self::admission::{Bindings, Expression, Scope, Variable, Yields};
pub use self::authorizer::{AccessAnswer, AccessQuestion};
pub(crate) use self::check::Type;
pub(crate) use self::evaluate::{CelError, Setting};
pub(crate) use self::lists::UnorderedLists;
pub(crate) use self::values::{from_json, optional};
use crate::custom::Patterns;

/// How many steps one evaluation may take. An item, or ten bytes, that a function handles is a step too.
pub const MAX_COST: usize = 1_000_000;

/// How many bytes an expression may have.
pub const MAX_SOURCE: usize = 16 << 10;

/// The parser recurses once for each operator of a chain, with large frames.
const PARSER_STACK: usize = 256 << 20;

#[derive(Debug)]
pub(crate) struct CelProgram {
    tree: IdedExpr,
    /// The regular expressions that are written out in it.
    patterns: Patterns,
    mentioned: Vec<String>,
    /// A low estimate of its steps on the largest values that its variables may have.
    pub worst_cost: u64,
}

impl CelProgram {
    /// Parses `source`, and checks that it gives a `result` from these variables.
    pub fn compile(source: &str, variables: &[(&str, Type<'_>)], result: &str) -> Result<Self, String> {
        if source.len() > MAX_SOURCE {
            return Err(format!("compilation failed: an expression may have at most {MAX_SOURCE} bytes"));
        }
        let compile = || {
            let tree = Parser::new().enable_optional_syntax(true).parse(source).map_err(|errors| errors.to_string())?;
            let mut checker = check::Checker::new(variables);
            let found = checker.check(&tree, 0)?;
            let check::Checker { patterns, mentioned, cost: worst_cost, .. } = checker;
            Ok::<_, String>((Self { tree, patterns, mentioned, worst_cost }, found.name))
        };
        let outcome = std::thread::scope(|scope| {
            let parser = std::thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, compile);
            parser.map_err(|error| error.to_string())?.join().unwrap_or_else(|_| Err("syntax error".into()))
        });
        match outcome {
            Ok((program, found)) if result == found || [result, found].contains(&Type::ANY.name) => Ok(program),
            Ok(_) => Err(format!("cel expression must evaluate to a {result}")),
            Err(cause) => Err(format!("compilation failed: {cause}")),
        }
    }

    pub fn mentions(&self, variable: &str) -> bool {
        self.mentioned.iter().any(|name| name == variable)
    }

    /// Evaluates it, and takes its cost from `budget`.
    pub fn run(&self, variables: &[(&str, Value)], setting: Setting, budget: &mut usize) -> Result<Value, CelError> {
        let allowed = MAX_COST.min(*budget);
        let mut run =
            evaluate::Evaluation { patterns: &self.patterns, scope: variables.to_vec(), setting, left: allowed };
        let outcome = run.evaluate(&self.tree);
        *budget -= allowed - run.left;
        outcome
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn holds(source: &str) -> Result<bool, String> {
        let object = json!({"a-b": 1, "name": "gänse", "list": [1, 2, 3], "map": {"k": "v"}, "namespace": "n"});
        let authorize = |asked: &AccessQuestion| AccessAnswer {
            allowed: (&*asked.verb, &*asked.resource, &*asked.namespace) == ("get", "pods", "n")
                || asked.path == "/healthz",
            reason: asked.service_account.clone().map(|(_, name)| name).unwrap_or_default(),
        };
        let variables =
            [("twice", "object.list.map(n, 2 * n)"), ("first", "variables.twice[0]"), ("bad", "object.absent")];
        let variables = Variable::compile_all(variables, Scope::default());
        let request = json!({"resource": {"resource": "pods"}, "namespace": "n"});
        let objects = [("object", &object), ("oldObject", &json!(null)), ("request", &request)];
        let scope = Scope { variables: &["twice", "first", "bad"], ..Scope::default() };
        Bindings::new(&objects, &variables, &authorize).holds(&Expression::compile(source, Yields::Bool, scope)?)
    }

    #[test]
    fn these_hold() {
        let sources = [
            "object.a__dash__b == 1 && object['a-b'] == 1.0 && object.__namespace__ == 'n' && oldObject == null",
            "has(object.map.k) && !has(object.map.j) && 'k' in object.map && 2 in object.list",
            "object.?absent.deeper.orValue(7) == 7 && object.?map.k.value() == 'v' && !object.list[?9].hasValue()",
            "object.absent == 1 || true",
            "variables.first == 2 && variables.?twice.hasValue() && (true || variables.bad) && request.namespace == 'n'",
            "authorizer.group('').resource('pods').namespace('n').check('get').allowed()",
            "authorizer.requestResource.check('get').allowed() && !authorizer.requestResource.check('list').allowed()",
            "authorizer.serviceAccount('n', 'ci').path('/healthz').check('get').reason() == 'ci'",
            "object.list.map(n, n * 2).filter(n, n > 2) == [4, 6] && object.list.exists_one(n, n == 1)",
            "[0, 1].exists(n, 1 / n == 1)",
            "object.map.all(k, v, k < v) && object.list.transformList(i, n, i + n) == [1, 3, 5]",
            "size(object.name) == 5 && object.name.matches('^g.nse$') && object.name.upperAscii().startsWith('G')",
            "type(object.name) == string && type(1) != string && {'a': 1}.a == 1",
            "quantity('1Gi').isGreaterThan(quantity('1G')) && sets.contains(object.list, [1]) && isIP('::1')",
            "duration('1h') > duration('5m') && timestamp('2024-05-06T07:08:09Z').getFullYear() == 2024",
            "lists.range(20000).map(n, n).size() == 20000",
            "object.?name.optMap(n, n.size()).value() == 5 && !object.?absent.optFlatMap(n, optional.of(n)).hasValue()",
            "object.map.transformMapEntry(k, v, {v: k}) == {'v': 'k'} && object.list.transformList(i, n, i > 1, n) == [3]",
        ];
        for source in sources {
            assert_eq!(holds(source), Ok(true), "{source}");
        }
    }

    #[test]
    fn failures_name_their_cause() {
        let cases = [
            ("object.absent == 1".into(), "no such key: absent"),
            ("variables.bad".into(), "composited variable \"bad\" fails to evaluate: no such key: absent"),
            ("variables.other".into(), "undefined field 'other'"),
            ("params.x".into(), "undeclared reference to 'params'"),
            ("[1, 2, 3].all(n, !authorizer.path('/').check('get').errored())".into(), "cost limit"),
            ("nobody == 1".into(), "undeclared reference to 'nobody'"),
            ("object.frob()".into(), "undeclared reference to 'frob'"),
            ("1 +".into(), "compilation failed"),
            ("Goose{a: 1} == 1".into(), "compilation failed"),
            ("'a'".into(), "must evaluate to a bool"),
            ("1 == 'a'".into(), "no matching overload"),
            ("object.name.matches('(')".into(), "regular expression"),
            ("lists.range(2000).all(a, lists.range(2000).all(b, true)) || true".into(), "cost limit"),
            ("lists.range(9000000000).size() > 0".into(), "cost limit"),
            (format!("[1]{} == []", ".map(x, [x, x])".repeat(40)), "cost limit"),
            (format!("{}1 > 0", "1+".repeat(2000)), "nests deeper"),
            (format!("{}true{}", "(".repeat(2000), ")".repeat(2000)), "compilation failed"),
            ("1".repeat(MAX_SOURCE + 1), "at most 16384 bytes"),
        ];
        for (source, cause) in cases {
            let message = holds(&source).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn any_text_gets_an_answer_or_a_cause(
            source in r"(object|\.list|\.all\(x,|size\(|[-+!?:.,()\[\]{}1x'é]|==|&&){1,9}",
        ) {
            prop_assert!(holds(&source).err().is_none_or(|cause| !cause.is_empty()));
        }
    }
}
