//! The top-level modules of a crate are layers: no chain of imports leads from one back to itself.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{Delimiter, TokenTree};

use crate::source::{self, SourceFile, inside, is_group, is_mark, is_word};

type Imports = BTreeMap<String, BTreeSet<String>>;

/// What the root of a crate is called among its modules.
const ROOT: &str = "lib";

/// The names that come straight after `prefix::` in any path.
fn names_after(prefix: &[&str], tokens: &[TokenTree]) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    source::walk(tokens, &mut |tokens| {
        for window in tokens.windows(3 * prefix.len() + 1) {
            let [path @ .., next] = window else { continue };
            if !path.chunks(3).zip(prefix).all(|(step, word)| is_word(&step[0], word) && is_mark(&step[1], ':')) {
                continue;
            }
            let list = if is_group(next, Delimiter::Brace) { inside(next) } else { vec![next.clone()] };
            names.extend(list.split(|it| is_mark(it, ',')).filter_map(|item| Some(item.first()?.to_string())));
        }
    });
    names
}

/// For each name that the root imports from one of its modules, that module.
fn reexports(root: &SourceFile) -> BTreeMap<String, String> {
    let mut origins = BTreeMap::new();
    for statement in root.tokens.split(|it| is_mark(it, ';')) {
        if let Some([_, _, _, module, rest @ ..]) = statement.split(|it| is_word(it, "use")).nth(1) {
            source::walk(rest, &mut |names| {
                origins.extend(names.iter().map(|name| (name.to_string(), module.to_string())));
            });
        }
    }
    origins
}

fn imports(directory: &str) -> Imports {
    let files = source::files_of(directory);
    let src = Path::new(directory).join("src");
    let place = |file: &SourceFile| -> Vec<String> {
        let path = file.path.strip_prefix(&src).expect("a crate's files are in it").with_extension("");
        path.iter().map(|part| part.to_string_lossy().into_owned()).filter(|part| part != "mod").collect()
    };
    let mut imports: Imports = files.iter().map(|file| (place(file).remove(0), BTreeSet::new())).collect();
    let modules: BTreeSet<_> = imports.keys().cloned().collect();
    let origins = reexports(files.last().expect("the root comes last"));
    for file in &files {
        let place = place(file);
        let mut names = names_after(&["crate"], &file.tokens);
        names.extend(names_after(&vec!["super"; place.len()], &file.tokens));
        let used = names.into_iter().map(|name| match origins.get(&name) {
            _ if modules.contains(&name) => name,
            Some(origin) => origin.clone(),
            None => ROOT.to_owned(),
        });
        imports.entry(place[0].clone()).or_default().extend(used.filter(|module| *module != place[0]));
    }
    // The root starts the crate, and so may use any of it.
    imports.insert(ROOT.to_owned(), modules.into_iter().filter(|module| module != ROOT).collect());
    imports
}

/// What is left once all that is in no circle, and between no two, has been taken away.
fn circles(mut imports: Imports) -> Imports {
    loop {
        let before = imports.clone();
        imports.retain(|module, used| !used.is_empty() && before.values().any(|others| others.contains(module)));
        let left: BTreeSet<_> = imports.keys().cloned().collect();
        imports.values_mut().for_each(|used| used.retain(|module| left.contains(module)));
        if imports == before {
            return imports;
        }
    }
}

#[test]
fn no_circle_of_imports_joins_two_modules() {
    for directory in ["actors/api", "actors/api/pipeline", "actors/kubelet"] {
        assert_eq!(circles(imports(directory)), Imports::new(), "in {directory}");
    }
}

#[test]
fn an_import_that_points_upwards_is_found() {
    let mut imports = imports("actors/kubelet");
    imports.entry("host".to_owned()).or_default().insert("pod".to_owned());
    let found = circles(imports);
    assert!(found["pod"].contains("host") && found["host"].contains("pod") && !found.contains_key("server"));
}
