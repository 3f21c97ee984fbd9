//! `troupe why`: the diagnosis and a tree of objects, each with its own timeline, or a list of all that is unwell.

use std::collections::HashMap;

use http::Method;
use jiff::{SignedDuration, Timestamp};
use troupe_model::history::{CausalStep, Destination, Explanation, Reachability, Subject, familiar};
use troupe_model::problems::{Problem, Survey};

use super::api::ApiClient;
use super::arguments::WhyArguments;
use super::paint::{ADDED, AUTHOR, BOLD, Brush, DIM, PLAIN, REMOVED};
use crate::error::Result;
use crate::settings::Settings;

pub async fn why(settings: &Settings, arguments: WhyArguments) -> Result<()> {
    let WhyArguments { target, all_namespaces, to, to_namespace, output, access } = arguments;
    let client = ApiClient::new(settings, &access, "explain it").await?;
    let brush = Brush::new(target.color);
    let mut question = if all_namespaces { Vec::new() } else { client.naming(&target)? };
    if target.object.is_none() {
        let namespace = question.first().map(|(_, name)| name.as_str());
        let survey = client.call(Method::GET, "problems", &question).await?;
        client.print(output, &survey, |survey| render_survey(survey, namespace, brush))
    } else if let Some(to) = to {
        question.extend([("to", to), ("to-namespace", to_namespace.unwrap_or_default())]);
        let found = client.call(Method::GET, "connection", &question).await?;
        client.print(output, &found, |found| render_connection(found, brush))
    } else {
        let explanation = client.call(Method::GET, "why", &question).await?;
        client.print(output, &explanation, |explanation| render(explanation, brush))
    }
}

fn render_survey(Survey { problems, omitted, hidden }: &Survey, namespace: Option<&str>, brush: Brush) -> String {
    let mut lines = Vec::new();
    for Problem { object, message, evidence, .. } in problems {
        let is_placed = namespace.is_none() && !object.namespace.is_empty();
        let place = if is_placed { format!("{}/", object.namespace) } else { String::new() };
        let name = brush.paint(BOLD, format!("{} {place}{}", object.kind, object.name));
        lines.push(format!("{name} {}.", brush.paint(PLAIN, message)));
        lines.extend(
            evidence.first().and_then(|text| text.lines().next()).map(|it| brush.paint(DIM, format!("  {it}"))),
        );
    }
    if problems.is_empty() {
        let scope = namespace.map_or("the cluster".into(), |name| format!("the namespace {name}"));
        lines.push(brush.paint(PLAIN, format!("Nothing is wrong in {scope}.")));
    }
    lines.extend((*omitted > 0).then(|| format!("And {omitted} more.")));
    if !hidden.is_empty() {
        lines.push(brush.paint(DIM, format!("Left out, since you may not list them: {}.", hidden.join(", "))));
    }
    lines.join("\n")
}

fn render_connection(Reachability { summary, destinations, .. }: &Reachability, brush: Brush) -> String {
    let paragraphs = destinations.iter().map(|Destination { target, allowed, egress, ingress }| {
        let target = brush.paint(if *allowed { ADDED } else { REMOVED }, target);
        format!("{target}\n  egress   {}\n  ingress  {}", brush.paint(PLAIN, egress), brush.paint(PLAIN, ingress))
    });
    std::iter::once(brush.paint(BOLD, summary)).chain(paragraphs).collect::<Vec<_>>().join("\n\n")
}

fn render(Explanation { findings, nodes, steps, abridged, .. }: &Explanation, brush: Brush) -> String {
    let styles = std::iter::once(BOLD).chain(std::iter::repeat(PLAIN));
    let findings = findings.iter().zip(styles).map(|(finding, style)| brush.paint(style, finding));

    let width = nodes.iter().map(|node| node.node.len()).max().unwrap_or(0);
    let verdicts = nodes.iter().map(|node| match node.objections.join("; ") {
        none if none.is_empty() => (&node.node, brush.paint(ADDED, "fits")),
        objections => (&node.node, brush.paint(REMOVED, objections)),
    });
    let verdicts =
        verdicts.map(|(node, verdict)| format!("  {}  {verdict}", brush.paint(PLAIN, format!("{node:width$}"))));

    let mut timeline = timeline(steps, brush);
    timeline
        .extend(abridged.then(|| brush.paint(DIM, "Some changes are left out. `troupe history` has each object's.")));
    let paragraphs = [findings.chain(verdicts).collect(), timeline].map(|lines: Vec<String>| lines.join("\n"));
    paragraphs.into_iter().filter(|paragraph| !paragraph.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// An object's steps, and the objects that it drew into the story.
#[derive(Default)]
struct Branch<'a> {
    steps: Vec<&'a CausalStep>,
    children: Vec<usize>,
}

/// The first branch is the trunk: it has no steps, and its children are the objects that nothing here led to.
fn grow(steps: &[CausalStep]) -> Vec<Branch<'_>> {
    let mut branches = vec![Branch::default()];
    let mut of_object = HashMap::<(&str, &str), usize>::new();
    let mut of_step = HashMap::new();
    for step in steps {
        let Subject { uid, name, .. } = &step.object;
        let place = *of_object.entry((uid, name)).or_insert_with(|| {
            let parent = step.cause.and_then(|cause| of_step.get(&cause).copied());
            let place = branches.len();
            branches[parent.unwrap_or(0)].children.push(place);
            branches.push(Branch::default());
            place
        });
        branches[place].steps.push(step);
        of_step.insert(step.revision, place);
    }
    branches
}

/// A step, the lines of the tree in front of it, and whether it is the first of its object.
type Line<'a> = (&'a CausalStep, String, bool);

fn draw<'a>(branches: &[Branch<'a>], place: usize, (fork, below): (String, String), lines: &mut Vec<Line<'a>>) {
    let Branch { steps, children } = &branches[place];
    let stem = format!("{below}{}", if children.is_empty() { "   " } else { "│  " });
    lines.extend(steps.first().map(|step| (*step, fork, true)));
    lines.extend(steps.iter().skip(1).map(|step| (*step, stem.clone(), false)));
    for child in children {
        let (fork, rest) = if Some(child) == children.last() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        draw(branches, *child, (format!("{below}{fork}"), format!("{below}{rest}")), lines);
    }
}

fn timeline(steps: &[CausalStep], brush: Brush) -> Vec<String> {
    let Some(start) = steps.first().map(|step| step.time) else { return Vec::new() };
    let branches = grow(steps);
    let mut lines = Vec::new();
    for root in &branches[0].children {
        draw(&branches, *root, Default::default(), &mut lines);
    }
    let width = steps.iter().map(|step| familiar(&step.author).chars().count()).max().unwrap_or(0).max("WHO".len());
    let heading = format!("{:>8} {:>9}  {:width$}  WHAT (from {})", "TIME", "AFTER", "WHO", clock(start));
    let lines = lines.into_iter().map(|(step, tree, is_first)| {
        let delay = step.milliseconds_after_cause.map(|delay| SignedDuration::from_micros((delay * 1000.0) as i64));
        format!(
            "{:>8} {}  {}  {}{}{}",
            lapse(step.time.duration_since(start)),
            brush.paint(DIM, format!("{:>9}", delay.map(|delay| format!("+{}", lapse(delay))).unwrap_or_default())),
            brush.paint(AUTHOR, format!("{:width$}", familiar(&step.author))),
            brush.paint(DIM, tree),
            if is_first { brush.paint(BOLD, &step.object) + ": " } else { String::new() },
            brush.paint(PLAIN, &step.summary),
        )
    });
    std::iter::once(brush.paint(DIM, heading)).chain(lines).collect()
}

fn clock(moment: Timestamp) -> String {
    format!("{moment:.3}")
}

/// `412 ms`, `12.3 s`, `5m 07s`, `3h 20m`, `2d 04h`.
fn lapse(length: SignedDuration) -> String {
    match length.as_secs() {
        ..10 => format!("{} ms", length.as_millis()),
        10..120 => format!("{:.1} s", length.as_secs_f64()),
        seconds @ 120..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..86400 => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {:02}h", seconds / 86400, seconds / 3600 % 24),
    }
}

#[cfg(test)]
mod tests {
    use troupe_model::Revision;
    use troupe_model::history::{ChangeVerb, NodeFinding};

    use super::*;

    #[test]
    fn each_object_hangs_under_the_one_that_led_to_it() {
        let step = |(at, cause, author, name, summary): (i64, Option<i64>, &str, &str, &str)| CausalStep {
            revision: Revision(at),
            time: Timestamp::from_millisecond(at).unwrap(),
            author: author.into(),
            impersonator: None,
            verb: ChangeVerb::Updated,
            object: Subject { kind: "Thing".into(), name: name.into(), ..Subject::default() },
            summary: summary.into(),
            cause: cause.map(Revision),
            milliseconds_after_cause: cause.map(|cause| (at - cause) as f64),
        };
        let steps = [
            (0, None, "alice", "a", "created"),
            (3, Some(0), "system:troupe:maker", "b", "created"),
            (4, Some(0), "system:troupe:maker", "c", "created"),
            (12_000, Some(3), "system:node:n", "b", "ready\u{1b}[2J"),
            (200_000, Some(12_000), "system:troupe:maker", "d", "created"),
        ];
        let explanation = Explanation {
            findings: vec!["Thing b is well.".into()],
            nodes: vec![NodeFinding { node: "n".into(), objections: vec!["is full".into(), "is far".into()] }],
            steps: steps.map(step).into(),
            ..Explanation::default()
        };
        let expected = "Thing b is well.
  n  is full; is far

    TIME     AFTER  WHO           WHAT (from 1970-01-01T00:00:00.000Z)
    0 ms            alice         Thing a: created
    3 ms     +3 ms  maker         ├─ Thing b: created
  12.0 s   +12.0 s  kubelet on n  │  │  ready [2J
  3m 20s   +3m 08s  maker         │  └─ Thing d: created
    4 ms     +4 ms  maker         └─ Thing c: created";
        assert_eq!(render(&explanation, Brush::new(clap::ColorChoice::Never)), expected);
    }
}
