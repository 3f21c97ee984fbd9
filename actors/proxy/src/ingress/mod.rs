//! The built-in Ingress controller. Every node serves every Ingress of our class, and only then holds its ports.

mod gateway;
mod routing;

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::stream;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde_json::Value;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use troupe_bus::shell::{self, Reconciler, Turn};
use troupe_bus::{Client, tls};
use troupe_model::ingress::is_built_in;
use troupe_model::{Action, Event, Json, Key, Notice, Resource, Snapshot, Verb};

use self::gateway::Gateway;
use self::routing::Routing;
use crate::Context;
use crate::catalog::{Directory, Name};
use crate::error::Error;
use crate::sockets::{self, CLIENT_PATIENCE, OpenPorts};

const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;
const MOST_CONNECTIONS: usize = 4096;

/// The gateway behind the ports that its Ingresses need.
struct Entrance {
    gateway: Arc<Gateway>,
    tls: TlsAcceptor,
    ports: OpenPorts,
}

impl Entrance {
    fn new(directory: Directory) -> Result<Self, Error> {
        let gateway = Arc::new(Gateway::new(directory));
        let tls = ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions()?;
        let tls = tls.with_no_client_auth().with_cert_resolver(gateway.clone());
        Ok(Self { gateway, tls: Arc::new(tls).into(), ports: OpenPorts::default() })
    }

    async fn route(&self, cluster: &Snapshot) -> Result<(), Error> {
        let routing = Routing::of(cluster);
        let needs = [(HTTP_PORT, routing.has_rules()), (HTTPS_PORT, routing.has_certificates())];
        *self.gateway.routing.write() = routing;
        let serve = |port, listener| {
            let (gateway, tls) = (self.gateway.clone(), self.tls.clone());
            sockets::accept(listener, MOST_CONNECTIONS, move |stream, client| {
                let (gateway, tls) = (gateway.clone(), tls.clone());
                async move {
                    if port == HTTP_PORT {
                        gateway.serve(stream, client, "http").await;
                    } else if let Ok(Ok(stream)) = timeout(CLIENT_PATIENCE, tls.accept(stream)).await {
                        gateway.serve(stream, client, "https").await;
                    }
                }
            })
        };
        self.ports.set(needs.into_iter().filter_map(|(port, needed)| needed.then_some(port)).collect(), serve).await
    }

    /// The certificate chain and key in a TLS Secret, or what is wrong with them.
    fn certified_key(&self, secret: &Value) -> Result<CertifiedKey, String> {
        let bytes = |name: &str| BASE64_STANDARD.decode(secret["data"][name].text()).unwrap_or_default();
        let chain = CertificateDer::pem_slice_iter(&bytes("tls.crt")).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or("tls.crt holds no PEM certificate")?;
        let key = PrivateKeyDer::from_pem_slice(&bytes("tls.key")).or(Err("tls.key holds no PEM private key"))?;
        CertifiedKey::from_der(chain, key, self.tls.config().crypto_provider()).map_err(|error| error.to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Task {
    Routing,
    Certificate(Name),
}

struct Ingresses {
    entrance: Entrance,
    client: Client,
}

impl Ingresses {
    /// While the API is away, or the Secret is damaged, the last good certificate stays in use.
    async fn read_certificate(&self, secret: Name, cluster: &Snapshot) -> Result<(), Error> {
        let certificates = &self.entrance.gateway.certificates;
        let users: Vec<_> = (cluster.all::<Ingress>(Some(&secret.0)))
            .filter(|ingress| routing::secrets(ingress).contains(&secret) && is_built_in(ingress, cluster))
            .collect();
        if users.is_empty() {
            certificates.write().remove(&secret);
            return Ok(());
        }
        let read = match self.client.send(Action::new(Key::of::<Secret>(&secret.0, &secret.1), Verb::Get), None).await {
            Ok(answer) => self.entrance.certified_key(&answer.object),
            Err(status) if status.is_not_found() => {
                certificates.write().remove(&secret);
                Err("it does not exist".into())
            }
            Err(status) => return Err(status.into()),
        };
        match read {
            Ok(key) => drop(certificates.write().insert(secret, Arc::new(key))),
            Err(why) => {
                let message = format!("The Secret {:?} cannot be used for TLS: {why}", secret.1);
                users.iter().for_each(|it| self.client.notify(Notice::warning(it, "BadCertificate", &message), None));
            }
        }
        Ok(())
    }
}

impl Reconciler for Ingresses {
    type Key = Task;
    type Error = Error;

    fn watches(&self, resource: &Resource) -> bool {
        resource.is::<Ingress>() || resource.is::<IngressClass>() || resource.is::<Secret>()
    }

    fn wakes(&self, event: &Event, cluster: &Snapshot) -> Vec<Task> {
        let Key { resource, namespace, name } = &event.key;
        if resource.is::<Secret>() {
            let has_ingresses = cluster.all::<Ingress>(Some(namespace)).next().is_some();
            return has_ingresses.then(|| Task::Certificate((namespace.clone(), name.clone()))).into_iter().collect();
        }
        let ingresses: Vec<_> = match resource.is::<Ingress>() {
            true => event.sides().collect(),
            false => cluster.all::<Ingress>(None).collect(),
        };
        let secrets = ingresses.into_iter().flat_map(|ingress| routing::secrets(ingress));
        secrets.map(Task::Certificate).chain([Task::Routing]).collect()
    }

    async fn reconcile(&self, Turn { key, cluster, .. }: Turn<Task>) -> Result<Option<Duration>, Error> {
        match key {
            Task::Routing => self.entrance.route(&cluster).await?,
            Task::Certificate(secret) => self.read_certificate(secret, &cluster).await?,
        }
        Ok(None)
    }
}

pub(crate) async fn run(Context { stage, settings, directory }: Context) -> Result<(), Error> {
    let client = Client::for_node(&stage, "ingress", &settings.node_name);
    let ingresses = Ingresses { entrance: Entrance::new(directory)?, client };
    Err(shell::run(&stage.cache, Arc::new(ingresses), stream::pending()).await.into())
}

#[cfg(test)]
mod tests;
