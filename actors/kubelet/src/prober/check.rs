//! One probe or hook, run once: a command, an HTTP request, a TCP connection, a gRPC health check or a sleep.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, HTTPGetAction, LifecycleHandler, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tokio::net::TcpStream;
use tonic::transport::Endpoint;

use super::http::HttpGet;
use crate::grpc;
use crate::inputs::expand;
use crate::runtime::ContainerRuntime;

const MAX_OUTPUT_BYTES: usize = 1024;
const SERVING: i32 = 1;

pub(super) type CheckResult<T> = Result<T, Box<dyn Error + Send + Sync>>;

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
    HttpProbe(&'a HTTPGetAction),
    HttpHook(&'a HTTPGetAction),
    Tcp { host: &'a str, port: &'a IntOrString },
    Grpc { port: i32, service: &'a str },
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
            Probe { http_get: Some(action), .. } => Self::HttpProbe(action),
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
            LifecycleHandler { http_get: Some(action), .. } => Self::HttpHook(action),
            LifecycleHandler { sleep: Some(sleep), .. } => {
                Self::Sleep(Duration::from_secs(sleep.seconds.unsigned_abs()))
            }
            _ => Self::Unusable,
        }
    }

    pub async fn run(&self, target: &ProbeTarget, limit: Duration) -> ProbeResult {
        let attempt = async {
            match self {
                Self::HttpProbe(action) => {
                    let get = http_get(action, target)?;
                    get.probe().await
                }
                Self::HttpHook(action) => {
                    let get = http_get(action, target)?;
                    get.hook().await
                }
                Self::Tcp { host, port } => dial(host, resolve(port, target)?).await.map(drop),
                Self::Grpc { port, service } => {
                    ask_health(&authority(&target.address, (*port).try_into()?), service).await
                }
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

fn http_get(action: &HTTPGetAction, target: &ProbeTarget) -> CheckResult<HttpGet> {
    HttpGet::new(action, &authority(host(&action.host, target), resolve(&action.port, target)?))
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

pub(super) fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

pub(super) async fn dial(host: &str, port: u16) -> CheckResult<TcpStream> {
    let address = authority(host, port);
    Ok(TcpStream::connect(&address).await.map_err(|error| format!("dial tcp {address}: {}", error.kind()))?)
}

async fn ask_health(authority: &str, service: &str) -> CheckResult<()> {
    let connected = Endpoint::from_shared(format!("http://{authority}"))?.connect().await;
    let channel = connected.map_err(|_| format!("failed to connect service {authority:?}"))?;
    let asked = grpc::call(channel, "/grpc.health.v1.Health/Check", HealthRequest { service: service.into() }).await;
    match asked.map_err(|status| format!("health rpc probe failed: {}", status.message()))? {
        HealthResponse { status: SERVING } => Ok(()),
        HealthResponse { status } => Err(format!("service unhealthy (responded with status {status})").into()),
    }
}
