//! The syntax of a schedule: five fields, or a word such as `@daily`.

use troupe_model::names::Check;

use crate::check::formats::require;

const WORDS: [&str; 7] = ["@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly"];
const MONTHS: &[&str] = &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: &[&str] = &["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

/// The least and the greatest value of a field, and the names of its values from the least on.
struct Bounds(u64, u64, &'static [&'static str]);

const FIELDS: [Bounds; 5] =
    [Bounds(0, 59, &[]), Bounds(0, 23, &[]), Bounds(1, 31, &[]), Bounds(1, 12, MONTHS), Bounds(0, 6, WEEKDAYS)];

pub fn check(schedule: &str) -> Check {
    require(!schedule.contains("TZ"), "cannot use TZ or CRON_TZ in schedule, use timeZone field instead")?;
    if let Some(period) = schedule.strip_prefix("@every ") {
        return require(
            is_duration(period),
            &format!("failed to parse duration {schedule}: time: invalid duration {period:?}"),
        );
    }
    if schedule.starts_with('@') {
        return require(WORDS.contains(&schedule), &format!("unrecognized descriptor: {schedule}"));
    }
    let fields: Vec<&str> = schedule.split_whitespace().collect();
    if fields.len() != FIELDS.len() {
        return Err(format!("expected exactly 5 fields, found {}: [{}]", fields.len(), fields.join(" ")));
    }
    let mut ranges =
        fields.iter().zip(&FIELDS).flat_map(|(field, bounds)| field.split(',').map(move |range| (range, bounds)));
    ranges.try_for_each(|(range, bounds)| if range.is_empty() { Ok(()) } else { bounds.check(range) })
}

impl Bounds {
    /// Checks `*`, `3` or `3-5`, with or without a step such as `/2`.
    fn check(&self, text: &str) -> Check {
        let Self(least, most, _) = *self;
        let (range, step) = text.split_once('/').map_or((text, None), |(range, step)| (range, Some(step)));
        let (start, end) = match range.split('-').collect::<Vec<_>>()[..] {
            ["*" | "?", ..] => (least, most),
            [only] => (self.value(only)?, if step.is_some() { most } else { self.value(only)? }),
            [start, end] => (self.value(start)?, self.value(end)?),
            _ => return Err(format!("too many hyphens: {text}")),
        };
        let why = match step {
            Some(step) if step.contains('/') => "too many slashes".into(),
            Some(step) if number(step)? == 0 => "step of range should be a positive number".into(),
            _ if start < least => format!("beginning of range ({start}) below minimum ({least})"),
            _ if end > most => format!("end of range ({end}) above maximum ({most})"),
            _ if start > end => format!("beginning of range ({start}) beyond end of range ({end})"),
            _ => return Ok(()),
        };
        Err(format!("{why}: {text}"))
    }

    fn value(&self, text: &str) -> Result<u64, String> {
        let named = self.2.iter().zip(self.0..).find(|(name, _)| name.eq_ignore_ascii_case(text));
        named.map_or_else(|| number(text), |(_, value)| Ok(value))
    }
}

fn number(text: &str) -> Result<u64, String> {
    text.parse().map_err(|_| format!("failed to parse int from {text}: strconv.Atoi: parsing {text:?}: invalid syntax"))
}

/// Whether `text` is like `1h30m`.
fn is_duration(text: &str) -> bool {
    let text = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    let mut units = text.split(is_numeric).filter(|unit| !unit.is_empty());
    let mut numbers = text.split(|letter| !is_numeric(letter)).filter(|number| !number.is_empty());
    text == "0"
        || text.starts_with(is_numeric)
            && !text.ends_with(is_numeric)
            && units.all(|unit| ["ns", "us", "µs", "ms", "s", "m", "h"].contains(&unit))
            && numbers.all(|number| number.parse::<f64>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedules_are_told_from_near_misses() {
        for good in ["* * * * *", "*/5 0-23/2 1,15 JAN-mar sun", "5/10 * ? * 6", "@daily", "@every 1h30.5m"] {
            assert_eq!(check(good), Ok(()), "{good}");
        }
        let bad = [
            "* * * *",
            "60 * * * *",
            "* * 0 * *",
            "* * * * 7",
            "*/0 * * * *",
            "5-1 * * * *",
            "* * L * *",
            "1-2-3 * * * *",
        ];
        for bad in bad.into_iter().chain(["@reboot", "@every 5", "@every 1d", "TZ=UTC * * * * *"]) {
            assert!(check(bad).is_err(), "{bad}");
        }
    }
}
