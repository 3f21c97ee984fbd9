//! Passes the open sockets from one dataplane to the next, which may be of any later release.
//!
//! To connect is to ask. The answer is one byte for each socket, with its descriptor attached, and then the end.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use tokio::io::Interest;
use tokio::net::UnixStream;

const SOCKET: &str = "handover.sock";
const TIMEOUT: Duration = Duration::from_secs(10);

pub fn socket_beside(other: &Path) -> PathBuf {
    other.with_file_name(SOCKET)
}

pub async fn give(successor: &UnixStream, sockets: impl Iterator<Item = BorrowedFd<'_>>) -> io::Result<()> {
    for socket in sockets {
        let send = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let attached = [socket];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&attached));
            Ok(sendmsg(successor, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?)
        };
        tokio::time::timeout(TIMEOUT, successor.async_io(Interest::WRITABLE, send)).await??;
    }
    Ok(())
}

/// The sockets of the dataplane that serves now, if one does. It then retires.
pub async fn take(own_socket: &Path) -> Vec<OwnedFd> {
    let mut sockets = Vec::new();
    let Ok(predecessor) = UnixStream::connect(socket_beside(own_socket)).await else { return sockets };
    let receive = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(&predecessor, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        Ok(control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut attached) => attached.next(),
            _ => None,
        }))
    };
    while let Ok(Ok(Some(socket))) =
        tokio::time::timeout(TIMEOUT, predecessor.async_io(Interest::READABLE, receive)).await
    {
        sockets.push(socket);
    }
    sockets
}
