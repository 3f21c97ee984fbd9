//! Which sandbox has which address: a file for each address, in the format of the standard `host-local` plugin, so
//! that either can take over from the other while pods run.

use std::fs::{self, File};
use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;

use super::Attachment;
use crate::error::{At, Error, Result};
use crate::host::{self, unless_absent};

pub struct AddressLeases(pub PathBuf);

pub struct Lease {
    pub address: IpNet,
    pub gateway: IpNet,
}

impl AddressLeases {
    /// An address in each CIDR. They are given in turn, so that one is used again as late as possible.
    pub fn take(&self, cidrs: impl Iterator<Item = IpNet>, attachment: &Attachment) -> Result<Vec<Lease>> {
        let _lock = self.lock()?;
        let take = |(number, cidr): (usize, IpNet)| {
            let cursor = self.0.join(format!("last_reserved_ip.{number}"));
            let last = fs::read_to_string(&cursor).ok().and_then(|last| last.trim().parse().ok());
            let full = || Error::refused(format!("no address is free in {cidr}"));
            let gateway = cidr.hosts().find(|address| *address != cidr.network()).ok_or_else(full)?;
            let mut candidates = in_turn(cidr, last).filter(|address| *address > gateway);
            let address = candidates.find(|address| !self.0.join(address.to_string()).exists()).ok_or_else(full)?;
            // Renamed into place, because a lease that names nobody would never be released.
            let draft = self.0.join("draft");
            let lease = self.0.join(address.to_string());
            fs::write(&draft, holder(attachment)).and_then(|()| fs::rename(&draft, &lease)).at(&lease)?;
            fs::write(&cursor, address.to_string()).at(&cursor)?;
            let in_range = |address| IpNet::new(address, cidr.prefix_len()).map_err(Error::refused);
            Ok(Lease { address: in_range(address)?, gateway: in_range(gateway)? })
        };
        cidrs.enumerate().map(take).collect()
    }

    pub fn release(&self, attachment: &Attachment) -> Result<()> {
        let _lock = self.lock()?;
        let holder = holder(attachment);
        for lease in host::entries(&self.0)? {
            if unless_absent(fs::read(&lease)).at(&lease)? == holder.as_bytes() {
                fs::remove_file(&lease).at(&lease)?;
            }
        }
        Ok(())
    }

    fn lock(&self) -> Result<File> {
        let path = self.0.join("lock");
        let file = fs::create_dir_all(&self.0).and_then(|()| File::create(&path)).at(&path)?;
        file.lock().at(&path)?;
        Ok(file)
    }
}

fn holder(attachment: &Attachment) -> String {
    format!("{}\r\n{}", attachment.sandbox, attachment.link)
}

/// The CIDR's addresses, beginning after `last`.
fn in_turn(cidr: IpNet, last: Option<IpAddr>) -> impl Iterator<Item = IpAddr> {
    let last = last.filter(|last| cidr.contains(last));
    let is_past = move |address: &IpAddr| Some(*address) <= last;
    cidr.hosts().skip_while(is_past).chain(cidr.hosts().take_while(is_past))
}
