//! Against the kernel, in namespaces of their own, and beside the standard plugins.

use std::collections::{BTreeSet, HashMap};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};

use nix::sched::{CloneFlags, setns, unshare};
use tempfile::TempDir;

use super::*;
use crate::containerd::{bridge_configuration, find_plugins};

struct Namespace(File);

impl Namespace {
    fn new() -> Self {
        let make = || {
            unshare(CloneFlags::CLONE_NEWNET).expect("making a network namespace needs root");
            Self(File::open("/proc/thread-self/ns/net").unwrap())
        };
        std::thread::spawn(make).join().unwrap()
    }

    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter = || setns(&self.0, CloneFlags::CLONE_NEWNET).map(|()| work()).unwrap();
        std::thread::scope(|scope| scope.spawn(enter).join().unwrap())
    }

    fn shell(&self, script: &str) -> String {
        let output = self.run(|| Command::new("sh").args(["-ec", script]).output().unwrap());
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// The address that `other` sees when this one calls it at `address`.
    fn seen_by(&self, other: &Self, address: &str) -> String {
        let listener = other.run(|| TcpListener::bind((address, 0)).unwrap());
        let _call = self.run(|| TcpStream::connect(listener.local_addr().unwrap()).unwrap());
        listener.accept().unwrap().1.ip().to_string()
    }
}

struct Node {
    namespace: Namespace,
    leases: TempDir,
    cidrs: &'static [&'static str],
}

impl Node {
    fn new(cidrs: &'static [&'static str]) -> Self {
        Self { namespace: Namespace::new(), leases: TempDir::new().unwrap(), cidrs }
    }

    fn request(&self, command: &str, sandbox: &str, namespace: &str) -> (HashMap<&'static str, String>, String) {
        let cidrs = Vec::from_iter(self.cidrs.iter().map(|cidr| cidr.parse().unwrap()));
        let mut network = bridge_configuration(&cidrs, 1400, self.leases.path());
        network["name"] = json!("troupe");
        network["cniVersion"] = json!(VERSION);
        let variables =
            [("CNI_COMMAND", command), ("CNI_CONTAINERID", sandbox), ("CNI_NETNS", namespace), ("CNI_IFNAME", "eth0")];
        (variables.map(|(name, value)| (name, value.to_owned())).into(), network.to_string())
    }

    fn ask(&self, command: &str, sandbox: &str, namespace: &str) -> Result<Value> {
        let (variables, network) = self.request(command, sandbox, namespace);
        self.namespace.run(|| CniPlugin::Bridge.answer(|name| variables.get(name).cloned(), network.as_bytes()))
    }

    fn plug(&self, sandbox: &str) -> (Namespace, String) {
        let pod = Namespace::new();
        let answer = self.ask("ADD", sandbox, &pod.path()).unwrap();
        (pod, answer["ips"][0]["address"].as_str().unwrap().into())
    }

    fn plug_by_standard_plugin(&self, sandbox: &str) -> Namespace {
        let pod = Namespace::new();
        let directory = find_plugins(&["bridge", "host-local"]).unwrap();
        let (variables, network) = self.request("ADD", sandbox, &pod.path());
        let mut command = Command::new(directory.join("bridge"));
        command.envs(variables).env("CNI_PATH", directory).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut plugin = self.namespace.run(|| command.spawn().unwrap());
        plugin.stdin.take().unwrap().write_all(network.as_bytes()).unwrap();
        let output = plugin.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
        pod
    }

    fn leased(&self) -> Vec<String> {
        let files = host::entries(&self.leases.path().join("troupe")).unwrap();
        let names = files.iter().map(|file| host::name_of(file).to_owned());
        names.filter(|name| name.parse::<std::net::IpAddr>().is_ok()).collect()
    }
}

#[test]
fn a_pod_gets_what_the_standard_plugin_gives() {
    let [ours, standard] = [(); 2].map(|()| Node::new(&["10.244.3.0/24"]));
    let pods = [ours.plug("a").0, standard.plug_by_standard_plugin("a")];
    let in_pod = "ip -4 -o address | grep -o 'eth0 *inet.*global'; ip route | sed 's/ *linkdown//; s/ *$//'
                  ip link show eth0 | grep -o 'mtu [0-9]*'";
    assert_eq!(pods[0].shell(in_pod), pods[1].shell(in_pod));
    let on_node = "ip -4 -o address | grep -o 'troupe0 *inet.*global'; ip link | grep -o 'mtu [0-9]*'
                   bridge -d link | grep -o 'hairpin on'
                   cat /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/troupe0/accept_ra";
    assert_eq!(ours.namespace.shell(on_node), standard.namespace.shell(on_node));
}

#[test]
fn pods_reach_each_other_and_the_node_in_both_families() {
    let node = Node::new(&["10.244.3.0/24", "fd00:3::/64"]);
    let one = node.plug("one").0;
    let other = node.plug("other").0;
    assert_eq!(one.seen_by(&other, "10.244.3.3"), "10.244.3.2");
    assert_eq!(one.seen_by(&other, "fd00:3::3"), "fd00:3::2");
    assert_eq!(other.seen_by(&node.namespace, "10.244.3.1"), "10.244.3.3");
    assert_eq!(node.namespace.seen_by(&one, "fd00:3::2"), "fd00:3::1");
}

#[test]
fn pods_of_the_standard_plugin_keep_their_addresses_until_they_are_unplugged() {
    let node = Node::new(&["10.244.3.0/24"]);
    let old = node.plug_by_standard_plugin("old");
    let (new, address) = node.plug("new");
    assert_eq!(address, "10.244.3.3/24");
    assert_eq!(new.seen_by(&old, "10.244.3.2"), "10.244.3.3");
    node.ask("DEL", "old", &old.path()).unwrap();
    assert_eq!(node.leased(), ["10.244.3.3"]);
    assert_eq!(node.namespace.shell("bridge link | wc -l"), "1");
}

#[test]
fn pods_that_start_together_fill_the_range_and_no_more() {
    let node = &Node::new(&["10.244.3.0/28"]);
    let pods = std::thread::scope(|scope| {
        let starts = Vec::from_iter((0..13).map(|number| scope.spawn(move || node.plug(&format!("pod{number}")))));
        Vec::from_iter(starts.into_iter().map(|start| start.join().unwrap()))
    });
    let addresses: BTreeSet<String> = pods.iter().map(|(_, address)| address.clone()).collect();
    assert_eq!(addresses, (2..15).map(|last| format!("10.244.3.{last}/28")).collect());
    let refusal = node.ask("ADD", "late", &Namespace::new().path()).unwrap_err();
    assert_eq!(refusal.to_string(), "no address is free in 10.244.3.0/28");
    node.ask("DEL", "pod5", &pods[5].0.path()).unwrap();
    assert_eq!(node.plug("late").1, pods[5].1);
}

#[test]
fn an_address_rests_before_it_is_given_again() {
    let node = Node::new(&["10.244.3.0/29"]);
    let come_and_go = |_| {
        let (pod, address) = node.plug("pod");
        node.ask("DEL", "pod", &pod.path()).unwrap();
        address
    };
    assert_eq!([(); 7].map(come_and_go), [2, 3, 4, 5, 6, 2, 3].map(|last| format!("10.244.3.{last}/29")));
}

#[test]
fn an_address_is_released_whatever_has_become_of_the_namespace() {
    let node = Node::new(&["10.244.3.0/24"]);
    let plain_file = tempfile::NamedTempFile::new().unwrap();
    let without_link = Namespace::new();
    for (number, path) in
        ["", "/no/such/file", plain_file.path().to_str().unwrap(), &without_link.path()].iter().enumerate()
    {
        let sandbox = format!("pod{number}");
        node.plug(&sandbox);
        for _ in 0..2 {
            assert_eq!(node.ask("DEL", &sandbox, path).unwrap(), Value::Null);
            assert_eq!(node.leased(), [""; 0]);
        }
    }
}

#[test]
fn the_bridge_gives_up_a_range_that_the_node_has_lost() {
    let mut node = Node::new(&["10.244.3.0/24"]);
    node.plug("old");
    node.cidrs = &["10.244.1.0/24"];
    assert_eq!(node.plug("new").1, "10.244.1.2/24");
    assert_eq!(node.namespace.shell("ip -4 -o address show troupe0 | grep -o 'inet [^ ]*'"), "inet 10.244.1.1/24");
}

#[test]
fn a_bad_request_is_told_what_is_wrong() {
    let node = Node::new(&["10.244.3.0/24"]);
    for (outcome, expected) in [
        (CniPlugin::Bridge.answer(|_| None, io::empty()), "CNI_COMMAND is not set"),
        (CniPlugin::Bridge.answer(|_| Some("ADD".into()), &b"{}"[..]), "the CNI configuration: missing field `name`"),
        (node.ask("GC", "pod", ""), "CNI_COMMAND \"GC\" is not supported"),
        (node.ask("ADD", "pod", "/no/such/file"), "/no/such/file: No such file"),
        (Node::new(&[]).ask("ADD", "pod", &Namespace::new().path()), "the node has no range for pods"),
        (Node::new(&["10.0.0.1/32"]).ask("ADD", "pod", &Namespace::new().path()), "no address is free in 10.0.0.1/32"),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
    assert_eq!(node.leased(), [""; 0]);
}
