//! What the kernel's table holds, and the smallest change that brings it in line with a newer catalog. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::SocketAddrV4;

use troupe_model::Key;
use troupe_model::pod::HostPort;
use troupe_model::ports::Holder;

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
    /// Those of them that a program or a pod of this host has, each with the Service that asks.
    pub blocked: HashMap<Frontend, (Key, Holder)>,
}

pub struct TableUpdate {
    pub script: String,
    /// The UDP frontends that changed, each with the backends that its flows may keep.
    pub udp: HashMap<Frontend, BTreeSet<SocketAddrV4>>,
}

/// The frontends that were touched, and how each was handled before.
type TouchedFrontends = HashMap<Frontend, Option<Handling>>;

impl ServiceTable {
    /// `is_listened_on` is asked before a node port or an outside address is first served.
    pub fn advance(
        &mut self,
        catalog: &Catalog,
        settings: &Settings,
        is_listened_on: fn(&HostPort) -> bool,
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
        let host_ports = catalog.host_ports_changed_since(&older);
        if !host_ports.is_empty() {
            for frontend in self.reservations.keys().filter(|frontend| host_ports.contains(&frontend.port)) {
                touched.entry(*frontend).or_insert_with(|| self.handling(frontend).cloned());
            }
        }
        for (frontend, before) in &touched {
            self.give_way(*frontend, catalog, settings, |port| before.is_none() && is_listened_on(port));
        }
        self.update(touched, settings)
    }

    /// Withholds `frontend` if serving it would take a port from someone else.
    fn give_way(
        &mut self,
        frontend: Frontend,
        catalog: &Catalog,
        settings: &Settings,
        is_listened_on: impl Fn(&HostPort) -> bool,
    ) {
        self.withheld.remove(&frontend);
        self.blocked.remove(&frontend);
        let asker = self.reservations.get(&frontend).and_then(|rivals| rivals.keys().next());
        let Some(asker) = asker.filter(|asker| asker.external || frontend.address == Frontend::NODE) else { return };
        let node = catalog.node_at(frontend.address).filter(|_| asker.external);
        // Only the node that has an address knows what else is served there.
        if node.is_some_and(|node| node != settings.node_name) {
            self.withheld.insert(frontend);
            return;
        }
        let is_own = node.is_some() || frontend.address == Frontend::NODE || frontend.address == settings.address;
        let port = frontend.host_port();
        let holder = match is_own && catalog.has_rival_pod_on(&port, &asker.service) {
            true => Some(Holder::Pod),
            false => is_listened_on(&port).then_some(Holder::Program),
        };
        if let Some(holder) = holder {
            self.withheld.insert(frontend);
            self.blocked.insert(frontend, (asker.service.clone(), holder));
        }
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
