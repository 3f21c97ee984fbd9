//! What `troupe status` learns over the bus: the store, the processes with their actors, the nodes and the volumes.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, PersistentVolume};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use troupe_bus::Bus;
use troupe_bus::status::{self, ProcessStatus};
use troupe_model::store::{ReadHead, ReadObjects, StoreError};
use troupe_model::{Json, Key, Object, Revision, Typed};

use super::StatusReport;
use crate::directory::DataDirectory;
use crate::error::Result;
use crate::membership::Membership;
use crate::settings::Settings;
use crate::terminal::table;
use crate::{node, roles};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const WHILE_CONNECTING: Duration = Duration::from_millis(20);
const MAX_NODES_NAMED: usize = 5;
/// A Node's conditions that are troubles when they are true, each with its cure.
const PRESSURES: [(&str, &str); 4] = [
    ("DiskPressure", "Free some of its disk: `troupe image list` there shows what the images take."),
    ("MemoryPressure", "Give its pods memory limits, or move some: `kubectl top pods -A` shows what they use."),
    ("PIDPressure", "Find the pod that starts so many processes, and set kubelet.pod_max_pids."),
    ("NetworkUnavailable", "See the logs of its network plugin."),
];

async fn head(bus: &Bus) -> Result<Revision, StoreError> {
    let head = timeout(ANSWER_TIMEOUT, bus.ask(ReadHead)).await;
    head.unwrap_or_else(|_| Err(StoreError::Unavailable("no store answered".into())))
}

/// A node may ask for nothing but its own view.
pub async fn examine_membership(membership: &Membership, findings: &mut StatusReport) {
    let node = &membership.join_response.node;
    let server = membership.server;
    findings.facts.push(("Node", format!("This is the node {} of the cluster at {server}.", node.name)));
    let (_logins, latest) = watch::channel(membership.login());
    let reach = async {
        let bus = Bus::connect_node(node, latest, Default::default()).await?;
        while !bus.is_connected() {
            sleep(WHILE_CONNECTING).await;
        }
        head(&bus).await
    };
    if !matches!(timeout(ANSWER_TIMEOUT, reach).await, Ok(Ok(_))) {
        findings.trouble(
            format_args!("The control plane does not answer at {}", membership.join_response.bus_url),
            "Start it, and open that port in its firewall. If its address has changed, join again with a new token.",
        );
    }
}

/// False if no process answers.
pub async fn examine(
    settings: &Settings,
    directory: &DataDirectory,
    bus: &Bus,
    findings: &mut StatusReport,
) -> Result<bool> {
    // The head is read first, so that a cache which has kept up shows no lag.
    let head = head(bus).await;
    let reports = status::call(bus).await?;
    let read =
        async { Ok::<_, StoreError>((head.clone()?, all::<Node>(bus).await?, all::<PersistentVolume>(bus).await?)) };
    match read.await {
        Ok((_, nodes, volumes)) => {
            examine_nodes(&nodes, findings);
            if let Some(socket) = node::runtime(directory)? {
                let kubelet = roles::kubelet_settings(settings, socket)?;
                for lost in volumes.iter().filter_map(|volume| troupe_kubelet::check_volume(volume, &kubelet).err()) {
                    findings.trouble("A volume has lost its data, so its pods do not start", lost);
                }
            }
        }
        Err(error) => {
            findings.trouble(error, "See Postgres's log. The cluster goes on by itself once Postgres is back.")
        }
    }
    for report in &reports {
        for (actor, failure) in report.actors.iter().filter_map(|(name, health)| Some((name, health.failure.as_ref()?)))
        {
            let what = format!("The actor {actor} of {} is failing: {failure}", report.process);
            findings.trouble(what, "It is started again until that cause is gone. Troupe's log says more.");
        }
    }
    findings.tables.extend(tables(&reports, head.ok()));
    Ok(!reports.is_empty())
}

async fn all<K: Typed>(bus: &Bus) -> Result<Vec<Object>, StoreError> {
    let mut found: Vec<Object> = Vec::new();
    loop {
        let after = found.last().map_or_else(|| Key::of::<K>("", ""), |last| last.key.clone());
        let page = bus.ask(ReadObjects { after }).await?.objects;
        let is_last = page.last().is_none_or(|(key, ..)| !key.is::<K>());
        let wanted = page.into_iter().filter(|(key, ..)| key.is::<K>());
        found.extend(wanted.map(|(key, revision, body)| Object::new(key, revision, body)));
        if is_last {
            return Ok(found);
        }
    }
}

fn examine_nodes(nodes: &[Object], findings: &mut StatusReport) {
    let mut ready = Vec::new();
    for node in nodes {
        let name = node.key.name.as_str();
        let conditions = node.field(&["status", "conditions"]);
        let condition =
            |wanted: &str| conditions.items().iter().find(|it| it["type"] == wanted).cloned().unwrap_or_default();
        let readiness = condition("Ready");
        if readiness["status"] == "True" {
            ready.push(name);
        } else {
            let why = readiness["message"].as_str().unwrap_or("it has not reported");
            let cure =
                format!("Run `troupe status` on that host, or `kubectl delete node {name}` if it is gone for good.");
            findings.trouble(format_args!("The node {name} is not ready: {why}"), cure);
        }
        for (pressure, cure) in PRESSURES.into_iter().filter(|(pressure, _)| condition(pressure)["status"] == "True") {
            findings.trouble(format_args!("The node {name} has {pressure}, and takes no new pods"), cure);
        }
    }
    let count = format!("{} of {} ready", ready.len(), nodes.len());
    let fact = match ready.len() {
        _ if nodes.is_empty() => "none: `troupe token` and `troupe join` add one".into(),
        1..=MAX_NODES_NAMED => format!("{count}: {}", ready.join(", ")),
        _ => count,
    };
    findings.facts.push(("Nodes", fact));
}

fn tables(reports: &[ProcessStatus], head: Option<Revision>) -> [String; 3] {
    let lag = |report: &ProcessStatus| Some(head?.0.saturating_sub(report.revision?.0).max(0));
    let or_dash = |number: Option<i64>| number.map_or("-".into(), |number| number.to_string());
    let processes = reports.iter().map(|report| {
        [report.process.to_string(), or_dash(report.revision.map(|revision| revision.0)), or_dash(lag(report))]
    });
    let actors = reports.iter().flat_map(|report| {
        report.actors.iter().map(|(name, health)| {
            let state = health.failure.as_ref().map_or("running".into(), |failure| format!("failing: {failure}"));
            [name.clone(), report.process.to_string(), health.restarts.to_string(), state]
        })
    });
    let leases = reports.iter().flat_map(|report| {
        report.leases.iter().map(|fence| [fence.lease.to_string(), report.process.to_string(), fence.epoch.to_string()])
    });
    [
        table(["PROCESS", "REVISION", "LAG"], processes),
        table(["ACTOR", "PROCESS", "RESTARTS", "STATE"], actors),
        table(["LEASE", "PROCESS", "EPOCH"], leases),
    ]
}
