//! The product's source, as tokens and without its tests.

use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

pub struct SourceFile {
    /// From the top of the repository.
    pub path: PathBuf,
    pub tokens: Vec<TokenTree>,
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The crate whose `src` is in `directory`, found as the compiler finds it: by following `mod`.
pub fn files_of(directory: &str) -> Vec<SourceFile> {
    let src = Path::new(directory).join("src");
    let root = ["lib.rs", "main.rs"].map(|name| src.join(name)).into_iter().find(|it| repository().join(it).exists());
    let mut files = Vec::new();
    load(root.expect("a crate has a root"), &src, &mut files);
    files
}

fn load(path: PathBuf, children: &Path, files: &mut Vec<SourceFile>) {
    let tokens = parse(&fs::read_to_string(repository().join(&path)).expect("a module has a file"));
    for name in modules(&tokens) {
        let own = children.join(&name);
        let file = [own.with_extension("rs"), own.join("mod.rs")].into_iter().find(|it| repository().join(it).exists());
        load(file.expect("a module has a file"), &own, files);
    }
    files.push(SourceFile { path, tokens });
}

/// The modules that are in files of their own, also those that `kinds!` declares.
fn modules(tokens: &[TokenTree]) -> Vec<String> {
    let declared = tokens.windows(3).flat_map(|window| match window {
        [keyword, name, end] if is_word(keyword, "mod") && is_mark(end, ';') => vec![name.to_string()],
        [name, bang, list] if is_word(name, "kinds") && is_mark(bang, '!') => {
            let entries = inside(list);
            entries.split(|it| is_mark(it, ';')).filter_map(|entry| Some(entry.first()?.to_string())).collect()
        }
        _ => Vec::new(),
    });
    let mut names: Vec<_> = declared.collect();
    names.sort();
    names.dedup();
    names
}

/// Drops each top-level item that is only for tests.
pub fn parse(text: &str) -> Vec<TokenTree> {
    let mut tokens = text.parse::<TokenStream>().expect("the source compiles").into_iter().peekable();
    let mut kept = Vec::new();
    while let Some(token) = tokens.next() {
        if is_mark(&token, '#') && tokens.peek().is_some_and(|it| it.to_string().replace(' ', "") == "[cfg(test)]") {
            tokens.find(|it| is_mark(it, ';') || is_group(it, Delimiter::Brace));
        } else {
            kept.push(token);
        }
    }
    kept
}

/// Calls `visit` with `tokens`, and with the tokens between each pair of brackets in them.
pub fn walk(tokens: &[TokenTree], visit: &mut impl FnMut(&[TokenTree])) {
    visit(tokens);
    for (at, token) in tokens.iter().enumerate() {
        let is_attribute = matches!(&tokens[..at], [.., last] | [.., last, _] if is_mark(last, '#'));
        if matches!(token, TokenTree::Group(_)) && !is_attribute {
            walk(&inside(token), visit);
        }
    }
}

pub fn inside(token: &TokenTree) -> Vec<TokenTree> {
    match token {
        TokenTree::Group(group) => group.stream().into_iter().collect(),
        _ => Vec::new(),
    }
}

pub fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}

pub fn is_mark(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}

pub fn is_group(token: &TokenTree, delimiter: Delimiter) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == delimiter)
}
