//! A replica's state, of any type, as the runtime sees it.

use std::io::{self, Write};

use hidra_orb_core::replication::storage::Chunk;
use serde::de::DeserializeOwned;
use serde::Serialize;

use crate::servant::{Request, Response};
use crate::Interface;

const CHUNK_BYTES: usize = 256 << 10;

/// A state as it was at one moment, which can write itself out.
pub type Capture = Box<dyn FnOnce(&mut Chunks) -> Result<(), String> + Send>;

/// The broker never has `apply`, `capture` or `restore` overlap any other call.
pub trait Machine: Send + Sync {
    /// The interface, and the earliest and the latest version of the snapshots and updates.
    fn kind(&self) -> (&'static Interface, u32, u32);
    /// Runs an operation, and returns its update, which can be read in `format`. The state stays.
    fn execute(
        &self,
        request: &Request,
        format: u32,
    ) -> Result<(Response, Option<Vec<u8>>), String>;
    fn apply(&self, format: u32, update: &[u8]) -> Result<(), String>;
    fn capture(&self) -> Result<Capture, String>;
    fn restore(&self, format: u32, snapshot: &[u8]) -> Result<(), String>;
    /// The state has come from a snapshot file, and is about to be a new object's.
    fn after_restore(&self) {}
    /// Has ticks sent if the state has a timer. `apply` and `restore` do so too.
    fn request_ticks(&self) -> Result<(), String> {
        Ok(())
    }
}

/// Passes on a state in parts, so that it is never in memory twice.
pub struct Chunks<'a> {
    buffer: Vec<u8>,
    /// It says whether more is wanted.
    take: &'a mut dyn FnMut(Chunk) -> bool,
}

impl<'a> Chunks<'a> {
    /// Gives `take` all of a capture, after `start`.
    pub fn stream(
        start: Vec<u8>,
        capture: Capture,
        take: &'a mut dyn FnMut(Chunk) -> bool,
    ) -> Result<(), String> {
        let mut chunks = Self { buffer: start, take };
        capture(&mut chunks)?;
        (chunks.take)(Chunk { bytes: chunks.buffer.into(), is_last: true });
        Ok(())
    }

    pub fn encode(&mut self, value: &impl Serialize) -> Result<(), String> {
        postcard::to_io(value, self).map(drop).map_err(unwritable)
    }
}

impl Write for Chunks<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() >= CHUNK_BYTES {
            let full = std::mem::replace(&mut self.buffer, Vec::with_capacity(CHUNK_BYTES));
            if !(self.take)(Chunk { bytes: full.into(), is_last: false }) {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
        }
        let count = bytes.len().min(CHUNK_BYTES - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub const NO_STATE: &str = "the replica has no state yet";

pub fn encode(value: &impl Serialize, prefix: Vec<u8>) -> Result<Vec<u8>, String> {
    postcard::to_extend(value, prefix).map_err(unwritable)
}

fn unwritable(error: postcard::Error) -> String {
    format!(
        "cannot write the state ({error}); it may refer to replicated objects, and to no others"
    )
}

pub fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, String> {
    let value = decode_next(&mut bytes)?;
    check_spent(bytes).map(|()| value)
}

pub fn decode_next<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T, String> {
    let (value, rest) =
        postcard::take_from_bytes(bytes).map_err(|it| unreadable(&it.to_string()))?;
    *bytes = rest;
    Ok(value)
}

pub fn check_spent(bytes: &[u8]) -> Result<(), String> {
    bytes.is_empty().then_some(()).ok_or_else(|| unreadable("bytes are left over"))
}

fn unreadable(cause: &str) -> String {
    format!("cannot read the state ({cause}); it was written by a program with other types")
}
