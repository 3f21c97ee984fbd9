//! The canonical forms of quantities, times, bytes and numbers. Text that is canonical already is not copied.

use std::fmt::{self, Write};

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use jiff::Timestamp;
use serde_json::Value;
use troupe_model::Quantity;

use crate::normalize::Unreadable;
use crate::table::Form;

/// Go's zero time, 0001-01-01T00:00:00Z, which JSON writes as `null`.
const ZERO_TIME: i64 = -62_135_596_800;

/// Like Go's, it lets the unused bits of the last character be anything.
pub const BASE64: GeneralPurpose =
    GeneralPurpose::new(&STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));

/// Text that is still to be matched by what is written.
struct Expected<'a>(&'a str);

impl Write for Expected<'_> {
    fn write_str(&mut self, written: &str) -> fmt::Result {
        self.0 = self.0.strip_prefix(written).ok_or(fmt::Error)?;
        Ok(())
    }
}

fn rewrite(text: &mut String, canonical: fmt::Arguments<'_>) {
    let mut expected = Expected(text);
    if expected.write_fmt(canonical).is_err() || !expected.0.is_empty() {
        *text = canonical.to_string();
    }
}

pub fn quantity(value: &mut Value) -> Result<(), Unreadable> {
    if !value.is_string() {
        *value = value.to_string().into();
    }
    if let Value::String(text) = value {
        let written = text.trim();
        let amount: Quantity = written.parse()?;
        if !keeps_its_spelling(written) {
            rewrite(text, format_args!("{amount}"));
        } else if written.len() < text.len() {
            *text = written.to_owned();
        }
    }
    Ok(())
}

/// The API server leaves a quantity as it was written if its digits and scale are those of the canonical form, so
/// `1.250` and `+1Gi` come back unchanged, although `1.25` becomes `1250m`.
fn keeps_its_spelling(written: &str) -> bool {
    let unsigned = written.trim_start_matches(['+', '-']).trim_start_matches('0');
    let end = unsigned.find(|letter: char| !letter.is_ascii_digit() && letter != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if let Some(index) = ["Ki", "Mi", "Gi", "Ti"].iter().position(|binary| *binary == suffix) {
        let fits = fraction.is_empty() && whole.len() + 3 * index <= 11;
        return fits && whole.parse::<u64>().is_ok_and(|amount| amount % 8 != 0);
    }
    let exponent = match ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|known| *known == suffix) {
        Some(index) => Some(index as i64 * 3 - 9),
        None => suffix.strip_prefix(['e', 'E']).and_then(|exponent| exponent.parse().ok()),
    };
    let scale = exponent.map(|exponent| exponent - fraction.len() as i64);
    let last_digits = if fraction.is_empty() { whole } else { fraction };
    scale.is_some_and(|scale| scale >= -9 && scale % 3 == 0)
        && !whole.is_empty()
        && whole.len() + fraction.len() <= 18
        && !last_digits.ends_with("000")
}

/// Whether `text` is `pattern` with a digit in place of each 0.
pub fn is_laid_out(text: &str, pattern: &str) -> bool {
    let fits = |(found, wanted): (u8, u8)| if wanted == b'0' { found.is_ascii_digit() } else { found == wanted };
    text.len() == pattern.len() && text.bytes().zip(pattern.bytes()).all(fits)
}

/// Reads RFC 3339 and nothing else. A `MicroTime` has exactly six digits after the point.
pub fn read_time(text: &str, form: Form) -> Option<Timestamp> {
    let (moment, rest) = text.split_at_checked(19)?;
    let zone = rest.strip_prefix('.').map_or(rest, |digits| digits.trim_start_matches(|c: char| c.is_ascii_digit()));
    let valid = is_laid_out(moment, "0000-00-00T00:00:00")
        && !moment.ends_with("60")
        && ["Z", "+00:00", "-00:00"].iter().any(|pattern| is_laid_out(zone, pattern))
        && (form != Form::MicroTime || rest.len() - zone.len() == 7);
    text.parse().ok().filter(|_| valid)
}

/// Writes `moment` over `value`, as precisely as `form` has it.
pub fn write_time(value: &mut Value, moment: Timestamp, form: Form) {
    let digits = if form == Form::MicroTime { 6 } else { 0 };
    match value {
        _ if moment.as_second() == ZERO_TIME => *value = Value::Null,
        Value::String(text) => rewrite(text, format_args!("{moment:.digits$}")),
        _ => *value = format!("{moment:.digits$}").into(),
    }
}

pub fn bytes(text: &mut String) -> Result<(), Unreadable> {
    let digits = text.trim_end_matches('=');
    let last_digits = match text.len() - digits.len() {
        0 => None,
        1 => Some("AEIMQUYcgkosw048"),
        2 => Some("AQgw"),
        _ => Some(""),
    };
    let canonical = text.len().is_multiple_of(4)
        && digits.bytes().all(|digit| digit.is_ascii_alphanumeric() || digit == b'+' || digit == b'/')
        && last_digits.is_none_or(|allowed| digits.ends_with(|last| allowed.contains(last)));
    if !canonical {
        text.retain(|letter| letter != '\r' && letter != '\n');
        *text = BASE64.encode(BASE64.decode(&text).map_err(|error| match error {
            base64::DecodeError::InvalidByte(offset, _) => Unreadable::Base64(offset),
            _ => Unreadable::Base64(text.len() / 4 * 4),
        })?);
    }
    Ok(())
}

/// Turns every `1.0` in `value` into `1`, which is how Go writes it.
pub fn drop_zero_fractions(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_zero_fractions),
        Value::Object(members) => members.values_mut().for_each(drop_zero_fractions),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < i64::MAX as f64) {
                *value = (whole as i64).into();
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quantities_change_only_where_the_api_server_changes_them() {
        let changed =
            [("0.5", "500m"), ("1.25", "1250m"), ("1.000", "1"), ("1024Mi", "1Gi"), (" 1 ", "1"), ("00", "0")];
        let kept = ["+1", "1E3", "01", "1.500k", "1.", "+1Gi", "1.234", "01Gi", "8Gi"].map(|text| (text, text));
        for (written, stored) in changed.into_iter().chain(kept) {
            let mut value = json!(written);
            quantity(&mut value).unwrap();
            assert_eq!(value, stored, "{written}");
        }
    }

    #[test]
    fn times_are_rfc_3339_only() {
        assert!(read_time("2024-05-06T07:08:09.5+02:00", Form::Time).is_some());
        assert!(read_time("2024-05-06T07:08:09.500000Z", Form::MicroTime).is_some());
        assert!(read_time("2024-05-06T07:08:09Z", Form::MicroTime).is_none());
        for bad in ["", "2024-05-06", "2024-05-06 07:08:09Z", "2024-05-06T07:08:09", "2024-13-06T07:08:09Z"] {
            assert!(read_time(bad, Form::Time).is_none(), "{bad}");
        }
    }

    #[test]
    fn base64_loses_line_breaks_and_stray_bits() {
        for (written, stored) in [("YQ==", Some("YQ==")), ("YR=\n=", Some("YQ==")), ("YQ", None), ("====", None)] {
            let mut text = written.to_owned();
            assert_eq!(bytes(&mut text).ok().map(|()| text.as_str()), stored, "{written}");
        }
    }
}
