//! What has passed through the interfaces of a network namespace.

use std::fs;
use std::path::Path;

/// A pod that may configure its network can make any number of them.
const MAX_INTERFACES: usize = 32;

#[derive(Debug, PartialEq)]
pub struct Interface {
    pub name: String,
    pub received: Traffic,
    pub sent: Traffic,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Traffic {
    pub bytes: u64,
    pub packets: u64,
    pub errors: u64,
    pub dropped: u64,
}

impl Interface {
    /// Without the ports of bridges, which are the pods' own interfaces seen from the other side.
    pub fn of_node() -> Vec<Self> {
        let table = fs::read_to_string("/proc/self/net/dev").unwrap_or_default();
        let is_port = |it: &Self| Path::new("/sys/class/net").join(&it.name).join("brport").exists();
        parse(&table).filter(|interface| !is_port(interface)).take(MAX_INTERFACES).collect()
    }

    /// None, if the process has ended.
    pub fn of_process(id: i32) -> Vec<Self> {
        parse(&fs::read_to_string(format!("/proc/{id}/net/dev")).unwrap_or_default()).take(MAX_INTERFACES).collect()
    }
}

/// Each row has a name, eight figures for what came in, and eight for what went out.
fn parse(table: &str) -> impl Iterator<Item = Interface> {
    let traffic = |figures: &[u64]| {
        let &[bytes, packets, errors, dropped] = figures.first_chunk()?;
        Some(Traffic { bytes, packets, errors, dropped })
    };
    let interfaces = table.lines().filter_map(move |row| {
        let (name, figures) = row.split_once(':')?;
        let figures: Vec<u64> = figures.split_whitespace().map(|it| it.parse().ok()).collect::<Option<_>>()?;
        Some(Interface { name: name.trim().into(), received: traffic(&figures)?, sent: traffic(figures.get(8..)?)? })
    });
    interfaces.filter(|interface| interface.name != "lo")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_interface_but_loopback_is_read() {
        let table =
            "Inter-| Receive\n lo: 1 1 0 0 0 0 0 0 1 1 0 0 0 0 0 0\n eth0:10 2 3 4 0 0 0 0 50 6 7 8 0 0 0 0\n cut: 1 2";
        let received = Traffic { bytes: 10, packets: 2, errors: 3, dropped: 4 };
        let sent = Traffic { bytes: 50, packets: 6, errors: 7, dropped: 8 };
        assert_eq!(Vec::from_iter(parse(table)), [Interface { name: "eth0".into(), received, sent }]);
    }
}
