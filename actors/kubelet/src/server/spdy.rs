//! As much of a SPDY/3 client as talking to the runtime takes: opening streams, and data on them.
//!
//! The runtime's answers have no headers that matter and it does no flow control, so neither is here.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt};

const CONTROL: u32 = 0x8000_0000;
const VERSION: u32 = 3;
const SYN_STREAM: u32 = 1;
const FIN: u8 = 1;
const MAX_DATA_BYTES: usize = (1 << 24) - 1;
/// Begins a zlib stream that has no dictionary.
const ZLIB_HEADER: [u8; 2] = [0x78, 0x01];

/// Opens streams 1, 3, 5 and so on, each with its `streamtype` header.
pub fn open_streams<'a>(kinds: impl Iterator<Item = &'a str>) -> Vec<u8> {
    let mut frames = Vec::new();
    for (kind, stream) in kinds.zip((1u32..).step_by(2)) {
        let mut headers = 1u32.to_be_bytes().to_vec();
        for text in ["streamtype", kind] {
            headers.extend((text.len() as u32).to_be_bytes().into_iter().chain(text.bytes()));
        }
        // After the id: no associated stream, priority or slot.
        let mut payload = [&stream.to_be_bytes()[..], &[0; 6]].concat();
        payload.extend(ZLIB_HEADER.iter().filter(|_| stream == 1));
        // All headers share one zlib stream. These are stored blocks, and the empty one flushes it.
        for block in [&headers[..], &[]] {
            let length = block.len() as u16;
            payload.extend([&[0][..], &length.to_le_bytes(), &(!length).to_le_bytes(), block].concat());
        }
        frames.extend(frame(CONTROL | VERSION << 16 | SYN_STREAM, 0, &payload));
    }
    frames
}

pub fn data(stream: u32, content: &[u8]) -> Vec<u8> {
    content.chunks(MAX_DATA_BYTES).flat_map(|chunk| frame(stream, 0, chunk)).collect()
}

/// Says that we will send no more on `stream`.
pub fn close(stream: u32) -> Vec<u8> {
    frame(stream, FIN, &[])
}

fn frame(first_word: u32, flags: u8, payload: &[u8]) -> Vec<u8> {
    [&first_word.to_be_bytes(), &(u32::from(flags) << 24 | payload.len() as u32).to_be_bytes(), payload].concat()
}

/// The next data frame's stream and content. Control frames are skipped.
pub async fn read_data(from: &mut (impl AsyncRead + Unpin)) -> io::Result<(u32, Vec<u8>)> {
    loop {
        let first_word = from.read_u32().await?;
        let second_word = from.read_u32().await?;
        let mut payload = vec![0; second_word as usize & MAX_DATA_BYTES];
        from.read_exact(&mut payload).await?;
        if first_word & CONTROL == 0 {
            return Ok((first_word, payload));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn data_is_read_back_past_control_frames() {
        let wire = [open_streams(["error", "stdin"].into_iter()), data(3, b"hello"), close(3)].concat();
        let mut wire = &wire[..];
        assert_eq!(read_data(&mut wire).await.unwrap(), (3, b"hello".to_vec()));
        assert_eq!(read_data(&mut wire).await.unwrap(), (3, Vec::new()));
        assert_eq!(read_data(&mut wire).await.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
