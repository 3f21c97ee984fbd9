//! Finds where a log's last lines begin, reading it from its end.

use std::io::{self, SeekFrom};

use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt};

use super::{CHUNK, MAX_RECORD_BYTES, parse};

/// A search through the files of one log, from the newest to the oldest. A long line may be in parts in several.
pub struct Tail {
    lines_left: u64,
    has_begun: bool,
}

impl Tail {
    pub fn of(lines: u64) -> Self {
        Self { lines_left: lines, has_begun: false }
    }

    /// Where the tail begins in the first `length` bytes of `file`, or `None` if it takes them all and needs more.
    pub async fn start_in(&mut self, file: &mut File, length: u64) -> io::Result<Option<u64>> {
        // The bytes from `start` that are not counted yet.
        let mut pending = Vec::new();
        let mut start = length;
        while start > 0 {
            let size = start.min(CHUNK);
            start -= size;
            let mut block = vec![0; size as usize];
            file.seek(SeekFrom::Start(start)).await?;
            file.read_exact(&mut block).await?;
            block.extend(&pending);
            let mut end = block.len();
            for record in block.split_inclusive(|byte| *byte == b'\n').rev() {
                if record.len() == end && start > 0 {
                    // It may begin in the block before.
                    break;
                }
                if self.ends_before(record) {
                    return Ok(Some(start + end as u64));
                }
                end -= record.len();
            }
            block.truncate(end.min(MAX_RECORD_BYTES));
            pending = block;
        }
        Ok(None)
    }

    /// Counts `record`, and says whether it is the first to be left out.
    fn ends_before(&mut self, record: &[u8]) -> bool {
        let Some((_, content)) = parse(record).filter(|_| record.ends_with(b"\n")) else { return false };
        // The newest line counts even if it is not finished.
        let is_newest = !std::mem::replace(&mut self.has_begun, true);
        if !is_newest && !content.ends_with(b"\n") {
            return false;
        }
        let is_full = self.lines_left == 0;
        self.lines_left = self.lines_left.saturating_sub(1);
        is_full
    }
}
