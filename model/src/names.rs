//! The shapes that names and labels must have. Each check returns what is wrong, in the API's words.

pub type Check = Result<(), String>;

const LABEL_PATTERN: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
const NAME_PATTERN: &str = "([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]";
/// Letters for generated suffixes: no vowels, and no digits that pass for them, so that no word is spelled.
const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
/// A generated name is no longer than a DNS label.
const MAX_GENERATED_PREFIX_LENGTH: usize = 58;

/// An RFC 1123 label: the name of a namespace or a container.
pub fn dns_label(name: &str) -> Check {
    at_most(name, 63)?;
    if name.contains('.') && name.split('.').all(is_label) {
        return Err("must not contain dots".into());
    }
    require(is_label(name), || {
        format!(
            "a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', and must start and \
             end with an alphanumeric character (e.g. 'my-name',  or '123-abc', regex used for validation is \
             '{LABEL_PATTERN}')"
        )
    })
}

/// An RFC 1035 label, which starts with a letter: the name of a Service.
pub fn dns_1035_label(name: &str) -> Check {
    at_most(name, 63)?;
    require(is_label(name) && name.starts_with(|first: char| first.is_ascii_lowercase()), || {
        "a DNS-1035 label must consist of lower case alphanumeric characters or '-', start with an alphabetic \
         character, and end with an alphanumeric character (e.g. 'my-name',  or 'abc-123', regex used for validation \
         is '[a-z]([-a-z0-9]*[a-z0-9])?')"
            .into()
    })
}

/// An RFC 1123 subdomain: the name of most objects.
pub fn dns_subdomain(name: &str) -> Check {
    at_most(name, 253)?;
    require(name.split('.').all(is_label), || {
        format!(
            "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or '.', and must \
             start and end with an alphanumeric character (e.g. 'example.com', regex used for validation is \
             '{LABEL_PATTERN}(\\.{LABEL_PATTERN})*')"
        )
    })
}

/// Anything that fits in one segment of a URL: the name of a Role.
pub fn path_segment(name: &str) -> Check {
    require(!matches!(name, "." | ".."), || format!("may not be '{name}'"))?;
    // Postgres has no text that holds a NUL, and a name is part of a row's key.
    require(!name.contains('\0'), || "may not contain a NUL character".into())?;
    name.chars()
        .find(|letter| matches!(letter, '/' | '%'))
        .map_or(Ok(()), |bad| Err(format!("may not contain '{bad}'")))
}

/// `name` or `example.com/name`: the key of a label or annotation.
pub fn qualified_name(text: &str) -> Check {
    let name = match text.split_once('/') {
        Some((_, rest)) if rest.contains('/') => {
            return Err(format!(
                "a qualified name must consist of alphanumeric characters, '-', '_' or '.', and must start and end \
                 with an alphanumeric character (e.g. 'MyName',  or 'my.name',  or '123-abc', regex used for \
                 validation is '{NAME_PATTERN}') with an optional DNS subdomain prefix and '/' (e.g. \
                 'example.com/MyName')"
            ));
        }
        Some(("", _)) => return Err("prefix part must be non-empty".into()),
        Some((prefix, name)) => dns_subdomain(prefix).map(|()| name).map_err(|why| format!("prefix part {why}"))?,
        None => text,
    };
    require(!name.is_empty(), || "name part must be non-empty".into())?;
    at_most(name, 63).map_err(|why| format!("name part {why}"))?;
    require(is_name(name), || {
        format!(
            "name part must consist of alphanumeric characters, '-', '_' or '.', and must start and end with an \
             alphanumeric character (e.g. 'MyName',  or 'my.name',  or '123-abc', regex used for validation is \
             '{NAME_PATTERN}')"
        )
    })
}

pub fn label_value(value: &str) -> Check {
    at_most(value, 63)?;
    require(value.is_empty() || is_name(value), || {
        format!(
            "a valid label must be an empty string or consist of alphanumeric characters, '-', '_' or '.', and must \
             start and end with an alphanumeric character (e.g. 'MyValue',  or 'my_value',  or '12345', regex used \
             for validation is '({NAME_PATTERN})?')"
        )
    })
}

/// `prefix` and five letters drawn from `entropy`, as `generateName` makes them.
pub fn generate(prefix: &str, entropy: u64) -> String {
    prefix[..prefix.floor_char_boundary(MAX_GENERATED_PREFIX_LENGTH)].to_owned() + &suffix(entropy, 5)
}

/// `length` harmless letters drawn from `entropy`.
pub fn suffix(entropy: u64, length: usize) -> String {
    let base = SUFFIX_LETTERS.len() as u64;
    let digits = std::iter::successors(Some(entropy), |rest| Some(rest / base));
    digits.take(length).map(|rest| char::from(SUFFIX_LETTERS[(rest % base) as usize])).collect()
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Check {
    if holds { Ok(()) } else { Err(otherwise()) }
}

fn at_most(text: &str, length: usize) -> Check {
    require(text.len() <= length, || format!("must be no more than {length} characters"))
}

fn is_label(text: &str) -> bool {
    is_word(text, |letter| letter.is_ascii_lowercase() || letter.is_ascii_digit(), "-")
}

fn is_name(text: &str) -> bool {
    is_word(text, |letter| letter.is_ascii_alphanumeric(), "-_.")
}

/// Made of `plain` letters, with `inner` ones allowed anywhere but at the ends.
fn is_word(text: &str, plain: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|letter| plain(letter) || inner.contains(letter))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shape_admits_its_own_and_no_others() {
        type Case = (fn(&str) -> Check, &'static [&'static str], &'static [&'static str]);
        let cases: [Case; 6] = [
            (dns_label, &["a", "1-a"], &["", "a.b", "-a", "A", "é"]),
            (dns_1035_label, &["a-1"], &["1-a"]),
            (dns_subdomain, &["a.b-c.d"], &["", "a..b", "a_b", "a."]),
            (path_segment, &["system:node", "a_B c"], &["..", "a/b", "a%b", "a\0"]),
            (qualified_name, &["A_b.c", "example.com/X"], &["", "/a", "a/", "a/b/c", "A.com/b"]),
            (label_value, &["", "A_1"], &["a b", "_a"]),
        ];
        for (check, good, bad) in cases {
            good.iter().for_each(|name| assert_eq!(check(name), Ok(()), "{name:?}"));
            bad.iter().for_each(|name| assert!(check(name).is_err(), "{name:?}"));
        }
    }

    #[test]
    fn generated_names_fit_a_label() {
        assert_eq!(generate("web-", 0), "web-bbbbb");
        assert_eq!(generate(&"a".repeat(100), u64::MAX).len(), 63);
        assert_eq!(generate(&format!("a{}", "é".repeat(40)), 1).len(), 62);
    }
}
