//! The clients, which turn to an api actor at random for every request and write down all that they are told.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use rand::prelude::*;
use serde_json::{Value, json};
use troupe_bus::accounts::{Account, Accounts};
use troupe_model::command::Command;
use troupe_model::store::{Origin, RenewLeases};
use troupe_model::{Action, Json, Key};

use super::history::{Call, FENCED, History, Operation, QUOTA, REGISTER, Registers, Swap, Version, Watched};
use crate::harness::*;

const KEYS: usize = 3;
const SELECTOR: &str = "labelSelector=register";

pub struct Clients {
    shared: Arc<Shared>,
    writers: Vec<JoinHandle<()>>,
    watchers: Vec<JoinHandle<()>>,
}

struct Shared {
    namespace: String,
    began: Instant,
    history: Mutex<History>,
    stopping: AtomicBool,
    /// How far the watches must come.
    last_revision: AtomicI64,
    /// When a database's disk last had no room, or `Duration::MAX` while it has none.
    disk_full_until: Mutex<Duration>,
}

struct Client {
    number: u64,
    shared: Arc<Shared>,
    apis: Vec<Api>,
    random: StdRng,
}

impl Clients {
    /// Makes `namespace`, and sets clients to work in it.
    pub fn start(namespace: &str, seed: u64, apis: &[Api], accounts: &Accounts) -> Self {
        let mut api = apis[0].another();
        let made_at = revision(&api.post("/api/v1/namespaces", &json!({"metadata": {"name": namespace}})));
        let quota = json!({"metadata": {"name": "few"}, "spec": {"hard": {"services": QUOTA.to_string()}}});
        let quotas = format!("/api/v1/namespaces/{namespace}/resourcequotas");
        let ready_at = revision(&api.post(&quotas, &quota));
        // Otherwise a planted stale read would also show as a namespace that is missing.
        for api in apis {
            until("every cache has the namespace", || {
                let reply = api.another().call("GET", &format!("{quotas}?resourceVersion={ready_at}"), &Value::Null);
                reply.is_ok_and(|reply| reply.code == 200)
            });
        }
        let shared = Arc::new(Shared {
            namespace: namespace.into(),
            began: Instant::now(),
            history: Mutex::new(History { namespace: namespace.into(), ..History::default() }),
            stopping: AtomicBool::new(false),
            last_revision: AtomicI64::new(i64::MAX),
            disk_full_until: Mutex::default(),
        });
        let client = |number: u64| {
            let apis = apis.iter().map(Api::another).collect();
            let random = StdRng::seed_from_u64(seed << 8 | number);
            Client { number, shared: shared.clone(), apis, random }
        };
        let swappers = (0..5).map(client).map(|client| thread::spawn(|| client.use_registers()));
        let claimers = (5..7).map(client).map(|client| thread::spawn(|| client.claim_services()));
        let holders = (7..9).map(|number| (client(number), accounts.clone()));
        let holders = holders.map(|(client, accounts)| thread::spawn(move || client.abuse_lease(&accounts)));
        let watchers = (9..12).map(client).map(|client| thread::spawn(move || client.watch(made_at))).collect();
        let writers = swappers.chain(claimers).chain(holders).collect();
        Self { shared, writers, watchers }
    }

    /// A write may get 507 only if it was under way while this was on.
    pub fn expect_full_disk(&self, is_full: bool) {
        let mut until = self.shared.disk_full_until.lock().unwrap();
        *until = if is_full { Duration::MAX } else { self.shared.began.elapsed().min(*until) };
    }

    /// How often a kind of answer has come.
    pub fn count(&self, what: &str) -> usize {
        self.shared.history().tally.get(what).copied().unwrap_or_default()
    }

    /// Stops the writers, and waits until every watch has caught up.
    pub fn finish(self, api: &mut Api) -> History {
        self.shared.stopping.store(true, SeqCst);
        self.writers.into_iter().for_each(|writer| writer.join().unwrap());
        let last = until("a list is answered", || {
            api.call("GET", &self.shared.maps(), &Value::Null).ok().filter(|reply| reply.code == 200)
        });
        self.shared.last_revision.store(revision(&last.body), SeqCst);
        until("the watches catch up", || self.watchers.iter().all(JoinHandle::is_finished));
        self.watchers.into_iter().for_each(|watcher| watcher.join().unwrap());
        std::mem::take(&mut self.shared.history())
    }
}

impl Shared {
    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    fn note(&self, what: String) {
        *self.history().tally.entry(what).or_default() += 1;
    }

    fn maps(&self) -> String {
        format!("/api/v1/namespaces/{}/configmaps", self.namespace)
    }
}

impl Client {
    /// Pauses for up to `milliseconds`, and says whether to go on.
    fn rest(&mut self, milliseconds: u64) -> bool {
        thread::sleep(Duration::from_millis(self.random.random_range(0..milliseconds)));
        !self.shared.stopping.load(SeqCst)
    }

    /// The code and body of the answer, if one came and is among those `expected`.
    fn ask(&mut self, what: &str, method: &str, path: &str, body: &Value, expected: &[u16]) -> Option<(u16, Value)> {
        let began = self.shared.began.elapsed();
        let reply = self.apis.choose_mut(&mut self.random).unwrap().call(method, path, body).ok();
        self.shared.note(format!("{what} {}", reply.as_ref().map_or("broken".into(), |reply| reply.code.to_string())));
        let reply = reply?;
        let says_when = matches!(reply.code, 429 | 503) && reply.body["details"]["retryAfterSeconds"].is_u64();
        let met_full_disk = method != "GET" && began < *self.shared.disk_full_until.lock().unwrap();
        let says_why = met_full_disk && reply.code == 507 && reply.body["message"].text().contains("disk full");
        if !says_when && !says_why && !expected.contains(&reply.code) {
            self.shared.history().odd_answers.push(format!("{method} {path}: {reply:?}"));
        }
        expected.contains(&reply.code).then_some((reply.code, reply.body))
    }

    fn use_registers(mut self) {
        let mut known = Registers::new();
        let mut serial = 0;
        while self.rest(80) {
            let key = format!("{REGISTER}{}", self.random.random_range(0..KEYS));
            let began = self.shared.began.elapsed();
            serial += 1;
            let call = match self.random.random_range(0..20) {
                0..7 => self.get(key),
                7..10 => self.list(),
                choice => {
                    let over = known.get(&key).map(|version| version.revision);
                    let value = (over.is_none() || choice > 10).then(|| format!("{}-{serial}", self.number));
                    Some(self.swap(Swap { key, over, value }))
                }
            };
            let (Some(call), ended) = (call, self.shared.began.elapsed()) else { continue };
            match &call {
                Call::Got(key, Some(version)) => drop(known.insert(key.clone(), version.clone())),
                Call::Got(key, None) => drop(known.remove(key)),
                Call::Listed(_, registers) => known.clone_from(registers),
                Call::Swapped(Swap { key, value: Some(value), .. }, Some(revision)) => {
                    known.insert(key.clone(), Version { revision: *revision, value: value.clone() });
                }
                _ => {}
            }
            self.shared.history().operations.push(Operation {
                began: began.as_micros(),
                ended: ended.as_micros(),
                call,
            });
        }
    }

    fn get(&mut self, key: String) -> Option<Call> {
        let (code, map) =
            self.ask("get", "GET", &format!("{}/{key}", self.shared.maps()), &Value::Null, &[200, 404])?;
        Some(Call::Got(key, (code == 200).then(|| version(&map))))
    }

    fn list(&mut self) -> Option<Call> {
        let (_, list) = self.ask("list", "GET", &format!("{}?{SELECTOR}", self.shared.maps()), &Value::Null, &[200])?;
        let registers = list["items"].items().iter().map(|map| (name(map).into(), version(map)));
        Some(Call::Listed(revision(&list), registers.collect()))
    }

    fn swap(&mut self, swap: Swap) -> Call {
        let all = self.shared.maps();
        let over = swap.over.map(|revision| revision.to_string());
        let metadata = json!({"name": swap.key, "resourceVersion": over, "labels": {"register": ""}});
        let one = format!("{all}/{}", swap.key);
        let map = json!({"metadata": metadata, "data": {"value": swap.value}});
        let (method, path, body) = match (&over, &swap.value) {
            (None, _) => ("POST", all, map),
            (Some(_), Some(_)) => ("PUT", one, map),
            (Some(_), None) => ("DELETE", one, json!({"preconditions": {"resourceVersion": over}})),
        };
        match self.ask("swap", method, &path, &body, &[200, 201, 404, 409]) {
            Some((200 | 201, map)) => Call::Swapped(swap, (method != "DELETE").then(|| revision(&map))),
            Some(_) => Call::Refused(swap),
            None => Call::Unanswered(swap),
        }
    }

    /// Breaks off now and then, and resumes a little later wherever chance takes it.
    fn watch(mut self, after: i64) {
        let mut watched = Watched { events: Vec::new(), reached: after };
        while watched.reached < self.shared.last_revision.load(SeqCst) {
            self.rest(300);
            let query =
                format!("{SELECTOR}&allowWatchBookmarks=true&timeoutSeconds=2&resourceVersion={}", watched.reached);
            let Ok(events) = self.apis.choose(&mut self.random).unwrap().watch(&self.shared.maps(), &query) else {
                continue;
            };
            self.shared.note("watch".into());
            for (kind, map) in events.take(self.random.random_range(1..40)) {
                if kind == "ERROR" {
                    let is_odd = !matches!(map["code"].integer(), 429 | 503);
                    self.shared.history().odd_answers.extend(is_odd.then(|| format!("a watch: {map}")));
                    break;
                }
                watched.reached = revision(&map);
                if kind != "BOOKMARK" {
                    watched.events.push((watched.reached, kind, name(&map).into(), version(&map).value));
                }
            }
        }
        self.shared.history().watches.push(watched);
    }

    /// Asks for more Services than the quota allows, and for addresses that others have.
    ///
    /// A quota makes creations take turns, which would hide a race for an address. So some go where there is none.
    fn claim_services(mut self) {
        while self.rest(400) {
            let (namespace, names) =
                if self.random.random_bool(0.6) { (&*self.shared.namespace, 8) } else { ("default", 3) };
            let path = format!("/api/v1/namespaces/{namespace}/services");
            let name = format!("claim-{}", self.random.random_range(0..names));
            if self.random.random_bool(0.35) {
                self.ask("release", "DELETE", &format!("{path}/{name}"), &Value::Null, &[200, 404]);
            } else {
                let address =
                    self.random.random_bool(0.5).then(|| format!("10.96.0.{}", self.random.random_range(2..4)));
                let service =
                    json!({"metadata": {"name": name}, "spec": {"clusterIP": address, "ports": [{"port": 80}]}});
                self.ask("claim", "POST", &path, &service, &[201, 403, 409, 422]);
            }
        }
    }

    /// An actor whose lease runs out at once, and which writes on as if it had been paused and knew nothing.
    fn abuse_lease(mut self, accounts: &Accounts) {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let bus = until("NATS is reached", || runtime.block_on(accounts.connect(Account::Control)).ok());
        let mut serial = 0;
        while self.rest(200) {
            let holder = self.number.to_string().into();
            let wanted = vec![self.shared.namespace.as_str().into()];
            let take = RenewLeases { holder, wanted, pools: Vec::new(), spent: Vec::new(), for_milliseconds: 0 };
            let Some(grant) = runtime.block_on(bus.ask(take)).unwrap_or_default().pop() else { continue };
            self.shared.history().grants.push((grant.fence.epoch, grant.since.0));
            for _ in 0..2 {
                serial += 1;
                let key = Key::of::<ConfigMap>(&self.shared.namespace, &format!("{FENCED}{}-{serial}", self.number));
                let action = Action::create(key, json!({"data": {"epoch": grant.fence.epoch.to_string()}}));
                let origin = Origin {
                    author: "system:troupe:test".into(),
                    impersonator: None,
                    cause: None,
                    fence: Some(grant.fence.clone()),
                };
                let answer = runtime.block_on(bus.ask(Command { origin, action }));
                self.shared.note(format!("fenced {}", answer.map_or_else(|status| status.code, |_| 201)));
                self.rest(500);
            }
        }
    }
}

fn version(map: &Value) -> Version {
    Version { revision: revision(map), value: map["data"]["value"].text().into() }
}
