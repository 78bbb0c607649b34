//! How gRPC delimits messages, for code that handles a body itself.

use prost::bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;

/// A flag for compression, and the length.
const PREFIX_BYTES: usize = 5;

/// A message as a body carries it.
pub fn frame(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut frame = Vec::with_capacity(PREFIX_BYTES + length);
    frame.put_u8(0);
    frame.put_u32(length as u32);
    message.encode_raw(&mut frame);
    frame.into()
}

/// The message of a body that has just one, which is not compressed.
pub fn sole_message(body: &[u8]) -> Option<&[u8]> {
    let ([0, length @ ..], message) = body.split_first_chunk::<PREFIX_BYTES>()? else {
        return None;
    };
    (u32::from_be_bytes(*length) as usize == message.len()).then_some(message)
}

/// Takes the first message out of the start of a body, if all of it is there.
pub fn unframe(buffer: &mut BytesMut) -> Option<Bytes> {
    let end = PREFIX_BYTES + buffer.get(1..PREFIX_BYTES)?.get_u32() as usize;
    (end <= buffer.len()).then(|| buffer.split_to(end).freeze().slice(PREFIX_BYTES..))
}
