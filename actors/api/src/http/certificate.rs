//! The certificate that this api actor serves with. Its key is made in memory, and both are replaced as it runs.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio_rustls::TlsAcceptor;
use troupe_model::Status;
use troupe_model::pki::RenewCertificates;
use troupe_pki::KeyError;
use troupe_pki::ca::{Ca, CertificateProfile};

use crate::api::Api;
use crate::keyring::FromKeys;

const RENEW_EVERY: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub struct ServingCertificate(FromKeys<TlsAcceptor>);

impl ServingCertificate {
    pub fn keep(api: &Arc<Api>) -> Result<Arc<Self>, KeyError> {
        let certificate = Arc::new(Self::default());
        certificate.acceptor(api)?;
        api.runtime.supervisor.spawn("api/certificate", (api.clone(), certificate.clone()), |(api, it)| it.renew(api));
        Ok(certificate)
    }

    /// With the latest. Connections that are open go on with the one that they began with.
    pub fn acceptor(&self, api: &Api) -> Result<TlsAcceptor, KeyError> {
        self.0.get(&api.keyring, |keys| issue(api, &keys.ca))
    }

    async fn renew(self: Arc<Self>, api: Arc<Api>) -> Result<Infallible, Status> {
        let mut orders = api.runtime.bus.broadcasts::<RenewCertificates>().await?;
        while !matches!(tokio::time::timeout(RENEW_EVERY, orders.next()).await, Ok(None)) {
            self.0.forget();
        }
        Err(Status::unavailable("the subscription ended"))
    }
}

fn issue(api: &Api, ca: &Ca) -> Result<TlsAcceptor, KeyError> {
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
    let own = ca.issue(CertificateProfile::server("kube-apiserver", &hosts, &addresses))?;
    let mut config = troupe_bus::tls::server(&own.certificate, &own.key, ca.bundle())?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
