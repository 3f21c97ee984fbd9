//! Label selectors: the one implementation, for queries, controllers, the scheduler and admission.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::Peekable;
use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::Value;
use smol_str::SmolStr;

use crate::meta::Labels;
use crate::{Json, names};

/// Anything that has labels.
pub trait LabelSet {
    fn label(&self, name: &str) -> Option<&str>;
}

impl LabelSet for Labels {
    fn label(&self, name: &str) -> Option<&str> {
        self.get(name)
    }
}

impl LabelSet for BTreeMap<String, String> {
    fn label(&self, name: &str) -> Option<&str> {
        self.get(name).map(String::as_str)
    }
}

impl LabelSet for Value {
    fn label(&self, name: &str) -> Option<&str> {
        self[name].as_str()
    }
}

impl<L: LabelSet> LabelSet for Option<L> {
    fn label(&self, name: &str) -> Option<&str> {
        self.as_ref()?.label(name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operator {
    Equals,
    NotEquals,
    In,
    NotIn,
    Exists,
    DoesNotExist,
    GreaterThan,
    LessThan,
    /// An operator that validation would have refused. It matches nothing.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Requirement {
    pub key: SmolStr,
    pub operator: Operator,
    pub values: Vec<SmolStr>,
}

impl Requirement {
    /// One of `matchExpressions`, in a label selector or a node selector.
    pub fn expression<V: Into<SmolStr>>(key: &str, operator: &str, values: impl IntoIterator<Item = V>) -> Self {
        let operator = match operator {
            "In" => Operator::In,
            "NotIn" => Operator::NotIn,
            "Exists" => Operator::Exists,
            "DoesNotExist" => Operator::DoesNotExist,
            "Gt" => Operator::GreaterThan,
            "Lt" => Operator::LessThan,
            _ => Operator::Unknown,
        };
        let mut values: Vec<SmolStr> = values.into_iter().map(Into::into).collect();
        values.sort();
        Self { key: key.into(), operator, values }
    }

    pub fn equals(key: &str, value: &str) -> Self {
        Self { key: key.into(), operator: Operator::Equals, values: vec![value.into()] }
    }

    pub fn matches(&self, labels: &impl LabelSet) -> bool {
        self.admits(labels.label(&self.key))
    }

    /// Whether a label with this value, or its absence, will do.
    pub fn admits(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|wanted| wanted == value));
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator {
            Operator::Equals | Operator::In => listed(),
            Operator::NotEquals | Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::GreaterThan => numbers().is_some_and(|(found, bound)| found > bound),
            Operator::LessThan => numbers().is_some_and(|(found, bound)| found < bound),
            Operator::Unknown => false,
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        let values = self.values.join(",");
        match self.operator {
            Operator::Equals => write!(formatter, "{key}={values}"),
            Operator::NotEquals => write!(formatter, "{key}!={values}"),
            Operator::In => write!(formatter, "{key} in ({values})"),
            Operator::NotIn => write!(formatter, "{key} notin ({values})"),
            Operator::Exists => write!(formatter, "{key}"),
            Operator::DoesNotExist => write!(formatter, "!{key}"),
            Operator::GreaterThan => write!(formatter, "{key}>{values}"),
            Operator::LessThan => write!(formatter, "{key}<{values}"),
            Operator::Unknown => formatter.write_str("<error>"),
        }
    }
}

/// Requirements that must all hold. With none, everything matches.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selector(Vec<Requirement>);

impl Selector {
    /// The plain map that a Service or `nodeSelector` has.
    pub fn from_labels<N: AsRef<str>, V: AsRef<str>>(labels: impl IntoIterator<Item = (N, V)>) -> Self {
        labels.into_iter().map(|(name, value)| Requirement::equals(name.as_ref(), value.as_ref())).collect()
    }

    /// A `{matchLabels, matchExpressions}` object as JSON.
    pub fn from_json(selector: &Value) -> Self {
        let labels = selector["matchLabels"].entries().map(|(name, value)| Requirement::equals(name, value.text()));
        let expressions = selector["matchExpressions"].items().iter().map(|expression| {
            Requirement::expression(
                expression["key"].text(),
                expression["operator"].text(),
                expression["values"].texts(),
            )
        });
        labels.chain(expressions).collect()
    }

    pub fn matches(&self, labels: &impl LabelSet) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }

    pub fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<&LabelSelector> for Selector {
    fn from(selector: &LabelSelector) -> Self {
        let labels = selector.match_labels.iter().flatten().map(|(name, value)| Requirement::equals(name, value));
        let expressions = selector.match_expressions.iter().flatten().map(|expression| {
            Requirement::expression(&expression.key, &expression.operator, expression.values.iter().flatten())
        });
        labels.chain(expressions).collect()
    }
}

impl FromIterator<Requirement> for Selector {
    fn from_iter<I: IntoIterator<Item = Requirement>>(requirements: I) -> Self {
        let mut requirements: Vec<_> = requirements.into_iter().collect();
        requirements.sort_by(|left, right| left.key.cmp(&right.key));
        Self(requirements)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.iter().map(Requirement::to_string).collect::<Vec<_>>().join(","))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unable to parse requirement: {0}")]
pub struct BadSelector(String);

/// The form in a query: `env in (prod, qa),tier!=db,!legacy`.
impl FromStr for Selector {
    type Err = BadSelector;

    fn from_str(text: &str) -> Result<Self, BadSelector> {
        let mut tokens = tokens(text).peekable();
        let mut requirements = Vec::new();
        while tokens.peek().is_some() {
            if !requirements.is_empty() {
                expect(tokens.next(), ",")?;
            }
            requirements.push(requirement(&mut tokens)?);
        }
        Ok(requirements.into_iter().collect())
    }
}

fn is_symbol(letter: char) -> bool {
    "=!(),<>".contains(letter)
}

fn is_word(token: &&str) -> bool {
    !token.starts_with(is_symbol)
}

fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let length = match rest.find(|letter: char| is_symbol(letter) || letter.is_whitespace()) {
            Some(0) if rest.starts_with("==") || rest.starts_with("!=") => 2,
            Some(0) => 1,
            end => end.unwrap_or(rest.len()),
        };
        let token;
        (token, rest) = rest.split_at(length);
        Some(token).filter(|token| !token.is_empty())
    })
}

fn unexpected(found: Option<&str>, wanted: &str) -> BadSelector {
    BadSelector(format!("found '{}', expected: {wanted}", found.unwrap_or_default()))
}

fn expect(found: Option<&str>, wanted: &str) -> Result<(), BadSelector> {
    if found == Some(wanted) { Ok(()) } else { Err(unexpected(found, &format!("'{wanted}'"))) }
}

fn requirement<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<Requirement, BadSelector> {
    let negated = tokens.next_if_eq(&"!").is_some();
    let key = tokens.next_if(is_word).ok_or_else(|| unexpected(tokens.next(), "a label key"))?;
    names::qualified_name(key).map_err(|why| BadSelector(format!("key: Invalid value: {key:?}: {why}")))?;
    let operator = match tokens.next_if(|token| !negated && *token != ",") {
        None if negated => Operator::DoesNotExist,
        None => Operator::Exists,
        Some("=" | "==") => Operator::Equals,
        Some("!=") => Operator::NotEquals,
        Some("in") => Operator::In,
        Some("notin") => Operator::NotIn,
        Some(">") => Operator::GreaterThan,
        Some("<") => Operator::LessThan,
        other => return Err(unexpected(other, "in, notin, =, ==, !=, gt, lt")),
    };
    let mut values: Vec<SmolStr> = Vec::new();
    match operator {
        Operator::Exists | Operator::DoesNotExist => {}
        Operator::In | Operator::NotIn => {
            expect(tokens.next(), "(")?;
            while values.is_empty() || tokens.next_if_eq(&",").is_some() {
                values.push(tokens.next_if(is_word).unwrap_or_default().into());
            }
            expect(tokens.next(), ")")?;
        }
        _ => values.push(tokens.next_if(is_word).unwrap_or_default().into()),
    }
    for value in &values {
        let numeric = matches!(operator, Operator::GreaterThan | Operator::LessThan);
        let checked = match value.parse::<i64>() {
            Err(_) if numeric => Err("for 'Gt', 'Lt' operators, the value must be an integer".into()),
            _ => names::label_value(value),
        };
        checked.map_err(|why| BadSelector(format!("values[0][{key}]: Invalid value: {value:?}: {why}")))?;
    }
    values.sort();
    values.dedup();
    Ok(Requirement { key: key.into(), operator, values })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn queries_select_what_they_say() {
        let labels = json!({"env": "prod", "empty": "", "size": "5"});
        let cases = [
            ("", true),
            ("env=prod", true),
            (" env == prod , size>4", true),
            ("env!=prod", false),
            ("tier!=db", true),
            ("env in (qa, prod)", true),
            ("env notin (prod)", false),
            ("tier notin (db)", true),
            ("empty=", true),
            ("empty in ()", true),
            ("tier=", false),
            ("env,!tier", true),
            ("size<5", false),
            ("env>1", false),
        ];
        for (text, matches) in cases {
            assert_eq!(text.parse::<Selector>().unwrap().matches(&labels), matches, "{text:?}");
        }
        for bad in ["env in prod", "a=b c", "a,", ",a", "!a=b", "a=(b)", "a in (b", "a>x", "-a", "a=b!", "a b"] {
            assert!(bad.parse::<Selector>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn an_object_selector_prints_as_a_query() {
        let selector = json!({
            "matchLabels": {"tier": "db"}, "matchExpressions": [{"key": "env", "operator": "In", "values": ["qa", "a"]}],
        });
        assert_eq!(Selector::from_json(&selector).to_string(), "env in (a,qa),tier=db");
        assert_eq!(Selector::from(&serde_json::from_value(selector.clone()).unwrap()), Selector::from_json(&selector));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2048, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn what_parses_prints_and_parses_to_the_same(text in "(a|b/c|1| in | notin |!|=|,|\\(|\\)|<|é| ){0,8}") {
            if let Ok(selector) = text.parse::<Selector>() {
                prop_assert_eq!(selector.to_string().parse(), Ok(selector));
            }
        }
    }
}
