//! Nodes that join as real ones do and follow their views over NATS, but only say that their pods run.
//!
//! usage: TROUPE_TOKEN=... joined_nodes COUNT
//!
//! It prints a line once all are ready, and after each line of input the pages and bytes that they have been sent.

use std::error::Error;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, Full};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};
use tokio::sync::watch;
use troupe_bus::tls::{self, Trust};
use troupe_bus::{Bus, Login};
use troupe_model::command::Command;
use troupe_model::kinds::Subresource;
use troupe_model::node::{JOIN_PATH, JoinRequest, JoinResponse, JoinToken, NODE_LEASE_NAMESPACE, ReadView, ViewPage};
use troupe_model::pod::{self, Pod};
use troupe_model::{Action, Key, Object, Revision, Timestamp, Verb, time};

type Failure = Box<dyn Error + Send + Sync>;

const HEARTBEAT: Duration = Duration::from_secs(10);
const JOINS_AT_ONCE: usize = 8;

static PAGES: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);
static NEXT_ADDRESS: AtomicU32 = AtomicU32::new(Ipv4Addr::new(10, 128, 0, 1).to_bits());

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let token = JoinToken::parse(&std::env::var("TROUPE_TOKEN")?).ok_or("that is not a join token")?;
    let count: usize = std::env::args().nth(1).ok_or("how many nodes?")?.parse()?;
    let joins = stream::iter(0..count).map(|number| join(&token, format!("joined-{number}")));
    let nodes: Vec<_> = joins.buffer_unordered(JOINS_AT_ONCE).try_collect().await?;
    println!("ready");
    let report = tokio::task::spawn_blocking(|| {
        std::io::stdin().lines().for_each(|_| println!("{} {}", PAGES.swap(0, Relaxed), BYTES.swap(0, Relaxed)));
    });
    tokio::select! {
        ended = report => ended?,
        (ended, ..) = futures::future::select_all(nodes) => {
            eprintln!("a node has failed: {ended:?}");
            std::process::exit(1);
        }
    }
    Ok(())
}

async fn join(token: &JoinToken, name: String) -> Result<tokio::task::JoinHandle<Result<(), Failure>>, Failure> {
    let request = rcgen::CertificateParams::default().serialize_request(&tls::new_key()?)?.pem()?;
    let (bus_key, seed) = Login::new_key()?;
    let body = json!(JoinRequest { name: name.clone(), secret: Some(token.secret.clone()), request, bus_key });
    let tls = Trust::Pinned(token.pin.clone()).client()?.with_no_client_auth();
    let https = HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http1().build();
    let request = http::Request::post(format!("https://{}{JOIN_PATH}", token.server));
    let request = request.body(Full::new(Bytes::from(body.to_string())))?;
    let answer = Client::builder(TokioExecutor::new()).build(https).request(request).await?.collect().await?.to_bytes();
    let JoinResponse { node, bus_url: url, bus_ca: ca, bus_jwt: jwt, .. } = serde_json::from_slice(&answer)?;
    let (logins, login) = watch::channel(Login { url, ca, jwt, seed });
    let bus = Bus::connect_node(&node, login, Arc::default()).await?;
    while !bus.is_connected() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }

    let now = time::seconds(Timestamp::now());
    let size = json!({"cpu": "32", "memory": "128Gi", "pods": "110"});
    let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now});
    let status = json!({"status": {"capacity": size, "allocatable": size, "conditions": [ready]}});
    send(&bus, Action::new(Key::of::<Node>("", &name), Verb::MergePatch(status)).through(Subresource::Status)).await?;
    Ok(tokio::spawn(async move {
        let _logins = logins;
        futures::try_join!(keep_alive(&bus, &name), follow(&bus)).map(drop)
    }))
}

/// A pod that has changed or gone meanwhile is seen to with the next page.
async fn send(bus: &Bus, action: Action) -> Result<(), Failure> {
    match bus.ask(Command { origin: Default::default(), action }).await {
        Err(status) if !status.is_conflict() && !status.is_not_found() => Err(status.into()),
        _ => Ok(()),
    }
}

async fn keep_alive(bus: &Bus, name: &str) -> Result<(), Failure> {
    let key = Key::of::<Lease>(NODE_LEASE_NAMESPACE, name);
    let lease = || json!({"spec": {"holderIdentity": name, "renewTime": time::microseconds(Timestamp::now())}});
    send(bus, Action::create(key.clone(), lease())).await?;
    loop {
        tokio::time::sleep(HEARTBEAT).await;
        send(bus, Action::new(key.clone(), Verb::MergePatch(lease()))).await?;
    }
}

async fn follow(bus: &Bus) -> Result<(), Failure> {
    let mut ticket = None;
    loop {
        let page: ViewPage = bus.ask(ReadView { ticket, until: Revision::default() }).await?;
        ticket = Some(page.ticket);
        PAGES.fetch_add(1, Relaxed);
        for (key, revision, body) in page.changes {
            BYTES.fetch_add(body.as_ref().map_or(0, |body| body.len()), Relaxed);
            let pod = body.filter(|_| key.is::<Pod>()).map(|body| Object::new(key, revision, body));
            if let Some(action) = pod.as_ref().and_then(next_step) {
                send(bus, action).await?;
            }
        }
    }
}

fn next_step(object: &Object) -> Option<Action> {
    if object.meta.is_deleting() {
        return Some(Action::on(object, Verb::Delete { grace_seconds: Some(0), propagation: None }));
    } else if pod::is_ready(object.decoded().ok()?) {
        return None;
    }
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": time::seconds(Timestamp::now())});
    let address = Ipv4Addr::from_bits(NEXT_ADDRESS.fetch_add(1, Relaxed));
    let status: Value = json!({"status": {"phase": "Running", "podIP": address, "conditions": [ready]}});
    Some(Action::on(object, Verb::StrategicPatch(status)).through(Subresource::Status))
}
