//! Keeps in touch with containerd, and wakes a pod's worker the moment that one of its processes ends.

use std::sync::Arc;
use std::time::Duration;

use containerd_client::events::TaskExit;
use containerd_client::services::v1::SubscribeRequest;
use containerd_client::services::v1::events_client::EventsClient;
use futures::TryStreamExt;
use prost::Message;
use tonic::transport::Channel;
use troupe_bus::Backoff;

use super::{Containerd, Reply, Runtime, cri, label};
use crate::containerd;
use crate::error::{Error, Result};
use crate::kubelet::Kubelet;

const EXITS: &str = r#"topic=="/tasks/exit",namespace=="k8s.io""#;
const EXITS_AT_ONCE: usize = 512;
const SETTLING: Backoff = Backoff { first: Duration::from_millis(4), longest: Duration::from_millis(100) };
const MOST_LOOKS: u32 = 600;
/// A runtime that is starting answers within moments, and the node's readiness waits for it.
const WHILE_STARTING: Duration = Duration::from_millis(10);
const TO_START: Duration = Duration::from_secs(10);

/// Runs for as long as the runtime does.
pub async fn follow(kubelet: Arc<Kubelet>, channel: Channel) -> Result<()> {
    let version = answering(&*kubelet.runtime, TO_START).await?;
    containerd::provide_sandbox_image(&kubelet).await?;
    // The subscription gives no sign of life until its first event, so what it may have missed is looked for beside it.
    let announce = async {
        crate::pod::enlist_leftovers(&kubelet).await?;
        kubelet.find(|it| it.runtime = Some(format!("{}://{}", version.runtime_name, version.runtime_version)));
        kubelet.wake_every_pod();
        Ok::<_, Error>(())
    };
    let ended = tokio::try_join!(relay_exits(&kubelet, channel), announce);
    kubelet.find(|it| it.runtime = None);
    ended.map(drop)
}

/// Gives a runtime that is starting up to `patience` to do so.
pub async fn answering(runtime: &dyn Runtime, patience: Duration) -> Reply<cri::VersionResponse> {
    let began = tokio::time::Instant::now();
    loop {
        match runtime.version().await {
            Err(_) if began.elapsed() < patience => tokio::time::sleep(WHILE_STARTING + began.elapsed() / 32).await,
            answer => return answer,
        }
    }
}

async fn relay_exits(kubelet: &Kubelet, channel: Channel) -> Result<()> {
    let runtime = Containerd(channel.clone());
    let events = EventsClient::new(channel).subscribe(SubscribeRequest { filters: vec![EXITS.into()] }).await?;
    let relayed = events.into_inner().try_for_each_concurrent(EXITS_AT_ONCE, async |envelope| {
        let exit = envelope.event.and_then(|event| TaskExit::decode(&*event.value).ok());
        // The commands of probes and of `kubectl exec` end too, under ids of their own.
        if let Some(exit) = exit.filter(|exit| exit.id == exit.container_id) {
            match settled(&runtime, &exit.id).await {
                Ok(pod) => pod.into_iter().for_each(|uid| kubelet.pod_wakes.wake(uid.into())),
                Err(_) => kubelet.wake_every_pod(),
            }
        }
        Ok(())
    });
    relayed.await?;
    Err(Error::refused("containerd ended its stream of events"))
}

/// CRI learns of an exit from the same event as we do. This waits until it has, and gives the pod's UID.
async fn settled(runtime: &Containerd, id: &str) -> Reply<Option<String>> {
    for look in 1..=MOST_LOOKS {
        tokio::time::sleep(SETTLING.after(look)).await;
        let Some((ended, mut labels)) = runtime.look_up(id).await? else { break };
        if ended || look == MOST_LOOKS {
            return Ok(labels.remove(label::POD_UID).filter(|_| labels.contains_key(label::OURS)));
        }
    }
    Ok(None)
}
