//! The `format`s of strings that the API server checks. It lets any other format pass.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use base64::Engine;
use troupe_model::names;

use crate::scalar::{BASE64, read_time};
use crate::table::Form;

pub fn fits(format: &str, text: &str) -> bool {
    let digits = || text.chars().filter(|letter| !matches!(letter, ' ' | '-'));
    match format.replace('-', "").as_str() {
        "byte" => !text.is_empty() && BASE64.decode(text).is_ok(),
        "date" => read_time(&format!("{text}T00:00:00Z"), Form::Time).is_some(),
        "datetime" => is_date_time(&text.to_ascii_uppercase()),
        "duration" => is_duration(text),
        "ipv4" => text.parse::<Ipv4Addr>().is_ok(),
        "ipv6" => text.parse::<Ipv6Addr>().is_ok(),
        "cidr" => text.split_once('/').is_some_and(|(address, bits)| match (address.parse(), bits.parse::<u8>()) {
            (Ok(address), Ok(bits)) => bits <= if IpAddr::is_ipv4(&address) { 32 } else { 128 },
            _ => false,
        }),
        "mac" => [(':', 2), ('-', 2), ('.', 4)].into_iter().any(|(separator, width)| {
            let groups = text.split(separator);
            [12, 16, 40].contains(&(groups.clone().count() * width))
                && groups.into_iter().all(|group| is_hex(group, width))
        }),
        "hostname" => is_hostname(text),
        "uri" => is_uri(text),
        "email" => text
            .rsplit_once('@')
            .is_some_and(|(user, host)| !user.is_empty() && !host.is_empty() && !host.contains(' ')),
        "uuid" => is_hex(&text.replace('-', ""), 32),
        name @ ("uuid3" | "uuid4" | "uuid5") => fits("uuid", text) && digits().nth(12) == name.chars().last(),
        "bsonobjectid" => is_hex(text, 24),
        "hexcolor" => [3, 6].into_iter().any(|length| is_hex(text.strip_prefix('#').unwrap_or(text), length)),
        "k8sshortname" => names::dns_label(text).is_ok(),
        "k8slongname" => names::dns_subdomain(text).is_ok(),
        _ => true,
    }
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn is_date_time(text: &str) -> bool {
    // The last day of the year 9999 is past what a timestamp holds, but is a common way to say "never".
    read_time(&text.replacen("9999-", "9998-", 1), Form::Time).is_some()
}

/// Go's `1h30m`, or words as in `3 days`.
fn is_duration(text: &str) -> bool {
    const UNITS: [&str; 11] = ["ns", "us", "µs", "ms", "s", "m", "h", "hr", "d", "w", "wk"];
    const WORDS: [&str; 8] = ["nano", "micro", "milli", "sec", "min", "hour", "day", "week"];
    let is_unit = |after_number: &str| {
        let unit = after_number.trim_start().split(|letter: char| !letter.is_alphabetic()).next().unwrap_or_default();
        let unit = unit.to_lowercase();
        UNITS.contains(&unit.as_str()) || WORDS.iter().any(|word| unit.starts_with(word))
    };
    text == "0" || text.split(|letter: char| letter.is_ascii_digit()).skip(1).any(is_unit)
}

fn is_hostname(text: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.chars().all(|letter| letter.is_alphanumeric() || letter == '-')
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    let is_top_level = |label: &str| label.len() > 1 && label.chars().all(char::is_alphabetic);
    text.len() <= 255
        && text.split('.').all(is_label)
        && text.rsplit_once('.').is_none_or(|(_, last)| is_top_level(last))
}

/// An absolute path, or anything with a scheme.
fn is_uri(text: &str) -> bool {
    let is_scheme = |scheme: &str| {
        scheme.starts_with(|first: char| first.is_ascii_alphabetic())
            && scheme.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter))
    };
    !text.contains(char::is_control)
        && (text.starts_with('/') || text.split_once(':').is_some_and(|(scheme, _)| is_scheme(scheme)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_has_members_and_strangers() {
        let cases = [
            ("byte", "aGk=", "aGk"),
            ("date", "2024-02-29", "2023-02-29"),
            ("date-time", "9999-12-31t23:59:59.5+01:00", "2024-05-06"),
            ("duration", "3 days", "soon"),
            ("duration", "1.5h", "15"),
            ("ipv4", "10.0.0.1", "::1"),
            ("ipv6", "::1", "10.0.0.1"),
            ("cidr", "10.0.0.0/8", "10.0.0.0/33"),
            ("mac", "00:11:22:aa:bb:cc", "00:11:22"),
            ("hostname", "a-1.example", "-a"),
            ("uri", "https://a.example/b", "a.example"),
            ("email", "a@b.example", "a"),
            ("uuid4", "123e4567-e89b-42d3-a456-426614174000", "123e4567-e89b-12d3-a456-426614174000"),
            ("hexcolor", "#fff", "#ffff"),
            ("k8s-short-name", "a-b", "a.b"),
        ];
        for (format, member, stranger) in cases {
            assert!(fits(format, member) && !fits(format, stranger), "{format}");
        }
    }
}
