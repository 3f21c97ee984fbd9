//! Calls into the functions and operators of `kube-cel`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use kube_cel::KubeCelExt;
use kube_cel::cel::common::ast::{CallExpr, Expr};
use kube_cel::cel::{Context, ExecutionError, IdedExpr, Value};

static LIBRARY: LazyLock<Context<'static>> = LazyLock::new(|| Context::default().with_all());

pub fn literal(expression: &IdedExpr) -> Result<Value, ExecutionError> {
    LIBRARY.resolve(expression)
}

pub fn call(function: &str, target: Option<Value>, arguments: Vec<Value>) -> Result<Value, ExecutionError> {
    // Some of the functions panic on arguments that they do not expect.
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let mut scope = LIBRARY.new_inner_scope();
        let mut bind = |name: String, value: Value| {
            scope.add_variable_from_value(name.clone(), value);
            IdedExpr { id: 0, expr: Expr::Ident(name) }
        };
        let target = target.map(|target| Box::new(bind("target".into(), target)));
        let args = arguments.into_iter().enumerate().map(|(index, value)| bind(index.to_string(), value)).collect();
        scope.resolve(&IdedExpr { id: 0, expr: Expr::Call(CallExpr { func_name: function.into(), target, args }) })
    }));
    outcome.unwrap_or(Err(ExecutionError::NoSuchOverload))
}

pub fn has(function: &str) -> bool {
    !matches!(call(function, None, vec![Value::Null; 4]), Err(ExecutionError::UndeclaredReference(_)))
}
