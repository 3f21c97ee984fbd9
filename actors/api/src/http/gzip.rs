//! Compresses large answers, for clients that accept it.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use futures::{TryStreamExt, stream};
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, VARY};
use http::{HeaderMap, HeaderValue};
use http_body_util::BodyExt;
use hyper::body::Body;
use troupe_model::Status;

use super::{Response, header, whole};
use crate::body::{Gathered, gather, streamed};

/// Below this it costs more time than it saves.
const MIN_BYTES: usize = 128 << 10;

pub fn is_accepted(headers: &HeaderMap) -> bool {
    header(headers, ACCEPT_ENCODING).split(',').any(|offer| {
        let (coding, weight) = offer.split_once(';').unwrap_or((offer, ""));
        let is_refused = weight.trim().strip_prefix("q=").is_some_and(|weight| weight.parse() == Ok(0.0));
        coding.trim().eq_ignore_ascii_case("gzip") && !is_refused
    })
}

/// It waits for the beginning of the body, and so is not for a stream.
pub async fn compress(response: Response) -> Result<Response, Status> {
    let is_small = response.body().size_hint().upper().is_some_and(|bytes| bytes <= MIN_BYTES as u64);
    if is_small || response.headers().contains_key(CONTENT_ENCODING) {
        return Ok(response);
    }
    let (mut head, body) = response.into_parts();
    let body = match gather(body, MIN_BYTES).await.map_err(Status::internal)? {
        Gathered::Small(bytes) => return Ok(Response::from_parts(head, whole(bytes))),
        Gathered::Large(body) => body,
    };
    head.headers.remove(CONTENT_LENGTH);
    head.headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    head.headers.append(VARY, ACCEPT_ENCODING.into());
    let start = Some((body.into_data_stream(), GzEncoder::new(Vec::new(), Compression::fast())));
    let pieces = stream::try_unfold(start, async |state| {
        let Some((mut plain, mut encoder)) = state else { return Ok(None) };
        let Some(piece) = plain.try_next().await? else { return Ok(Some((encoder.finish()?.into(), None))) };
        // Off the threads that serve heartbeats.
        let encode = move || encoder.write_all(&piece).map(|()| encoder);
        let mut encoder = tokio::task::spawn_blocking(encode).await??;
        Ok(Some((std::mem::take(encoder.get_mut()).into(), Some((plain, encoder)))))
    });
    Ok(Response::from_parts(head, streamed(pieces)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_client_that_offers_gzip_gets_it() {
        for (offer, expected) in [("gzip", true), ("br, GZIP;q=0.5", true), ("gzip; q=0", false), ("identity", false)] {
            assert_eq!(
                is_accepted(&HeaderMap::from_iter([(ACCEPT_ENCODING, offer.parse().unwrap())])),
                expected,
                "{offer}"
            );
        }
    }
}
