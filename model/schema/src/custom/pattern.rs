//! Regular expressions, which users write for Go. Its syntax and that of the `regex` crate differ at the edges.

use regex::{Regex, RegexBuilder};

/// Enough for a thousand letters of any script.
const MAX_PROGRAM_BYTES: usize = 64 << 20;
/// Go's shorthand classes are ASCII.
const SHORTHANDS: [(char, &str); 3] = [('d', "0-9"), ('s', r"\t\n\f\r "), ('w', "0-9A-Za-z_")];

pub fn compile_pattern(source: &str) -> Result<Regex, String> {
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
    let compiled = RegexBuilder::new(&translated).octal(true).size_limit(MAX_PROGRAM_BYTES).build();
    compiled.map_err(|error| format!("must be a valid regular expression, but isn't: {error}"))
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

    #[test]
    fn patterns_mean_what_they_mean_in_go() {
        let cases = [
            (r"^[\w-.]+$", "a-b.c", "ä"),
            (r"^\D\S\W$", "٣\u{a0}ä", "1a-"),
            (r"^\Q.*\E$", ".*", "a"),
            (r"^[]a][^]a]$", "]b", "a]"),
            (r"^[+--][a-c-e][--/]$", ",-.", ",d."),
            (r"^[a&&b~~[]$", "&", "c"),
            (r"^[[:alpha:]\pL-]{,2}$", "-{,2}", "a"),
            (r"^\101\x{42}\<$", "AB<", "AB"),
        ];
        for (pattern, member, stranger) in cases {
            let compiled = compile_pattern(pattern).unwrap();
            assert!(compiled.is_match(member) && !compiled.is_match(stranger), "{pattern}");
        }
        for bad in ["[a", r"a\", "(?=a)", "[z-a]"] {
            assert!(compile_pattern(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_quoted_text_matches_itself(text in r"[-\[\]{}()^$.*+?|&~é ]{0,12}") {
            let quoted = format!(r"^\Q{text}\E$");
            prop_assert!(compile_pattern(&quoted).unwrap().is_match(&text));
        }
    }
}
