//! Shapes of text that only the API server checks. Those that other actors need too are in the model's `names`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use troupe_model::Json;
use troupe_model::names::{Check, dns_label, dns_subdomain, qualified_name};

use super::Field;

pub fn require(holds: bool, otherwise: &str) -> Check {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

pub fn at_most(text: &str, length: usize) -> Check {
    if text.len() <= length { Ok(()) } else { Err(format!("must be no more than {length} characters")) }
}

/// Whether `text` is not empty, and has only ASCII letters, digits and `others`.
pub fn is_made_of(text: &str, others: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || others.contains(letter))
}

/// The bytes of a field that holds base64.
pub fn bytes(value: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(value.text()).unwrap_or_default()
}

/// How many bytes a field that holds base64 stands for.
pub fn byte_count(value: &Value) -> usize {
    value.text().trim_end_matches('=').len() * 3 / 4
}

pub fn port_name(name: &str) -> Check {
    at_most(name, 15)?;
    let plain = is_made_of(name, "-") && !name.contains(|letter: char| letter.is_ascii_uppercase());
    require(plain, "must contain only alpha-numeric characters (a-z, 0-9), and hyphens (-)")?;
    require(name.contains(|letter: char| letter.is_ascii_lowercase()), "must contain at least one letter (a-z)")?;
    require(!name.contains("--"), "must not contain consecutive hyphens")?;
    require(!name.starts_with('-') && !name.ends_with('-'), "must not begin or end with a hyphen")
}

pub fn port_number_or_name(port: Field) {
    if port.value.is_string() {
        port.is(port_name)
    } else {
        port.port()
    };
}

/// A key of a ConfigMap or Secret, which becomes the name of a file.
pub fn data_key(key: &str) -> Check {
    at_most(key, 253)?;
    require(
        is_made_of(key, "-._"),
        "a valid config key must consist of alphanumeric characters, '-', '_' or '.' (e.g. 'key.name',  or \
         'KEY_NAME',  or 'key-name', regex used for validation is '[-._a-zA-Z0-9]+')",
    )?;
    require(key != ".", "must not be '.'")?;
    require(key != "..", "must not be '..'")?;
    require(!key.starts_with(".."), "must not start with '..'")
}

pub fn variable_name(name: &str) -> Check {
    require(
        name.bytes().all(|byte| (b' '..=b'~').contains(&byte) && byte != b'='),
        "a valid environment variable name must consist only of printable ASCII characters other than '='",
    )
}

pub fn header_name(name: &str) -> Check {
    require(
        is_made_of(name, "-"),
        "a valid HTTP header must consist of alphanumeric characters or '-' (e.g. 'X-Header-Name', regex used for \
         validation is '[-A-Za-z0-9]+')",
    )
}

pub fn no_backsteps(path: &str) -> Check {
    require(path.split('/').all(|part| part != ".."), "must not contain '..'")
}

/// A path that stays below the directory it starts in.
pub fn descending_path(path: &str) -> Check {
    require(!path.starts_with('/'), "must be a relative path")?;
    no_backsteps(path)
}

/// A qualified name in any mix of cases.
pub fn caseless_qualified_name(name: &str) -> Check {
    qualified_name(name).or_else(|_| qualified_name(&name.to_lowercase()))
}

/// The name of a CSI or device driver.
pub fn driver_name(name: Field) {
    name.or_missing("").most_bytes(63);
    name.is(|name| dns_subdomain(&name.to_lowercase()));
}

/// A domain of at least `segments` labels.
pub fn domain_of(segments: usize, name: &str) -> Check {
    dns_subdomain(name)?;
    let words = if segments == 2 { "two" } else { "three" };
    if name.split('.').count() < segments {
        return Err(format!("should be a domain with at least {words} segments separated by dots"));
    }
    Ok(())
}

/// A host's full name, with or without the last dot.
pub fn full_domain(name: &str) -> Check {
    let name = name.strip_suffix('.').unwrap_or(name);
    domain_of(2, name)?;
    name.split('.').try_for_each(dns_label)
}

/// `example.com/some/path`: how a controller names itself.
pub fn domain_prefixed_path(text: &str) -> Check {
    let (host, path) = text.split_once('/').unwrap_or_default();
    require(!host.is_empty() && !path.is_empty(), r#"must be a domain-prefixed path (such as "acme.io/foo")"#)?;
    dns_subdomain(host)?;
    require(
        is_made_of(path, "/-._~%!$&'()*+,;=:"),
        r"Invalid path (regex used for validation is '[A-Za-z0-9/\-._~%!$&'()*+,;=:]+')",
    )
}

fn percentage(value: &Value) -> Option<i64> {
    let digits = value.as_str()?.strip_suffix('%')?;
    (!digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit())).then(|| digits.parse().unwrap_or(0))
}

/// The number in `3` or `"3%"`.
pub fn count_or_percentage(value: &Value) -> i64 {
    percentage(value).or_else(|| value.as_str()?.parse().ok()).unwrap_or_else(|| value.integer())
}

/// A count that is not negative, or a percentage.
pub fn amount(field: Field) {
    if field.value.is_string() {
        field.invalid_if(
            percentage(field.value).is_none(),
            "a valid percent string must be a numeric string followed by an ending '%' (e.g. '1%',  or '93%', regex \
             used for validation is '[0-9]+%')",
        );
    } else {
        field.not_negative();
    }
}

/// An [`amount`] of at most the whole.
pub fn share(field: Field) {
    field.then(amount).invalid_if(percentage(field.value) > Some(100), "must not be greater than 100%");
}
