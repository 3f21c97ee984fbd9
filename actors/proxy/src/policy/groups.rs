//! The sets of pods that rules name, kept up as pods come and go.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;

use smol_str::SmolStr;
use troupe_model::network_policy::{Namespaces, Party, PodGroup, Protocol};

use crate::nftables::{TableItem, TableItems, element};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    Pods(PodGroup),
    /// Every pod that has a port of this name, with the port's number.
    Port(SmolStr, Protocol),
}

impl Group {
    fn element(&self, address: Ipv4Addr, party: &Party) -> Option<String> {
        match self {
            Self::Pods(pods) => pods.has(party).then(|| address.to_string()),
            Self::Port(name, protocol) => party.port(name, *protocol).map(|number| format!("{address} . {number}")),
        }
    }

    fn set(&self, name: &str) -> TableItem {
        let definition = if let Self::Pods(_) = self { "type ipv4_addr" } else { "type ipv4_addr . inet_service" };
        TableItem::Set { keyword: "set", name: name.into(), definition }
    }
}

struct GroupSet {
    name: String,
    uses: usize,
}

#[derive(Default)]
pub struct Groups {
    /// By namespace, so that most new groups look at few pods.
    parties: HashMap<SmolStr, BTreeMap<Ipv4Addr, Party>>,
    sets: HashMap<Group, GroupSet>,
    /// Those that have lost their last use since the last sweep.
    idle: Vec<Group>,
    made: u64,
}

impl Groups {
    pub fn addresses_in(&self, namespace: &str) -> impl Iterator<Item = Ipv4Addr> {
        self.parties.get(namespace).into_iter().flat_map(BTreeMap::keys).copied()
    }

    pub fn join(&mut self, address: Ipv4Addr, party: Party, items: &mut TableItems) {
        items.add(self.memberships(address, &party));
        self.parties.entry(party.pod.key.namespace.clone()).or_default().insert(address, party);
    }

    pub fn leave(&mut self, address: Ipv4Addr, namespace: &str, items: &mut TableItems) {
        let Some(parties) = self.parties.get_mut(namespace) else { return };
        let party = parties.remove(&address);
        if parties.is_empty() {
            self.parties.remove(namespace);
        }
        items.remove(party.iter().flat_map(|party| self.memberships(address, party)));
    }

    fn memberships(&self, address: Ipv4Addr, party: &Party) -> impl Iterator<Item = TableItem> {
        self.sets.iter().filter_map(move |(group, set)| Some(element(&set.name, group.element(address, party)?, None)))
    }

    fn contents(&self, group: &Group, name: &str) -> Vec<TableItem> {
        let namespaces: Vec<_> = match group {
            Group::Pods(PodGroup { namespaces: Namespaces::Named(name), .. }) => Vec::from_iter(self.parties.get(name)),
            _ => self.parties.values().collect(),
        };
        let members = namespaces.into_iter().flatten().filter_map(|(address, party)| group.element(*address, party));
        members.map(|member| element(name, member, None)).chain([group.set(name)]).collect()
    }

    /// The name of the group's set, which stays until it has been released as often.
    pub fn acquire(&mut self, group: &Group, items: &mut TableItems) -> String {
        if let Some(set) = self.sets.get_mut(group) {
            set.uses += 1;
            return set.name.clone();
        }
        self.made += 1;
        let name = format!("pods-{}", self.made);
        items.add(self.contents(group, &name));
        self.sets.insert(group.clone(), GroupSet { name: name.clone(), uses: 1 });
        name
    }

    pub fn release(&mut self, group: Group) {
        if let Some(set) = self.sets.get_mut(&group) {
            set.uses -= 1;
            self.idle.extend((set.uses == 0).then_some(group));
        }
    }

    /// Only now do unused sets go, so that a rule which is merely written again does not fill its sets again.
    pub fn sweep(&mut self, items: &mut TableItems) {
        for group in std::mem::take(&mut self.idle) {
            if let Some(set) = self.sets.get(&group).filter(|set| set.uses == 0) {
                items.remove(self.contents(&group, &set.name));
                self.sets.remove(&group);
            }
        }
    }
}
