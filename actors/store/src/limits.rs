//! The `[store]` table of the settings.

use std::time::Duration;

use serde::de::{Error, Unexpected};
use serde::{Deserialize, Deserializer};
use troupe_model::{Quantity, history};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreLimits {
    #[serde(deserialize_with = "duration")]
    pub history_retention: Duration,
    /// In bytes, before compression.
    #[serde(deserialize_with = "size")]
    pub history_size: i64,
    /// The same for the log, from which watches resume.
    #[serde(deserialize_with = "size")]
    pub log_size: i64,
    /// How long a query or a transaction of the SQL login may last.
    #[serde(deserialize_with = "duration")]
    pub sql_timeout: Duration,
    pub sql_connections: u16,
}

impl Default for StoreLimits {
    fn default() -> Self {
        Self {
            history_retention: Duration::from_secs(7 * 24 * 60 * 60),
            history_size: 1 << 30,
            log_size: 1 << 30,
            sql_timeout: Duration::from_secs(30),
            sql_connections: 10,
        }
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    // Postgres counts no further back than 4713 BC.
    const MAX_DURATION: Duration = Duration::from_secs(36_500 * 24 * 60 * 60);
    let text = String::deserialize(deserializer)?;
    let duration = history::duration(&text).filter(|duration| !duration.is_zero()).map(|it| it.min(MAX_DURATION));
    duration.ok_or_else(|| Error::invalid_value(Unexpected::Str(&text), &"a length of time such as 30s or 7d"))
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    let text = String::deserialize(deserializer)?;
    let size = text.parse().ok().map(Quantity::units).filter(|bytes| *bytes > 0);
    size.ok_or_else(|| Error::invalid_value(Unexpected::Str(&text), &"a size such as 500Mi or 2Gi"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn days_and_quantities_are_read_and_nonsense_is_named() {
        let read =
            StoreLimits::deserialize(json!({"history_retention": "7d", "history_size": "1Gi", "sql_timeout": "30s"}));
        assert_eq!(read.unwrap(), StoreLimits::default());
        for (key, value) in [("history_retention", "-1h"), ("sql_timeout", "0s"), ("history_size", "1 GB")] {
            let error = StoreLimits::deserialize(json!({key: value})).unwrap_err().to_string();
            assert!(error.contains(value) && error.contains("such as"), "{error}");
        }
    }
}
