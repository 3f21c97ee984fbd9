//! Follows the directory of static pods' manifests, and wakes the workers of those that change.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::WorkerContext;
use crate::error::Result;
use crate::host::{self, DirectoryWatch};
use crate::static_pods::{FILE, read};

/// An editor saves in several steps.
const SETTLING: Duration = Duration::from_millis(100);
/// For changes that give no event: the directory made anew, or the target of a link.
const LOOK_ANYWAY: Duration = Duration::from_secs(20);

/// Follows the directory.
pub async fn watch(context: Arc<WorkerContext>) -> Result<()> {
    let mut directory = DirectoryWatch::new(manifests(&context))?;
    let mut complaints = Vec::new();
    loop {
        let earlier = std::mem::replace(&mut complaints, adopt(&context, directory.entries()?));
        for complaint in complaints.iter().filter(|complaint| !earlier.contains(complaint)) {
            tracing::warn!(complaint, "a static pod's manifest is not used");
        }
        if directory.changes_within(LOOK_ANYWAY).await? {
            tokio::time::sleep(SETTLING).await;
        }
    }
}

/// Reads the directory once. [`watch`] reports what is wrong in it.
pub fn load(context: &WorkerContext) -> Result<()> {
    adopt(context, host::entries(&manifests(context))?);
    Ok(())
}

fn manifests(context: &WorkerContext) -> PathBuf {
    context.host.settings.data_dir.join("manifests")
}

/// Reads `files`, and wakes what has changed. A manifest that no longer reads leaves its pod as it was.
fn adopt(context: &WorkerContext, mut files: Vec<PathBuf>) -> Vec<String> {
    files.retain(|file| file.is_file() && !host::name_of(file).starts_with('.') && !host::name_of(file).ends_with('~'));
    files.sort();
    let before = context.static_pods.lock().clone();
    let mut after = BTreeMap::new();
    let mut complaints = Vec::new();
    for file in &files {
        let last_good = || {
            before.values().find(|pod| pod.field(&["metadata", "annotations", FILE]) == host::name_of(file)).cloned()
        };
        let read = read(file, &context.host.settings.node_name);
        let read = read.inspect_err(|error| complaints.push(format!("{}: {error}", file.display())));
        let Some(pod) = read.ok().or_else(last_good) else { continue };
        if after.contains_key(&pod.key) {
            complaints.push(format!("{}: an earlier file has a pod of the same name", file.display()));
        }
        after.entry(pod.key.clone()).or_insert(pod);
    }
    context.static_pods.lock().clone_from(&after);
    for (these, those) in [(&before, &after), (&after, &before)] {
        for pod in these.values().filter(|pod| those.get(&pod.key).is_none_or(|other| other.meta.uid != pod.meta.uid)) {
            context.workers.enlist(&pod.meta.uid).status.lock().object.get_or_insert_with(|| pod.clone());
            context.workers.wakes.wake(pod.meta.uid.clone());
            context.report_wakes.wake(pod.key.clone());
        }
    }
    complaints
}
