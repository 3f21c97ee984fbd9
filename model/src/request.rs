//! What makes a type a request on the bus.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A message that one actor answers, in this process or in another.
pub trait Request: Serialize + DeserializeOwned + Send + 'static {
    /// Where it is sent. Subjects are fixed words: no user's text is ever part of one.
    const SUBJECT: &'static str;
    /// Whether it does no harm to carry it out twice, even much later. If so, a slow answer gets it sent again.
    const REPEATABLE: bool = false;

    type Reply: Serialize + DeserializeOwned + Send + 'static;
}
