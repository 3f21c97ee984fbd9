//! A CronJob's schedule: five fields, a word such as `@daily`, or `@every` and a period. The API server accepts what
//! parses here, and the controller runs what it means here. Both follow Kubernetes, where other crons differ.

use std::str::FromStr;

use jiff::ToSpan;
use jiff::civil::{Date, DateTime, Time};

const WORDS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];
const MONTHS: &[&str] = &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: &[&str] = &["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
const NANOSECONDS: [(&str, f64); 7] =
    [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9), ("m", 6e10), ("h", 3.6e12)];
/// The rarest day, 29 February, is at most eight years away.
const DAYS_TO_SEARCH: usize = 8 * 366;

/// Worded as Kubernetes words it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadSchedule(String);

#[derive(Debug, PartialEq, Eq)]
pub enum Schedule {
    Calendar(Calendar),
    /// Every so many seconds, and at least one.
    Period(i64),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Calendar {
    minutes: Values,
    hours: Values,
    days: Values,
    months: Values,
    weekdays: Values,
}

/// What one field allows.
#[derive(Debug, Default, PartialEq, Eq)]
struct Values {
    bits: u64,
    /// It has a `*` with no step above 1. That differs from a range of all values: see [`Calendar::has_day`].
    wildcard: bool,
}

/// The least and the greatest value of a field, and the names of its values from the least on.
struct FieldRange(usize, usize, &'static [&'static str]);

impl FromStr for Schedule {
    type Err = BadSchedule;

    fn from_str(text: &str) -> Result<Self, BadSchedule> {
        if let Some(period) = text.strip_prefix("@every ") {
            let bad = || BadSchedule(format!("failed to parse duration {text}: time: invalid duration {period:?}"));
            return Ok(Self::Period(whole_seconds(period).ok_or_else(bad)?.max(1)));
        }
        if text.starts_with('@') {
            let known = WORDS.iter().find(|(word, _)| *word == text);
            return known.ok_or_else(|| BadSchedule(format!("unrecognized descriptor: {text}")))?.1.parse();
        }
        let fields: Vec<&str> = text.split_whitespace().collect();
        let [minutes, hours, days, months, weekdays] = fields[..] else {
            let found = fields.len();
            return Err(BadSchedule(format!("expected exactly 5 fields, found {found}: [{}]", fields.join(" "))));
        };
        Ok(Self::Calendar(Calendar {
            minutes: FieldRange(0, 59, &[]).list(minutes)?,
            hours: FieldRange(0, 23, &[]).list(hours)?,
            days: FieldRange(1, 31, &[]).list(days)?,
            months: FieldRange(1, 12, MONTHS).list(months)?,
            weekdays: FieldRange(0, 6, WEEKDAYS).list(weekdays)?,
        }))
    }
}

impl Calendar {
    /// The first time on a wall clock that is not before `from`.
    pub fn first_from(&self, from: DateTime) -> Option<DateTime> {
        let days = from.date().series(1.day()).take(DAYS_TO_SEARCH).filter(|day| self.has_day(*day));
        days.flat_map(|day| self.times().map(move |time| day.to_datetime(time))).find(|time| *time >= from)
    }

    fn times(&self) -> impl Iterator<Item = Time> {
        self.hours.iter().flat_map(|hour| self.minutes.iter().map(move |minute| Time::constant(hour, minute, 0, 0)))
    }

    /// Where neither field for days is a wildcard, it is enough that one of them fits.
    fn has_day(&self, day: Date) -> bool {
        let by_date = self.days.has(day.day());
        let by_weekday = self.weekdays.has(day.weekday().to_sunday_zero_offset());
        let needs_both = self.days.wildcard || self.weekdays.wildcard;
        self.months.has(day.month()) && if needs_both { by_date && by_weekday } else { by_date || by_weekday }
    }
}

impl Values {
    fn has(&self, value: i8) -> bool {
        self.bits >> value & 1 == 1
    }

    fn iter(&self) -> impl Iterator<Item = i8> {
        (0..60).filter(|value| self.has(*value))
    }
}

impl FieldRange {
    fn list(&self, text: &str) -> Result<Values, BadSchedule> {
        text.split(',').filter(|item| !item.is_empty()).try_fold(Values::default(), |all, item| {
            let more = self.item(item)?;
            Ok(Values { bits: all.bits | more.bits, wildcard: all.wildcard || more.wildcard })
        })
    }

    /// `*`, `3` or `3-5`, with or without a step such as `/2`.
    fn item(&self, text: &str) -> Result<Values, BadSchedule> {
        let Self(least, most, _) = *self;
        let bad = |why: &str| Err(BadSchedule(format!("{why}: {text}")));
        let (range, step) = text.split_once('/').map_or((text, None), |(range, step)| (range, Some(step)));
        let (start, end, starred) = match range.split('-').collect::<Vec<_>>()[..] {
            ["*" | "?", ..] => (least, most, true),
            [only] => (self.value(only)?, if step.is_some() { most } else { self.value(only)? }, false),
            [start, end] => (self.value(start)?, self.value(end)?, false),
            _ => return bad("too many hyphens"),
        };
        if step.is_some_and(|step| step.contains('/')) {
            return bad("too many slashes");
        }
        match step.map_or(Ok(1), number)? {
            0 => bad("step of range should be a positive number"),
            _ if start < least => bad(&format!("beginning of range ({start}) below minimum ({least})")),
            _ if end > most => bad(&format!("end of range ({end}) above maximum ({most})")),
            _ if start > end => bad(&format!("beginning of range ({start}) beyond end of range ({end})")),
            step => Ok(Values {
                bits: (start..=end).step_by(step).map(|value| 1 << value).sum(),
                wildcard: starred && step == 1,
            }),
        }
    }

    fn value(&self, text: &str) -> Result<usize, BadSchedule> {
        let named = self.2.iter().zip(self.0..).find(|(name, _)| name.eq_ignore_ascii_case(text));
        named.map_or_else(|| number(text), |(_, value)| Ok(value))
    }
}

fn number(text: &str) -> Result<usize, BadSchedule> {
    let bad =
        |_| BadSchedule(format!("failed to parse int from {text}: strconv.Atoi: parsing {text:?}: invalid syntax"));
    text.parse().map_err(bad)
}

/// Of a duration as Go writes it. Unlike jiff's, it may have its units in any order and a fraction in each.
fn whole_seconds(text: &str) -> Option<i64> {
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    let text = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    if !text.starts_with(is_numeric) || text.ends_with(is_numeric) {
        return (text == "0").then_some(0);
    }
    let numbers = text.split(|letter| !is_numeric(letter)).filter(|number| !number.is_empty());
    let units = text.split(is_numeric).filter(|unit| !unit.is_empty());
    let parts = numbers.zip(units).map(|(number, unit)| {
        Some(number.parse::<f64>().ok()? * NANOSECONDS.iter().find(|(name, _)| *name == unit)?.1)
    });
    Some((sign * parts.sum::<Option<f64>>()?.round() / 1e9) as i64)
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;
    use proptest::prelude::*;

    use super::*;

    fn calendar(text: &str) -> Calendar {
        match text.parse() {
            Ok(Schedule::Calendar(calendar)) => calendar,
            other => panic!("{text}: {other:?}"),
        }
    }

    #[test]
    fn near_misses_are_refused() {
        let fields = ["* * * *", "60 * * * *", "* * 0 * *", "* * * * 7", "* * L * *", "TZ=UTC * * * * *"];
        let ranges = ["*/0 * * * *", "5-1 * * * *", "1-2-3 * * * *", "*/2/2 * * * *", "99/1 * * * *"];
        let words = ["@reboot", "@every 5", "@every 1d", "@every h", "@every 1..5s", "@every "];
        for bad in fields.into_iter().chain(ranges).chain(words) {
            assert!(bad.parse::<Schedule>().is_err(), "{bad}");
        }
    }

    #[test]
    fn days_are_chosen_as_kubernetes_chooses_them() {
        for (text, days) in [
            // June 2025 begins on a Sunday.
            ("0 0 */1 * 1", &[2, 9, 16, 23, 30][..]),
            ("0 0 ? * MON", &[2, 9, 16, 23, 30]),
            ("0 0 * * 1,", &[2, 9, 16, 23, 30]),
            ("0 0 5,* * 1", &[2, 9, 16, 23, 30]),
            ("0 0 * * 5/2", &[6, 13, 20, 27]),
            ("0 0 */10 * 1", &[1, 2, 9, 11, 16, 21, 23, 30]),
            ("0 0 13 may-JUL sat", &[7, 13, 14, 21, 28]),
            ("0 0 13 * */1", &[13]),
            ("@weekly", &[1, 8, 15, 22, 29]),
            ("0 0 * 7 *", &[]),
        ] {
            let chosen: Vec<i8> = (1..=30).filter(|day| calendar(text).has_day(date(2025, 6, *day))).collect();
            assert_eq!(chosen, days, "{text}");
        }
    }

    #[test]
    fn the_rarest_day_is_found() {
        let from = date(2096, 2, 29).at(12, 0, 1, 0);
        assert_eq!(calendar("0 12 29 2 *").first_from(from), Some(date(2104, 2, 29).at(12, 0, 0, 0)));
        assert_eq!(calendar("0 12 30 2 *").first_from(from), None);
    }

    #[test]
    fn periods_are_whole_seconds() {
        for (period, seconds) in
            [("1h30.5m", 5430), ("1.5h30m", 7200), ("10s1m", 70), ("2500ms", 2), ("0", 1), ("-5m", 1)]
        {
            assert_eq!(format!("@every {period}").parse(), Ok(Schedule::Period(seconds)), "{period}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_first_time_is_the_one_that_a_walk_by_minutes_finds(
            text in r"[0-5]?[0-9](/[1-9])?,? (\*|1?[0-9])(/[1-9])? (\*|\?|[1-9]) \* (\*|[0-6])(/[1-3])?",
            seconds in 0..40_000_000_i64,
        ) {
            let calendar = calendar(&text);
            let start = date(2025, 1, 1).at(0, 0, 0, 0);
            let from = start + seconds.seconds();
            let found = calendar.first_from(from).unwrap();
            let mut days = from.date().series(1.day()).filter(|day| calendar.has_day(*day));
            let minutes = |day: Date| day.at(0, 0, 0, 0).series(1.minute()).take(24 * 60);
            let fits = |time: &DateTime| *time >= from && calendar.hours.has(time.hour()) && calendar.minutes.has(time.minute());
            prop_assert_eq!(Some(found), days.find_map(|day| minutes(day).find(fits)));
        }
    }
}
