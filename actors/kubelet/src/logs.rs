//! Reads the logs that the runtime writes, in which each line is `TIME STREAM TAG TEXT` and the tag `P` marks a part.

use std::io::{self, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt};

use crate::error::Result;
use crate::host;

const CHUNK: u64 = 64 << 10;
/// The runtime splits lines at 16 KiB. Anything this long is not its work, and is skipped.
const MAX_RECORD_BYTES: usize = 1 << 20;
const WHILE_FOLLOWING: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct LogOptions {
    pub tail: Option<u64>,
    pub since: Option<Timestamp>,
    pub timestamps: bool,
    pub limit: Option<usize>,
}

pub struct LogReader {
    path: PathBuf,
    file: File,
    options: LogOptions,
    /// The start of a record whose end is not written yet.
    unfinished: Vec<u8>,
    mid_line: bool,
    /// While following: whether more may yet be written.
    pub is_live: Option<Box<dyn Fn() -> bool + Send + Sync>>,
}

impl LogReader {
    pub async fn open(path: PathBuf, options: LogOptions) -> io::Result<Self> {
        let mut file = File::open(&path).await?;
        if let Some(lines) = options.tail {
            let start = start_of_last(&mut file, lines).await?;
            file.seek(SeekFrom::Start(start)).await?;
        }
        Ok(Self { path, file, options, unfinished: Vec::new(), mid_line: false, is_live: None })
    }

    pub async fn next(&mut self) -> io::Result<Option<Bytes>> {
        while self.options.limit != Some(0) {
            // Both are asked before the read, so that nothing written in between is lost.
            let is_live = self.is_live.as_ref().is_some_and(|is_live| is_live());
            let successor = if self.is_live.is_some() { self.successor().await } else { None };
            if (&mut self.file).take(CHUNK).read_to_end(&mut self.unfinished).await? > 0 {
                let text = self.decode();
                if !text.is_empty() {
                    return Ok(Some(text.into()));
                }
            } else if let Some(file) = successor {
                self.file = file;
            } else if is_live {
                tokio::time::sleep(WHILE_FOLLOWING).await;
            } else {
                break;
            }
        }
        Ok(None)
    }

    /// The file that has taken this one's name, if the log has been rotated.
    async fn successor(&self) -> Option<File> {
        let named = tokio::fs::metadata(&self.path).await.ok()?;
        let open = self.file.metadata().await.ok()?;
        if named.ino() == open.ino() { None } else { File::open(&self.path).await.ok() }
    }

    fn decode(&mut self) -> Vec<u8> {
        let mut text = Vec::new();
        let records = std::mem::take(&mut self.unfinished);
        for record in records.split_inclusive(|byte| *byte == b'\n') {
            if !record.ends_with(b"\n") {
                self.unfinished.extend(if record.len() < MAX_RECORD_BYTES { record } else { &[] });
            } else if let Some((at, content)) = parse(record).filter(|(at, _)| Some(*at) >= self.options.since) {
                if self.options.timestamps && !self.mid_line {
                    text.extend(format!("{at:.9} ").bytes());
                }
                text.extend(content);
                self.mid_line = !content.ends_with(b"\n");
            }
        }
        if let Some(left) = &mut self.options.limit {
            text.truncate(*left);
            *left -= text.len();
        }
        text
    }
}

fn parse(record: &[u8]) -> Option<(Timestamp, &[u8])> {
    let mut fields = record.splitn(4, |byte| *byte == b' ');
    let at = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
    let is_part = fields.nth(1)?.starts_with(b"P");
    let content = fields.next()?;
    Some((at, if is_part { content.strip_suffix(b"\n")? } else { content }))
}

/// Where the last `lines` whole records begin.
async fn start_of_last(file: &mut File, lines: u64) -> io::Result<u64> {
    let mut end = file.metadata().await?.len();
    let mut breaks = 0;
    while end > 0 {
        let start = end.saturating_sub(CHUNK);
        let mut block = Vec::new();
        file.seek(SeekFrom::Start(start)).await?;
        (&mut *file).take(end - start).read_to_end(&mut block).await?;
        for (offset, _) in block.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n') {
            if breaks == lines {
                return Ok(start + offset as u64 + 1);
            }
            breaks += 1;
        }
        end = start;
    }
    Ok(0)
}

/// The end of a file, or nothing if it cannot be read.
pub async fn last_bytes(path: &Path, most: u64) -> String {
    let read = async {
        let mut file = File::open(path).await?;
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(file.metadata().await?.len().saturating_sub(most))).await?;
        file.take(most).read_to_end(&mut bytes).await.map(|_| bytes)
    };
    String::from_utf8_lossy(&read.await.unwrap_or_default()).into()
}

/// As much of the end of a log as a termination message holds.
pub async fn last_lines(path: PathBuf) -> String {
    const MAX: (u64, usize) = (80, 2048);
    let Ok(mut reader) = LogReader::open(path, LogOptions { tail: Some(MAX.0), ..Default::default() }).await else {
        return String::new();
    };
    let mut text = Vec::new();
    while let Ok(Some(chunk)) = reader.next().await {
        text.extend(chunk);
        text.drain(..text.len().saturating_sub(MAX.1));
    }
    String::from_utf8_lossy(&text).into()
}

/// The files that `log` has been rotated into, the oldest first.
pub fn rotated(log: &Path) -> Result<Vec<PathBuf>> {
    let mut files = host::entries(log.parent().unwrap_or(log))?;
    let prefix = format!("{}.", host::name_of(log));
    files.retain(|file| host::name_of(file).starts_with(&prefix));
    files.sort();
    Ok(files)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LOG: &str = "2024-01-01T00:00:01Z stdout F one\n2024-01-01T01:00:02.5+01:00 stderr P tw\nnot a record\n\
                       2024-01-01T00:00:03Z stderr F o\n2024-01-01T00:00:04Z stdout F \n2024-01-01T00:00:05Z stdout F unfini";

    async fn reader(log: &[u8], options: LogOptions) -> (tempfile::TempDir, LogReader) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("0.log");
        std::fs::write(&path, log).unwrap();
        (directory, LogReader::open(path, options).await.unwrap())
    }

    async fn read(log: &[u8], options: LogOptions) -> Vec<u8> {
        let (_directory, mut reader) = reader(log, options).await;
        let mut text = Vec::new();
        while let Some(chunk) = reader.next().await.unwrap() {
            text.extend(chunk);
        }
        text
    }

    #[tokio::test]
    async fn each_option_selects_its_part() {
        let stamped = "2024-01-01T00:00:02.500000000Z two\n2024-01-01T00:00:04.000000000Z \n";
        let cases = [
            (LogOptions::default(), "one\ntwo\n\n"),
            (LogOptions { tail: Some(2), ..Default::default() }, "o\n\n"),
            (LogOptions { tail: Some(0), ..Default::default() }, ""),
            (LogOptions { tail: Some(99), limit: Some(5), ..Default::default() }, "one\nt"),
            (
                LogOptions { since: "2024-01-01T00:00:02Z".parse().ok(), timestamps: true, ..Default::default() },
                stamped,
            ),
        ];
        for (options, expected) in cases {
            assert_eq!(String::from_utf8(read(LOG.as_bytes(), options).await).unwrap(), expected);
        }
    }

    #[tokio::test]
    async fn a_follower_finishes_a_rotated_file_before_it_moves_on() {
        let (_directory, mut reader) = reader(b"2024-01-01T00:00:01Z stdout F old\n", LogOptions::default()).await;
        reader.is_live = Some(Box::new(|| false));
        std::fs::rename(&reader.path, reader.path.with_added_extension("1")).unwrap();
        std::fs::write(&reader.path, "2024-01-01T00:00:02Z stdout F new\n").unwrap();
        for expected in [Some("old\n"), Some("new\n"), None] {
            assert_eq!(reader.next().await.unwrap(), expected.map(Bytes::from));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::seeded() })]

        #[test]
        fn a_tail_is_the_last_lines_wherever_the_blocks_fall(lengths in prop::collection::vec(0..16_000usize, 0..24), tail in 0..30usize) {
            let lines: Vec<_> = lengths.iter().map(|length| format!("{}\n", "x ".repeat(length / 2))).collect();
            let log: String = lines.iter().map(|line| format!("2024-01-01T00:00:01Z stdout F {line}")).collect();
            let reading = read(log.as_bytes(), LogOptions { tail: Some(tail as u64), ..Default::default() });
            let text = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(reading);
            prop_assert!(text == lines[lines.len().saturating_sub(tail)..].concat().into_bytes());
        }
    }
}
