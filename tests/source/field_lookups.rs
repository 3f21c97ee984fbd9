//! A field that is looked up by name reads as null when the name is misspelt. So each such name must be in the field
//! table, and each step of a path must be a field of the step before it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use proc_macro2::{Delimiter, TokenTree};

use crate::source::{self, inside, is_group, is_mark, is_word};

/// The crates that handle API objects as JSON.
const CRATES: [&str; 15] = [
    "actors/api",
    "actors/api/history",
    "actors/api/metrics-server",
    "actors/api/pipeline",
    "actors/controllers",
    "actors/kubelet",
    "actors/planner",
    "actors/proxy",
    "actors/scheduler",
    "actors/simulation",
    "bus",
    "model",
    "model/kinds",
    "model/schema",
    "",
];

/// Methods that give the field which their argument names, so that a path can go on from there.
const STEPS: [&str; 4] = ["at", "slot", "get", "get_mut"];
/// Methods whose first argument names a field, or lists several.
const METHODS: [&str; 18] = [
    "count",
    "counts",
    "distinct_by",
    "field",
    "filled",
    "first_of",
    "fixed",
    "has",
    "inline",
    "items_mut",
    "optional",
    "push",
    "remove",
    "required",
    "requires",
    "set",
    "set_default",
    "shown_as",
];
/// Functions whose second argument does.
const FUNCTIONS: [&str; 8] =
    ["discard", "each", "fill", "fill_entries", "fill_zero", "get", "join_field", "round_resources"];

/// For each type, the type of each of its fields.
struct FieldTable(BTreeMap<String, BTreeMap<String, String>>);

impl FieldTable {
    fn read() -> Self {
        let text = fs::read_to_string(source::repository().join("model/schema/src/fields.txt")).expect("it is there");
        let mut types: BTreeMap<String, BTreeMap<String, String>> = BTreeMap::new();
        let mut inlined = Vec::new();
        for block in text.split("\n\n").skip(1) {
            let name = short_name(block.split_whitespace().next().unwrap_or_default());
            let fields = types.entry(name.clone()).or_default();
            for line in block.lines().skip(1) {
                match line.split_whitespace().collect::<Vec<_>>()[..] {
                    [_, "-", of, ..] => inlined.push((name.clone(), short_name(of))),
                    [_, field, of, ..] => drop(fields.insert(field.to_owned(), short_name(of))),
                    _ => panic!("the field table has the line {line:?}"),
                }
            }
        }
        for (outer, inner) in inlined {
            let fields = types.get(&inner).cloned().unwrap_or_default();
            types.entry(outer).or_default().extend(fields);
        }
        Self(types)
    }

    /// Whether any type has this path.
    fn has(&self, path: &[String]) -> bool {
        self.0.keys().any(|start| start != ANY && self.leads_from(start, path))
    }

    fn leads_from(&self, from: &str, path: &[String]) -> bool {
        let [step, rest @ ..] = path else { return true };
        match self.0.get(from) {
            _ if from == ANY => true,
            Some(fields) => fields.get(step).is_some_and(|next| self.leads_from(next, rest)),
            None => false,
        }
    }
}

/// Stands for a map, or for JSON of any shape: the table cannot say what is in those.
const ANY: &str = "any";

/// `[]*api.core.v1.Pod` is `Pod`.
fn short_name(go_type: &str) -> String {
    let name = go_type.rsplit(['.', ']', '*']).next().unwrap_or_default();
    let is_open = go_type.starts_with("map[") || ["RawExtension", "JSON", "FieldsV1"].contains(&name);
    if is_open { ANY } else { name }.to_owned()
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Lookup {
    line: usize,
    path: Vec<String>,
}

/// The string literal that `tokens` consist of, or each one in the array that they consist of.
fn literals(tokens: &[TokenTree]) -> Vec<Lookup> {
    match tokens {
        [TokenTree::Literal(literal)] => {
            let text = literal.to_string();
            let name = text.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
            // A label's key or a file's name is no field.
            let name = name.filter(|name| name.chars().all(|it| it.is_ascii_alphanumeric() || it == '.'));
            let path = name
                .filter(|name| !name.is_empty())
                .map(|name| name.trim_start_matches('.').split('.').map(str::to_owned).collect());
            path.map(|path| Lookup { line: literal.span().start().line, path }).into_iter().collect()
        }
        [list] | [_, list] if is_group(list, Delimiter::Bracket) && (tokens.len() == 1 || is_mark(&tokens[0], '&')) => {
            inside(list).split(|it| is_mark(it, ',')).flat_map(literals).collect()
        }
        _ => Vec::new(),
    }
}

fn argument(call: &TokenTree, place: usize) -> Vec<Lookup> {
    let arguments = if is_group(call, Delimiter::Parenthesis) { inside(call) } else { Vec::new() };
    arguments.split(|it| is_mark(it, ',')).nth(place).map(literals).unwrap_or_default()
}

fn is_among(token: &TokenTree, words: &[&str]) -> bool {
    words.iter().any(|word| is_word(token, word))
}

fn ends_an_expression(token: &TokenTree) -> bool {
    match token {
        TokenTree::Ident(_) => !is_among(token, &["in", "return", "mut", "if", "match"]),
        TokenTree::Group(group) => group.delimiter() != Delimiter::Brace,
        _ => is_mark(token, '?'),
    }
}

/// The fields that are named by what ends `tokens`, where that starts, and whether a path can go on from it.
fn last_lookup(tokens: &[TokenTree]) -> (Vec<Lookup>, usize, bool) {
    match tokens {
        [.., before, index] if is_group(index, Delimiter::Bracket) && ends_an_expression(before) => {
            (literals(&inside(index)), tokens.len() - 1, true)
        }
        [.., dot, method, call] if is_mark(dot, '.') && (is_among(method, &STEPS) || is_among(method, &METHODS)) => {
            let mut named = argument(call, 0);
            // `field` alone takes the steps of one path as a list.
            if is_word(method, "field") && !named.is_empty() {
                let line = named[0].line;
                named = vec![Lookup { line, path: named.into_iter().flat_map(|step| step.path).collect() }];
            }
            (named, tokens.len() - 3, is_among(method, &STEPS))
        }
        [.., function, call] if is_among(function, &FUNCTIONS) => (argument(call, 1), tokens.len() - 2, false),
        _ => (Vec::new(), 0, false),
    }
}

/// The whole paths that are looked up by what ends `tokens`.
fn paths(tokens: &[TokenTree]) -> Vec<Lookup> {
    let (mut named, start, _) = last_lookup(tokens);
    if !named.is_empty()
        && last_lookup(&tokens[..start]).2
        && let [parent] = &paths(&tokens[..start])[..]
    {
        named.iter_mut().for_each(|lookup| drop(lookup.path.splice(..0, parent.path.clone())));
    }
    named
}

/// Names reach a lookup through variables too. One in camelCase is taken for a field wherever it stands, and so are
/// the others in its list.
fn camel_case(token: &TokenTree) -> Vec<Lookup> {
    let named = literals(std::slice::from_ref(token));
    let is_camel = |name: &String| name.starts_with(char::is_lowercase) && name.contains(char::is_uppercase);
    if named.iter().any(|lookup| lookup.path.iter().any(is_camel)) { named } else { Vec::new() }
}

/// `for name in ["a", "b"] { .. object[name] .. }`
fn looped_over(tokens: &[TokenTree]) -> Vec<Lookup> {
    let [.., keyword, TokenTree::Ident(variable), _, list, body] = tokens else { return Vec::new() };
    let methods = STEPS.iter().chain(&METHODS).map(|method| format!(".{method}({variable}"));
    let mut uses = methods.chain([format!("[{variable}]")]);
    let is_looked_up = is_word(keyword, "for") && uses.any(|it| body.to_string().replace(' ', "").contains(&it));
    if is_looked_up { literals(std::slice::from_ref(list)) } else { Vec::new() }
}

fn lookups(tokens: &[TokenTree]) -> BTreeSet<Lookup> {
    let mut found = BTreeSet::new();
    source::walk(tokens, &mut |tokens| {
        for end in 1..=tokens.len() {
            found.extend(paths(&tokens[..end]));
            found.extend(camel_case(&tokens[end - 1]));
            found.extend(looped_over(&tokens[..end]));
        }
    });
    found
}

/// Lines of a file's path, or the start of one, and the names there that are not fields of a kind.
fn other_names() -> BTreeSet<(&'static str, &'static str)> {
    let lines = include_str!("other-names.txt").lines().filter(|line| !line.starts_with('#'));
    let entries = lines.filter_map(|line| line.split_once(": "));
    entries.flat_map(|(place, names)| names.split(' ').map(move |name| (place, name))).collect()
}

#[test]
fn every_field_that_is_looked_up_by_name_exists() {
    let table = FieldTable::read();
    let others = other_names();
    let mut unused = others.clone();
    let mut unknown = Vec::new();
    for file in CRATES.into_iter().flat_map(source::files_of) {
        let shown = file.path.to_string_lossy();
        for Lookup { line, path } in lookups(&file.tokens).into_iter().filter(|it| !table.has(&it.path)) {
            let path = path.join(".");
            match others.iter().find(|(place, name)| shown.starts_with(place) && *name == path) {
                Some(entry) => drop(unused.remove(entry)),
                None => unknown.push(format!("{shown}:{line}: {path}")),
            }
        }
    }
    assert!(unknown.is_empty(), "no kind has these fields (see other-names.txt):\n{}", unknown.join("\n"));
    assert!(unused.is_empty(), "other-names.txt lists what is no longer there: {unused:?}");
}

#[test]
fn a_misspelt_or_misplaced_name_is_found_however_it_is_looked_up() {
    let table = FieldTable::read();
    let cases = [
        (r#"pod["spec"]["hostPID"].flag()"#, None),
        (r#"pod["spec"]["hostPid"].flag()"#, Some("spec.hostPid")),
        (r#"pod["status"]["hostPID"]"#, Some("status.hostPID")),
        (r#"pod["metadata"]["labels"]["app"]"#, None),
        (r#"c.at("securityContext").has("priviledged")"#, Some("securityContext.priviledged")),
        (r#"spec.fixed(&["selector", "templat"])"#, Some("templat")),
        (r#"pod.field(&["spec", "node"])"#, Some("spec.node")),
        (r#"fill(spec, "ports.protocl", "TCP")"#, Some("ports.protocl")),
        (r#"for list in ["containers", "volums"] { spec[list].items(); }"#, Some("volums")),
        (r#"const SHARED: [&str; 2] = ["hostNetwork", "hostIpc"];"#, Some("hostIpc")),
        (r#"#[cfg(test)] mod tests { fn f() { pod["nonsense"]; } }"#, None),
    ];
    for (code, expected) in cases {
        let unknown = lookups(&source::parse(code)).into_iter().filter(|it| !table.has(&it.path));
        let longest = unknown.map(|it| it.path.join(".")).max_by_key(String::len);
        assert_eq!(longest.as_deref(), expected, "{code}");
    }
}
