//! Asks the host's own name servers about names outside the cluster, and keeps their answers for a short while.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::op::{Query, ResponseCode};
use hickory_resolver::{Resolver, TokioResolver};
use parking_lot::Mutex;

use super::message::Forwarded;

/// For each server. A pod's resolver gives up after five seconds.
const SERVER_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_SERVERS: usize = 3;
/// As in the CoreDNS that kubeadm sets up.
const MAX_CACHE_AGE: Duration = Duration::from_secs(30);
const MAX_CACHED_ANSWERS: u64 = 4096;
pub const MAX_QUERIES: usize = 512;

pub struct Upstream {
    /// Read for each query, so that a change of network takes effect at once.
    resolv_conf: PathBuf,
    /// The cluster's DNS address. A host that lists it must not be asked in a circle.
    own_address: IpAddr,
    /// One for each server, since they must be asked in order: the first may know private names that others deny.
    resolvers: Mutex<(Vec<IpAddr>, Arc<[TokioResolver]>)>,
}

impl Upstream {
    pub fn new(resolv_conf: PathBuf, own_address: IpAddr) -> Self {
        Self { resolv_conf, own_address, resolvers: Mutex::default() }
    }

    /// The answer of the first server that gives one.
    pub async fn ask(&self, query: Query) -> Option<Forwarded> {
        for resolver in self.resolvers().await.iter() {
            let (code, answers, authorities) = match resolver.lookup(query.name().clone(), query.query_type()).await {
                Ok(found) => (ResponseCode::NoError, found.answers().to_vec(), Vec::new()),
                Err(NetError::Dns(DnsError::NoRecordsFound(none))) => {
                    (none.response_code, Vec::new(), Vec::from_iter(none.soa.map(|soa| soa.into_record_of_rdata())))
                }
                Err(NetError::Dns(DnsError::ResponseCode(code))) => (code, Vec::new(), Vec::new()),
                Err(error) => {
                    tracing::debug!(%error, "a name server failed");
                    continue;
                }
            };
            return Some(Forwarded { code, answers, authorities });
        }
        None
    }

    async fn resolvers(&self) -> Arc<[TokioResolver]> {
        let configuration = tokio::fs::read_to_string(&self.resolv_conf).await.unwrap_or_default();
        let listed = configuration.lines().filter_map(|line| {
            line.trim_start().strip_prefix("nameserver")?.split_whitespace().next()?.parse::<IpAddr>().ok()
        });
        let servers: Vec<_> = listed.filter(|server| *server != self.own_address).take(MAX_SERVERS).collect();
        let mut known = self.resolvers.lock();
        if known.0 != servers {
            let resolvers = servers.iter().filter_map(|server| resolver(*server).ok()).collect();
            *known = (servers, resolvers);
        }
        known.1.clone()
    }
}

fn resolver(server: IpAddr) -> Result<TokioResolver, NetError> {
    let config = ResolverConfig::from_name_servers(vec![NameServerConfig::udp_and_tcp(server)]);
    let mut builder = Resolver::builder_with_config(config, TokioRuntimeProvider::default());
    let options = builder.options_mut();
    options.timeout = SERVER_TIMEOUT;
    // The pod's own resolver tries again.
    options.attempts = 0;
    options.max_active_requests = MAX_QUERIES;
    options.use_hosts_file = ResolveHosts::Never;
    // The kernel's ephemeral range holds no node port.
    options.os_port_selection = true;
    options.cache_size = MAX_CACHED_ANSWERS;
    options.positive_max_ttl = Some(MAX_CACHE_AGE);
    options.negative_max_ttl = Some(MAX_CACHE_AGE);
    builder.build()
}
