//! FlowSchemas and PriorityLevelConfigurations.

use k8s_openapi::api::flowcontrol::v1::{FlowSchema, PriorityLevelConfiguration};
use serde_json::{Value, json};
use troupe_model::Json;
use troupe_model::kinds::Subresource;
use troupe_model::names::{dns_label, dns_subdomain};

use crate::check::Field;
use crate::declaration::{USER_METADATA, WITH_SPEC};
use crate::edit::{each, fill, fill_zero, get};
use crate::table::{AGE, Column, NAME, NONE, condition, or};
use crate::{Declaration, Ignored, Names, WriteContext};

const VERBS: &[&str] = &["create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch"];
/// Each kind of subject, and the field that describes it.
const SUBJECTS: [(&str, &str); 3] = [("Group", "group"), ("ServiceAccount", "serviceAccount"), ("User", "user")];

const FLOW_CONTROL: Declaration = Declaration {
    initial_status: Some(|| json!({})),
    status_keeps: USER_METADATA,
    generation: WITH_SPEC,
    validate_status: |object| _ = object.at("status.conditions").distinct_by("type").each(|it| _ = it.required("type")),
    ..Declaration::PLAIN
};

pub static FLOW_SCHEMA: Declaration = Declaration {
    names: Names::of::<FlowSchema>().with(&[Subresource::Status]),
    ignored: Ignored::Kind,
    defaults: |schema| fill_zero(schema, "spec.matchingPrecedence", 1000),
    validate: validate_schema,
    columns: &[
        NAME,
        Column::text(
            "PriorityLevel",
            "The level of the requests that it matches.",
            "spec.priorityLevelConfiguration.name",
            "",
        ),
        Column::number("MatchingPrecedence", "Lower ones are tried first.", "spec.matchingPrecedence").untyped(),
        Column::text(
            "DistinguisherMethod",
            "How its requests are split into flows.",
            "spec.distinguisherMethod.type",
            NONE,
        ),
        AGE,
        Column::new("MissingPL", "Whether its level is missing.", |schema| {
            or(condition(schema, "Dangling")["status"].text(), "?")
        }),
    ],
    ..FLOW_CONTROL
};

pub static PRIORITY_LEVEL: Declaration = Declaration {
    names: Names::of::<PriorityLevelConfiguration>().with(&[Subresource::Status]),
    ignored: Ignored::Kind,
    defaults: default_level,
    validate: validate_level,
    columns: &[
        NAME,
        Column::text("Type", "Whether it is limited.", "spec.type", ""),
        Column::new("NominalConcurrencyShares", "Its share of the server.", |level| {
            limit(level, "nominalConcurrencyShares")
        }),
        Column::new("Queues", "How many queues it has.", |level| limit(level, "limitResponse.queuing.queues")),
        Column::new("HandSize", "How many of them one flow may use.", |level| {
            limit(level, "limitResponse.queuing.handSize")
        }),
        Column::new("QueueLengthLimit", "How long each may grow.", |level| {
            limit(level, "limitResponse.queuing.queueLengthLimit")
        }),
        AGE,
    ],
    ..FLOW_CONTROL
};

fn limit(level: &Value, path: &str) -> Value {
    get(&level["spec"]["limited"], path).as_i64().map_or(NONE.into(), Value::from)
}

fn default_level(level: &mut Value) {
    for (path, shares) in [("spec.exempt", 0), ("spec.limited", 30)] {
        each(level, path, |it| {
            fill(it, "nominalConcurrencyShares", shares);
            fill(it, "lendablePercent", 0);
        });
    }
    each(level, "spec.limited.limitResponse.queuing", |queuing| {
        for (name, default) in [("handSize", 8), ("queues", 64), ("queueLengthLimit", 50)] {
            fill_zero(queuing, name, default);
        }
    });
}

fn validate_schema(_: &WriteContext, schema: Field) {
    let spec = schema.at("spec");
    spec.at("matchingPrecedence")
        .number(|precedence| precedence > 0, "must be a positive value")
        .number(|precedence| precedence <= 10_000, "must not be greater than 10000")
        .number(
            |precedence| precedence != 1 || schema["metadata.name"] == "exempt",
            "only the schema named 'exempt' may have matchingPrecedence 1",
        );
    spec.optional("distinguisherMethod").at("type").one_of(&["ByNamespace", "ByUser"]);
    spec.at("priorityLevelConfiguration.name").or_missing("must reference a priority level").is(dns_subdomain);
    spec.at("rules").each(|rule| {
        rule.at("subjects").or_missing("subjects must contain at least one value").each(subject);
        rule.missing_if(
            rule.count(&["resourceRules", "nonResourceRules"]) == 0,
            "at least one of resourceRules and nonResourceRules has to be non-empty",
        );
        rule.at("resourceRules").each(|rule| {
            verbs(rule);
            wildcard_or_list(rule.at("apiGroups"), "resource rules must supply at least one api group");
            wildcard_or_list(rule.at("resources"), "resource rules must supply at least one resource");
            let namespaces = rule.at("namespaces").when(rule.has("namespaces") || !rule["clusterScope"].flag());
            wildcard_or_list(
                namespaces,
                "resource rules that are not cluster scoped must supply at least one namespace",
            )
            .all_are(dns_label);
        });
        rule.at("nonResourceRules").each(|rule| {
            verbs(rule);
            wildcard_or_list(rule.at("nonResourceURLs"), "nonResourceURLs must contain at least one value").each(
                |url| {
                    let stem = url
                        .text()
                        .strip_suffix("/*")
                        .map_or(url.text(), |stem| if stem.is_empty() { "/" } else { stem });
                    url.invalid_if(!stem.starts_with('/'), "must start with slash")
                        .invalid_if(stem.contains(' '), "must not contain white-space")
                        .invalid_if(url.text().contains("//"), "must not contain double slash")
                        .invalid_if(stem.contains('*'), "wildcard can only do suffix matching");
                },
            );
        });
    });
}

/// A list that is `*` alone, or has no `*`. The chain goes on only for the second.
fn wildcard_or_list<'v, 'p>(list: Field<'v, 'p>, when_missing: &str) -> Field<'v, 'p> {
    let has_wildcard = list.value.texts().any(|item| item == "*");
    list.or_missing(when_missing)
        .invalid_if(has_wildcard && list.size() > 1, "if '*' is present, must not specify other values")
        .when(!has_wildcard)
}

fn verbs(rule: Field) {
    let verbs = wildcard_or_list(rule.at("verbs"), "verbs must contain at least one value");
    verbs
        .when(!verbs.value.texts().all(|verb| VERBS.contains(&verb)))
        .report(|path| path.unsupported(verbs.value, VERBS));
}

fn subject(subject: Field) {
    let kind = subject.at("kind").one_of(&SUBJECTS.map(|(kind, _)| kind));
    for (its_kind, name) in SUBJECTS {
        let field = subject.at(name).when(kind.is_live());
        if kind.text() != its_kind {
            field.if_set().forbidden(format_args!("{name} is forbidden when subject kind is not '{its_kind}'"));
            continue;
        }
        let field = field.or_missing(format_args!("{name} is required when subject kind is '{its_kind}'"));
        let member = field.required("name");
        if its_kind == "ServiceAccount" {
            member.when(member.text() != "*").is(dns_subdomain);
            field.at("namespace").or_missing("must specify namespace for service account").is(dns_label);
        }
    }
}

fn validate_level(_: &WriteContext, level: Field) {
    let spec = level.at("spec");
    let sort = spec.at("type");
    let exempt = spec.at("exempt");
    let limited = spec.at("limited");
    sort.invalid_if(
        (level["metadata.name"] == "exempt") != (sort.text() == "Exempt"),
        "must be 'Exempt' if and only if `name` is 'exempt'",
    );
    let shares = match sort.one_of(&["Exempt", "Limited"]).text() {
        "Exempt" => {
            limited.if_set().forbidden("must be nil if the type is not Limited");
            exempt
        }
        "Limited" => {
            exempt.if_set().forbidden("must be nil if the type is Limited");
            limited
                .or_missing("must not be empty when type is Limited")
                .then(|limited| response(limited.at("limitResponse")))
        }
        _ => return,
    };
    for name in ["nominalConcurrencyShares", "borrowingLimitPercent"] {
        shares.at(name).number(|number| number >= 0, "must be a non-negative integer");
    }
    shares.at("lendablePercent").between(0, 100);
}

fn response(response: Field) {
    let queuing = response.at("queuing");
    match response.at("type").one_of(&["Queue", "Reject"]).text() {
        "Reject" => queuing.if_set().forbidden("must be nil if limited.limitResponse.type is not Limited"),
        "Queue" => {
            let queuing = queuing.or_missing("must not be empty if limited.limitResponse.type is Limited");
            let [_, queues, hand] = ["queueLengthLimit", "queues", "handSize"]
                .map(|name| queuing.at(name).number(|it| it > 0, "must be positive"));
            let count = queues.number(|count| count <= 10_000_000, "must not be greater than 10000000").integer();
            // Dealing a hand takes this many bits of a flow's hash.
            let bits = ((count as f64).log2() * hand.integer() as f64).ceil();
            hand.number(|size| size <= count, format_args!("should not be greater than queues ({count})")).invalid_if(
                bits > 60.0,
                format_args!(
                    "required entropy bits of deckSize {count} and handSize {} should not be greater than 60",
                    hand.integer()
                ),
            );
        }
        _ => {}
    }
}
