//! The form of every message on the wire: MessagePack, with a format number in front of a typed body.

use bytes::Bytes;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::BusError;

/// Raised only by a change that an older reader would misread. Adding a field needs no new number.
const FORMAT: u8 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u8,
    body: T,
}

pub fn encode<T: Serialize>(body: &T) -> Result<Bytes, BusError> {
    // With field names, so that processes of two releases can talk during an upgrade.
    let bytes = rmp_serde::to_vec_named(&Envelope { format: FORMAT, body });
    bytes.map(Bytes::from).map_err(|error| BusError::Garbled(error.to_string()))
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, BusError> {
    let error = match rmp_serde::from_slice::<Envelope<T>>(bytes) {
        Ok(Envelope { format: FORMAT, body }) => return Ok(body),
        other => other.err(),
    };
    Err(BusError::Garbled(match rmp_serde::from_slice::<Envelope<IgnoredAny>>(bytes) {
        Ok(Envelope { format, .. }) if format != FORMAT => format!("it has format {format}, and this is {FORMAT}"),
        _ => error.map(|error| error.to_string()).unwrap_or_default(),
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use troupe_model::{Action, Key};

    use super::*;

    #[test]
    fn a_body_comes_back_as_it_went() {
        let action = Action::create(Key::default(), json!({"a": [1, -2, 0.5, null, "\u{0}é"], "b": {}}));
        assert_eq!(decode::<Action>(&encode(&action).unwrap()).unwrap(), action);
    }

    #[test]
    fn another_format_and_noise_are_refused() {
        let newer = rmp_serde::to_vec_named(&Envelope { format: 2, body: "text" }).unwrap();
        assert!(decode::<u8>(&newer).unwrap_err().to_string().contains("format 2"));
        assert!(decode::<u8>(b"\xc1noise").is_err());
    }
}
