//! How fast an autoscaler follows demand: its stabilization windows, and its policies' limits on change.

use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::{HPAScalingRules, HorizontalPodAutoscalerSpec};
use troupe_model::meta::Uid;
use troupe_model::time;

use troupe_model::Condition;

const SCALE_DOWN_WINDOW_SECONDS: i32 = 300;
/// The longest window or period that the API allows.
const MAX_SECONDS: i64 = 3600;
/// Type, value and period.
const DEFAULT_UP: &[(&str, i32, i32)] = &[("Pods", 4, 15), ("Percent", 100, 15)];
const DEFAULT_DOWN: &[(&str, i32, i32)] = &[("Percent", 100, 15)];

/// What one autoscaler has lately seen and done. It is kept in memory, so a new leader starts its windows afresh.
#[derive(Clone)]
pub struct ScalingHistory {
    pub of: Uid,
    demands: Vec<(Timestamp, i64)>,
    /// Replicas added or, if negative, removed.
    changes: Vec<(Timestamp, i64)>,
}

pub struct Pace {
    pub replicas: i64,
    /// The `AbleToScale` condition.
    pub stabilized: Condition,
    /// The `ScalingLimited` condition.
    pub limited: Condition,
}

fn within(entries: &[(Timestamp, i64)], seconds: i32, now: Timestamp) -> impl Iterator<Item = i64> {
    let since = time::after(now, -i64::from(seconds));
    entries.iter().filter(move |(at, _)| *at > since).map(|(_, number)| *number)
}

fn append(entries: &mut Vec<(Timestamp, i64)>, number: i64, now: Timestamp) {
    entries.retain(|(at, _)| *at > time::after(now, -MAX_SECONDS));
    entries.push((now, number));
}

impl ScalingHistory {
    pub fn new(of: Uid) -> Self {
        Self { of, demands: Vec::new(), changes: Vec::new() }
    }

    pub fn last_change(&self) -> Option<Timestamp> {
        self.changes.last().map(|(at, _)| *at)
    }

    pub fn record_change(&mut self, change: i64, now: Timestamp) {
        append(&mut self.changes, change, now);
    }

    /// Notes the `demand`, and says how far to follow it. `current` is within the autoscaler's range.
    pub fn pace(&mut self, spec: &HorizontalPodAutoscalerSpec, current: i64, demand: i64, now: Timestamp) -> Pace {
        // What was demanded before this history began is not known, and is taken to be what there is.
        if self.demands.is_empty() {
            append(&mut self.demands, current, now);
        }
        let up = spec.behavior.as_ref().and_then(|behavior| behavior.scale_up.as_ref());
        let down = spec.behavior.as_ref().and_then(|behavior| behavior.scale_down.as_ref());
        let lately = |rules: Option<&HPAScalingRules>, default| {
            within(&self.demands, rules.and_then(|it| it.stabilization_window_seconds).unwrap_or(default), now)
        };
        let steady = current.clamp(
            lately(up, 0).fold(demand, i64::min),
            lately(down, SCALE_DOWN_WINDOW_SECONDS).fold(demand, i64::max),
        );
        append(&mut self.demands, demand, now);

        let fewest = i64::from(spec.min_replicas.unwrap_or(1));
        let most = i64::from(spec.max_replicas);
        let ceiling = current + self.allowance(up, DEFAULT_UP, 1, current, now);
        let floor = current - self.allowance(down, DEFAULT_DOWN, -1, current, now);
        let (replicas, reason, remark) = match steady {
            _ if steady > ceiling && ceiling < most => {
                (ceiling, "ScaleUpLimit", "increasing faster than the maximum scale rate")
            }
            _ if steady > most => (most, "TooManyReplicas", "more than the maximum replica count"),
            _ if steady < floor && floor > fewest => {
                (floor, "ScaleDownLimit", "decreasing faster than the maximum scale rate")
            }
            _ if steady < fewest => (fewest, "TooFewReplicas", "less than the minimum replica count"),
            _ => (steady, "DesiredWithinRange", "within the acceptable range"),
        };
        let limited = Condition::new(
            "ScalingLimited",
            replicas != steady,
            reason,
            format!("the desired replica count is {remark}"),
        );
        let (reason, message) = match steady.cmp(&demand) {
            std::cmp::Ordering::Equal => ("ReadyForNewScale", "recommended size matches current size"),
            std::cmp::Ordering::Less => ("ScaleUpStabilized", "applying the lowest recent recommendation"),
            std::cmp::Ordering::Greater => ("ScaleDownStabilized", "applying the highest recent recommendation"),
        };
        Pace { replicas, stabilized: Condition::new(super::ABLE, true, reason, message), limited }
    }

    /// How many replicas may now be added (`direction` 1) or removed (-1).
    fn allowance(
        &self,
        rules: Option<&HPAScalingRules>,
        default: &[(&str, i32, i32)],
        direction: i64,
        current: i64,
        now: Timestamp,
    ) -> i64 {
        let policies: Vec<_> = match rules.and_then(|rules| rules.policies.as_ref()) {
            Some(stated) => stated.iter().map(|it| (it.type_.as_str(), it.value, it.period_seconds)).collect(),
            None => default.to_vec(),
        };
        let allowances = policies.into_iter().map(|(unit, value, period)| {
            let changed: i64 = within(&self.changes, period, now).sum();
            let whole = match unit {
                "Percent" => ((current - changed).max(0).saturating_mul(value.into()).saturating_add(99)) / 100,
                _ => value.into(),
            };
            (whole - changed * direction).max(0)
        });
        match rules.and_then(|rules| rules.select_policy.as_deref()) {
            Some("Disabled") => None,
            Some("Min") => allowances.min(),
            _ => allowances.max(),
        }
        .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::framework::check::NOW;

    /// The replicas after each of `demands`, which come 15 s apart.
    fn follow(behavior: Value, mut current: i64, demands: &[i64]) -> Vec<i64> {
        let spec = json!({"scaleTargetRef": {}, "minReplicas": 2, "maxReplicas": 50, "behavior": behavior});
        let spec = serde_json::from_value(spec).unwrap();
        let mut history = ScalingHistory::new("uid".into());
        let steps = demands.iter().zip(0..).map(|(demand, step)| {
            let now = time::after(NOW, step * 15);
            let replicas = history.pace(&spec, current, *demand, now).replicas;
            history.record_change(replicas - current, now);
            current = replicas;
            replicas
        });
        steps.collect()
    }

    #[test]
    #[rustfmt::skip]
    fn demand_is_followed_at_the_allowed_pace() {
        let policies = json!([{"type": "Pods", "value": 4, "periodSeconds": 30}, {"type": "Percent", "value": 10, "periodSeconds": 30}]);
        let down = |select: &str| json!({"scaleDown": {"stabilizationWindowSeconds": 0, "selectPolicy": select, "policies": policies}});
        assert_eq!(follow(Value::Null, 2, &[99; 5]), [6, 12, 24, 48, 50]);
        assert_eq!(follow(Value::Null, 9, &[1; 22])[19..], [9, 2, 2], "shrinking waits five minutes");
        assert_eq!(follow(json!({"scaleDown": {"stabilizationWindowSeconds": 30}}), 9, &[3, 7, 3, 3]), [9, 9, 7, 3]);
        assert_eq!(follow(json!({"scaleUp": {"stabilizationWindowSeconds": 30}}), 2, &[5, 3, 5, 5]), [2, 2, 3, 5]);
        assert_eq!(follow(down("Max"), 50, &[2; 5]), [45, 45, 40, 40, 36]);
        assert_eq!(follow(down("Min"), 20, &[2; 3]), [18, 18, 16]);
        assert_eq!(follow(down("Disabled"), 20, &[2, 21]), [20, 21]);
    }
}
