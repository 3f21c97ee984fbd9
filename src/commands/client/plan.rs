//! `troupe plan`: the changes by owner, the problems, what is not foreseen, and a count.

use std::process::ExitCode;

use clap::builder::styling::Style;
use http::Method;
use serde_json::json;
use troupe_model::history::NodeFinding;
use troupe_model::plan::{Plan, PlannedChange, PlannedProblem, Proposal, Reference};
use troupe_model::rewind::WriteVerb;

use super::api::ApiClient;
use super::arguments::PlanArguments;
use super::history::lines_of;
use super::manifests;
use super::paint::{ADDED, BOLD, Brush, DIM, PLAIN, REMOVED};
use crate::error::Result;
use crate::settings::Settings;

const HAS_PROBLEMS: u8 = 3;
/// Of one owner's changes that are alike, and of one pod's verdicts.
const MAX_LINES: usize = 10;

pub async fn plan(settings: &Settings, arguments: PlanArguments) -> Result<ExitCode> {
    let PlanArguments { filename, recursive, server_side, force_conflicts, delete, drain, lose, .. } = arguments;
    let client = ApiClient::new(settings, &arguments.access, "plan it").await?;
    let proposal = Proposal {
        enforce_namespace: arguments.namespace.is_some(),
        namespace: arguments.namespace.unwrap_or_else(|| client.default_namespace().into()),
        manifests: manifests::read(&filename, recursive).await?,
        server_side,
        force_conflicts,
        delete,
        drain,
        lose,
    };
    let answer = client.send(Method::POST, "/troupe/v1/plan", &json!(proposal)).await?;
    let plan: Plan = serde_json::from_value(answer).map_err(|error| client.failed(error))?;
    let writer = Writer { brush: Brush::new(arguments.color), namespace: &proposal.namespace };
    client.print(arguments.output, &plan, |plan| writer.render(plan))?;
    Ok(if plan.problems.is_empty() { ExitCode::SUCCESS } else { HAS_PROBLEMS.into() })
}

struct Writer<'a> {
    brush: Brush,
    /// The one that goes without saying.
    namespace: &'a str,
}

impl Writer<'_> {
    fn render(&self, Plan { changes, problems, notes, hidden, .. }: &Plan) -> String {
        // They only follow the pods.
        let is_bookkeeping = |it: &&PlannedChange| !it.is_proposed && it.object.kind.starts_with("Endpoint");
        let changes = Vec::from_iter(changes.iter().filter(|it| !is_bookkeeping(it)));
        let top = |change: &PlannedChange| change.owner.clone().unwrap_or_else(|| change.object.clone());
        let mut lines = Vec::from_iter(changes.chunk_by(|a, b| top(a) == top(b)).flat_map(|it| self.family(it)));
        lines.extend((*hidden > 0).then(|| format!("  And {} that you may not read.", counted(*hidden, "change"))));

        let alike = |a: &PlannedProblem, b: &PlannedProblem| {
            (&a.object.kind, &a.object.namespace, &a.message) == (&b.object.kind, &b.object.namespace, &b.message)
                && b.nodes.is_empty()
        };
        let troubles = problems.chunk_by(alike).flat_map(|alike| self.problem(alike)).collect();
        let notes = notes.iter().map(|note| self.brush.paint(DIM, note)).collect();
        let count = |verb| changes.iter().filter(|change| change.verb == verb).count();
        let [created, updated, deleted] = [WriteVerb::Create, WriteVerb::Update, WriteVerb::Delete].map(count);
        let total = match problems.len() {
            0 if lines.is_empty() => "No changes.".into(),
            found => {
                format!(
                    "Plan: {created} to create, {updated} to update, {deleted} to delete. {}.",
                    counted(found, "problem")
                )
            }
        };
        let paragraphs = [lines, troubles, notes, vec![self.brush.paint(BOLD, total)]];
        Vec::from_iter(paragraphs.iter().filter(|lines| !lines.is_empty()).map(|lines| lines.join("\n"))).join("\n\n")
    }

    fn name(&self, Reference { kind, namespace, name, .. }: &Reference) -> String {
        let is_elsewhere = !namespace.is_empty() && namespace != self.namespace;
        if is_elsewhere { format!("{kind} {namespace}/{name}") } else { format!("{kind} {name}").trim_end().into() }
    }

    /// One object, and below it those that it controls.
    fn family(&self, changes: &[&PlannedChange]) -> Vec<String> {
        let (own, mut dependents): (Vec<&PlannedChange>, Vec<_>) = changes.iter().partition(|it| it.owner.is_none());
        let mut lines = Vec::new();
        for change in &own {
            lines.push(self.change("", change));
            lines.extend(change.diff.iter().flat_map(|it| lines_of(it, self.brush)).map(|line| format!("  {line}")));
        }
        let unchanged = dependents.first().and_then(|it| it.owner.as_ref()).filter(|_| own.is_empty());
        lines.extend(unchanged.map(|owner| self.brush.paint(PLAIN, format!("  {}", self.name(owner)))));
        dependents.sort_by_key(|it| (it.object.kind == "Pod", it.object.kind.clone(), sign(it.verb).0));
        for alike in dependents.chunk_by(|a, b| (a.verb, &a.object.kind) == (b.verb, &b.object.kind)) {
            lines.extend(alike.iter().take(MAX_LINES).map(|change| self.change("    ", change)));
            let (sign, style) = sign(alike[0].verb);
            let more = alike.len().saturating_sub(MAX_LINES);
            lines.extend((more > 0).then(|| self.brush.paint(style, format!("    {sign} and {more} more"))));
        }
        lines
    }

    fn change(&self, margin: &str, PlannedChange { verb, object, node, disruption, .. }: &PlannedChange) -> String {
        let (sign, style) = sign(*verb);
        let place = match (node, disruption) {
            (Some(node), Some(disruption)) => format!(", {} on {node}", disruption.name()),
            (Some(node), None) => format!(" on {node}"),
            (None, _) if object.kind == "Pod" && *verb != WriteVerb::Delete => ", with no node".into(),
            (None, _) => String::new(),
        };
        self.brush.paint(style, format!("{margin}{sign} {}{place}", self.name(object)))
    }

    fn problem(&self, alike: &[PlannedProblem]) -> Vec<String> {
        let PlannedProblem { object, message, nodes, .. } = &alike[0];
        let others = if alike.len() > 1 { format!(" (and {} more)", alike.len() - 1) } else { String::new() };
        let heading = self.brush.paint(REMOVED.bold(), format!("! {}{others}", self.name(object)));
        let verdict = |NodeFinding { node, objections }: &NodeFinding| {
            self.brush.paint(DIM, format!("    {node} {}", objections.join("; ")))
        };
        let verdicts = nodes.iter().filter(|it| !it.objections.is_empty()).take(MAX_LINES).map(verdict);
        let message = self.brush.paint(PLAIN, message.trim_end_matches('.'));
        std::iter::once(format!("{heading} {message}.")).chain(verdicts).collect()
    }
}

fn sign(verb: WriteVerb) -> (char, Style) {
    match verb {
        WriteVerb::Create => ('+', ADDED),
        WriteVerb::Update => ('~', PLAIN),
        WriteVerb::Delete => ('-', REMOVED),
    }
}

fn counted(count: usize, noun: &str) -> String {
    match count {
        0 => format!("No {noun}s"),
        1 => format!("1 {noun}"),
        _ => format!("{count} {noun}s"),
    }
}
