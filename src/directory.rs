//! The data directory: how it is recognised, locked and removed, and the private files in it.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use tempfile::NamedTempFile;
use troupe_kubelet::mounts;

use crate::error::{Error, Result, unless_missing};
use crate::process::Process;

/// Marks a directory as one that Troupe made and may delete. It is also the lock, and names the holder.
const MARK: &str = "troupe.lock";
/// A fresh file system has this, and is empty all the same.
const LOST_AND_FOUND: &str = "lost+found";

/// The administrator's credentials.
pub const KUBECONFIG: &str = "kubeconfig";
/// Where the last start found its servers, for the commands that come later.
pub const DATABASE_URL: &str = "database-url";
pub const NATS_URL: &str = "nats-url";
pub const CRI_SOCKET: &str = "cri-socket";
pub const SECRETS: &str = "secrets";
/// Seals the cluster's other keys.
pub const ROOT_KEY: &str = "root-key";
/// Beside the root key, from when it is made until a backup is. A key without it may be the only way into one.
const NO_BACKUPS: &str = "no-backups";
/// The source of every key of NATS's.
pub const BUS_KEY: &str = "bus-key";
/// There once a proxy has run, whose rules a reset must then remove.
pub const PROXY: &str = "proxy";

#[derive(Clone, Debug)]
pub struct DataDirectory(PathBuf);

/// The right to start and stop the directory's servers. The kernel takes it back however the process ends.
pub struct Lock {
    _file: File,
}

impl DataDirectory {
    /// The data directory at `path`. `None` if nothing is there but the keys for a restore; an error if something else is.
    pub fn find(path: &Path) -> Result<Option<Self>> {
        let names = names_in(path)?;
        let is_keys = |name: &OsString| name == SECRETS && path.join(SECRETS).join(ROOT_KEY).is_file();
        if names.iter().any(|name| name == MARK) {
            Ok(Some(Self(path.into())))
        } else if names.iter().all(|name| name == LOST_AND_FOUND || is_keys(name)) {
            Ok(None)
        } else {
            Err(Error::ForeignDirectory(path.into()))
        }
    }

    /// For a command that needs a Troupe to have run.
    pub fn in_use(path: &Path) -> Result<Self> {
        Self::find(path)?.ok_or_else(|| Error::NotRunning(path.into()))
    }

    pub fn find_or_make(path: &Path) -> Result<Self> {
        let directory = Self(path.into());
        if Self::find(path)?.is_none() {
            make_private_directory(path)?;
            // Keys that were copied there by hand may be open to anyone.
            let secrets = directory.join(SECRETS);
            unless_missing(fs::set_permissions(&secrets, fs::Permissions::from_mode(0o700)))
                .map_err(Error::file("close", &secrets))?;
            directory.open_mark()?;
        }
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// A private directory inside, made if need be.
    pub fn subdirectory(&self, name: &str) -> Result<PathBuf> {
        let path = self.join(name);
        make_private_directory(&path).map(|()| path)
    }

    pub fn log(&self, name: &str) -> Result<PathBuf> {
        Ok(self.subdirectory("logs")?.join(format!("{name}.log")))
    }

    fn open_mark(&self) -> Result<File> {
        let path = self.join(MARK);
        File::options().create(true).append(true).mode(0o600).open(&path).map_err(Error::file("write", &path))
    }

    pub fn lock(&self) -> Result<Lock> {
        let mut file = self.open_mark()?;
        let path = self.join(MARK);
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::AlreadyRunning(self.0.clone()),
            TryLockError::Error(error) => Error::file("lock", &path)(error),
        })?;
        // A copy of a directory has a lock of its own, but the records of the original's servers.
        if self.holder()?.is_some_and(|holder| holder.id != std::process::id()) {
            return Err(Error::AlreadyRunning(self.0.clone()));
        }
        let record = Process::find(std::process::id()).map(|own| own.to_string()).unwrap_or_default();
        file.set_len(0).and_then(|()| file.write_all(record.as_bytes())).map_err(Error::file("write", &path))?;
        Ok(Lock { _file: file })
    }

    /// The process that holds the lock.
    pub fn holder(&self) -> Result<Option<Process>> {
        Ok(read(&self.join(MARK))?.and_then(|record| Process::recall(&record)))
    }

    /// A random password that needs no quoting in a URL or a server's settings. It is made once.
    pub fn password(&self, server: &str) -> Result<String> {
        let path = self.subdirectory(SECRETS)?.join(format!("{server}-password"));
        keep_first(&path, &URL_SAFE_NO_PAD.encode(rand::random::<[u8; 24]>()))
    }

    /// The user's setting, or else what an earlier start left in the file `name`.
    pub fn setting_or_file(&self, setting: &Option<String>, name: &str) -> Result<Option<String>> {
        if setting.is_some() { Ok(setting.clone()) } else { read(&self.join(name)) }
    }

    /// The keys in the user's `file`, or else those called `name`, of which one is made at first. There is at least one.
    pub fn keys(&self, name: &str, file: Option<&Path>) -> Result<Vec<[u8; 32]>> {
        let own = self.subdirectory(SECRETS)?.join(name);
        if name == ROOT_KEY && file.is_none() && !own.exists() {
            write_private(&own.with_file_name(NO_BACKUPS), "")?;
        }
        let text = match file {
            Some(path) => fs::read_to_string(path).map_err(Error::file("read", path))?,
            None => keep_first(&own, &STANDARD.encode(rand::random::<[u8; 32]>()))?,
        };
        let keys: Option<Vec<_>> =
            text.split_whitespace().map(|key| STANDARD.decode(key).ok()?.try_into().ok()).collect();
        keys.filter(|keys| !keys.is_empty()).ok_or_else(|| Error::BadKey(file.map_or(own, PathBuf::from)))
    }

    /// Notes that a backup needs this directory's root key.
    pub fn note_backup(&self) -> Result<()> {
        remove(&self.join(SECRETS).join(NO_BACKUPS))
    }

    pub fn may_have_backups(&self) -> bool {
        !self.join(SECRETS).join(NO_BACKUPS).exists()
    }

    /// Puts a new key before those called `name`.
    pub fn add_key(&self, name: &str) -> Result<()> {
        let keys = [rand::random()].into_iter().chain(self.keys(name, None)?);
        write_durably(&self.join(SECRETS).join(name), &String::from_iter(keys.map(|key| STANDARD.encode(key) + "\n")))
    }

    /// Puts a new key in the place of those called `name`.
    pub fn replace_key(&self, name: &str) -> Result<()> {
        write_durably(&self.join(SECRETS).join(name), &STANDARD.encode(rand::random::<[u8; 32]>()))
    }

    /// Deletes everything, unless something is mounted inside. The mark goes last, so a failure can be tried again.
    pub fn remove(self, _lock: Lock) -> Result<()> {
        let real = self.0.canonicalize().map_err(Error::file("find", &self.0))?;
        let mounted = mounts::below(&real).map_err(Error::system("read the table of mounts"))?;
        if let Some(inside) = mounted.into_iter().find(|point| *point != real) {
            return Err(Error::Mounted(inside));
        }
        let names = names_in(&real)?.into_iter().filter(|name| name != MARK && name != LOST_AND_FOUND);
        names.chain([MARK.into()]).try_for_each(|name| remove(&real.join(name)))?;
        // The directory itself may be a disk of its own, or lie in a directory that is not ours. Empty, it is harmless.
        let _ = fs::remove_dir(&self.0);
        Ok(())
    }
}

pub fn make_private_directory(path: &Path) -> Result<()> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent).map_err(Error::file("make", parent))?;
    }
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::file("make", path))
}

/// The names in a directory, in order. A missing directory has none.
pub fn names_in(path: &Path) -> Result<Vec<OsString>> {
    let list = || fs::read_dir(path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>();
    let mut names = unless_missing(list()).map_err(Error::file("read", path))?.unwrap_or_default();
    names.sort();
    Ok(names)
}

/// A directory, and every file and directory below it. Each comes before what it holds.
pub fn tree(top: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = vec![top.to_owned()];
    let mut unread = vec![top.to_owned()];
    while let Some(directory) = unread.pop() {
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            unread.extend(entry.file_type()?.is_dir().then(|| entry.path()));
            found.push(entry.path());
        }
    }
    Ok(found)
}

/// A small file's text, trimmed, if the file is there.
pub fn read(path: &Path) -> Result<Option<String>> {
    let text = unless_missing(fs::read_to_string(path)).map_err(Error::file("read", path))?;
    Ok(text.map(|text| text.trim().into()))
}

/// Removes a file, a link or a tree, if it is there. It follows no link.
pub fn remove(path: &Path) -> Result<()> {
    let removed = fs::symlink_metadata(path)
        .and_then(|found| if found.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) });
    unless_missing(removed).map(drop).map_err(Error::file("remove", path))
}

/// Replaces a file that only its owner may read. A reader sees the old text or the new, even after a power cut.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    draft(path, text).and_then(|draft| Ok(draft.persist(path)?)).map(drop).map_err(Error::file("write", path))
}

/// [`write_private`], for a file that cannot be made again after a crash.
pub fn write_durably(path: &Path, text: &str) -> Result<()> {
    write_private(path, text)?;
    flush_directories_of(path).map_err(Error::file("write", path))
}

fn flush_directories_of(path: &Path) -> io::Result<()> {
    path.ancestors().skip(1).take(2).try_for_each(|directory| File::open(directory)?.sync_all())
}

/// Durably stores `text` unless the file is there, and gives what is. Processes that race agree on one text.
fn keep_first(path: &Path, text: &str) -> Result<String> {
    if let Some(kept) = read(path)? {
        return Ok(kept);
    }
    let keep = || {
        match draft(path, text)?.persist_noclobber(path) {
            Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => return Err(failure.error),
            _ => flush_directories_of(path)?,
        }
        fs::read_to_string(path)
    };
    keep().map_err(Error::file("write", path))
}

fn draft(path: &Path, text: &str) -> io::Result<NamedTempFile> {
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all().map(|()| draft)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_that_race_agree_on_the_root_key() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("data");
        let key = || DataDirectory::find_or_make(&path).unwrap().keys(ROOT_KEY, None).unwrap();
        let keys = std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(key)).map(|racer| racer.join().unwrap()));
        assert_eq!(keys, [(); 8].map(|()| key()));
    }

    #[test]
    fn removal_follows_no_link() {
        let scratch = tempfile::tempdir().unwrap();
        fs::write(scratch.path().join("precious"), "").unwrap();
        let directory = DataDirectory::find_or_make(&scratch.path().join("data")).unwrap();
        std::os::unix::fs::symlink(scratch.path(), directory.join("link")).unwrap();
        let lock = directory.lock().unwrap();
        directory.remove(lock).unwrap();
        assert_eq!(names_in(scratch.path()).unwrap(), ["precious"]);
    }
}
