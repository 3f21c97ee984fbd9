//! What the kernel's table holds, and the smallest change that brings it in line with a newer catalog. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::SocketAddrV4;

use troupe_model::Key;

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
    /// The outside frontends that this node does not serve, though a Service asks for them.
    withheld: HashSet<Frontend>,
    /// Those of them at which a program of this host listens, each with its Service.
    pub blocked: HashMap<Frontend, Key>,
}

pub struct TableUpdate {
    pub script: String,
    /// The UDP frontends that changed, each with the backends that its flows may keep.
    pub udp: HashMap<Frontend, BTreeSet<SocketAddrV4>>,
}

/// The frontends that were touched, and how each was handled before.
type TouchedFrontends = HashMap<Frontend, Option<Handling>>;

impl ServiceTable {
    /// `is_listened_on` is asked before an outside frontend is first served.
    pub fn advance(
        &mut self,
        catalog: &Catalog,
        settings: &Settings,
        is_listened_on: fn(Frontend) -> bool,
    ) -> TableUpdate {
        let mut touched: TouchedFrontends = self.blocked.keys().map(|frontend| (*frontend, None)).collect();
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
        for (frontend, _) in touched.iter().filter(|(_, before)| before.is_none()) {
            let asker =
                self.reservations.get(frontend).and_then(|rivals| rivals.keys().next()).filter(|it| it.external);
            // Only the node that has an address knows what else is served there.
            let is_anothers = catalog.node_at(frontend.address).is_some_and(|node| node != settings.node_name);
            let blocked = asker.filter(|_| !is_anothers && is_listened_on(*frontend));
            self.withheld.remove(frontend);
            self.blocked.remove(frontend);
            self.withheld.extend((blocked.is_some() || (asker.is_some() && is_anothers)).then_some(*frontend));
            self.blocked.extend(blocked.map(|asker| (*frontend, asker.service.clone())));
        }
        self.update(touched, settings)
    }

    fn handling(&self, frontend: &Frontend) -> Option<&Handling> {
        self.reservations.get(frontend).filter(|_| !self.withheld.contains(frontend))?.values().next()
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
            let after = self.handling(&frontend).cloned();
            let after = after.as_ref();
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
