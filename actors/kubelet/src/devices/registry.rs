//! The socket at which device plugins register, and the watch on each one's devices.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use futures::future;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;
use troupe_model::names;

use super::protocol::{DeviceList, LIST_AND_WATCH, OPTIONS, RegisterRequest, VERSION};
use super::{DevicePlugin, DevicePool, Devices, PLUGIN_TIMEOUT, headers};
use crate::error::{At, Result};
use crate::wakes::Wakes;
use crate::{grpc, host, runtime};

pub const SOCKET: &str = "kubelet.sock";
const MAX_PLUGINS: usize = 256;
const BUFFER_BYTES: usize = 4096;

struct PluginRegistry {
    devices: Arc<Devices>,
    directory: PathBuf,
    node_wakes: Wakes<()>,
    /// By resource. A plugin that registers again replaces its own watch.
    watches: Mutex<HashMap<String, AbortOnDropHandle<()>>>,
}

pub async fn serve(devices: Arc<Devices>, directory: PathBuf, node_wakes: Wakes<()>) -> Result<()> {
    let socket = directory.join(SOCKET);
    if UnixStream::connect(&socket).await.is_ok() {
        tracing::warn!(?socket, "another kubelet serves device plugins here; set kubelet.plugin_dir");
        return Ok(());
    }
    fs::create_dir_all(&directory).at(&directory)?;
    // A plugin registers again when it sees its own socket go, or the kubelet's made anew.
    for stale in host::entries(&directory)?.iter().filter(|entry| entry.extension().is_some_and(|it| it == "sock")) {
        fs::remove_file(stale).at(stale)?;
    }
    let listener = UnixListener::bind(&socket).at(&socket)?;
    let registry = Arc::new(PluginRegistry { devices, directory, node_wakes, watches: Mutex::default() });
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = listener.accept().await.at(&socket)?;
        while connections.try_join_next().is_some() {}
        if connections.len() < MAX_PLUGINS {
            connections.spawn(converse(registry.clone(), stream));
        }
    }
}

async fn converse(registry: Arc<PluginRegistry>, stream: UnixStream) {
    let service = hyper::service::service_fn(move |request: http::Request<hyper::body::Incoming>| {
        let registry = registry.clone();
        let register = tower::service_fn(move |request: tonic::Request<RegisterRequest>| {
            future::ready(registry.register(request.into_inner()).map(tonic::Response::new))
        });
        async move { Ok::<_, Infallible>(Grpc::new(ProstCodec::default()).unary(register, request).await) }
    });
    let (from_plugin, to_plugin) = stream.into_split();
    let (to_server, mended) = tokio_util::io::simplex::new(BUFFER_BYTES);
    let connection = TokioIo::new(tokio::io::join(mended, to_plugin));
    // Either ends when the plugin hangs up, which it does once it has its answer.
    tokio::select! {
        _ = headers::replace(from_plugin, to_server) => {}
        _ = http2::Builder::new(TokioExecutor::new()).serve_connection(connection, service) => {}
    }
}

impl PluginRegistry {
    fn register(
        &self,
        RegisterRequest { version, endpoint, resource, options }: RegisterRequest,
    ) -> Result<(), Status> {
        let mut watches = self.watches.lock();
        if version != VERSION {
            return Err(Status::invalid_argument(format!(
                "requested API version {version:?} is not supported; use {VERSION}"
            )));
        } else if !resource.contains('/')
            || resource.contains("kubernetes.io/")
            || names::qualified_name(&resource).is_err()
        {
            return Err(Status::invalid_argument(format!("the ResourceName {resource:?} is invalid")));
        } else if endpoint.contains('/') {
            return Err(Status::invalid_argument("the endpoint must be the name of a socket beside the kubelet's"));
        } else if watches.len() >= MAX_PLUGINS && !watches.contains_key(&resource) {
            return Err(Status::resource_exhausted(format!("a node takes at most {MAX_PLUGINS} device plugins")));
        }
        let channel = runtime::connect(&self.directory.join(endpoint));
        let plugin = DevicePlugin { channel, options: options.unwrap_or_default() };
        let watch = tokio::spawn(watch(self.devices.clone(), self.node_wakes.clone(), resource.clone(), plugin));
        watches.insert(resource, AbortOnDropHandle::new(watch));
        Ok(())
    }
}

async fn watch(devices: Arc<Devices>, node_wakes: Wakes<()>, resource: String, mut plugin: DevicePlugin) {
    // Many say nothing of their options when they register.
    if let Ok(Ok(options)) = tokio::time::timeout(PLUGIN_TIMEOUT, grpc::call(plugin.channel.clone(), OPTIONS, ())).await
    {
        plugin.options = options;
    }
    let update = |change: &dyn Fn(&mut DevicePool)| {
        let mut pools = devices.pools.lock();
        change(pools.entry(resource.clone()).or_default());
        node_wakes.wake(());
        devices.save(&pools)
    };
    let followed: Result<()> = async {
        let mut lists = grpc::follow::<_, DeviceList>(plugin.channel.clone(), LIST_AND_WATCH, ()).await?;
        while let Some(DeviceList { devices }) = lists.message().await? {
            update(&|pool| {
                pool.plugin = Some(plugin.clone());
                pool.offered = devices.iter().map(|device| (device.id.clone(), device.health == "Healthy")).collect();
            })?;
        }
        Ok(())
    }
    .await;
    let withdrawn = update(&|pool| {
        pool.plugin = None;
        pool.offered.values_mut().for_each(|healthy| *healthy = false);
    });
    tracing::info!(
        resource,
        error = followed.and(withdrawn).err().map(tracing::field::display),
        "a device plugin has left"
    );
}
