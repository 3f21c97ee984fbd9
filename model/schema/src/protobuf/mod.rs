//! Kubernetes' protobuf encoding, driven by the table: four magic bytes, then an envelope that names the kind.

mod read;
pub(crate) mod wire;
mod write;

use serde_json::Value;
use troupe_model::{Json, Status};

use self::wire::{WireError, WireWriter};
use crate::Schema;
use crate::shape::Shape;

pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";

const MAGIC: &[u8] = b"k8s\0";

fn refusal(cause: WireError) -> Status {
    Status::bad_request(format_args!("cannot decode the protobuf body: {cause}"))
}

/// The API version, the kind and the message.
fn open(bytes: &[u8]) -> Result<(String, String, &[u8]), WireError> {
    let envelope = bytes.strip_prefix(MAGIC).ok_or(WireError::Magic)?;
    let type_meta = wire::last_bytes(envelope, 1)?;
    Ok((wire::last_text(type_meta, 1)?, wire::last_text(type_meta, 2)?, wire::last_bytes(envelope, 2)?))
}

/// Reads an object of the kind that its envelope names. Like one from JSON, it is still to be normalized.
pub(crate) fn decode(bytes: &[u8]) -> Result<Value, Status> {
    let (api_version, kind, _) = open(bytes).map_err(refusal)?;
    let schema = Schema::built_in(&api_version, &kind).ok_or_else(|| {
        Status::bad_request(format_args!("no kind {kind:?} is registered for version {api_version:?} in protobuf"))
    })?;
    let mut object = decode_as(&schema, bytes)?;
    object.set("apiVersion", api_version);
    object.set("kind", kind);
    Ok(object)
}

/// Reads an object whatever its envelope says: that of a `WatchEvent` names no kind.
pub fn decode_as(schema: &Schema, bytes: &[u8]) -> Result<Value, Status> {
    let (_, _, message) = open(bytes).map_err(refusal)?;
    let top = read::Level { depth: 0, tally: &crate::body::Tally::default() };
    read::value(schema.shape(), wire::Payload::Bytes(message), top).map_err(refusal)
}

pub(crate) fn encode(object: &Value) -> Option<Vec<u8>> {
    encode_as(&Schema::built_in(object["apiVersion"].text(), object["kind"].text())?, object)
}

/// Joins encoded parts of one list: the first has its metadata, and the others have its items.
pub fn merge(parts: &[Vec<u8>]) -> Result<Vec<u8>, Status> {
    /// A list's metadata is its field 1, which every part has.
    fn without_metadata(message: &[u8]) -> Result<&[u8], WireError> {
        let mut rest = message.strip_prefix(b"\x0a").ok_or(WireError::WireType)?;
        let length = wire::take_varint(&mut rest)?;
        rest.get(length as usize..).ok_or(WireError::Truncated)
    }
    let join = || {
        let (api_version, kind, head) = open(parts.first().ok_or(WireError::Truncated)?)?;
        let mut message = head.to_vec();
        for part in &parts[1..] {
            message.extend_from_slice(without_metadata(open(part)?.2)?);
        }
        Ok(enveloped(&api_version, &kind, |out| out.bytes(2, &message)))
    };
    join().map_err(|error: WireError| Status::internal(error))
}

fn enveloped(api_version: &str, kind: &str, write_message: impl FnOnce(&mut WireWriter)) -> Vec<u8> {
    let mut out = WireWriter(MAGIC.to_vec());
    out.message(1, |out| {
        out.bytes(1, api_version);
        out.bytes(2, kind);
    });
    write_message(&mut out);
    // The content's encoding and type, which Go writes although they are empty.
    out.bytes(3, "");
    out.bytes(4, "");
    out.0
}

/// Writes an object that need not name its kind. Custom resources have no protobuf form.
pub fn encode_as(schema: &Schema, object: &Value) -> Option<Vec<u8>> {
    matches!(schema.shape(), Shape::Named { .. }).then(|| {
        enveloped(object["apiVersion"].text(), object["kind"].text(), |out| {
            write::value(out, 2, schema.shape(), object)
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_scale_has_these_bytes() {
        let scale = json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "spec": {"replicas": 300}});
        let bytes = b"k8s\0\x0a\x17\x0a\x0eautoscaling/v1\x12\x05Scale\x12\x1d\
            \x0a\x10\x0a\0\x12\0\x1a\0\x22\0\x2a\0\x32\0\x38\0\x42\0\
            \x12\x03\x08\xac\x02\x1a\x04\x08\0\x12\0\x1a\0\x22\0";
        assert_eq!(encode(&scale).unwrap(), bytes);
        assert_eq!(decode(bytes).unwrap()["spec"], scale["spec"]);
        assert_eq!(encode(&json!({"apiVersion": "farm.test/v1", "kind": "Goose"})), None);
    }

    #[test]
    fn refusals_name_their_cause() {
        let cases = [
            (&b"{}"[..], "does not start with"),
            (b"k8s\0\x0a\x7f", "ends in the middle"),
            (b"k8s\0\x0a\x07\x0a\x02v1\x12\x01X", "no kind \"X\""),
            (b"k8s\0\x0a\x09\x0a\x02v1\x12\x03Pod\x12\x02\x08\x01", "wire type"),
        ];
        for (bytes, cause) in cases {
            let status = decode(bytes).unwrap_err();
            assert!(status.code == 400 && status.message.contains(cause), "{status}");
        }
    }

    #[test]
    fn nesting_is_limited() {
        let schema = (0..120).fold(json!({}), |inner, _| json!({"not": inner}));
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "spec": {"versions": [{"schema": {"openAPIV3Schema": schema}}]},
        });
        assert!(decode(&encode(&definition).unwrap()).unwrap_err().message.contains("100 levels"));
    }
}
