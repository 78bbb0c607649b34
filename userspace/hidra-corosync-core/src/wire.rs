//! What daemons broadcast: a version, and then any number of entries in postcard.

use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use crate::NodeId;

pub const VERSION: u8 = 1;

/// Corosync's library sends a large message in parts, and puts them together again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// All of a message.
    Whole,
    /// The beginning of one that has so many bytes.
    First(u32),
    /// More of it.
    Middle(u32),
    /// Its end.
    Last(u32),
}

/// What a client asks of all daemons of the ring. Variants are only ever added at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Request<'a> {
    /// A process sends to its group.
    Send { group: &'a Bytes, pid: u32, part: Part, bytes: &'a Bytes },
    /// It joins one.
    Join { group: &'a Bytes, pid: u32 },
    /// It leaves one, or has ended.
    Leave { group: &'a Bytes, pid: u32, has_ended: bool },
    /// A node's daemon is to end.
    Kill { node: NodeId, reason: &'a Bytes },
    /// All are to read their files.
    Reload,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry<'a> {
    Request(#[serde(borrow)] Request<'a>),
    /// The sender is ready for the ring that the change with this stamp calls for.
    Ready {
        stamp: u64,
        ring: u64,
        processes: Vec<(&'a Bytes, u32)>,
    },
}

impl Entry<'_> {
    pub fn append_to(&self, batch: &mut Vec<u8>) {
        postcard::to_io(self, batch).expect("its parts have known lengths");
    }
}

pub fn entries(batch: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    let mut rest = batch.strip_prefix(&[VERSION]).unwrap_or_default();
    std::iter::from_fn(move || {
        let entry;
        (entry, rest) = postcard::take_from_bytes(rest).ok()?;
        Some(entry)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_written_and_read_byte_for_byte() {
        let (group, pid, bytes) = (Bytes::new(b"g"), 300, Bytes::new(b"hi"));
        let send = |part| Entry::Request(Request::Send { group, pid, part, bytes });
        let all = [
            send(Part::Whole),
            send(Part::First(6)),
            send(Part::Middle(6)),
            send(Part::Last(6)),
            Entry::Request(Request::Join { group, pid }),
            Entry::Request(Request::Leave { group, pid, has_ended: true }),
            Entry::Request(Request::Kill { node: 2, reason: bytes }),
            Entry::Request(Request::Reload),
            Entry::Ready { stamp: 9, ring: 4, processes: vec![(group, pid)] },
        ];
        let frozen = b"\x01\0\0\x01g\xac\x02\0\x02hi\0\0\x01g\xac\x02\x01\x06\x02hi\
            \0\0\x01g\xac\x02\x02\x06\x02hi\0\0\x01g\xac\x02\x03\x06\x02hi\0\x01\x01g\xac\x02\
            \0\x02\x01g\xac\x02\x01\0\x03\x02\x02hi\0\x04\x01\x09\x04\x01\x01g\xac\x02";
        let mut batch = vec![VERSION];
        all.iter().for_each(|it| it.append_to(&mut batch));
        assert_eq!(batch, frozen);
        assert_eq!(Vec::from_iter(entries(frozen)), all);
        assert!((0..frozen.len()).all(|length| entries(&frozen[..length]).count() < all.len()));
    }
}
