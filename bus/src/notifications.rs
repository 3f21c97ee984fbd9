//! Notifications: messages with no reply, which every listener gets. One may be lost, so nothing may depend on hearing it.

use std::convert::Infallible;
use std::sync::Arc;

use futures::{FutureExt, Stream, StreamExt};
use troupe_model::request::Request;

use crate::{Bus, BusError, envelope};

impl Bus {
    /// For the one actor that [heeds](Self::heed) it. If that is in this process, it has heard when this returns.
    pub async fn tell<R: Request<Reply = ()>>(&self, notification: R) -> Result<(), BusError> {
        if let Some(listener) = self.local.get() {
            listener(notification)?.await;
            return Ok(());
        }
        let payload = envelope::encode(&notification)?;
        self.while_connected(self.nats.publish(R::SUBJECT, payload)).await?.map_err(BusError::unavailable)
    }

    /// Hears what is told, until the future is dropped. It joins no queue group, where a frozen forerunner gets a share.
    pub async fn heed<R: Request<Reply = ()>>(
        &self,
        hear: impl Fn(R) + Clone + Send + Sync + 'static,
    ) -> Result<Infallible, BusError> {
        let hear_locally = hear.clone();
        let _registration = self.local.register::<R>(Arc::new(move |notification| {
            hear_locally(notification);
            Ok(std::future::ready(()).boxed())
        }));
        let mut notifications = self.broadcasts().await?;
        while let Some(notification) = notifications.next().await {
            hear(notification);
        }
        Err(BusError::unavailable("the subscription ended"))
    }

    /// For every control-plane process. Returns once the server has it.
    pub async fn broadcast<R: Request<Reply = ()>>(&self, notification: R) -> Result<(), BusError> {
        let payload = envelope::encode(&notification)?;
        let send = async {
            self.nats.publish(R::SUBJECT, payload).await.map_err(BusError::unavailable)?;
            self.nats.flush().await.map_err(BusError::unavailable)
        };
        self.while_connected(send).await?
    }

    /// Every notification of one type from now on, this process's own among them.
    pub async fn broadcasts<R: Request<Reply = ()>>(&self) -> Result<impl Stream<Item = R> + Unpin + use<R>, BusError> {
        let messages = self.nats.subscribe(R::SUBJECT).await.map_err(BusError::unavailable)?;
        Ok(messages.filter_map(|message| std::future::ready(envelope::decode(&message.payload).ok())))
    }
}
