//! The `format`s of strings that the API server checks. It lets any other format pass.

use std::net::{IpAddr, Ipv6Addr};
use std::ops::RangeInclusive;

use base64::Engine;
use troupe_model::names;

use crate::scalar::{BASE64, is_laid_out, read_time};
use crate::table::Form;

pub fn fits(format: &str, text: &str) -> bool {
    let digits = || text.chars().filter(|letter| !matches!(letter, ' ' | '-'));
    match format.replace('-', "").as_str() {
        "byte" => !text.is_empty() && BASE64.decode(text).is_ok(),
        "date" => read_time(&format!("{text}T00:00:00Z"), Form::Time).is_some(),
        "datetime" => is_date_time(&text.to_ascii_uppercase()),
        "duration" => is_duration(text),
        "ipv4" => text.split('.').count() == 4 && text.split('.').all(is_octet),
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
        "email" => is_email(text),
        "isbn" => fits("isbn10", text) || fits("isbn13", text),
        "isbn10" => has_check_digit(digits(), 10..=10, 11, |place, digit| (place + 1) * digit),
        "isbn13" => has_check_digit(digits(), 13..=13, 10, |place, digit| (1 + place % 2 * 2) * digit),
        "creditcard" => has_check_digit(digits(), 13..=16, 10, |place, digit| match place % 2 {
            0 => digit,
            _ => digit * 2 % 10 + digit / 5,
        }),
        "ssn" => is_laid_out(&text.replace(' ', "-"), "000-00-0000"),
        "rgbcolor" => (text.strip_prefix("rgb(").and_then(|rest| rest.strip_suffix(')')))
            .is_some_and(|parts| parts.split(',').count() == 3 && parts.split(',').map(str::trim).all(is_octet)),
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

fn is_octet(text: &str) -> bool {
    text.parse::<u8>().is_ok() && !text.starts_with('+')
}

/// `ann@example.com` or `Ann <ann@example.com>`.
fn is_email(text: &str) -> bool {
    let address = text.strip_suffix('>').and_then(|rest| rest.split_once('<')).map_or(text, |(_, address)| address);
    let is_part = |part: &str| !part.is_empty() && (part.starts_with('"') || !part.contains([' ', '@']));
    address.trim().rsplit_once('@').is_some_and(|(user, host)| is_part(user) && is_part(host))
}

/// Whether the digits, each weighed by its place from the right, add up to a multiple of `modulus`. `X` is ten.
fn has_check_digit(
    digits: impl DoubleEndedIterator<Item = char>,
    lengths: RangeInclusive<usize>,
    modulus: u32,
    weigh: fn(u32, u32) -> u32,
) -> bool {
    let value = |(place, digit): (u32, char)| {
        let ten = (place == 0 && digit == 'X' && modulus == 11).then_some(10);
        Some(weigh(place, digit.to_digit(10).or(ten)?))
    };
    let weighed: Option<Vec<u32>> = (0..).zip(digits.rev()).take(lengths.end() + 1).map(value).collect();
    weighed.is_some_and(|weighed| lengths.contains(&weighed.len()) && weighed.iter().sum::<u32>() % modulus == 0)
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
            ("isbn", "0-8044-2957-X", "0321751044"),
            ("isbn13", "978-0321751041", "978-0321751042"),
            ("creditcard", "4111 1111 1111 1111", "4111111111111112"),
            ("ssn", "111-11-1111", "111111111"),
            ("rgbcolor", "rgb(1, 2,255)", "rgb(256,0,0)"),
            ("email", "Ann <a@b.example>", "a b@c"),
            ("k8s-short-name", "a-b", "a.b"),
        ];
        for (format, member, stranger) in cases {
            assert!(fits(format, member) && !fits(format, stranger), "{format}");
        }
    }
}
