//! Lists of the type `set` or `map`. Their order means nothing, and joining two merges their items.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use kube_cel::cel::Value;
use kube_cel::cel::objects::Key;

use super::values::as_optional;

type Items = Arc<Vec<Value>>;

/// A CEL list cannot carry its type, so such lists are known by their address. Each is held, lest that be reused.
#[derive(Default)]
pub struct UnorderedLists {
    /// With the fields that tell its items apart. A set has none: there, the whole item does.
    known: HashMap<usize, (Items, Arc<[Key]>)>,
    hasher: RandomState,
}

impl UnorderedLists {
    pub fn add(&mut self, items: Vec<Value>, keys: Arc<[Key]>) -> Value {
        let items = Arc::new(items);
        self.known.insert(Arc::as_ptr(&items).addr(), (items.clone(), keys));
        Value::List(items)
    }

    fn keys_of(&self, items: &Items) -> Option<&Arc<[Key]>> {
        self.known.get(&Arc::as_ptr(items).addr()).map(|(_, keys)| keys)
    }

    /// As in Kubernetes, the left side says whether order matters.
    pub fn equal(&self, left: &Value, right: &Value) -> bool {
        match (left, right) {
            _ if self.known.is_empty() => left == right,
            (Value::List(ours), Value::List(theirs)) if ours.len() != theirs.len() => false,
            (Value::List(ours), Value::List(theirs)) if self.keys_of(ours).is_some() => {
                let mut unpaired = HashMap::<_, Vec<_>>::new();
                theirs.iter().for_each(|item| unpaired.entry(self.fingerprint(item)).or_default().push(item));
                ours.iter().all(|item| {
                    let alike = unpaired.entry(self.fingerprint(item)).or_default();
                    alike.iter().position(|other| self.equal(item, other)).map(|at| alike.swap_remove(at)).is_some()
                })
            }
            (Value::List(ours), Value::List(theirs)) => ours.iter().zip(theirs.iter()).all(|(a, b)| self.equal(a, b)),
            (Value::Map(ours), Value::Map(theirs)) => {
                let is_shared = |(key, value)| theirs.map.get(key).is_some_and(|other| self.equal(value, other));
                ours.map.len() == theirs.map.len() && ours.map.iter().all(is_shared)
            }
            _ => match (as_optional(left), as_optional(right)) {
                (Some(Some(left)), Some(Some(right))) => self.equal(left, right),
                _ => left == right,
            },
        }
    }

    /// `None` if `left` is an ordinary list. An item of `right` takes the place of the one with its identity.
    pub fn join(&mut self, left: &Items, right: &Items) -> Option<Value> {
        let keys = self.keys_of(left)?.clone();
        let identity = |item: &Value| match item {
            Value::Map(fields) if !keys.is_empty() => super::values::list(
                keys.iter().map(|key| fields.map.get(key).cloned().unwrap_or(Value::Null)).collect(),
            ),
            _ => item.clone(),
        };
        let mut places = HashMap::<u64, Vec<(Value, usize)>>::new();
        let mut joined = Vec::new();
        for item in left.iter().chain(right.iter()) {
            let identity = identity(item);
            let alike = places.entry(self.fingerprint(&identity)).or_default();
            match alike.iter().find(|(known, _)| self.equal(known, &identity)) {
                Some((_, place)) => joined[*place] = item.clone(),
                None => {
                    alike.push((identity, joined.len()));
                    joined.push(item.clone());
                }
            }
        }
        Some(self.add(joined, keys))
    }

    /// The same for values that are equal, so that no comparison takes the square of a list's length.
    fn fingerprint(&self, value: &Value) -> u64 {
        let number = |number: f64| self.hasher.hash_one((number + 0.0).to_bits());
        match value {
            Value::Int(whole) => number(*whole as f64),
            Value::UInt(whole) => number(*whole as f64),
            Value::Float(float) => number(*float),
            Value::List(items) => {
                let parts = items.iter().map(|item| self.hasher.hash_one(self.fingerprint(item)));
                parts.fold(0, u64::wrapping_add)
            }
            Value::Map(map) => {
                let parts = map.map.iter().map(|(key, value)| self.hasher.hash_one((key, self.fingerprint(value))));
                parts.fold(0, u64::wrapping_add)
            }
            Value::Timestamp(moment) => self.hasher.hash_one(moment),
            other => self.hasher.hash_one(format!("{other:?}")),
        }
    }
}
