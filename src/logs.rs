//! Logs: to the terminal, or to files that cannot fill the disk.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::Deserialize;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::telemetry;

/// The target of events that the terminal has been shown in another form.
pub const FILE_ONLY: &str = "troupe::exit";
pub const MAX_FILE_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Text,
    /// One object on each line.
    Json,
}

pub fn to_terminal(settings: &Settings) -> Result<()> {
    let filter = format!("{},{FILE_ONLY}=off", settings.log);
    start(settings, &filter, BoxMakeWriter::new(io::stderr), io::stderr().is_terminal())
}

pub fn to_file(settings: &Settings, path: &Path) -> Result<()> {
    start(settings, &settings.log, BoxMakeWriter::new(Mutex::new(LogFile::open(path)?)), false)?;
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Ok(())
}

/// The filter is for the log alone: a collector gets every span of a request or a reconcile.
fn start(settings: &Settings, filter: &str, writer: BoxMakeWriter, colours: bool) -> Result<()> {
    let filter = EnvFilter::try_new(filter).map_err(|error| Error::Settings(format!("log: {error}")))?;
    let log = tracing_subscriber::fmt::layer().with_writer(writer).log_internal_errors(false);
    let log = match settings.log_format {
        Format::Text => log.with_ansi(colours).boxed(),
        Format::Json => log.json().flatten_event(true).boxed(),
    };
    let mut layers = vec![log.with_filter(filter).boxed()];
    if let Some(endpoint) = &settings.otlp_endpoint {
        layers.push(telemetry::export_to(endpoint)?.boxed());
    }
    tracing_subscriber::registry().with(layers).init();
    Ok(())
}

/// A log that, when full, takes the place of `NAME.old` and begins anew.
pub struct LogFile {
    path: PathBuf,
    file: File,
    length: u64,
}

impl LogFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = append_to(path).map_err(Error::file("write", path))?;
        let length = file.metadata().map_err(Error::file("read", path))?.len();
        Ok(Self { path: path.into(), file, length })
    }
}

pub fn append_to(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

impl Write for LogFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.length >= MAX_FILE_BYTES {
            crate::error::unless_missing(fs::rename(&self.path, self.path.with_added_extension("old")))?;
            self.file = append_to(&self.path)?;
            self.length = 0;
        }
        let written = self.file.write(bytes)?;
        self.length += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_never_takes_more_than_two_files() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("a.log");
        for letter in b'a'..=b'e' {
            LogFile::open(&path).unwrap().write_all(&vec![letter; MAX_FILE_BYTES as usize / 2]).unwrap();
        }
        let older = fs::read(directory.path().join("a.log.old")).unwrap();
        assert_eq!((older.first(), older.last()), (Some(&b'c'), Some(&b'd')));
        assert_eq!(fs::metadata(path).unwrap().len(), MAX_FILE_BYTES / 2);
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
    }
}
