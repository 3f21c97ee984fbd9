//! Regular expressions, which users write for Go. Its syntax and that of the `regex` crate differ at the edges.

use std::collections::HashMap;

use regex_automata::meta::{self, Regex};
use regex_syntax::ParserBuilder;

use super::alphabet::Alphabet;

const MAX_SOURCE_BYTES: usize = 16 << 10;
/// Of one pattern once it is compiled, and of all that one schema or expression has.
const MAX_PROGRAM_BYTES: usize = 4 << 20;
const MAX_TOTAL_BYTES: usize = 32 << 20;
/// Each thread that uses a pattern keeps this much at most.
const MAX_CACHE_BYTES: usize = 128 << 10;
/// What a pattern counts for beside its program, for the work of parsing it.
const BYTES_FOR_EACH: usize = 4 << 10;
/// Go's shorthand classes are ASCII.
const SHORTHANDS: [(char, &str); 3] = [('d', "0-9"), ('s', r"\t\n\f\r "), ('w', "0-9A-Za-z_")];

#[derive(Debug)]
struct Pattern {
    regex: Regex,
    alphabet: Alphabet,
}

/// Compiled patterns by their source, within a budget.
#[derive(Debug, Default)]
pub struct Patterns {
    compiled: HashMap<String, Result<Pattern, String>>,
    bytes: usize,
}

impl Patterns {
    /// Compiles `source`, unless that has been done.
    pub fn add(&mut self, source: &str) -> Result<(), String> {
        if !self.compiled.contains_key(source) {
            let compiled = match self.bytes < MAX_TOTAL_BYTES {
                true => compile(source).map_err(|why| format!("must be a valid regular expression, but isn't: {why}")),
                false => Err(format!("the patterns together may take {} MiB once compiled", MAX_TOTAL_BYTES >> 20)),
            };
            let classes = source.matches(r"\p").count() + source.matches(r"\P").count();
            self.bytes += compiled.as_ref().map_or(MAX_PROGRAM_BYTES / 16, |pattern| pattern.regex.memory_usage());
            self.bytes += BYTES_FOR_EACH * (1 + classes);
            self.compiled.insert(source.into(), compiled);
        }
        self.compiled[source].as_ref().map(drop).map_err(String::clone)
    }

    /// `None` if the pattern has not been added, or does not compile.
    pub fn is_match(&self, source: &str, text: &str) -> Option<bool> {
        let Pattern { regex, alphabet } = self.compiled.get(source)?.as_ref().ok()?;
        Some(regex.is_match(&*alphabet.spell(text)))
    }
}

fn compile(source: &str) -> Result<Pattern, String> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(format!("it is longer than {MAX_SOURCE_BYTES} bytes"));
    }
    let tree = ParserBuilder::new().octal(true).build().parse(&translate(source)).map_err(|error| error.to_string())?;
    let alphabet = Alphabet::of(&tree);
    let limits = meta::Config::new().nfa_size_limit(Some(MAX_PROGRAM_BYTES)).hybrid_cache_capacity(MAX_CACHE_BYTES);
    let regex = Regex::builder().configure(limits.onepass(false).dfa(false)).build_from_hir(&alphabet.narrow(&tree));
    let too_large = |_| format!("it would take more than {} MiB once compiled", MAX_PROGRAM_BYTES >> 20);
    Ok(Pattern { regex: regex.map_err(too_large)?, alphabet })
}

fn translate(source: &str) -> String {
    let mut translated = String::new();
    let mut rest = source;
    while let Some(letter) = take(&mut rest) {
        match letter {
            '\\' => translated += &escape(&mut rest),
            '[' => translated += &class(&mut rest),
            // Go takes for itself a brace that starts no count.
            '{' if !rest.starts_with(|next: char| next.is_ascii_digit()) => translated += r"\{",
            _ => translated.push(letter),
        }
    }
    translated
}

fn take(rest: &mut &str) -> Option<char> {
    let letter = rest.chars().next()?;
    *rest = &rest[letter.len_utf8()..];
    Some(letter)
}

/// Takes the text up to `end`, and `end` too.
fn take_until<'a>(rest: &mut &'a str, end: &str) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_once(end).unwrap_or((rest, ""));
    taken
}

/// Translates what follows a backslash.
fn escape(rest: &mut &str) -> String {
    let Some(letter) = take(rest) else { return r"\".into() };
    match (letter, SHORTHANDS.iter().find(|(name, _)| letter.eq_ignore_ascii_case(name))) {
        (_, Some((_, members))) => format!("[{}{members}]", if letter.is_uppercase() { "^" } else { "" }),
        ('Q', _) => regex::escape(take_until(rest, r"\E")),
        ('b' | 'B', _) => format!(r"(?-u:\{letter})"),
        ('<' | '>', _) => letter.into(),
        ('p' | 'P' | 'x', _) if rest.starts_with('{') => format!(r"\{letter}{}}}", take_until(rest, "}")),
        ('p' | 'P', _) => ['\\', letter].into_iter().chain(take(rest)).collect(),
        _ => format!(r"\{letter}"),
    }
}

/// Translates what follows an opening bracket. In Go classes do not nest, and have no operators such as `--`.
fn class(rest: &mut &str) -> String {
    let mut translated = String::from("[");
    if rest.starts_with('^') {
        translated.extend(take(rest));
    }
    let start = translated.len();
    let mut can_start_range = false;
    let mut in_range = false;
    while let Some(letter) = take(rest) {
        let member = match letter {
            ']' if translated.len() > start => return translated + "]",
            '-' if can_start_range && !rest.starts_with(']') => {
                translated.push('-');
                can_start_range = false;
                in_range = true;
                continue;
            }
            '[' if rest.starts_with(':') && rest.contains(":]") => format!("[{}]", take_until(rest, "]")),
            '\\' => escape(rest),
            _ => regex::escape(letter.encode_utf8(&mut [0; 4])),
        };
        let is_one_letter = !["[", r"\p", r"\P"].iter().any(|start| member.starts_with(start));
        can_start_range = is_one_letter && !in_range;
        in_range = false;
        translated += &member;
    }
    translated
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn is_match(source: &str, text: &str) -> bool {
        let mut patterns = Patterns::default();
        patterns.add(source).unwrap();
        patterns.is_match(source, text).unwrap()
    }

    #[test]
    fn a_thousand_letters_of_any_script_are_cheap_and_the_budget_ends_what_is_not() {
        let mut patterns = Patterns::default();
        (950..1000).for_each(|most| patterns.add(&format!(r"^[\p{{L}}\p{{N}}_ -]{{1,{most}}}$")).unwrap());
        let refusal = (0..1000).find_map(|count| patterns.add(&format!("{count}(ab|cd){{1000}}")).err());
        assert_eq!(refusal.as_deref(), Some("the patterns together may take 32 MiB once compiled"));
        assert!(compile("((a{1000}){1000}){1000}").is_err_and(|why| why.contains("4 MiB")));
    }

    #[test]
    fn patterns_mean_what_they_mean_in_go() {
        let cases = [
            (r"^[\w-.]+$", "a-b.c", "ä"),
            (r"^\D\S\W$", "٣\u{a0}ä", "1a-"),
            (r"\bx\b", "äxä", "axa"),
            (r"^\Q.*\E$", ".*", "a"),
            (r"^[]a][^]a]$", "]b", "a]"),
            (r"^[+--][a-c-e][--/]$", ",-.", ",d."),
            (r"^[a&&b~~[]$", "&", "c"),
            (r"^[[:alpha:]\pL-]{,2}$", "-{,2}", "a"),
            (r"^\101\x{42}\<$", "AB<", "AB"),
        ];
        for (pattern, member, stranger) in cases {
            assert!(is_match(pattern, member) && !is_match(pattern, stranger), "{pattern}");
        }
        for bad in ["[a", r"a\", "(?=a)", "[z-a]"] {
            assert!(compile(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_quoted_text_matches_itself(text in r"[-\[\]{}()^$.*+?|&~é ]{0,12}") {
            let quoted = format!(r"^\Q{text}\E$");
            prop_assert!(is_match(&quoted, &text));
        }

        #[test]
        fn a_narrow_alphabet_changes_no_answer(
            parts in prop::collection::vec(prop::sample::select(vec![
                r"\pL", r"\p{Greek}+", r"[^\pN]", r"\p{Lu}?", "é", "(?i:ß|ω)", "[à-ÿ]{2}", ".", "a*", "^", "$", "|", "日本",
            ]), 0..6),
            text in "[aAéÉàÿßẞωΩλ٣日本 ]{0,6}",
        ) {
            let pattern = parts.concat();
            prop_assert_eq!(is_match(&pattern, &text), regex::Regex::new(&pattern).unwrap().is_match(&text));
        }
    }
}
