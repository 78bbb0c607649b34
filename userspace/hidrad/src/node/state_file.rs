//! The file in which the node keeps its state.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::FileExt;

use hidra_core::errno::Errno as Refusal;
use hidra_driver::StateFile;
use nix::errno::Errno;
use nix::fcntl::{fcntl, OFlag, F_GETFL};

use crate::sys::errno;

/// A regular file, open for reading and writing at any offset.
pub struct PlainFile(File);

impl PlainFile {
    pub fn new(file: File) -> nix::Result<Self> {
        let mode = OFlag::from_bits_retain(fcntl(&file, F_GETFL)?);
        let is_rewritable = mode & (OFlag::O_ACCMODE | OFlag::O_APPEND) == OFlag::O_RDWR;
        let is_plain = is_rewritable && file.metadata().map_err(errno)?.is_file();
        is_plain.then_some(Self(file)).ok_or(Errno::EBADF)
    }
}

impl StateFile for PlainFile {
    fn read(&mut self, mut buffer: &mut [u8]) -> Result<usize, Refusal> {
        self.0.rewind().or(Err(Refusal::Io))?;
        let copied = std::io::copy(&mut (&self.0).take(buffer.len() as u64), &mut buffer);
        copied.map(|bytes| bytes as usize).or(Err(Refusal::Io))
    }

    fn write_durably(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Refusal> {
        self.0.write_all_at(bytes, offset as u64).and_then(|()| self.0.sync_data()).map_err(
            |error| {
                note!("cannot write the state file: {error}; check its disk");
                Refusal::Io
            },
        )
    }
}
