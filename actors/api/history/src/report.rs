//! A trouble as sentences, with what only others know: a container's last lines, and the scheduler's verdicts.

use k8s_openapi::api::core::v1::{Node, Pod};
use troupe_model::Key;
use troupe_model::history::NodeFinding;
use troupe_model::verdicts::{NodeVerdict, ReadVerdicts};
use troupe_pipeline::auth::Access;

use crate::diagnosis::{Trouble, named};
use crate::inquiry::Inquiry;
use crate::kubelets;

const MAX_EVIDENCE_LINES: usize = 10;
const MAX_LINE_LENGTH: usize = 1000;

/// What is wrong, and what was reported of it. No line is empty, since an empty one ends the diagnosis.
pub async fn findings(inquiry: &Inquiry<'_>, trouble: &Trouble) -> Vec<String> {
    let mut findings = vec![format!("{} {}.", named(trouble.subject()), trouble.message())];
    findings.extend(trouble.evidence.iter().flat_map(|text| quoted("  ", text)));
    let authorizer = inquiry.sources.pipeline.authorizer(&inquiry.cluster);
    if let Some(run) = &trouble.failed_run
        && !inquiry.state.is_past()
        && authorizer.allows(inquiry.user, Access::to("get", &trouble.root.key, "log"))
        && let Some(output) = kubelets::last_lines(inquiry, &trouble.root, run).await
    {
        findings.extend(quoted("  | ", &output));
    }
    findings
}

fn quoted(margin: &str, text: &str) -> Vec<String> {
    let lines = text.lines().filter(|line| !line.trim().is_empty()).take(MAX_EVIDENCE_LINES);
    lines.map(|line| format!("{margin}{}", &line[..line.floor_char_boundary(MAX_LINE_LENGTH)])).collect()
}

/// How each node stands towards a pod that waits for one. Verdicts quote nodes' labels and taints.
pub async fn verdicts(inquiry: &Inquiry<'_>, trouble: &Trouble, findings: &mut Vec<String>) -> Vec<NodeFinding> {
    let pod = &trouble.root;
    let waits = pod.key.is::<Pod>() && !pod.meta.is_deleting() && !pod.field(&["spec", "nodeName"]).is_string();
    if !waits || inquiry.state.is_past() {
        return Vec::new();
    } else if !inquiry.may("list", &Key::of::<Node>("", "")) {
        findings.push("Each node's verdict is shown only to those who may list nodes.".into());
        return Vec::new();
    }
    let asked = ReadVerdicts { pod: pod.key.clone(), at_least: inquiry.cluster.revision() };
    let verdicts = inquiry.sources.bus.ask(asked).await.unwrap_or_else(|status| {
        findings.push(format!("The scheduler gave no verdicts: {status}."));
        Default::default()
    });
    findings.extend(verdicts.obstacles.iter().map(|obstacle| format!("On any node: {obstacle}.")));
    node_findings(verdicts.nodes)
}

pub fn node_findings(verdicts: Vec<NodeVerdict>) -> Vec<NodeFinding> {
    let finding = |NodeVerdict { node, objections }| NodeFinding {
        node: node.into(),
        objections: objections.into_iter().map(|objection| objection.detail).collect(),
    };
    verdicts.into_iter().map(finding).collect()
}
