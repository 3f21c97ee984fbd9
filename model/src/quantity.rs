//! Amounts such as `100m` and `1.5Gi`: exact to a billionth, and printed in the API's canonical form.

use std::cmp::Ordering;
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, Sub};
use std::str::FromStr;

const NANO: i128 = 1_000_000_000;
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// From 10⁻⁹ up, in steps of a thousand.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// The largest amount, 10²⁹. Larger ones are cut to it.
const MAX_NANOS: i128 = 10i128.pow(38);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'")]
pub struct BadQuantity;

/// The family of suffixes that an amount was written with, and is printed with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

/// Compares by amount: `1Ki` equals `1024`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

impl Quantity {
    pub fn from_units(units: i64, notation: Notation) -> Self {
        Self { nanos: i128::from(units) * NANO, notation }
    }

    pub fn from_millis(millis: i64) -> Self {
        Self { nanos: i128::from(millis) * 1_000_000, notation: Notation::Decimal }
    }

    /// The amount in a typed object. Stored objects hold only valid ones; anything else counts as zero.
    pub fn of(typed: &k8s_openapi::apimachinery::pkg::api::resource::Quantity) -> Self {
        typed.0.parse().unwrap_or_default()
    }

    /// Whole units, rounded away from zero.
    pub fn units(self) -> i64 {
        self.scaled(NANO)
    }

    /// Thousandths, rounded away from zero.
    pub fn millis(self) -> i64 {
        self.scaled(1_000_000)
    }

    pub fn as_f64(self) -> f64 {
        self.nanos as f64 / NANO as f64
    }

    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    pub fn is_negative(self) -> bool {
        self.nanos < 0
    }

    pub fn is_whole(self) -> bool {
        self.nanos % NANO == 0
    }

    /// Rounded away from zero to thousandths, as the API does to requests and limits.
    pub fn rounded_to_millis(self) -> Self {
        Self { nanos: divide_outward(self.nanos, 1_000_000) * 1_000_000, ..self }
    }

    fn scaled(self, divisor: i128) -> i64 {
        divide_outward(self.nanos, divisor).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }
}

fn divide_outward(amount: i128, divisor: i128) -> i128 {
    amount / divisor + (amount % divisor).signum()
}

/// Reads a suffix as its notation, its power of 1024 and its power of ten.
fn read_suffix(suffix: &str) -> Option<(Notation, u32, i64)> {
    if let Some(index) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((Notation::Decimal, 0, index as i64 * 3 - 9));
    }
    if let Some(index) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((Notation::Binary, index as u32, 0));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((Notation::Exponent, 0, exponent.into()))
}

/// `digits` × 1024^`kibis` × 10^`exponent`, rounded up. The digits may be more than any integer holds.
fn evaluate(digits: impl DoubleEndedIterator<Item = u8>, kibis: u32, exponent: i64) -> i128 {
    let factor = 1024i128.pow(kibis);
    let mut carry = 0;
    let mut digits = digits.rev().map(|digit| i128::from(digit - b'0')).fuse().peekable();
    let mut total = 0i128;
    let mut inexact = false;
    let mut place = exponent;
    // Long multiplication, from the last digit to the first.
    while digits.peek().is_some() || carry > 0 {
        carry += digits.next().unwrap_or_default() * factor;
        match (carry % 10, u32::try_from(place)) {
            (0, _) => {}
            (_, Err(_)) => inexact = true,
            (digit, Ok(place)) => total = total.saturating_add(10i128.saturating_pow(place).saturating_mul(digit)),
        }
        carry /= 10;
        place += 1;
    }
    total.saturating_add(inexact.into()).min(MAX_NANOS)
}

impl FromStr for Quantity {
    type Err = BadQuantity;

    fn from_str(text: &str) -> Result<Self, BadQuantity> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let suffix = unsigned.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
        let number = &unsigned[..unsigned.len() - suffix.len()];
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if text.is_empty() || fraction.contains('.') {
            return Err(BadQuantity);
        }
        let (notation, kibis, exponent) = read_suffix(suffix).ok_or(BadQuantity)?;
        let mut nanos = evaluate(whole.bytes().chain(fraction.bytes()), kibis, exponent + 9 - fraction.len() as i64);
        if notation == Notation::Binary {
            nanos = nanos.min(i128::from(i64::MAX) * NANO);
        }
        Ok(Self { nanos: if text.starts_with('-') { -nanos } else { nanos }, notation })
    }
}

/// The canonical form: no fraction, and the largest suffix that loses nothing.
impl fmt::Display for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reduce = |mut amount: i128, base: i128, most_steps: usize| {
            let mut steps = 0;
            while amount % base == 0 && steps < most_steps {
                amount /= base;
                steps += 1;
            }
            (amount, steps)
        };
        match self.notation {
            _ if self.is_zero() => formatter.write_str("0"),
            Notation::Binary if self.is_whole() && self.nanos.abs() >= 1024 * NANO => {
                let (amount, steps) = reduce(self.nanos / NANO, 1024, BINARY_SUFFIXES.len() - 1);
                write!(formatter, "{amount}{}", BINARY_SUFFIXES[steps])
            }
            Notation::Binary | Notation::Decimal => {
                let (amount, steps) = reduce(self.nanos, 1000, DECIMAL_SUFFIXES.len() - 1);
                write!(formatter, "{amount}{}", DECIMAL_SUFFIXES[steps])
            }
            Notation::Exponent => match reduce(self.nanos, 1000, usize::MAX) {
                (amount, 3) => write!(formatter, "{amount}"),
                (amount, steps) => write!(formatter, "{amount}e{}", steps as i32 * 3 - 9),
            },
        }
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

/// A sum is written like its first term that is not zero.
impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let notation = if self.is_zero() { other.notation } else { self.notation };
        Self { nanos: self.nanos.saturating_add(other.nanos).clamp(-MAX_NANOS, MAX_NANOS), notation }
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(Self { nanos: -other.nanos, ..other })
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::default(), Add::add)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn amounts_take_their_canonical_form() {
        let cases = [
            ("0.1", "100m"),
            ("1.5", "1500m"),
            ("1000", "1k"),
            ("1024", "1024"),
            ("1.5Gi", "1536Mi"),
            ("1024Mi", "1Gi"),
            ("0.5Ki", "512"),
            ("0.1Ki", "102400m"),
            ("1000e3", "1e6"),
            ("12e2", "1200"),
            ("1e-3", "1e-3"),
            ("-.5", "-500m"),
            ("0Gi", "0"),
            ("0.0000000001", "1n"),
            ("1e-2000000000", "1e-9"),
            ("9Ei", "9223372036854775807"),
            ("1.000000000000000000000000000000000000000000001", "1000000001n"),
        ];
        for (written, canonical) in cases {
            assert_eq!(written.parse::<Quantity>().unwrap().to_string(), canonical, "{written}");
        }
        for bad in ["", "1K", "1.2.3", "1 Gi", "one", "1e", "1Gib", "1e1.5", "--1"] {
            assert_eq!(bad.parse::<Quantity>(), Err(BadQuantity), "{bad:?}");
        }
    }

    #[test]
    fn scaling_rounds_up_and_saturates() {
        let quantity = |text: &str| text.parse::<Quantity>().unwrap();
        assert_eq!((quantity("100m").units(), quantity("1u").millis()), (1, 1));
        assert_eq!(quantity("1e2000000000").millis(), i64::MAX);
        assert_eq!((Quantity::default() + quantity("1Gi") - quantity("512Mi")).to_string(), "512Mi");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn printing_loses_nothing(text in "-?[0-9]{1,20}(\\.[0-9]{0,14})?([numkMGTPE]|[KMGTPE]i|e-?[0-9]{1,2})?") {
            let quantity: Quantity = text.parse().unwrap();
            prop_assert_eq!(quantity.to_string().parse(), Ok(quantity));
        }

        #[test]
        fn whole_amounts_are_exact(amount in 0..1i64 << 32, kibis in 0..4usize) {
            let quantity: Quantity = format!("{amount}{}", BINARY_SUFFIXES[kibis]).parse().unwrap();
            prop_assert_eq!(quantity.units(), amount << (10 * kibis));
        }

        #[test]
        fn no_text_panics(text in "[-+0-9.eEiKmé ]{0,30}") {
            if let Ok(quantity) = text.parse::<Quantity>() {
                prop_assert!((quantity - quantity).is_zero());
            }
        }
    }
}
