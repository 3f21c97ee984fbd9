//! Logs: to the terminal, or to files that cannot fill the disk.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tracing_subscriber::EnvFilter;

use crate::error::{Error, Result};

/// The target of events that the terminal has been shown in another form.
pub const FILE_ONLY: &str = "troupe::exit";
const LONGEST_FILE: u64 = 8 << 20;

pub fn to_terminal(filter: &str) -> Result<()> {
    let logs = tracing_subscriber::fmt().with_env_filter(parse(&format!("{filter},{FILE_ONLY}=off"))?);
    logs.with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).log_internal_errors(false).init();
    Ok(())
}

pub fn to_file(filter: &str, path: &Path) -> Result<()> {
    let file = Mutex::new(LogFile::open(path)?);
    tracing_subscriber::fmt().with_env_filter(parse(filter)?).with_writer(file).with_ansi(false).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Ok(())
}

fn parse(filter: &str) -> Result<EnvFilter> {
    EnvFilter::try_new(filter).map_err(|error| Error::Settings(format!("log: {error}")))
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

fn append_to(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

impl Write for LogFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.length >= LONGEST_FILE {
            crate::error::unless_missing(fs::rename(&self.path, self.path.with_added_extension("old")))?;
            (self.file, self.length) = (append_to(&self.path)?, 0);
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
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.log");
        for letter in b'a'..=b'e' {
            LogFile::open(&path).unwrap().write_all(&vec![letter; LONGEST_FILE as usize / 2]).unwrap();
        }
        let older = fs::read(folder.path().join("a.log.old")).unwrap();
        assert_eq!((older.first(), older.last()), (Some(&b'c'), Some(&b'd')));
        assert_eq!(fs::metadata(path).unwrap().len(), LONGEST_FILE / 2);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }
}
