//! A log file: a header, and then a frame of entries for each sync.
//!
//! After each sync the header is told the file's length. So a bad frame past that length was torn
//! before anyone relied on it, and a bad or missing one before it is damage.

use std::io;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::{damaged, log_path, of_a_later_release, Action, CURRENT};
use crate::replication::enrolment::ReplicaId;
use crate::replication::record::Record;

const MAGIC: &[u8; 8] = b"HIDRALOG";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 44;

#[derive(Serialize, Deserialize)]
pub enum Entry<R = Record> {
    Record(R),
    /// The log goes on in the file of this generation.
    Next(u64),
}

/// Where a log file ends.
#[derive(Clone, Copy)]
pub struct LogFile {
    pub replica: ReplicaId,
    pub generation: u64,
    pub length: u64,
}

/// All that is intact in one.
pub struct Parsed {
    pub file: LogFile,
    pub entries: Vec<Entry>,
    /// What makes sure that the disk has just that.
    pub repair: Vec<Action>,
}

impl LogFile {
    pub fn empty(replica: ReplicaId, generation: u64) -> Self {
        Self { replica, generation, length: HEADER_BYTES as u64 }
    }

    pub fn write_header(&self, folder: &str) -> Action {
        let mut header = MAGIC.to_vec();
        header.put_u32_le(VERSION);
        [self.replica, self.generation, self.length].iter().for_each(|&it| header.put_u64_le(it));
        header.put_u64_le(XxHash64::oneshot(0, &header));
        Action::Write { path: log_path(folder, self.generation), offset: 0, bytes: header.into() }
    }

    /// Adds a frame of encoded entries.
    pub fn append(&mut self, entries: &[u8]) -> Vec<Action> {
        let mut frame = Vec::with_capacity(entries.len() + 2 * size_of::<u64>());
        frame.put_u64_le(entries.len() as u64);
        frame.put_u64_le(self.checksum(entries));
        frame.extend_from_slice(entries);
        let (path, offset) = (log_path(CURRENT, self.generation), self.length);
        self.length += frame.len() as u64;
        let write = Action::Write { path: path.clone(), offset, bytes: frame.into() };
        vec![write, Action::Sync(vec![path]), self.write_header(CURRENT)]
    }

    pub fn parse(generation: u64, bytes: &[u8]) -> io::Result<Parsed> {
        let synced = Self::parse_header(generation, bytes)?;
        let (mut file, mut entries) = (Self::empty(synced.replica, generation), Vec::new());
        while let Some(mut frame) = file.next_frame(bytes) {
            while !frame.is_empty() {
                let entry = postcard::take_from_bytes(frame);
                let (entry, rest) = entry.map_err(|_| damaged("a record cannot be read"))?;
                entries.push(entry);
                frame = rest;
            }
        }
        if file.length < synced.length {
            return Err(damaged(&format!("it is damaged or cut short at byte {}", file.length)));
        }
        let (path, mut repair) = (log_path(CURRENT, generation), Vec::new());
        if bytes.len() as u64 > synced.length {
            // The header may lag behind frames that were answered, so none is ever written again.
            repair.push(Action::Truncate(path.clone(), file.length));
            repair.extend([Action::Sync(vec![path]), file.write_header(CURRENT)]);
        }
        Ok(Parsed { file, entries, repair })
    }

    fn parse_header(generation: u64, bytes: &[u8]) -> io::Result<Self> {
        let bad = || damaged("its header is damaged");
        let header = bytes.get(..HEADER_BYTES).ok_or_else(bad)?;
        let (fields, checksum) = header.split_last_chunk().ok_or_else(bad)?;
        let is_intact = u64::from_le_bytes(*checksum) == XxHash64::oneshot(0, fields);
        let mut fields = fields.strip_prefix(MAGIC).filter(|_| is_intact).ok_or_else(bad)?;
        if fields.get_u32_le() != VERSION {
            return Err(of_a_later_release());
        }
        let [replica, named, length] = [(); 3].map(|()| fields.get_u64_le());
        (named == generation).then_some(Self { replica, generation, length }).ok_or_else(bad)
    }

    fn next_frame<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (length, rest) = bytes[self.length as usize..].split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let entries = rest.get(..u64::from_le_bytes(*length).try_into().ok()?)?;
        (u64::from_le_bytes(*checksum) == self.checksum(entries)).then(|| {
            self.length += (length.len() + checksum.len() + entries.len()) as u64;
            entries
        })
    }

    /// It covers the frame's place too, so that a write that went astray is no frame.
    fn checksum(&self, entries: &[u8]) -> u64 {
        XxHash64::oneshot(self.replica ^ self.generation.rotate_right(24) ^ self.length, entries)
    }
}
