//! Protobuf's wire format, without a schema.

use prost::encoding::{decode_varint, encode_varint};

use crate::body::too_deep;

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("it does not start with \"k8s\\0\"")]
    Magic,
    #[error("it ends in the middle of a field")]
    Truncated,
    #[error("a field has the wrong wire type")]
    WireType,
    #[error("a time is out of range")]
    Time,
    #[error(transparent)]
    Refused(troupe_model::Status),
    #[error("{}", too_deep())]
    TooDeep,
}

#[derive(Clone, Copy)]
pub enum Payload<'a> {
    Varint(u64),
    Double(f64),
    Bytes(&'a [u8]),
    /// No API type has such a field, but an unknown one must be skipped.
    Fixed32,
}

impl<'a> Payload<'a> {
    pub fn varint(self) -> Result<u64, WireError> {
        if let Self::Varint(number) = self { Ok(number) } else { Err(WireError::WireType) }
    }

    pub fn bytes(self) -> Result<&'a [u8], WireError> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(WireError::WireType) }
    }
}

pub fn take_varint(rest: &mut &[u8]) -> Result<u64, WireError> {
    decode_varint(rest).map_err(|_| WireError::Truncated)
}

fn take_field<'a>(rest: &mut &'a [u8]) -> Result<(u64, Payload<'a>), WireError> {
    let tag = take_varint(rest)?;
    let length = match tag & 7 {
        0 => return Ok((tag >> 3, Payload::Varint(take_varint(rest)?))),
        1 => 8,
        2 => usize::try_from(take_varint(rest)?).unwrap_or(usize::MAX),
        5 => 4,
        _ => return Err(WireError::WireType),
    };
    let bytes = rest.split_off(..length).ok_or(WireError::Truncated)?;
    let payload = match (tag & 7, bytes.try_into()) {
        (1, Ok(double)) => Payload::Double(f64::from_le_bytes(double)),
        (2, _) => Payload::Bytes(bytes),
        _ => Payload::Fixed32,
    };
    Ok((tag >> 3, payload))
}

/// The number and payload of each field of a message. Nothing after an error has meaning.
pub fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<(u64, Payload<'_>), WireError>> {
    std::iter::from_fn(move || (!message.is_empty()).then(|| take_field(&mut message)))
}

/// The field `number`. If it comes several times, the last counts.
pub fn last(message: &[u8], number: u64) -> Result<Option<Payload<'_>>, WireError> {
    fields(message)
        .try_fold(None, |found, field| field.map(|field| if field.0 == number { Some(field.1) } else { found }))
}

pub fn last_varint(message: &[u8], number: u64) -> Result<u64, WireError> {
    last(message, number)?.map_or(Ok(0), Payload::varint)
}

pub fn last_bytes(message: &[u8], number: u64) -> Result<&[u8], WireError> {
    last(message, number)?.map_or(Ok(&[]), Payload::bytes)
}

pub fn last_text(message: &[u8], number: u64) -> Result<String, WireError> {
    Ok(String::from_utf8_lossy(last_bytes(message, number)?).into())
}

#[derive(Default)]
pub struct WireWriter(pub Vec<u8>);

impl WireWriter {
    fn tag(&mut self, number: u32, wire_type: u64) {
        encode_varint(u64::from(number) << 3 | wire_type, &mut self.0);
    }

    pub fn varint(&mut self, number: u32, value: i64) {
        self.tag(number, 0);
        encode_varint(value.cast_unsigned(), &mut self.0);
    }

    pub fn double(&mut self, number: u32, value: f64) {
        self.tag(number, 1);
        self.0.extend(value.to_le_bytes());
    }

    pub fn bytes(&mut self, number: u32, bytes: impl AsRef<[u8]>) {
        self.tag(number, 2);
        encode_varint(bytes.as_ref().len() as u64, &mut self.0);
        self.0.extend_from_slice(bytes.as_ref());
    }

    pub fn message(&mut self, number: u32, write: impl FnOnce(&mut Self)) {
        self.tag(number, 2);
        let start = self.0.len();
        write(self);
        // The length is known only now: append it, and turn it to the front.
        let end = self.0.len();
        encode_varint((end - start) as u64, &mut self.0);
        let width = self.0.len() - end;
        self.0[start..].rotate_right(width);
    }
}
