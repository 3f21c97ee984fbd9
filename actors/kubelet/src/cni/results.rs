//! The runtime's cache of what CNI plugins answered. It is written with no flush, so a power cut can leave a file empty,
//! and the runtime then refuses for ever to stop that sandbox. Without the file it does.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde::de::IgnoredAny;

use crate::error::{At, Result};
use crate::host::{self, unless_absent};

const RESULTS: &str = "/var/lib/cni/results";
/// A newer file may still be being written.
const SETTLED_AFTER: Duration = Duration::from_secs(1);

pub fn discard_damaged_results() -> Result<()> {
    for file in host::entries(Path::new(RESULTS))? {
        let is_new = fs::metadata(&file)
            .and_then(|found| found.modified())
            .is_ok_and(|written| written.elapsed().is_ok_and(|age| age < SETTLED_AFTER));
        if !is_new && fs::read(&file).is_ok_and(|text| serde_json::from_slice::<IgnoredAny>(&text).is_err()) {
            unless_absent(fs::remove_file(&file)).at(&file)?;
        }
    }
    Ok(())
}
