//! What the kernel's table holds, and the smallest change that brings it in line with a newer catalog. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddrV4;

use super::frontend::{self, Backend, Frontend, Handling, Locality, Precedence, Protocol, Route};
use super::nftables::{self, Item};
use crate::catalog::{Catalog, Entry};
use crate::{Settings, dns};

#[derive(Default)]
pub struct Table {
    /// `None` while the table is empty.
    catalog: Option<Catalog>,
    claims: HashMap<Frontend, BTreeMap<Precedence, Handling>>,
    /// How many frontends need each item.
    uses: HashMap<Item, isize>,
}

pub struct Update {
    pub script: String,
    /// The UDP frontends that changed, each with the backends that its flows may keep.
    pub udp: HashMap<Frontend, BTreeSet<SocketAddrV4>>,
}

/// The frontends that were touched, and how each was handled before.
type Touched = HashMap<Frontend, Option<Handling>>;

impl Table {
    pub fn advance(&mut self, catalog: &Catalog, settings: &Settings) -> Update {
        let mut touched = Touched::new();
        let older = self.catalog.replace(catalog.clone()).unwrap_or_else(|| {
            for (frontend, handling) in dns_frontends(settings) {
                self.claim(frontend, Precedence::default(), Some(handling), &mut touched);
            }
            Catalog::default()
        });
        let empty = Catalog::default();
        let changes: Vec<_> = match older.zone == catalog.zone {
            true => catalog.changes_since(&older).collect(),
            false => empty.changes_since(&older).chain(catalog.changes_since(&empty)).collect(),
        };
        let here = Locality { node: &settings.node_name, zone: catalog.zone.as_deref() };
        let frontends = |entry: Option<&Entry>| entry.map(|it| frontend::frontends(it, here)).unwrap_or_default();
        for [before, after] in changes {
            for (frontend, precedence, _) in frontends(before) {
                self.claim(frontend, precedence, None, &mut touched);
            }
            for (frontend, precedence, handling) in frontends(after) {
                self.claim(frontend, precedence, Some(handling), &mut touched);
            }
        }
        self.update(touched, settings)
    }

    fn handling(&self, frontend: &Frontend) -> Option<&Handling> {
        self.claims.get(frontend)?.values().next()
    }

    fn claim(&mut self, frontend: Frontend, by: Precedence, handling: Option<Handling>, touched: &mut Touched) {
        touched.entry(frontend).or_insert_with(|| self.handling(&frontend).cloned());
        let claims = self.claims.entry(frontend).or_default();
        match handling {
            Some(handling) => claims.insert(by, handling),
            None => claims.remove(&by),
        };
        if claims.is_empty() {
            self.claims.remove(&frontend);
        }
    }

    fn update(&mut self, touched: Touched, settings: &Settings) -> Update {
        let (mut differences, mut udp) = (BTreeMap::<Item, isize>::new(), HashMap::new());
        for (frontend, before) in touched {
            let (before, after) = (before.as_ref(), self.handling(&frontend));
            if before == after {
                continue;
            }
            for (handling, change) in [(before, -1), (after, 1)] {
                for item in handling.into_iter().flat_map(|it| nftables::items(frontend, it, settings)) {
                    *differences.entry(item).or_default() += change;
                }
            }
            if frontend.protocol == Protocol::Udp {
                let routes = after.into_iter().flat_map(|it| it.inside.iter().chain([&it.route]));
                udp.insert(frontend, routes.flat_map(|it| &it.backends).map(|backend| backend.address).collect());
            }
        }
        let (mut removed, mut added) = (Vec::new(), Vec::new());
        for (item, change) in differences.into_iter().filter(|(_, change)| *change != 0) {
            let before = self.uses.remove(&item).unwrap_or_default();
            if before == 0 {
                added.push(item.clone());
            }
            match before + change {
                0 => removed.push(item),
                after => drop(self.uses.insert(item, after)),
            }
        }
        Update { script: nftables::script(&removed, &added), udp }
    }
}

/// Cluster DNS is reached like a Service, so its server need not have port 53, which the host may be using.
fn dns_frontends(settings: &Settings) -> [(Frontend, Handling); 2] {
    let server = Backend { address: dns::server_address(settings), may_be_local: false };
    let route = Route { backends: [server].into(), keeps_source: true, drops: false };
    [Protocol::Udp, Protocol::Tcp].map(|protocol| {
        let frontend = Frontend { address: settings.cluster_dns, protocol, port: dns::PORT };
        (frontend, Handling { route: route.clone(), ..Handling::default() })
    })
}
