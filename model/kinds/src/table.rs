//! Printer columns, and the ways that cells are written.

use std::borrow::Borrow;

use serde_json::Value;
use troupe_model::{Json, Selector, Timestamp};

use crate::edit::get;

pub(crate) const NONE: &str = "<none>";
pub(crate) const UNSET: &str = "<unset>";
pub(crate) const UNKNOWN: &str = "<unknown>";

pub(crate) const NAME: Column = Column::text("Name", "The object's name.", "metadata.name", "").format("name");
pub(crate) const AGE: Column = Column::timed("Age", "Time since it was created.", |object, now| {
    since(&object["metadata"]["creationTimestamp"], now)
});
pub(crate) const CREATED_AT: Column =
    Column::text("Created At", "When it was created.", "metadata.creationTimestamp", "").of_kind("date");

/// A column of `kubectl get`.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub name: &'static str,
    /// The OpenAPI type that the column is declared with.
    pub kind: &'static str,
    pub format: &'static str,
    /// 0 for the usual columns, and 1 for those of `-o wide`.
    pub priority: i32,
    pub description: &'static str,
    source: CellSource,
}

#[derive(Clone, Copy, Debug)]
enum CellSource {
    Text { path: &'static str, absent: &'static str },
    Number(&'static str),
    Flag(&'static str),
    Size(&'static str),
    Computed(fn(&Value) -> Value),
    Timed(fn(&Value, Timestamp) -> String),
}

impl Column {
    const fn with(name: &'static str, description: &'static str, source: CellSource) -> Self {
        Self { name, kind: "string", format: "", priority: 0, description, source }
    }

    pub(crate) const fn new(name: &'static str, description: &'static str, cell: fn(&Value) -> Value) -> Self {
        Self::with(name, description, CellSource::Computed(cell))
    }

    pub(crate) const fn timed(
        name: &'static str,
        description: &'static str,
        cell: fn(&Value, Timestamp) -> String,
    ) -> Self {
        Self::with(name, description, CellSource::Timed(cell))
    }

    /// The text at `path`, or `absent` if it is empty.
    pub(crate) const fn text(
        name: &'static str,
        description: &'static str,
        path: &'static str,
        absent: &'static str,
    ) -> Self {
        Self::with(name, description, CellSource::Text { path, absent })
    }

    pub(crate) const fn number(name: &'static str, description: &'static str, path: &'static str) -> Self {
        Self::with(name, description, CellSource::Number(path)).of_kind("integer")
    }

    pub(crate) const fn flag(name: &'static str, description: &'static str, path: &'static str) -> Self {
        Self::with(name, description, CellSource::Flag(path)).of_kind("boolean")
    }

    /// The length of the list at `path`.
    pub(crate) const fn size(name: &'static str, description: &'static str, path: &'static str) -> Self {
        Self::with(name, description, CellSource::Size(path)).of_kind("integer")
    }

    pub(crate) const fn of_kind(self, kind: &'static str) -> Self {
        Self { kind, ..self }
    }

    /// Declared as a string, whatever its cells hold.
    pub(crate) const fn untyped(self) -> Self {
        self.of_kind("string")
    }

    pub(crate) const fn format(self, format: &'static str) -> Self {
        Self { format, ..self }
    }

    pub(crate) const fn wide(self) -> Self {
        Self { priority: 1, ..self }
    }

    pub(crate) const fn narrow(self) -> Self {
        Self { priority: 0, ..self }
    }

    pub(crate) fn cell(&self, object: &Value, now: Timestamp) -> Value {
        match self.source {
            CellSource::Text { path, absent } => or(get(object, path).text(), absent),
            CellSource::Number(path) => get(object, path).integer().into(),
            CellSource::Flag(path) => get(object, path).flag().into(),
            CellSource::Size(path) => get(object, path).items().len().into(),
            CellSource::Computed(cell) => cell(object),
            CellSource::Timed(cell) => cell(object, now).into(),
        }
    }
}

/// The time from `since` to `now` in two or three digits, such as `5m3s`.
pub fn age(since: Timestamp, now: Timestamp) -> String {
    duration(now.duration_since(since).as_secs())
}

pub(crate) fn duration(seconds: i64) -> String {
    type Unit = (i64, char);
    const SECOND: Unit = (1, 's');
    const MINUTE: Unit = (60, 'm');
    const HOUR: Unit = (3600, 'h');
    const DAY: Unit = (86_400, 'd');
    const YEAR: Unit = (365 * DAY.0, 'y');
    /// Below each bound: the unit, and the unit of the remainder if that is shown.
    const SCALES: [(i64, Unit, Option<Unit>); 8] = [
        (2 * MINUTE.0, SECOND, None),
        (10 * MINUTE.0, MINUTE, Some(SECOND)),
        (3 * HOUR.0, MINUTE, None),
        (8 * HOUR.0, HOUR, Some(MINUTE)),
        (2 * DAY.0, HOUR, None),
        (8 * DAY.0, DAY, Some(HOUR)),
        (2 * YEAR.0, DAY, None),
        (8 * YEAR.0, YEAR, Some(DAY)),
    ];
    // Clocks differ a little, so a moment that is a second ahead counts as now.
    if seconds < -1 {
        return "<invalid>".into();
    }
    let seconds = seconds.max(0);
    let (_, (size, letter), finer) = SCALES.into_iter().find(|(bound, ..)| seconds < *bound).unwrap_or((0, YEAR, None));
    match finer.map(|(small, letter)| (seconds % size / small, letter)) {
        Some((rest, small_letter)) if rest > 0 => format!("{}{letter}{rest}{small_letter}", seconds / size),
        _ => format!("{}{letter}", seconds / size),
    }
}

pub(crate) fn moment(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// The age of the moment that a field holds.
pub(crate) fn since(value: &Value, now: Timestamp) -> String {
    moment(value).map_or_else(|| UNKNOWN.into(), |moment| age(moment, now))
}

pub(crate) fn or(text: &str, absent: &str) -> Value {
    if text.is_empty() { absent } else { text }.into()
}

pub(crate) fn title_case(flag: bool) -> Value {
    if flag { "True" } else { "False" }.into()
}

/// A text or a number as text.
pub(crate) fn plain(value: &Value) -> String {
    value.as_i64().map_or_else(|| value.text().into(), |number| number.to_string())
}

/// The parts between commas, or `absent` if there are none.
pub(crate) fn join<T: Borrow<str>>(parts: impl IntoIterator<Item = T>, absent: &str) -> Value {
    or(&parts.into_iter().collect::<Vec<_>>().join(","), absent)
}

/// The field `name` of each item, between commas.
pub(crate) fn join_field(list: &Value, name: &str) -> Value {
    join(list.items().iter().map(|item| item[name].text()), "")
}

/// The first three of `count` parts, and how many more there are.
pub(crate) fn first_few(parts: impl Iterator<Item = String>, count: usize, absent: &str) -> Value {
    let shown = join(parts.take(3), absent);
    match count.saturating_sub(3) {
        0 => shown,
        more => format!("{} + {more} more...", shown.text()).into(),
    }
}

pub(crate) fn labels(labels: &Value) -> Value {
    join(labels.entries().map(|(name, value)| format!("{name}={}", value.text())), NONE)
}

pub(crate) fn selector(selector: &Value) -> Value {
    or(&Selector::from_json(selector).to_string(), NONE)
}

/// The condition of this type in an object's status, or `null`.
pub(crate) fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    troupe_model::condition::find(&object["status"], name)
}

pub(crate) fn holds(object: &Value, name: &str) -> bool {
    troupe_model::condition::holds(&object["status"], name)
}

pub(crate) fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// `Kind.group`, or what `name` is alone if there is no group.
pub(crate) fn with_group(name: &str, group: &str) -> String {
    if group.is_empty() { name.into() } else { format!("{name}.{group}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_loses_precision_as_it_grows() {
        let hour = 3600;
        let day = 86_400;
        let cases = [
            (-2, "<invalid>"),
            (-1, "0s"),
            (119, "119s"),
            (120, "2m"),
            (303, "5m3s"),
            (601, "10m"),
            (3 * hour + 60, "3h1m"),
            (47 * hour, "47h"),
            (7 * day + 23 * hour, "7d23h"),
            (729 * day, "729d"),
            (731 * day, "2y1d"),
            (3000 * day, "8y"),
        ];
        for (seconds, text) in cases {
            assert_eq!(duration(seconds), text);
        }
    }
}
