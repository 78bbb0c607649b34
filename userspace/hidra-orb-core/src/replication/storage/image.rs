//! An image: an object's metadata and state at one index, as a stream of bytes with a checksum at
//! its end. The same bytes are a snapshot on the disk, and what a new replica is sent.

use std::hash::Hasher;
use std::io;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::{damaged, of_a_later_release};
use crate::replication::metadata::Metadata;

const MAGIC: &[u8; 8] = b"HIDRAIMG";
const VERSION: u32 = 1;
/// The magic number, the version, and the length of the head.
const PREFIX_BYTES: usize = 20;
const CHECKSUM_BYTES: usize = size_of::<u64>();

/// The next bytes of a state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    /// The bytes.
    pub bytes: Bytes,
    /// Whether the state ends with them.
    pub is_last: bool,
}

/// What comes before the state.
#[derive(Serialize, Deserialize)]
pub struct Head<M = Metadata> {
    pub interface: String,
    /// That of the program that wrote the state.
    pub format: u32,
    pub metadata: M,
}

/// Turns the chunks of a state into those of an image.
pub struct ImageWriter {
    /// What has yet to go ahead of the state.
    start: Vec<u8>,
    hasher: XxHash64,
}

impl ImageWriter {
    pub fn new(head: &Head<&Metadata>) -> Self {
        let head = postcard::to_stdvec(head).expect("its parts have known lengths");
        let mut start = MAGIC.to_vec();
        start.put_u32_le(VERSION);
        start.put_u64_le(head.len() as u64);
        start.extend(head);
        Self { start, hasher: XxHash64::with_seed(0) }
    }

    pub fn write(&mut self, Chunk { bytes, is_last }: Chunk) -> Chunk {
        let mut image = std::mem::take(&mut self.start);
        image.extend_from_slice(&bytes);
        self.hasher.write(&image);
        if is_last {
            image.put_u64_le(self.hasher.finish());
        }
        Chunk { bytes: image.into(), is_last }
    }
}

/// Checks an image as it passes, and keeps only its head.
pub struct ImageReader {
    start: Vec<u8>,
    hasher: XxHash64,
    /// The last bytes, which are the checksum if no more come.
    last: Vec<u8>,
}

impl ImageReader {
    pub fn new() -> Self {
        Self { start: Vec::new(), hasher: XxHash64::with_seed(0), last: Vec::new() }
    }

    pub fn read(&mut self, bytes: &[u8]) {
        let mut rest = bytes;
        while self.start.len() < self.start_bytes() && !rest.is_empty() {
            let wanted = rest.len().min(self.start_bytes() - self.start.len());
            self.start.extend_from_slice(&rest[..wanted]);
            rest = &rest[wanted..];
        }
        self.last.extend_from_slice(bytes);
        let hashed = self.last.len().saturating_sub(CHECKSUM_BYTES);
        self.hasher.write(&self.last[..hashed]);
        self.last.drain(..hashed);
    }

    pub fn finish(&self) -> io::Result<Head> {
        let bad = || damaged("it is damaged or cut short");
        let is_intact = self.last == self.hasher.finish().to_le_bytes();
        let (prefix, head) = self.start.split_at_checked(PREFIX_BYTES).ok_or_else(bad)?;
        let mut fields = prefix.strip_prefix(MAGIC).filter(|_| is_intact).ok_or_else(bad)?;
        match fields.get_u32_le() {
            VERSION => postcard::from_bytes(head).map_err(|_| bad()),
            _ => Err(of_a_later_release()),
        }
    }

    fn start_bytes(&self) -> usize {
        let head = self.start.first_chunk().map_or(0, head_bytes);
        PREFIX_BYTES.saturating_add(head as usize)
    }
}

impl io::Write for ImageReader {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.read(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The state in an image that has been checked.
pub fn state_in(image: &[u8]) -> Option<&[u8]> {
    let (prefix, rest) = image.split_first_chunk()?;
    rest.get(head_bytes(prefix) as usize..rest.len().checked_sub(CHECKSUM_BYTES)?)
}

fn head_bytes(prefix: &[u8; PREFIX_BYTES]) -> u64 {
    (&prefix[PREFIX_BYTES - size_of::<u64>()..]).get_u64_le()
}
