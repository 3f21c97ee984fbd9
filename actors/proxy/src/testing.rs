//! For tests: small clusters, and machines made of network namespaces. The machines need root.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use nix::sched::{CloneFlags, unshare};
use nix::unistd::{Pid, gettid};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use troupe_kinds::fixture;
use troupe_model::network::SERVICE_NAME_LABEL;
use troupe_model::{Json, Snapshot};

use crate::binary::IP;
use crate::{Catalog, Settings};

/// Only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(30);

pub fn settings(node: &str, address: &str) -> Arc<Settings> {
    Arc::new(Settings {
        node_name: node.into(),
        address: address.parse().unwrap(),
        kubelet_port: 10250,
        pod_cidr: "10.244.0.0/16".parse().unwrap(),
        service_cidr: "10.96.0.0/16".parse().unwrap(),
        cluster_dns: "10.96.0.10".parse().unwrap(),
        cluster_domain: "cluster.local".into(),
        own_bridge: true,
    })
}

/// A Service and its slice. Unless `spec` has ports, there is one called `web`, from 80 to 8080.
pub fn service(name: &str, mut spec: Value, endpoints: impl IntoIterator<Item = Value>) -> Vec<Value> {
    spec.set_default("ports", json!([{"name": "web", "port": 80, "targetPort": 8080}]));
    let port = |port: &Value| json!({"name": port["name"], "protocol": port["protocol"], "port": port["targetPort"]});
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": name, "labels": {SERVICE_NAME_LABEL: name}},
        "ports": spec["ports"].items().iter().map(port).collect::<Value>(), "endpoints": Value::from_iter(endpoints),
    });
    vec![json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}), slice]
}

pub fn endpoint(address: &str, node: &str) -> Value {
    json!({"addresses": [address], "nodeName": node})
}

/// A cluster and the catalog that the node `here` has of it.
#[derive(Default)]
pub struct Scenario {
    pub cluster: Snapshot,
    pub catalog: Catalog,
}

impl Scenario {
    pub fn of(objects: impl IntoIterator<Item = Value>) -> Self {
        let mut scenario = Self::default();
        scenario.put(objects);
        scenario
    }

    pub fn put(&mut self, objects: impl IntoIterator<Item = Value>) {
        self.change(|cluster| objects.into_iter().for_each(|object| drop(fixture::put(cluster, object))));
    }

    pub fn delete(&mut self, objects: impl IntoIterator<Item = Value>) {
        self.change(|cluster| {
            for object in objects {
                let key = fixture::put(&mut cluster.clone(), object).key.clone();
                cluster.apply(key, cluster.revision().next(), None);
            }
        });
    }

    fn change(&mut self, change: impl FnOnce(&mut Snapshot)) {
        let older = self.cluster.clone();
        change(&mut self.cluster);
        for delta in self.cluster.changes_since(&older, |_| true) {
            self.catalog.apply(&delta, "here");
        }
        self.catalog.note_policies(&self.cluster);
    }
}

/// A thread in a network namespace of its own, which its tasks, their threads and their programs inherit.
pub struct Machine {
    runtime: Handle,
    thread: Pid,
    _running: oneshot::Sender<()>,
}

impl Machine {
    pub fn new() -> Self {
        let (running, stopped) = oneshot::channel();
        let (ready, started) = std::sync::mpsc::sync_channel(1);
        std::thread::spawn(move || {
            unshare(CloneFlags::CLONE_NEWNET).expect("making a network namespace needs root");
            let runtime = Builder::new_current_thread().enable_all().build().unwrap();
            ready.send((runtime.handle().clone(), gettid())).unwrap();
            runtime.block_on(stopped)
        });
        let (runtime, thread) = started.recv().unwrap();
        let machine = Self { runtime, thread, _running: running };
        machine.ip("link set lo up");
        machine
    }

    pub fn run<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        let task = self.runtime.spawn(async { tokio::time::timeout(TIMEOUT, work).await.expect("no end in sight") });
        futures::executor::block_on(task).unwrap()
    }

    pub fn ip(&self, script: &str) {
        let script = format!("{script}\n");
        self.run(async move { IP.apply(&script).await }).unwrap();
    }

    /// A new machine at `address`, on a cable that ends at this one's new device `port`.
    pub fn attach(&self, port: &str, address: &str, gateway: &str) -> Self {
        let other = Self::new();
        self.ip(&format!("link add {port} up type veth peer name eth0 netns {}", other.thread));
        other.ip(&format!("address add {address}/24 dev eth0\nlink set eth0 up\nroute add default via {gateway}"));
        other
    }

    pub fn add_bridge(&self, name: &str, address: &str) {
        self.ip(&format!(
            "link add {name} up address 02:00:00:00:00:01 type bridge\naddress add {address}/24 dev {name}"
        ));
    }

    /// A new machine on one of this one's bridges, which is its gateway at the subnet's first address.
    pub fn plug(&self, bridge: &str, address: &str) -> Self {
        let (subnet, last) = address.rsplit_once('.').unwrap();
        let port = format!("{bridge}-{last}");
        let other = self.attach(&port, address, &format!("{subnet}.1"));
        self.ip(&format!("link set {port} master {bridge}\nlink set {port} type bridge_slave hairpin on"));
        other
    }

    /// Answers connections to port 8080 with `NAME saw ADDRESS`.
    pub fn serve(&self, name: &'static str) {
        self.run(async move {
            let listener = TcpListener::bind("0.0.0.0:8080").await.unwrap();
            tokio::spawn(async move {
                while let Ok((mut stream, client)) = listener.accept().await {
                    stream.write_all(format!("{name} saw {}", client.ip()).as_bytes()).await.unwrap();
                }
            });
        });
    }

    /// What is said at `address`, or why there is no connection.
    pub fn call(&self, address: &str) -> String {
        let address: SocketAddr = address.parse().unwrap();
        self.run(async move {
            let mut said = String::new();
            match TcpStream::connect(address).await {
                Ok(mut stream) => stream.read_to_string(&mut said).await.map(|_| said).unwrap(),
                Err(error) => error.kind().to_string(),
            }
        })
    }
}
