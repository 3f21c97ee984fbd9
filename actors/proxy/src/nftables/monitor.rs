//! Notices when anyone else changes the table, without polling: the kernel announces every transaction.

use std::io;

use futures::Stream;
use netlink_sys::protocols::NETLINK_NETFILTER;
use nix::libc::{NFNL_SUBSYS_NFTABLES, NFNLGRP_NFTABLES, NFT_MSG_GETGEN, NFT_MSG_NEWGEN};

use super::TABLE_NAME;
use crate::netlink::{Netfilter, Notifications, attribute, netfilter_attributes};

const GET_GENERATION: u16 = (NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_GETGEN) as u16;
/// Ends the notifications of one transaction.
const NEW_GENERATION: u16 = (NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_NEWGEN) as u16;
/// The table's name in a notification of a change, and the number in that of a generation.
const FIRST_ATTRIBUTE: [u16; 1] = [1];

pub struct Monitor {
    notifications: Notifications,
    /// The kernel's count of transactions at the last look.
    generation: u32,
    /// Whether the transaction whose notifications are being read has touched the table.
    touching: bool,
}

impl Monitor {
    pub fn start() -> io::Result<Self> {
        let notifications = Notifications::subscribe(NETLINK_NETFILTER, &[NFNLGRP_NFTABLES as u32])?;
        Ok(Self { notifications, generation: generation()?, touching: false })
    }

    pub fn alerts(&self) -> impl Stream<Item = ()> + Send + use<> {
        self.notifications.arrivals()
    }

    /// Whether the table may have had more than our `own` number of transactions since the last look.
    pub fn was_disturbed(&mut self, own: u32) -> io::Result<bool> {
        let mut touches = 0;
        let whole = self.notifications.drain(|notification| {
            if notification.message_type() == NEW_GENERATION {
                touches += u32::from(std::mem::take(&mut self.touching));
            } else if let Some(name) = attribute(netfilter_attributes(&notification), &FIRST_ATTRIBUTE) {
                self.touching |= name.strip_suffix(&[0]) == Some(TABLE_NAME.as_bytes());
            }
        })?;
        let before = std::mem::replace(&mut self.generation, generation()?);
        if !whole {
            // Any of the transactions, whichever table it was for, could be among the lost notifications.
            touches = self.generation.wrapping_sub(before).max(1);
            self.touching = false;
        }
        Ok(touches > own)
    }
}

fn generation() -> io::Result<u32> {
    let mut number = None;
    Netfilter::open()?.ask(GET_GENERATION, 0, &[], |answer| {
        number = attribute(answer, &FIRST_ATTRIBUTE).and_then(|bytes| bytes.first_chunk().copied());
    })?;
    number.map(u32::from_be_bytes).ok_or_else(|| io::Error::other("the kernel named no generation"))
}
