//! The certificate that this api actor serves with. Its key is made in memory, and both are replaced as it runs.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use troupe_model::Status;
use troupe_model::pki::RenewCertificates;
use troupe_pki::KeyError;
use troupe_pki::ca::CertificateProfile;

use crate::api::Api;

const RENEW_EVERY: Duration = Duration::from_secs(24 * 3600);

/// Always holds the latest. Connections that are open go on with the one that they began with.
pub fn keep(api: &Arc<Api>) -> Result<watch::Receiver<TlsAcceptor>, KeyError> {
    let (renewals, latest) = watch::channel(issue(api)?);
    api.runtime.supervisor.spawn("api/certificate", (api.clone(), renewals), |(api, renewals)| renew(api, renewals));
    Ok(latest)
}

async fn renew(api: Arc<Api>, renewals: watch::Sender<TlsAcceptor>) -> Result<Infallible, Status> {
    let mut orders = api.runtime.bus.broadcasts::<RenewCertificates>().await?;
    while !matches!(tokio::time::timeout(RENEW_EVERY, orders.next()).await, Ok(None)) {
        renewals.send_replace(issue(&api).map_err(Status::internal)?);
    }
    Err(Status::unavailable("the subscription ended"))
}

fn issue(api: &Api) -> Result<TlsAcceptor, KeyError> {
    let settings = &api.settings;
    let in_cluster = format!("kubernetes.default.svc.{}", settings.cluster_domain);
    let hosts =
        ["localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc", &in_cluster, &settings.host_name];
    let addresses: [IpAddr; 5] = [
        settings.advertise,
        settings.listen.ip(),
        api.pipeline.service_address().into(),
        Ipv4Addr::LOCALHOST.into(),
        Ipv6Addr::LOCALHOST.into(),
    ];
    let own = api.keys.ca.issue(CertificateProfile::server("kube-apiserver", &hosts, &addresses))?;
    let mut config = troupe_bus::tls::server(&own.certificate, &own.key, api.keys.ca.pem())?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
