//! Reads the logs that the runtime writes, in which each line is `TIME STREAM TAG TEXT` and the tag `P` marks a part.

mod tail;

use std::collections::{HashSet, VecDeque};
use std::io::{self, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, Take};

use self::tail::Tail;
use crate::error::Result;
use crate::host;

const CHUNK: u64 = 64 << 10;
/// The runtime splits lines at 16 KiB. Anything this long is not its work, and is skipped.
const MAX_RECORD_BYTES: usize = 1 << 20;
/// The runtime may still be writing to a rotated file after it has made the next, so a follower goes on reading both.
const FILES_FOLLOWED: usize = 2;
const WHILE_FOLLOWING: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct LogOptions {
    pub tail: Option<u64>,
    pub since: Option<Timestamp>,
    pub timestamps: bool,
    pub limit: Option<usize>,
}

struct LogFile {
    /// It ends where it did when it was opened, unless the log is followed.
    content: Take<File>,
    /// The start of a record whose end is not written yet.
    unfinished: Vec<u8>,
}

impl LogFile {
    fn new(file: File, limit: u64) -> Self {
        Self { content: file.take(limit), unfinished: Vec::new() }
    }

    /// Some more whole records, which may be none. `None` at the end.
    async fn records(&mut self) -> io::Result<Option<Vec<u8>>> {
        if (&mut self.content).take(CHUNK).read_to_end(&mut self.unfinished).await? == 0 {
            return Ok(None);
        }
        let whole = self.unfinished.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        let records = self.unfinished.drain(..whole).collect();
        if self.unfinished.len() >= MAX_RECORD_BYTES {
            self.unfinished.clear();
        }
        Ok(Some(records))
    }
}

pub struct LogReader {
    path: PathBuf,
    /// The oldest first.
    files: VecDeque<LogFile>,
    options: LogOptions,
    mid_line: bool,
    /// While following: whether more may yet be written.
    is_live: Option<Box<dyn Fn() -> bool + Send + Sync>>,
}

impl LogReader {
    /// Only a request for the last lines, or for those since a time, reaches into the files that were rotated away.
    pub async fn open(path: PathBuf, options: LogOptions) -> io::Result<Self> {
        let reaches_back = options.tail.is_some() || options.since.is_some();
        let mut tail = options.tail.map(Tail::of);
        let mut files = VecDeque::new();
        for (mut file, length) in generations(&path).await? {
            let start = match &mut tail {
                Some(tail) => tail.start_in(&mut file, length).await?,
                None => (!reaches_back).then_some(0),
            };
            let skipped = file.seek(SeekFrom::Start(start.unwrap_or(0))).await?;
            files.push_front(LogFile::new(file, length - skipped));
            if start.is_some() {
                break;
            }
        }
        Ok(Self { path, files, options, mid_line: false, is_live: None })
    }

    /// Goes on past the end, and through rotations, for as long as the container `is_live`.
    pub fn follow(&mut self, is_live: impl Fn() -> bool + Send + Sync + 'static) {
        self.files.iter_mut().for_each(|file| file.content.set_limit(u64::MAX));
        self.is_live = Some(Box::new(is_live));
    }

    pub async fn next(&mut self) -> io::Result<Option<Bytes>> {
        while self.options.limit != Some(0) {
            // Both are asked before the read, so that nothing written in between is lost.
            let is_live = self.is_live.as_ref().is_some_and(|is_live| is_live());
            if self.is_live.is_some() && self.files.len() <= FILES_FOLLOWED {
                let successor = self.successor().await;
                self.files.extend(successor.map(|file| LogFile::new(file, u64::MAX)));
            }
            if let Some(records) = self.oldest_unread().await? {
                let text = self.decode(&records);
                if !text.is_empty() {
                    return Ok(Some(text.into()));
                }
            } else if self.files.len() > FILES_FOLLOWED {
                self.files.drain(..self.files.len() - FILES_FOLLOWED);
            } else if is_live {
                tokio::time::sleep(WHILE_FOLLOWING).await;
            } else {
                break;
            }
        }
        Ok(None)
    }

    /// The file that has taken the last one's name, if the log has been rotated.
    async fn successor(&self) -> Option<File> {
        let named = tokio::fs::metadata(&self.path).await.ok()?;
        let open = self.files.back()?.content.get_ref().metadata().await.ok()?;
        if named.ino() == open.ino() { None } else { File::open(&self.path).await.ok() }
    }

    async fn oldest_unread(&mut self) -> io::Result<Option<Vec<u8>>> {
        for file in &mut self.files {
            if let Some(records) = file.records().await? {
                return Ok(Some(records));
            }
        }
        Ok(None)
    }

    fn decode(&mut self, records: &[u8]) -> Vec<u8> {
        let mut text = Vec::new();
        for record in records.split_inclusive(|byte| *byte == b'\n') {
            if let Some((at, content)) = parse(record).filter(|(at, _)| Some(*at) >= self.options.since) {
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

/// The files of `log` with their lengths, the newest first. It may be rotated meanwhile, and so show twice or not at all.
async fn generations(log: &Path) -> io::Result<Vec<(File, u64)>> {
    let current = host::unless_absent(File::open(log).await.map(Some))?;
    let mut files = Vec::from_iter(current);
    for older in rotated(log).map_err(io::Error::other)?.iter().rev() {
        files.extend(host::unless_absent(File::open(older).await.map(Some))?);
    }
    let mut seen = HashSet::new();
    let mut generations = Vec::new();
    for file in files {
        let metadata = file.metadata().await?;
        generations.extend(seen.insert(metadata.ino()).then_some((file, metadata.len())));
    }
    if generations.is_empty() { Err(io::ErrorKind::NotFound.into()) } else { Ok(generations) }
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
        let (_directory, reader) = reader(log, options).await;
        drain(reader).await
    }

    async fn drain(mut reader: LogReader) -> Vec<u8> {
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
            (LogOptions { tail: Some(2), ..Default::default() }, "two\n\n"),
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
        reader.follow(|| false);
        std::fs::rename(&reader.path, reader.path.with_added_extension("1")).unwrap();
        std::fs::write(&reader.path, "2024-01-01T00:00:02Z stdout F new\n").unwrap();
        for expected in [Some("old\n"), Some("new\n"), None] {
            assert_eq!(reader.next().await.unwrap(), expected.map(Bytes::from));
        }
    }

    #[tokio::test]
    async fn a_follower_gets_what_is_written_to_a_file_after_its_successor_was_made() {
        let (_directory, mut reader) = reader(b"", LogOptions::default()).await;
        let aside = reader.path.with_added_extension("1");
        reader.follow(|| false);
        std::fs::rename(&reader.path, &aside).and_then(|()| std::fs::write(&reader.path, "")).unwrap();
        assert_eq!(reader.next().await.unwrap(), None);
        std::fs::write(aside, "2024-01-01T00:00:01Z stdout F late\n").unwrap();
        std::fs::write(&reader.path, "2024-01-01T00:00:02Z stdout F new\n").unwrap();
        assert_eq!(drain(reader).await, b"late\nnew\n");
    }

    #[tokio::test]
    async fn a_tail_ends_where_the_log_did_when_it_was_asked_for() {
        let line = "2024-01-01T00:00:01Z stdout F line\n";
        let (_directory, reader) =
            reader(line.repeat(2).as_bytes(), LogOptions { tail: Some(1), ..Default::default() }).await;
        std::fs::write(&reader.path, line.repeat(9)).unwrap();
        assert_eq!(drain(reader).await, b"line\n");
    }

    #[tokio::test]
    async fn a_tail_reaches_across_rotations_even_in_the_middle_of_one() {
        let directory = tempfile::tempdir().unwrap();
        let log = directory.path().join("0.log");
        let write = |name: &str, records: &[&str]| {
            let text: String = records.iter().map(|it| format!("2024-01-01T00:00:01Z stdout {it}\n")).collect();
            std::fs::write(directory.path().join(name), text).unwrap();
        };
        let read = async |tail| {
            let reader = LogReader::open(log.clone(), LogOptions { tail, ..Default::default() }).await.unwrap();
            String::from_utf8(drain(reader).await).unwrap()
        };
        write("0.log.1", &["F one", "F two", "P thr"]);
        write("0.log.2", &["F ee", "F four"]);
        assert_eq!(read(Some(2)).await, "three\nfour\n");
        write("0.log", &[]);
        assert_eq!(read(Some(1)).await, "four\n");
        write("0.log", &["F five"]);
        assert_eq!([read(Some(9)).await, read(None).await], ["one\ntwo\nthree\nfour\nfive\n", "five\n"]);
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
