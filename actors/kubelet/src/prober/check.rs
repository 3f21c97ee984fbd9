//! One probe or hook, run once: a command, an HTTP request, a TCP connection, a gRPC health check or a sleep.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, Request, Uri, header};
use http_body_util::Empty;
use k8s_openapi::api::core::v1::{Container, HTTPGetAction, LifecycleHandler, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::Endpoint;
use troupe_bus::tls::Trust;

use crate::inputs::expand;
use crate::runtime::ContainerRuntime;
use crate::{grpc, http_client};

const MAX_OUTPUT_BYTES: usize = 1024;
const MAX_REDIRECTS: usize = 10;
const SERVING: i32 = 1;

type CheckResult<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// One run of a container, with all that its hooks and probes need to know.
pub struct ProbeTarget {
    pub runtime: Arc<dyn ContainerRuntime>,
    pub id: String,
    pub address: String,
    pub container: Container,
    /// What `$(NAME)` means in a probe's command.
    pub variables: HashMap<String, String>,
}

pub enum ProbeHandler<'a> {
    Command(Vec<String>),
    /// A hook passes on any answer, and a probe only on a good one.
    Http {
        action: &'a HTTPGetAction,
        any_answer: bool,
    },
    Tcp {
        host: &'a str,
        port: &'a IntOrString,
    },
    Grpc {
        port: i32,
        service: &'a str,
    },
    Sleep(Duration),
    Unusable,
}

#[derive(Debug, PartialEq)]
pub enum ProbeResult {
    Passed,
    Failed(String),
    /// The check could not be made.
    Unknown(String),
}

#[derive(Clone, PartialEq, prost::Message)]
struct HealthRequest {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Clone, PartialEq, prost::Message)]
struct HealthResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

impl<'a> ProbeHandler<'a> {
    pub fn of_probe(probe: &'a Probe, target: &'a ProbeTarget) -> Self {
        match probe {
            Probe { exec: Some(exec), .. } => {
                let words = exec.command.iter().flatten();
                Self::Command(words.map(|word| expand(word, |name| target.variables.get(name))).collect())
            }
            Probe { http_get: Some(action), .. } => Self::Http { action, any_answer: false },
            Probe { tcp_socket: Some(tcp), .. } => Self::Tcp { host: host(&tcp.host, target), port: &tcp.port },
            Probe { grpc: Some(grpc), .. } => {
                Self::Grpc { port: grpc.port, service: grpc.service.as_deref().unwrap_or("") }
            }
            _ => Self::Unusable,
        }
    }

    pub fn of_hook(hook: &'a LifecycleHandler) -> Self {
        match hook {
            LifecycleHandler { exec: Some(exec), .. } => Self::Command(exec.command.clone().unwrap_or_default()),
            LifecycleHandler { http_get: Some(action), .. } => Self::Http { action, any_answer: true },
            LifecycleHandler { sleep: Some(sleep), .. } => {
                Self::Sleep(Duration::from_secs(sleep.seconds.unsigned_abs()))
            }
            _ => Self::Unusable,
        }
    }

    pub async fn run(&self, target: &ProbeTarget, limit: Duration) -> ProbeResult {
        let attempt = async {
            match self {
                Self::Http { action, any_answer } => match get(action, target).await? {
                    code if *any_answer || (200..400).contains(&code) => Ok(()),
                    code => Err(format!("HTTP probe failed with statuscode: {code}").into()),
                },
                Self::Tcp { host, port } => dial(host, resolve(port, target)?).await.map(drop),
                Self::Grpc { port, service } => ask_health(&ca(&target.address, (*port).try_into()?), service).await,
                Self::Sleep(duration) => {
                    tokio::time::sleep(*duration).await;
                    Ok(())
                }
                Self::Command(_) | Self::Unusable => Err("it names no handler that can be run".into()),
            }
        };
        if let Self::Command(command) = self {
            return execute(command, target, limit).await;
        }
        match tokio::time::timeout(limit, attempt).await {
            Ok(Ok(())) => ProbeResult::Passed,
            Ok(Err(error)) => ProbeResult::Failed(error.to_string()),
            Err(_) => ProbeResult::Failed(format!("no answer in {limit:?}: context deadline exceeded")),
        }
    }
}

async fn execute(command: &[String], target: &ProbeTarget, limit: Duration) -> ProbeResult {
    match target.runtime.execute(&target.id, command.into(), limit).await {
        Ok(ended) if ended.exit_code == 0 => ProbeResult::Passed,
        Ok(ended) => {
            let output: Vec<u8> = ended.stdout.into_iter().chain(ended.stderr).take(MAX_OUTPUT_BYTES).collect();
            ProbeResult::Failed(String::from_utf8_lossy(&output).into())
        }
        Err(status) if status.code() == tonic::Code::DeadlineExceeded => {
            ProbeResult::Failed(format!("command timed out: {:?} timed out after {limit:?}", command.join(" ")))
        }
        Err(status) => ProbeResult::Unknown(status.message().into()),
    }
}

fn host<'a>(named: &'a Option<String>, target: &'a ProbeTarget) -> &'a str {
    named.as_deref().filter(|host| !host.is_empty()).unwrap_or(&target.address)
}

fn resolve(port: &IntOrString, target: &ProbeTarget) -> CheckResult<u16> {
    let number = match port {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => {
            let named = target.container.ports.iter().flatten().find(|port| port.name.as_ref() == Some(name));
            let number = named.map(|port| port.container_port).or_else(|| name.parse().ok());
            number.ok_or_else(|| format!("port {name:?} not found"))?
        }
    };
    Ok(number.try_into()?)
}

fn ca(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

async fn dial(host: &str, port: u16) -> CheckResult<TcpStream> {
    let address = ca(host, port);
    Ok(TcpStream::connect(&address).await.map_err(|error| format!("dial tcp {address}: {}", error.kind()))?)
}

/// The status code at the end of the redirects that stay on the same host.
async fn get(action: &HTTPGetAction, target: &ProbeTarget) -> CheckResult<u16> {
    let host = host(&action.host, target);
    let mut port = resolve(&action.port, target)?;
    let mut secure = action.scheme.as_deref() == Some("HTTPS");
    let mut path =
        format!("/{}", action.path.as_deref().unwrap_or_default().trim_start_matches('/').replace(' ', "%20"));
    let mut headers = HeaderMap::new();
    for given in action.http_headers.iter().flatten() {
        headers.append(HeaderName::try_from(&given.name)?, given.value.parse()?);
    }
    for _ in 0..MAX_REDIRECTS {
        let mut request = Request::get(&path).body(Empty::new())?;
        *request.headers_mut() = headers.clone();
        let usual = [
            (header::HOST, ca(host, port)),
            (header::USER_AGENT, "kube-probe/1.34".into()),
            (header::ACCEPT, "*/*".into()),
            (header::CONNECTION, "close".into()),
        ];
        for (name, value) in usual {
            request.headers_mut().entry(name).or_insert(value.parse()?);
        }
        let stream = dial(host, port).await?;
        let response = match secure {
            true => http_client::send(trusting()?.connect(host.to_owned().try_into()?, stream).await?, request).await?,
            false => http_client::send(stream, request).await?,
        };
        let location = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
        let next = location.and_then(|location| Uri::try_from(location.as_bytes()).ok());
        let is_local = |next: &Uri| next.host().is_none_or(|to| to.trim_matches(['[', ']']) == host);
        let Some(next) = next.filter(is_local) else { return Ok(response.status().as_u16()) };
        if let Some(scheme) = next.scheme_str() {
            secure = scheme == "https";
            port = next.port_u16().unwrap_or(if secure { 443 } else { 80 });
        }
        path = next.path_and_query().map_or("/", PathAndQuery::as_str).into();
    }
    Err(format!("stopped after {MAX_REDIRECTS} redirects").into())
}

async fn ask_health(ca: &str, service: &str) -> CheckResult<()> {
    let connected = Endpoint::from_shared(format!("http://{ca}"))?.connect().await;
    let channel = connected.map_err(|_| format!("failed to connect service {ca:?}"))?;
    let asked = grpc::call(channel, "/grpc.health.v1.Health/Check", HealthRequest { service: service.into() }).await;
    match asked.map_err(|status| format!("health rpc probe failed: {}", status.message()))? {
        HealthResponse { status: SERVING } => Ok(()),
        HealthResponse { status } => Err(format!("service unhealthy (responded with status {status})").into()),
    }
}

/// An HTTPS probe asks whether the server answers, not who it is: pods seldom have a certificate for their address.
fn trusting() -> CheckResult<TlsConnector> {
    Ok(Arc::new(Trust::Anyone.client()?.with_no_client_auth()).into())
}
