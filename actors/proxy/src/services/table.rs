//! What the kernel's table holds, and the smallest change that brings it in line with a newer catalog. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddrV4;

use super::frontend::{self, Backend, Frontend, Handling, Locality, Precedence, Protocol, Route};
use super::rules;
use crate::catalog::{Catalog, CatalogEntry};
use crate::nftables::TableItems;
use crate::{Settings, dns};

#[derive(Default)]
pub struct ServiceTable {
    /// `None` while the table is empty.
    catalog: Option<Catalog>,
    reservations: HashMap<Frontend, BTreeMap<Precedence, Handling>>,
    items: TableItems,
}

pub struct TableUpdate {
    pub script: String,
    /// The UDP frontends that changed, each with the backends that its flows may keep.
    pub udp: HashMap<Frontend, BTreeSet<SocketAddrV4>>,
}

/// The frontends that were touched, and how each was handled before.
type TouchedFrontends = HashMap<Frontend, Option<Handling>>;

impl ServiceTable {
    pub fn advance(&mut self, catalog: &Catalog, settings: &Settings) -> TableUpdate {
        let mut touched = TouchedFrontends::new();
        let older = self.catalog.replace(catalog.clone()).unwrap_or_else(|| {
            for (frontend, handling) in dns_frontends(settings) {
                self.reserve(frontend, Precedence::default(), Some(handling), &mut touched);
            }
            Catalog::default()
        });
        let empty = Catalog::default();
        let changes: Vec<_> = match older.zone == catalog.zone {
            true => catalog.changes_since(&older).collect(),
            false => empty.changes_since(&older).chain(catalog.changes_since(&empty)).collect(),
        };
        let here = Locality { node: &settings.node_name, zone: catalog.zone.as_deref() };
        let frontends =
            |entry: Option<&CatalogEntry>| entry.map(|it| frontend::frontends(it, here)).unwrap_or_default();
        for [before, after] in changes {
            for (frontend, precedence, _) in frontends(before) {
                self.reserve(frontend, precedence, None, &mut touched);
            }
            for (frontend, precedence, handling) in frontends(after) {
                self.reserve(frontend, precedence, Some(handling), &mut touched);
            }
        }
        self.update(touched, settings)
    }

    fn handling(&self, frontend: &Frontend) -> Option<&Handling> {
        self.reservations.get(frontend)?.values().next()
    }

    fn reserve(
        &mut self,
        frontend: Frontend,
        by: Precedence,
        handling: Option<Handling>,
        touched: &mut TouchedFrontends,
    ) {
        touched.entry(frontend).or_insert_with(|| self.handling(&frontend).cloned());
        let reservations = self.reservations.entry(frontend).or_default();
        match handling {
            Some(handling) => reservations.insert(by, handling),
            None => reservations.remove(&by),
        };
        if reservations.is_empty() {
            self.reservations.remove(&frontend);
        }
    }

    fn update(&mut self, touched: TouchedFrontends, settings: &Settings) -> TableUpdate {
        let mut udp = HashMap::new();
        for (frontend, before) in touched {
            let before = before.as_ref();
            let after = self.reservations.get(&frontend).and_then(|rivals| rivals.values().next());
            if before == after {
                continue;
            }
            self.items.remove(before.into_iter().flat_map(|it| rules::items(frontend, it, settings)));
            self.items.add(after.into_iter().flat_map(|it| rules::items(frontend, it, settings)));
            if frontend.protocol == Protocol::Udp {
                let routes = after.into_iter().flat_map(|it| it.inside.iter().chain([&it.route]));
                udp.insert(frontend, routes.flat_map(|it| &it.backends).map(|backend| backend.address).collect());
            }
        }
        TableUpdate { script: self.items.commit(), udp }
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
