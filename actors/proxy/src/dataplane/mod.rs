//! The process that answers DNS, Ingress and health checks for a node. It goes on with what it last knew while the proxy
//! is away, and a new build of it takes its sockets over, so no restart or upgrade refuses a single query.

mod feed;
mod handover;

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use futures::future::{BoxFuture, OptionFuture};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use tokio::net::UnixListener;
use tokio_util::sync::CancellationToken;
use troupe_model::Snapshot;

pub(crate) use self::feed::feed;
use self::feed::{Update, Updates};
use crate::catalog::{Catalog, SharedCatalog};
use crate::error::{Error, cannot};
use crate::sockets::{OpenPorts, Port, Socket};
use crate::{Settings, dns, health, ingress};

/// Beside the socket: a line for each port that cannot be opened.
const FAILURES: &str = "failures";
const RETRY_PORTS: Duration = Duration::from_secs(1);
/// How long a process that has been replaced goes on with the connections that it has, such as WebSockets.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(600);

/// What keeps the process whose socket is in `directory` from serving.
pub fn failures(directory: &Path) -> Vec<String> {
    fs::read_to_string(directory.join(FAILURES)).unwrap_or_default().lines().map(String::from).collect()
}

/// Serves what the proxy tells it at `socket`, until another process takes over. Only root may reach the socket's directory.
pub async fn serve(settings: Settings, socket: &Path) -> Result<(), Error> {
    let proxies = listen(socket)?;
    let mut dataplane = Dataplane::new(settings, socket).await?;
    let (mut updates, mut draft): (Option<Updates>, _) = (None, Snapshot::default());
    // There is none until this process has something to serve, and has itself taken over.
    let mut successors: Option<UnixListener> = None;
    loop {
        tokio::select! {
            accepted = proxies.accept() => match accepted {
                // The last to connect is the proxy that runs, and it tells everything anew.
                Ok((stream, _)) => (updates, draft) = (Some(feed::updates(stream)), Snapshot::default()),
                Err(_) => tokio::time::sleep(RETRY_PORTS).await,
            },
            Some(update) = OptionFuture::from(updates.as_mut().map(StreamExt::next)) => match update {
                Some(Update::Object(key, revision, body)) => drop(draft.apply(key, revision, body)),
                Some(Update::Certificate(secret, pair)) => dataplane.ingress.certify(secret, pair.as_ref()),
                Some(Update::Whole) => {
                    dataplane.show(&draft);
                    if successors.is_none() {
                        dataplane.ports.inherit(handover::take(socket).await);
                        successors = Some(listen(&handover::socket_beside(socket))?);
                    }
                    dataplane.open_ports().await;
                }
                None => updates = None,
            },
            () = tokio::time::sleep(RETRY_PORTS), if !dataplane.failures.is_empty() => dataplane.open_ports().await,
            Some(Ok((successor, _))) = OptionFuture::from(successors.as_ref().map(UnixListener::accept)) => {
                match handover::give(&successor, dataplane.ports.sockets()).await {
                    Ok(()) => break,
                    Err(error) => tracing::warn!(%error, "the sockets were not handed over"),
                }
            }
        }
    }
    drop((proxies, updates, successors));
    dataplane.retiring.cancel();
    // Whatever is still open then is cut.
    let _ = tokio::time::timeout(DRAIN_TIMEOUT, dataplane.ports.drain()).await;
    Ok(())
}

fn listen(socket: &Path) -> Result<UnixListener, Error> {
    let removed = fs::remove_file(socket)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) });
    removed.and_then(|()| UnixListener::bind(socket)).map_err(cannot(format!("listen at {}", socket.display())))
}

struct Dataplane {
    settings: Arc<Settings>,
    cluster: Snapshot,
    shared_catalog: SharedCatalog,
    dns: Arc<dns::DnsServer>,
    dns_ports: [Port; 2],
    ingress: ingress::IngressServer,
    ports: OpenPorts,
    retiring: CancellationToken,
    failures: String,
    failures_file: PathBuf,
}

impl Dataplane {
    async fn new(settings: Settings, socket: &Path) -> Result<Self, Error> {
        let settings = Arc::new(settings);
        let shared_catalog = SharedCatalog::default();
        let retiring = CancellationToken::new();
        let failures_file = socket.with_file_name(FAILURES);
        let dns = Arc::new(dns::DnsServer::new(settings.clone(), shared_catalog.clone()));
        Ok(Self {
            dns_ports: dns::take_address(&settings).await?,
            ingress: ingress::IngressServer::new(shared_catalog.clone(), dns.clone(), retiring.clone())?,
            dns,
            cluster: Snapshot::default(),
            ports: OpenPorts::default(),
            failures: fs::read_to_string(&failures_file).unwrap_or_default(),
            failures_file,
            settings,
            shared_catalog,
            retiring,
        })
    }

    fn show(&mut self, cluster: &Snapshot) {
        let mut catalog = self.shared_catalog.latest().unwrap_or_default();
        let mut reroute = false;
        for delta in cluster.changes_since(&self.cluster, |_| true) {
            reroute |= delta.key.is::<Ingress>() || delta.key.is::<IngressClass>();
            if Catalog::watches(&delta.key.resource) {
                catalog.apply(&delta, &self.settings.node_name);
            }
        }
        self.shared_catalog.publish(catalog);
        if reroute {
            self.ingress.route(cluster);
        }
        self.cluster = cluster.clone();
    }

    async fn open_ports(&mut self) {
        let catalog = self.shared_catalog.latest().unwrap_or_default();
        let mut ingress_ports = self.ingress.ports();
        // A balancer that had the port first would lose it to a listener at the proxy's next start.
        ingress_ports.retain(|port| !catalog.has_balancer_on(*port));
        let public = ingress_ports.iter().chain(catalog.health_ports.iter().map(|(port, _)| port));
        let public = public.map(|port| Port::Tcp(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, *port)));
        let wanted: BTreeSet<_> = public.chain(self.dns_ports).collect();
        let serve = |port: Port, socket| -> BoxFuture<'static, ()> {
            let number = port.address().port();
            let retiring = self.retiring.clone();
            match socket {
                Socket::Tcp(listener) if ingress_ports.contains(&number) => {
                    self.ingress.clone().serve(listener, number).boxed()
                }
                Socket::Tcp(listener) if !self.dns_ports.contains(&port) => {
                    health::serve(listener, number, self.settings.clone(), self.shared_catalog.clone(), retiring)
                        .boxed()
                }
                socket => self.dns.clone().serve(socket, retiring),
            }
        };
        let failures: String = self.ports.set(wanted, serve).await.iter().map(|error| format!("{error}\n")).collect();
        if failures != self.failures {
            failures.lines().for_each(|failure| tracing::warn!("{failure}"));
            if let Err(error) = fs::write(&self.failures_file, &failures) {
                tracing::warn!(%error, "`troupe status` will not know which ports are open");
            }
            self.failures = failures;
        }
    }
}
