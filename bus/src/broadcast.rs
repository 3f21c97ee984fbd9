//! Hints for every control-plane process at once. One may be lost, so nothing may depend on hearing it.

use futures::{Stream, StreamExt};
use troupe_model::request::Request;

use crate::{Bus, BusError, envelope};

impl Bus {
    /// Returns once the server has it.
    pub async fn broadcast<R: Request<Reply = ()>>(&self, hint: R) -> Result<(), BusError> {
        let payload = envelope::seal(&hint)?;
        let send = async {
            self.nats.publish(R::SUBJECT, payload).await.map_err(BusError::unavailable)?;
            self.nats.flush().await.map_err(BusError::unavailable)
        };
        self.while_connected(send).await?
    }

    /// Every hint of one type from now on, this process's own among them.
    pub async fn broadcasts<R: Request<Reply = ()>>(&self) -> Result<impl Stream<Item = R> + Unpin + use<R>, BusError> {
        let messages = self.nats.subscribe(R::SUBJECT).await.map_err(BusError::unavailable)?;
        Ok(messages.filter_map(|message| std::future::ready(envelope::open(&message.payload).ok())))
    }
}
