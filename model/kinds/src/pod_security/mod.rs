//! The Pod Security Standards: which level a namespace asks for, and how a pod falls short of it.
//!
//! An admission plugin reads a namespace's labels with [`Policy::of`], once for each [`Mode`], and passes a pod, or
//! the template that [`pod_spec`](crate::Declaration::pod_spec) finds, to [`violations`]:
//!
//! ```
//! use serde_json::json;
//! use troupe_kinds::pod_security::{Mode, Policy, describe, violations};
//!
//! let policy = Policy::of(&json!({"pod-security.kubernetes.io/enforce": "baseline"}), Mode::Enforce);
//! let found = violations(policy, &json!({}), &json!({"hostNetwork": true}));
//! assert_eq!(
//!     format!("violates PodSecurity \"{policy}\": {}", describe(&found)),
//!     r#"violates PodSecurity "baseline:latest": host namespaces (hostNetwork=true)"#,
//! );
//! ```
//!
//! A refusal reads as above, and a warning starts with `would violate PodSecurity` instead. A Namespace with
//! [`label_errors`] is refused as invalid.

mod controls;

use std::fmt;

use serde_json::Value;
use troupe_model::{FieldError, FieldPath};

const LEVELS: [(&str, Level); 3] =
    [("privileged", Level::Privileged), ("baseline", Level::Baseline), ("restricted", Level::Restricted)];

/// From the most lenient to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    #[default]
    Privileged,
    Baseline,
    Restricted,
}

/// The release of Kubernetes whose form of a level applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PolicyVersion {
    /// `v1.N`.
    Minor(u32),
    #[default]
    Latest,
}

/// What happens to a pod that falls short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Enforce,
    Audit,
    Warn,
}

/// A level at a version. It prints as `baseline:latest`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    pub level: Level,
    pub version: PolicyVersion,
}

/// One control that a pod fails. It prints as `reason (detail)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The control in a few words, as in the warnings about a namespace's existing pods.
    pub reason: &'static str,
    pub detail: String,
}

impl Level {
    fn parse(text: &str) -> Option<Self> {
        LEVELS.iter().find(|(name, _)| *name == text).map(|(_, level)| *level)
    }
}

impl PolicyVersion {
    fn parse(text: &str) -> Option<Self> {
        let minor =
            || text.strip_prefix("v1.")?.parse().ok().map(Self::Minor).filter(|version| version.to_string() == text);
        (text == "latest").then_some(Self::Latest).or_else(minor)
    }
}

impl Mode {
    /// The keys of the labels for its level and its version.
    fn labels(self) -> [&'static str; 2] {
        match self {
            Self::Enforce => ["pod-security.kubernetes.io/enforce", "pod-security.kubernetes.io/enforce-version"],
            Self::Audit => ["pod-security.kubernetes.io/audit", "pod-security.kubernetes.io/audit-version"],
            Self::Warn => ["pod-security.kubernetes.io/warn", "pod-security.kubernetes.io/warn-version"],
        }
    }
}

impl Policy {
    /// What a namespace's `labels` ask for. A level that cannot be read is enforced as the strictest. Unless a
    /// namespace says otherwise, it warns of what it enforces, so that the author of a workload hears of it.
    pub fn of(labels: &Value, mode: Mode) -> Self {
        let [level, version] = mode.labels().map(|key| labels[key].as_str());
        let version = version.map(|text| PolicyVersion::parse(text).unwrap_or_default());
        let unreadable = if mode == Mode::Enforce { Level::Restricted } else { Level::Privileged };
        let implied =
            if mode == Mode::Warn && level.is_none() { Self::of(labels, Mode::Enforce) } else { Self::default() };
        Self {
            level: level.map_or(implied.level, |text| Level::parse(text).unwrap_or(unreadable)),
            version: version.unwrap_or(implied.version),
        }
    }
}

/// What is wrong with the pod security labels among a namespace's `labels`.
pub fn label_errors(labels: &Value) -> Vec<FieldError> {
    let path = FieldPath::new("metadata.labels");
    let keys = [Mode::Enforce, Mode::Audit, Mode::Warn].into_iter().flat_map(Mode::labels);
    let errors = keys.filter_map(|key| {
        let text = labels[key].as_str()?;
        let why = if key.ends_with("-version") {
            PolicyVersion::parse(text).is_none().then_some(r#"must be "latest" or "v1.x""#)
        } else {
            Level::parse(text).is_none().then_some("must be one of privileged, baseline, restricted")
        };
        Some(path.key(key).invalid(text, why?))
    });
    errors.collect()
}

/// The controls of `policy` that a pod with this `metadata` and `spec` fails.
pub fn violations(policy: Policy, metadata: &Value, spec: &Value) -> Vec<Violation> {
    controls::failed(policy, metadata, spec)
}

/// The violations as one sentence.
pub fn describe(violations: &[Violation]) -> String {
    violations.iter().map(Violation::to_string).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for PolicyVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Minor(minor) => write!(formatter, "v1.{minor}"),
            Self::Latest => formatter.write_str("latest"),
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = LEVELS.iter().find(|(_, level)| *level == self.level).map_or("", |(name, _)| name);
        write!(formatter, "{level}:{}", self.version)
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.reason, self.detail)
    }
}
