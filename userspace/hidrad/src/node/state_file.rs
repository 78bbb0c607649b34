//! The state file, and the thread that writes it so that no heartbeat waits for a disk.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;

use hidra_core::membership::stable::{FILE_BYTES, RECORD_BYTES, SLOT_OFFSETS};
use hidra_core::membership::{Launch, Run};
use hidra_core::time::Instant;
use nix::errno::Errno;
use nix::fcntl::{fcntl, OFlag, F_GETFL};
use nix::Result;

use super::{refused, LocalNode};
use crate::sys::{self, errno};

pub struct StateFile {
    file: File,
    record: [u8; RECORD_BYTES],
}

impl StateFile {
    /// Reads the file, and makes the run that follows from it.
    pub fn load(file: File, launch: &Launch) -> Result<(Self, Run)> {
        let mode = OFlag::from_bits_retain(fcntl(&file, F_GETFL)?);
        let is_rewritable = mode & (OFlag::O_ACCMODE | OFlag::O_APPEND) == OFlag::O_RDWR;
        if !is_rewritable || !file.metadata().map_err(errno)?.is_file() {
            return Err(Errno::EBADF);
        }
        let mut contents = Vec::new();
        let read = |()| (&file).take(FILE_BYTES as u64).read_to_end(&mut contents);
        (&file).rewind().and_then(read).or(Err(Errno::EIO))?;
        let run = Run::new(sys::now(), launch, &contents).map_err(refused)?;
        Ok((Self { file, record: [0; RECORD_BYTES] }, run))
    }

    /// Writes the new incarnation, so that `Up` itself reports a disk that fails.
    pub fn record_start(&mut self, run: &mut Run) -> Result<()> {
        run.poll_write(sys::now(), &mut self.record).then_some(()).ok_or(Errno::EINVAL)?;
        self.write().or(Err(Errno::EIO))?;
        run.handle_written(sys::now(), true);
        Ok(())
    }

    /// The life of the thread.
    pub fn keep(mut self, node: &LocalNode) {
        loop {
            let (up, due) =
                node.inspect(|it, now| (it.is_up(), it.poll_write(now, &mut self.record)));
            if due {
                let succeeded = self.write().is_ok();
                node.update(|it, now| it.handle_written(now, succeeded));
                node.monitor_due.ring();
            } else if up {
                node.write_due.wait(&[], Instant::NEVER);
            } else {
                return;
            }
        }
    }

    fn write(&self) -> io::Result<()> {
        let write = |&offset: &usize| {
            self.file.write_all_at(&self.record, offset as u64).and_then(|()| self.file.sync_data())
        };
        SLOT_OFFSETS.iter().try_for_each(write).inspect_err(|error| {
            note!("cannot write the state file: {error}; check its disk");
        })
    }
}
