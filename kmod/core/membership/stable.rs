//! The state file: what a node must not forget.
//!
//! The file holds one record twice, at each of [`SLOT_OFFSETS`]. A driver writes and syncs the
//! first copy and then the second, so a crash tears at most one, and whichever is read is at least
//! as new as the last write that was reported done. An empty file is a node without a past.
//!
//! | Bytes | Field, big-endian |
//! | --- | --- |
//! | 8 | `HIDRAst\n` |
//! | 4 | CRC-32C of the rest of the record |
//! | 4 | format version |
//! | 4 | digest of the cluster's name |
//! | 5 | the node's id and incarnation |
//! | 1 | whether it has a vote |
//! | 8 | the longest hold that it may owe, in nanoseconds |
//! | varies | the newest view that it accepted, as in NEWMEM |
//! | varies | from version 2, its charters, as in CHARTER |
//! | 128 | from version 3, the digests of its last 16 charters |
//! | rest | zeros |

use super::monitor::CharterHistory;
use crate::charter::CharterState;
use crate::errno::Errno;
use crate::host::crc32c;
use crate::node::Identity;
use crate::time::Span;
use crate::wire::control::ViewRef;
use crate::wire::{Malformed, Reader, ValueRef, Writer};

/// The size of a record.
pub const RECORD_BYTES: usize = 2048;
/// Where the copies lie, in the order of writing. They share no disk block.
pub const SLOT_OFFSETS: [usize; 2] = [0, 4096];
/// The size of a whole file.
pub const FILE_BYTES: usize = SLOT_OFFSETS[1] + RECORD_BYTES;

const MAGIC: &[u8; 8] = b"HIDRAst\n";
const PREFIX_BYTES: usize = MAGIC.len() + size_of::<u32>();
const VERSION: u32 = 3;

/// The contents of a state file.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// The digest of the cluster's name.
    pub cluster: u32,
    /// The run that wrote it.
    pub node: Identity,
    /// Whether the node's memory is whole, so that its votes count.
    pub voter: bool,
    /// How long after a crash the leases that it acknowledged may run.
    pub hold: Span,
    /// The newest view that it accepted.
    pub accepted: ViewRef<'a>,
    /// Its charters. Version 1 has none.
    pub charters: Option<ValueRef<'a, CharterState>>,
    /// Its earlier ones. Versions 1 and 2 have none.
    pub charter_history: Option<CharterHistory>,
}

impl<'a> Record<'a> {
    /// Reads the first [`FILE_BYTES`] of a state file. An empty file has no record.
    pub fn load(file: &'a [u8]) -> Result<Option<Self>, Errno> {
        if file.is_empty() {
            return Ok(None);
        }
        let mut intact = SLOT_OFFSETS.iter().filter_map(|&at| checked(file.get(at..)?).ok());
        let mut body = intact.next().ok_or(Errno::Damaged)?;
        let Ok(version @ 1..=VERSION) = body.get() else { return Err(Errno::LaterRelease) };
        Self::read(version, body).map(Some).map_err(|Malformed| Errno::Damaged)
    }

    /// Renders one copy.
    pub fn store(&self, record: &mut [u8; RECORD_BYTES]) {
        record.fill(0);
        let (prefix, body) = record.split_at_mut(PREFIX_BYTES);
        let mut writer = Writer::new(body);
        writer.put(&self.charters.map_or(1, |_| self.charter_history.map_or(2, |_| VERSION)));
        writer.put(&self.cluster);
        writer.put(&self.node);
        writer.put(&self.voter);
        writer.put(&self.hold);
        writer.put(&self.accepted);
        self.charters.iter().for_each(|charters| writer.put(charters));
        self.charter_history.iter().for_each(|charter_history| writer.put(charter_history));
        let mut writer = Writer::new(prefix);
        writer.bytes(MAGIC);
        writer.put(&crc32c(0, body));
    }

    fn read(version: u32, mut body: Reader<'a>) -> Result<Self, Malformed> {
        Ok(Self {
            cluster: body.get()?,
            node: body.get()?,
            voter: body.get()?,
            hold: body.get()?,
            accepted: body.get()?,
            charters: (version > 1).then(|| body.get()).transpose()?,
            charter_history: (version > 2).then(|| body.get()).transpose()?,
        })
    }
}

/// The body of the copy at the front of `slot`, if it is intact.
fn checked(slot: &[u8]) -> Result<Reader<'_>, Malformed> {
    let mut reader = Reader(slot.get(..RECORD_BYTES).ok_or(Malformed)?);
    let (magic, checksum) = (reader.bytes(MAGIC.len())?, reader.get::<u32>()?);
    (magic == MAGIC && checksum == crc32c(0, reader.0)).then_some(reader).ok_or(Malformed)
}
