//! A Job's spec, and what of it can change.

use serde_json::Value;
use troupe_model::names::dns_label;
use troupe_model::{Json, Selector};

use super::{POD_LABELS, policies};
use crate::WriteContext;
use crate::check::formats::domain_prefixed_path;
use crate::check::{Field, labels};
use crate::edit::discard;
use crate::kinds::workload;
use crate::pod::validate_template;

/// The most indexes whose fate a status can list.
const MAX_INDEXES: i64 = 100_000;
const MAX_INDEXES_OF_HUGE_JOB: i64 = 10_000;

pub fn validate(write: &WriteContext, job: Field) {
    let spec = job.at("spec");
    validate_spec(spec);
    spec.required("selector").then(labels::selector);
    spec.when(workload::is_valid(&spec["selector"])).then(workload::validate_match);
    if !spec["manualSelector"].flag() {
        generated_selector(job);
    }
    if write.old.is_some() {
        return validate_update(job);
    }
    if spec["completionMode"] == "Indexed" && spec["completions"].integer() > 0 {
        let name = job.at("metadata.name");
        let last_host = format!("{}-{}", name.text(), spec["completions"].integer() - 1);
        name.invalid_if(
            dns_label(&last_host).is_err(),
            format_args!("will not able to create pod with invalid DNS label: {last_host}"),
        );
    }
}

fn generated_selector(job: Field) {
    let labels = job.at("spec.template.metadata.labels");
    let expected: Value = POD_LABELS.iter().map(|(label, field)| (*label, job["metadata"][field].clone())).collect();
    // The name is reported by itself, and a Job that once chose its own selector need not have them.
    let is_due =
        |(label, value): &(&str, &Value)| !value.is_null() && (job.old.is_none() || !labels.before()[label].is_null());
    for (label, value) in expected.entries().filter(is_due) {
        let given = labels.key(label);
        let detail = format_args!("must be '{}'", value.text());
        given.missing_if(!given.is_set(), detail).holding(labels.value).invalid_if(given.value != value, detail);
    }
    let selector = job.at("spec.selector");
    let foreign = workload::is_valid(selector.value) && !Selector::from_json(selector.value).matches(&expected);
    selector.invalid_if(foreign, "`selector` not auto-generated");
}

/// What holds for a CronJob's template too, which has no selector yet and few defaults.
pub fn validate_spec(spec: Field) {
    spec.counts(&["parallelism", "completions", "activeDeadlineSeconds", "backoffLimit", "ttlSecondsAfterFinished"]);
    spec.counts(&["backoffLimitPerIndex", "maxFailedIndexes"]);
    spec.at("backoffLimitPerIndex")
        .when(spec.has("maxFailedIndexes"))
        .if_absent()
        .missing("when maxFailedIndexes is specified");
    spec.optional("managedBy").or_missing("").is(domain_prefixed_path).most_bytes(63);
    spec.optional("completionMode").one_of(&["NonIndexed", "Indexed"]);
    if spec["completionMode"] == "Indexed" {
        indexed(spec);
        spec.optional("successPolicy").then(|policy| policies::success(policy, spec.value));
    } else {
        let is_known = !spec.has("completionMode") || spec["completionMode"] == "NonIndexed";
        for name in ["backoffLimitPerIndex", "maxFailedIndexes", "successPolicy"] {
            spec.optional(name).invalid_if(is_known || name == "successPolicy", "requires indexed completion mode");
        }
    }
    spec.optional("podFailurePolicy").then(|policy| policies::failure(policy, spec.value));
    let replacements: &[&str] =
        if spec.has("podFailurePolicy") { &["Failed"] } else { &["Failed", "TerminatingOrFailed"] };
    spec.optional("podReplacementPolicy").one_of(replacements);
    validate_template(spec.at("template"));
    let restart = spec.at("template.spec.restartPolicy");
    restart
        .missing_if(restart.text() == "Always", r#"valid values: "OnFailure", "Never""#)
        .one_of(&["OnFailure", "Never"])
        .invalid_if(
            spec.has("podFailurePolicy") && restart.text() != "Never",
            r#"only "Never" is supported when podFailurePolicy is specified"#,
        );
}

fn indexed(spec: Field) {
    let completions = spec.at("completions");
    let failures = spec.at("maxFailedIndexes");
    let at_most = |field: Field, most: i64, when: &str| {
        _ = field.number(|count| count <= most, format_args!("must be less than or equal to {most}{when}"))
    };
    completions.if_absent().missing("when completion mode is Indexed");
    at_most(spec.at("parallelism"), MAX_INDEXES, " when completion mode is Indexed");
    failures
        .when(completions.is_set())
        .number(|count| count <= completions.integer().max(0), "must be less than or equal to completions");
    at_most(failures, MAX_INDEXES, "");
    if completions.integer() > MAX_INDEXES && spec.has("backoffLimitPerIndex") {
        failures.if_absent().missing(format_args!("must be specified when completions is above {MAX_INDEXES}"));
        for field in [spec.at("parallelism"), failures] {
            at_most(
                field,
                MAX_INDEXES_OF_HUGE_JOB,
                " when completions are above 100000 and used with backoff limit per index",
            );
        }
    }
}

fn validate_update(job: Field) {
    let spec = job.at("spec");
    spec.fixed(&[
        "selector",
        "completionMode",
        "podFailurePolicy",
        "backoffLimitPerIndex",
        "managedBy",
        "successPolicy",
    ]);
    let completions = spec.at("completions").if_changed();
    completions
        .invalid_if(spec["completionMode"] != "Indexed", "field is immutable")
        .if_set()
        .invalid_if(spec["completions"] != spec["parallelism"], "can only be modified in tandem with spec.parallelism");
    // Until a suspended Job first starts, a queue may still decide where its pods go.
    let is_waiting = spec.before()["suspend"].flag() && job.before()["status"]["startTime"].is_null();
    spec.at("template").if_changed().then(|template| {
        template.invalid_if(
            !is_waiting || without_placement(template.value) != without_placement(template.before()),
            "field is immutable",
        );
    });
}

fn without_placement(template: &Value) -> Value {
    let mut template = template.clone();
    for path in
        ["metadata.labels", "metadata.annotations", "spec.nodeSelector", "spec.tolerations", "spec.schedulingGates"]
    {
        discard(&mut template, path);
    }
    crate::pod::scheduling::discard_node_affinity(template.slot("spec"));
    template
}
