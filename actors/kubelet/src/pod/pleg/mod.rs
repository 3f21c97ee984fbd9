//! The pod lifecycle event generator: keeps in touch with containerd, and wakes a pod's worker the moment that one of its processes ends.

pub mod relist;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use containerd_client::events::TaskExit;
use containerd_client::services::v1::SubscribeRequest;
use containerd_client::services::v1::events_client::EventsClient;
use futures::TryStreamExt;
use prost::Message;
use tonic::transport::Channel;
use troupe_bus::Backoff;

use crate::containerd;
use crate::error::{Error, Result};
use crate::pod::WorkerContext;
use crate::runtime::{Containerd, CriResult, answering, label};

const EXITS: &str = r#"topic=="/tasks/exit",namespace=="k8s.io""#;
const EXITS_AT_ONCE: usize = 512;
const SETTLING: Backoff = Backoff { first: Duration::from_millis(4), max: Duration::from_millis(100) };
const MAX_POLLS: u32 = 50;
const START_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs for as long as the runtime does.
pub async fn follow(context: Arc<WorkerContext>, channel: Channel) -> Result<()> {
    let version = answering(&*context.runtime, START_TIMEOUT).await?;
    if containerd::is_private(&context.host.settings) {
        containerd::discard_unflushed(&context.host.settings, &*context.runtime).await?;
        containerd::provide_sandbox_image(&context.host.settings, &*context.runtime).await?;
    } else if let Some(driver) = Containerd(channel.clone()).cgroup_driver().await? {
        context.host.cgroups.set_driver(driver);
    }
    let has_strict_groups = Containerd(channel.clone()).has_strict_groups().await?;
    let ignores_selinux = Containerd(channel.clone()).ignores_selinux().await?;
    context.findings.update(|it| {
        it.has_strict_groups = has_strict_groups;
        it.ignores_selinux = ignores_selinux;
    });
    let has_events = AtomicBool::new(true);
    let listen = async {
        match relay_exits(&context, channel).await {
            Err(Error::Runtime(status)) if status.code() == tonic::Code::Unimplemented => {
                has_events.store(false, Ordering::Relaxed);
                Ok(())
            }
            ended => ended,
        }
    };
    let look = async {
        super::enlist_leftovers(&context).await?;
        context
            .findings
            .update(|it| it.runtime = Some(format!("{}://{}", version.runtime_name, version.runtime_version)));
        context.workers.wake_all();
        Ok(relist::run(&context, &has_events).await?)
    };
    let ended = tokio::try_join!(listen, look);
    context.findings.update(|it| it.runtime = None);
    ended.map(drop)
}

async fn relay_exits(context: &WorkerContext, channel: Channel) -> Result<()> {
    let runtime = Containerd(channel.clone());
    let events = EventsClient::new(channel).subscribe(SubscribeRequest { filters: vec![EXITS.into()] }).await?;
    let relayed = events.into_inner().try_for_each_concurrent(EXITS_AT_ONCE, async |envelope| {
        let exit = envelope.event.and_then(|event| TaskExit::decode(&*event.value).ok());
        // The commands of probes and of `kubectl exec` end too, under ids of their own.
        if let Some(exit) = exit.filter(|exit| exit.id == exit.container_id)
            // What cannot be looked up now is left to the next relist.
            && let Ok(Some(uid)) = settled(&runtime, &exit.id).await
        {
            context.workers.wakes.wake(uid.into());
        }
        Ok(())
    });
    relayed.await?;
    Err(Error::refused("containerd ended its stream of events"))
}

/// CRI learns of an exit from the same event as we do. This waits until it has, and gives the pod's UID.
async fn settled(runtime: &Containerd, id: &str) -> CriResult<Option<String>> {
    for poll in 1..=MAX_POLLS {
        tokio::time::sleep(SETTLING.after(poll)).await;
        let Some((ended, mut labels)) = runtime.look_up(id).await? else { break };
        if ended || poll == MAX_POLLS {
            return Ok(labels.remove(label::POD_UID).filter(|_| labels.contains_key(label::OURS)));
        }
    }
    Ok(None)
}
