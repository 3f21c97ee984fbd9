//! What every view says of itself: its moment, and what it leaves out.

use std::collections::BTreeSet;

use serde::Serialize;
use troupe_model::{Resource, Timestamp};

use crate::scene::Scene;
use crate::summary::counted;

#[derive(Debug, Serialize)]
pub struct Frame {
    /// `None` for the present.
    pub at: Option<Timestamp>,
    /// Resources that the user may not see at that moment.
    pub hidden: BTreeSet<String>,
    /// What the history no longer knows, as sentences.
    pub gaps: Vec<String>,
}

impl Frame {
    /// An empty `namespace` means all.
    pub fn of<'r>(scene: &Scene, namespace: &str, hidden: impl IntoIterator<Item = &'r Resource>) -> Self {
        let mut gaps = Vec::new();
        if let Some(past) = &scene.state.past {
            let is_here = |name: &str| namespace.is_empty() || name == namespace;
            let forgotten = past.forgotten.iter().filter(|key| is_here(&key.namespace) && scene.allows("get", key));
            gaps.extend(match forgotten.count() {
                0 => None,
                count => Some(format!("Left out: {} whose past was forgotten.", counted(count as i64, "object"))),
            });
            let cut = past.cut.iter().filter(|name| name.is_empty() || is_here(name));
            gaps.extend(cut.filter(|name| name.is_empty() || scene.viewer.scope(name).is_ok()).map(|name| {
                let what = if name.is_empty() { "what has no namespace" } else { name };
                format!("The history of {what} does not go back so far.")
            }));
        }
        let hidden = hidden.into_iter().map(|resource| resource.plural.to_string()).collect();
        Self { at: scene.state.is_past().then_some(scene.state.time), hidden, gaps }
    }
}
