//! A directory whose entries come and go.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use crate::error::{At, Result};

pub struct DirectoryWatch {
    directory: PathBuf,
    inotify: Inotify,
    /// What the events say does not matter, so they are read as a pipe of bytes.
    events: Receiver,
}

impl DirectoryWatch {
    pub fn new(directory: PathBuf) -> Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).at(&directory)?;
        let events = inotify.as_fd().try_clone_to_owned().and_then(Receiver::from_owned_fd_unchecked).at(&directory)?;
        Ok(Self { directory, inotify, events })
    }

    /// What is in the directory, which is made if need be. No change after this call is missed.
    pub fn entries(&self) -> Result<Vec<PathBuf>> {
        let changes = AddWatchFlags::IN_CLOSE_WRITE
            | AddWatchFlags::IN_MOVE
            | AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_DELETE;
        std::fs::create_dir_all(&self.directory).at(&self.directory)?;
        self.inotify.add_watch(&self.directory, changes).at(&self.directory)?;
        super::entries(&self.directory)
    }

    /// Waits for a change. False if `limit` passed without one.
    pub async fn changes_within(&mut self, limit: Duration) -> Result<bool> {
        match tokio::time::timeout(limit, self.events.read(&mut [0; 4096])).await {
            Ok(read) => read.map(|_| true).at(&self.directory),
            Err(_) => Ok(false),
        }
    }
}
