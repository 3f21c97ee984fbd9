//! Counts open connections, so that neither all clients together nor one address can have too many.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

pub struct Connections {
    limit: usize,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    total: usize,
    by_peer: HashMap<IpAddr, usize>,
}

/// Counts for as long as it lives.
pub struct Admitted(Arc<Connections>, IpAddr);

impl Connections {
    pub fn new(limit: u16) -> Arc<Self> {
        Arc::new(Self { limit: limit.into(), open: Mutex::default() })
    }

    pub fn admit(self: &Arc<Self>, peer: IpAddr) -> Option<Admitted> {
        let mut open = self.open.lock();
        let own = open.by_peer.get(&peer).copied().unwrap_or_default();
        (open.total < self.limit && own < self.limit - self.limit / 4).then(|| {
            open.total += 1;
            open.by_peer.insert(peer, own + 1);
            Admitted(self.clone(), peer)
        })
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        let mut open = self.0.open.lock();
        open.total -= 1;
        if let Some(own) = open.by_peer.remove(&self.1).filter(|own| *own > 1) {
            open.by_peer.insert(self.1, own - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_leaves_room_for_others_and_a_closed_connection_gives_its_place_back() {
        let connections = Connections::new(8);
        let fill = |last: u8| Vec::from_iter(std::iter::from_fn(|| connections.admit([10, 0, 0, last].into())));
        let [greedy, second, third] = [1, 2, 3].map(fill);
        assert_eq!([greedy.len(), second.len(), third.len()], [6, 2, 0]);
        drop(greedy);
        assert_eq!(fill(3).len(), 6);
    }
}
