//! A cluster with a spare of everything, each process at an address of its own, and the ways to harm them.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;
use serde_json::json;
use troupe_bus::accounts::Accounts;

use super::postgres;
use super::schedule::{Fault, Harm};
use crate::harness::*;

/// In the order in which they start.
pub const MEMBERS: [&str; 12] = [
    "primary",
    "standby",
    "nats-1",
    "nats-2",
    "nats-3",
    "store-1",
    "store-2",
    "api-1",
    "api-2",
    "deciders-1",
    "deciders-2",
    "node",
];
pub const APIS: [&str; 2] = ["api-1", "api-2"];
pub const BUS: [&str; 3] = ["nats-1", "nats-2", "nats-3"];
/// The test's own address, which the node shares.
const HERE: &str = "192.168.77.1";

pub struct Member {
    pub address: String,
    pub shell: Host,
    command: String,
    ready_line: &'static str,
    process: Option<Background>,
}

pub struct Site {
    pub host: Host,
    /// The two Postgres servers change places when one is promoted.
    members: BTreeMap<&'static str, Member>,
    starts: usize,
}

impl Site {
    pub fn start(host: &Host) -> Self {
        let addresses: BTreeMap<_, _> =
            MEMBERS.into_iter().zip(11..).map(|(name, at)| (name, address(name, at))).collect();
        let servers = BUS.map(|name| &*addresses[name]);
        let databases = ["standby", "primary"].map(|name| &*addresses[name]);
        // A disk for each server that stores anything.
        let disks =
            databases.map(|it| format!("postgres/{it}")).into_iter().chain(servers.map(|it| format!("nats/{it}/data")));
        let advice = host.run(format!(
            "troupe nats-config nats {} && head -c 32 /dev/urandom | base64 >root-key",
            servers.join(" ")
        ));
        let shared = [
            ("TROUPE_DATABASE_URL", &*postgres::url(&databases)),
            ("TROUPE_ROOT_KEY_FILE", "root-key"),
            // Few addresses, so that Services vie for them.
            ("TROUPE_SERVICE_RANGE", "10.96.0.0/28"),
            // The checker reads the whole log.
            ("TROUPE_CHANGE_WINDOW", "1h"),
        ]
        .into_iter()
        .chain(advice.lines().filter_map(|line| line.split_once('=')))
        .map(|(name, value)| (name.to_owned(), value.trim_matches('\'').to_owned()))
        .collect::<Vec<_>>();
        let configure = |shell: Host| shared.iter().fold(shell, |shell, (name, value)| shell.with(name, value));
        disks.for_each(|disk| drop(host.run(format!("mkdir -p {disk} && mount -t tmpfs -o size=2G disk {disk}"))));
        postgres::make_primary(host, &addresses["primary"], &databases);

        let member = |(name, address): (&'static str, String)| {
            let (command, ready_line) = binary(name, &address);
            let shell = Host::new(name).with("TROUPE_ADVERTISE", &address);
            let shell = if name == "node" { shell.with("TROUPE_NODE_NAME", name) } else { configure(shell) };
            let shell = if command.starts_with("troupe") { with_own_clock(&shell, name) } else { shell };
            if address != HERE {
                plug_in(host, &address);
            }
            (name, Member { address, shell, command, ready_line, process: None })
        };
        let members = addresses.clone().into_iter().map(member).collect();
        let mut site = Self { host: configure(host.clone()), members, starts: 0 };
        site.start_member("primary");
        site.add_standby();
        MEMBERS[2..MEMBERS.len() - 1].iter().for_each(|name| site.start_member(name));
        host.run("cp api-1/kubeconfig $KUBECONFIG");
        let token = site.host.run("troupe token");
        let node = site.members.get_mut("node").unwrap();
        node.shell = node.shell.with("TROUPE_TOKEN", token);
        site.start_member("node");
        site.member("node").shell.import_image();
        site
    }

    pub fn member(&self, name: &str) -> &Member {
        &self.members[name]
    }

    /// A client for each api actor.
    pub fn apis(&self) -> Vec<Api> {
        APIS.iter().map(|name| self.member(name).shell.api()).collect()
    }

    pub fn accounts(&self) -> Accounts {
        let url = BUS.map(|name| format!("tls://{}:4222", self.member(name).address)).join(",");
        std::fs::write(self.host.data_dir.join("nats-url"), url).unwrap();
        self.host.accounts()
    }

    #[track_caller]
    pub fn sql(&self, member: &str, statements: &str) -> String {
        self.host.psql(&postgres::url(&[&self.member(member).address]), statements)
    }

    /// The member whose process holds `lease`, and the name under which it does.
    pub fn holder_of(&self, lease: &str) -> (&'static str, String) {
        until("the lease is held", || {
            let holder = self.sql("primary", &format!("SELECT holder FROM troupe.leases WHERE name = '{lease}'"));
            let is_it = |process: &Background| process.output().contains(&format!("Running as {holder}\n"));
            let (name, _) = self.members.iter().find(|(_, member)| member.process.as_ref().is_some_and(is_it))?;
            Some((*name, holder))
        })
    }

    pub fn strike(&mut self, fault: &Fault) {
        let others = || MEMBERS.into_iter().filter(|other| *other != fault.member).collect::<Vec<_>>();
        match &fault.harm {
            Harm::Kill => self.end(fault.member, Signal::SIGKILL),
            Harm::Terminate => self.end(fault.member, Signal::SIGTERM),
            Harm::Pause => self.signal(fault.member, Signal::SIGSTOP),
            Harm::Isolate => self.cut(fault.member, &others()),
            Harm::CutFrom(others) => self.cut(fault.member, others),
            Harm::FillDisk => self.resize_disk(fault.member, "$(df --output=used -k $disk | tail -n 1 | xargs)k"),
            Harm::JumpClock(seconds) => set_clock(fault.member, *seconds),
            Harm::Replace(harm) => {
                self.strike(&Fault { member: "primary", harm: Harm::clone(harm) });
                self.sql("standby", postgres::PROMOTE);
                let [deposed, promoted] = ["primary", "standby"].map(|name| self.members.remove(name).unwrap());
                self.members.extend([("primary", promoted), ("standby", deposed)]);
            }
        }
    }

    /// Undoes `faults`, and waits until every api actor takes writes again.
    pub fn heal(&mut self, faults: &[Fault]) {
        for Fault { member, harm } in faults {
            match harm {
                Harm::Kill | Harm::Terminate => {}
                Harm::Pause => self.signal(member, Signal::SIGCONT),
                Harm::Isolate | Harm::CutFrom(_) => self.reconnect(member),
                Harm::FillDisk => {
                    self.resize_disk(member, "2G");
                    self.end(member, Signal::SIGKILL);
                }
                Harm::JumpClock(_) => set_clock(member, 0),
                Harm::Replace(_) => {
                    self.end("standby", Signal::SIGKILL);
                    self.reconnect("standby");
                    self.add_standby();
                }
            }
        }
        MEMBERS.iter().for_each(|name| self.start_member(name));
        for mut api in self.apis() {
            let mark = json!({"metadata": {"annotations": {"healed": format!("{:?}", std::time::Instant::now())}}});
            until("writes are taken again", || match api.call("PATCH", "/api/v1/namespaces/default", &mark) {
                Ok(reply) if reply.code == 200 => Ok(()),
                other => Err(other),
            });
        }
    }

    /// No process has ended by itself, and no actor has panicked.
    pub fn assert_all_run(&self) {
        for name in MEMBERS.into_iter().filter(|name| *name != "node") {
            assert_ne!(self.processes(name), "", "{name} has ended");
        }
        assert_eq!(self.host.run("grep -r -m 3 -A 1 panicked logs || true"), "");
    }

    /// A disk cannot be made smaller than what it holds, and that may grow meanwhile.
    fn resize_disk(&self, name: &str, size: &str) {
        let address = &self.member(name).address;
        let disk = if BUS.contains(&name) { format!("nats/{address}/data") } else { format!("postgres/{address}") };
        until("the disk has its size", || {
            self.host.attempt(format!("disk={disk}; mount -o remount,size={size} $disk"))
        });
    }

    fn add_standby(&mut self) {
        postgres::copy(&self.host, &self.member("primary").address, &self.member("standby").address);
        self.start_member("standby");
        self.sql("primary", postgres::WAIT_FOR_STANDBY);
    }

    /// Starts it, unless it runs.
    pub fn start_member(&mut self, name: &str) {
        let member = self.members.get_mut(name).unwrap();
        if member.process.is_none() {
            self.starts += 1;
            let kind = if member.ready_line == postgres::READY_LINE { "postgres" } else { name };
            let command = format!("{} {}", enter(&member.address), member.command);
            let process = member.shell.spawn(&format!("{:03}-{kind}", self.starts), command);
            member.process.insert(process).wait_for(member.ready_line);
        }
    }

    fn end(&mut self, name: &str, signal: Signal) {
        if self.member(name).process.is_some() {
            self.signal(name, signal);
            self.members.get_mut(name).unwrap().process.take().unwrap().wait();
            until("its helpers have gone", || self.processes(name).is_empty());
        }
    }

    /// Signals a member's process, and then its helpers, of which some may just have ended.
    fn signal(&self, name: &str, signal: Signal) {
        self.member(name).process.as_ref().unwrap().signal(signal);
        if ["primary", "standby"].contains(&name) {
            self.host.run(format!("kill -{} {} || true", signal as i32, self.processes(name)));
        }
    }

    fn processes(&self, name: &str) -> String {
        let address = &self.member(name).address;
        if address == HERE { String::new() } else { self.host.run(format!("ip netns pids {address} | xargs")) }
    }

    /// Drops packets without a word. The test's clients, which share the node's address, reach the API throughout.
    fn cut(&self, name: &str, others: &[&str]) {
        let serves_clients = |one: &str, other: &str| one == "node" && !BUS.contains(&other);
        let others = others.iter().filter(|other| !serves_clients(name, other) && !serves_clients(other, name));
        let others = others.map(|other| &*self.member(other).address).collect::<Vec<_>>().join(", ");
        if !others.is_empty() {
            let rules = format!(
                "table ip cut {{
                     chain in {{ type filter hook input priority 0; ip saddr {{ {others} }} drop; }}
                     chain out {{ type filter hook output priority 0; ip daddr {{ {others} }} drop; }}
                 }}\n"
            );
            self.host.feed(format!("{} nft -f -", enter(&self.member(name).address)), &rules);
        }
    }

    fn reconnect(&self, name: &str) {
        self.host.run(format!("{} nft 'add table ip cut; delete table ip cut'", enter(&self.member(name).address)));
    }
}

/// libfaketime reads the offset again each second. It leaves alone the clock that only counts, as the kernel does.
fn with_own_clock(shell: &Host, name: &str) -> Host {
    set_clock(name, 0);
    let library = shell.run("ls /usr/lib/*/faketime/libfaketime.so.1");
    let shell =
        shell.with("LD_PRELOAD", library).with("FAKETIME_TIMESTAMP_FILE", scratch(&format!("{name}.clock")).display());
    shell
        .with("FAKETIME_CACHE_DURATION", 1)
        .with("FAKETIME_DONT_FAKE_MONOTONIC", 1)
        .with("FAKETIME_DISABLE_SHM", 1)
        .with("NO_FAKE_STAT", 1)
}

fn set_clock(name: &str, seconds: i64) {
    let [draft, clock] = ["draft", "clock"].map(|suffix| scratch(&format!("{name}.{suffix}")));
    std::fs::write(&draft, format!("{seconds:+}\n")).unwrap();
    std::fs::rename(draft, clock).unwrap();
}

fn address(name: &str, number: u8) -> String {
    if name == "node" { HERE.into() } else { format!("192.168.77.{number}") }
}

/// What a member runs, and what it prints when it is ready.
fn binary(name: &str, address: &str) -> (String, &'static str) {
    match name.split('-').next().unwrap() {
        "primary" | "standby" => (postgres::command(address), postgres::READY_LINE),
        "nats" => (format!("env -C nats/{address} nats-server -c nats.conf"), "Server is ready"),
        "deciders" => ("troupe run controllers scheduler".into(), "Running as"),
        "node" => ("troupe join $TROUPE_TOKEN".into(), "is a node"),
        role => (format!("troupe run {role}"), "Running as"),
    }
}

/// Makes a network namespace that is named after its address.
fn plug_in(host: &Host, address: &str) {
    let cable = format!("cable{}", address.rsplit('.').next().unwrap());
    host.run(format!(
        "ip netns add {address}
         ip link add {cable} master lan up type veth peer name eth0 netns {address}
         ip -n {address} -batch - <<<$'link set lo up\\nlink set eth0 up\\naddress add {address}/24 dev eth0'"
    ));
}

fn enter(address: &str) -> String {
    if address == HERE { String::new() } else { format!("nsenter --net=/run/netns/{address}") }
}
