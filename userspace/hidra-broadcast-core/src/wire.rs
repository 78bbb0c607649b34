//! What members send each other: a version, and a message in postcard.

use serde::{Deserialize, Serialize};

use crate::{Batch, Index, Stamp};

const VERSION: u8 = 1;
/// What an entry costs beyond its batch.
pub const OVERHEAD_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    Messages {
        sender: Stamp,
        batch: Batch,
    },
    /// Each member has the change itself from its node.
    Change(Stamp),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The sequencer that gave it its place. Two entries with one place and epoch are the same.
    pub epoch: Stamp,
    pub content: Content,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Append {
    pub epoch: Stamp,
    /// The place before the first entry.
    pub after: Index,
    /// Whether that is the receiver's joining.
    pub is_first: bool,
    pub entries: Vec<Entry>,
    /// Every member holds the log up to this.
    pub stable: Index,
}

/// Variants are only ever added at the end.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    /// To the sequencer: a batch, and how many its sender has made before.
    Submit {
        number: u64,
        batch: Batch,
    },
    Append(Append),
    /// To the sequencer: how much of its log the sender holds.
    Held(Index),
}

impl Entry {
    pub fn bytes(&self) -> usize {
        match &self.content {
            Content::Messages { batch, .. } => OVERHEAD_BYTES + batch.0.len(),
            Content::Change(_) => OVERHEAD_BYTES,
        }
    }
}

impl Message {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![VERSION]).expect("its parts have known lengths")
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes.strip_prefix(&[VERSION])?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_written_and_read_byte_for_byte() {
        let mut bytes = Vec::new();
        Batch::pack(&mut bytes, b"hi");
        let batch = Batch(bytes.into());
        let contents = [Content::Change(7), Content::Messages { sender: 4, batch: batch.clone() }];
        let entries = contents.map(|content| Entry { epoch: 3, content }).into();
        for (message, bytes) in [
            (Message::Submit { number: 300, batch }, &b"\x01\0\xac\x02\x06\x02\0\0\0hi"[..]),
            (
                Message::Append(Append { epoch: 5, after: 9, is_first: true, entries, stable: 8 }),
                b"\x01\x01\x05\x09\x01\x02\x03\x01\x07\x03\0\x04\x06\x02\0\0\0hi\x08",
            ),
            (Message::Held(11), b"\x01\x02\x0b"),
        ] {
            assert_eq!(message.encode(), bytes);
            assert_eq!(Message::decode(bytes), Some(message));
            assert!((0..bytes.len()).all(|length| Message::decode(&bytes[..length]).is_none()));
        }
    }
}
