//! Messages of one sender, which are put in order as one.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Some messages, each after its length in four bytes, little-endian.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch(pub(crate) Bytes);

impl Batch {
    pub(crate) fn pack(bytes: &mut Vec<u8>, message: &[u8]) {
        bytes.extend((message.len() as u32).to_le_bytes());
        bytes.extend(message);
    }

    /// The messages, in order.
    pub fn messages(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let (length, body) = rest.split_first_chunk()?;
            let message;
            (message, rest) = body.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            Some(message)
        })
    }
}
