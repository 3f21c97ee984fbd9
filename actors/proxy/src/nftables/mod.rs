//! The proxy's table as a set of parts, so that a change names only the parts that differ. No I/O but the monitor's.

mod monitor;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;

pub use self::monitor::Monitor;

pub const TABLE_NAME: &str = "troupe";
pub const TABLE: &str = "ip troupe";
/// Adding first makes the deletion succeed whether or not the table was there.
pub const REMOVE_TABLE: &str = "add table ip troupe\ndelete table ip troupe\n";

/// A part of the table. Several Services or pods may need the same one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TableItem {
    Set { keyword: &'static str, name: String, definition: &'static str },
    Chain { name: String, rules: Vec<String> },
    Element { set: String, key: String, value: Option<String> },
}

pub fn element(set: &str, key: impl ToString, value: Option<String>) -> TableItem {
    TableItem::Element { set: set.into(), key: key.to_string(), value }
}

/// The parts that the table holds, and by how many each is needed.
#[derive(Default)]
pub struct TableItems {
    uses: HashMap<TableItem, isize>,
    pending: BTreeMap<TableItem, isize>,
}

impl TableItems {
    pub fn add(&mut self, items: impl IntoIterator<Item = TableItem>) {
        items.into_iter().for_each(|item| *self.pending.entry(item).or_default() += 1);
    }

    pub fn remove(&mut self, items: impl IntoIterator<Item = TableItem>) {
        items.into_iter().for_each(|item| *self.pending.entry(item).or_default() -= 1);
    }

    /// The commands for all that was added and removed since the last time.
    pub fn commit(&mut self) -> String {
        let mut removed = Vec::new();
        let mut added = Vec::new();
        for (item, change) in std::mem::take(&mut self.pending).into_iter().filter(|(_, change)| *change != 0) {
            let before = self.uses.remove(&item).unwrap_or_default();
            if before == 0 {
                added.push(item.clone());
            }
            match before + change {
                0 => removed.push(item),
                after => drop(self.uses.insert(item, after)),
            }
        }
        script(&removed, &added)
    }
}

/// One transaction that takes `removed` out of the table and puts `added` in. Nothing is named before it exists.
fn script(removed: &[TableItem], added: &[TableItem]) -> String {
    let mut phases: [String; 7] = Default::default();
    let [unlink, flush, declare, rules_in, link, drop_chains, drop_sets] = &mut phases;
    let rewritten: HashSet<_> = added
        .iter()
        .filter_map(|item| if let TableItem::Chain { name, .. } = item { Some(name) } else { None })
        .collect();
    // Writing to a String cannot fail.
    for item in removed {
        let _ = match item {
            TableItem::Element { set, key, .. } => writeln!(unlink, "delete element {TABLE} {set} {{ {key} }}"),
            TableItem::Set { keyword, name, .. } => writeln!(drop_sets, "delete {keyword} {TABLE} {name}"),
            TableItem::Chain { name, .. } if rewritten.contains(name) => writeln!(flush, "flush chain {TABLE} {name}"),
            TableItem::Chain { name, .. } => writeln!(flush, "flush chain {TABLE} {name}")
                .and_then(|()| writeln!(drop_chains, "delete chain {TABLE} {name}")),
        };
    }
    for item in added {
        let _ = match item {
            TableItem::Element { set, key, value: None } => writeln!(link, "add element {TABLE} {set} {{ {key} }}"),
            TableItem::Element { set, key, value: Some(value) } => {
                writeln!(link, "add element {TABLE} {set} {{ {key} : {value} }}")
            }
            TableItem::Set { keyword, name, definition } => {
                writeln!(declare, "add {keyword} {TABLE} {name} {{ {definition}; }}")
            }
            TableItem::Chain { name, rules } => writeln!(declare, "add chain {TABLE} {name}")
                .and_then(|()| rules.iter().try_for_each(|rule| writeln!(rules_in, "add rule {TABLE} {name} {rule}"))),
        };
    }
    phases.concat()
}
