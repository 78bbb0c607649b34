//! The state file, and the thread that writes it so that no heartbeat waits for a disk.

use super::platform::{Next, Platform};
use crate::errno::Errno;
use crate::host::List;
use crate::membership::stable::{FILE_BYTES, RECORD_BYTES, SLOT_OFFSETS};
use crate::membership::{Run, RunParams};
use crate::time::Instant;

/// A regular file that can be read and rewritten.
pub trait StateFile {
    /// Reads from its start until `buffer` is full or the file ends. Returns how many bytes came.
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Errno>;

    /// Writes all of `bytes` at `offset`, and waits until they are on the disk.
    fn write_durably(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Errno>;
}

/// What the state file's thread keeps during one run.
pub struct StateWriter<F> {
    file: F,
    /// On the heap, since a kernel's stack has little room.
    record: List<u8>,
}

impl<F: StateFile> StateWriter<F> {
    /// Reads the file, and makes the run that follows from it.
    pub fn load(
        node: &impl Platform,
        mut file: F,
        params: &RunParams<'_>,
    ) -> Result<(Self, Run), Errno> {
        let mut contents = List::zeroed(FILE_BYTES)?;
        let length = file.read(&mut contents)?;
        let run = Run::new(node.now(), params, contents.get(..length).ok_or(Errno::Io)?)?;
        node.driver().inspect(|it, _| it.check_run(&run))?;
        Ok((Self { file, record: List::zeroed(RECORD_BYTES)? }, run))
    }

    /// Writes the new incarnation, so that `Up` itself reports a disk that fails.
    pub fn record_start(&mut self, node: &impl Platform, run: &mut Run) -> Result<(), Errno> {
        let record = self.record.first_chunk_mut();
        record
            .is_some_and(|it| run.poll_write(node.now(), it))
            .then_some(())
            .ok_or(Errno::Invalid)?;
        self.write()?;
        run.handle_written(node.now(), true);
        Ok(())
    }

    /// Writes the record that is due, if there is one. It ends once the node is down and none is.
    pub fn turn(&mut self, node: &impl Platform) -> Next {
        let (is_up, is_due) = node.driver().inspect(|it, now| {
            (it.is_up(), self.record.first_chunk_mut().is_some_and(|room| it.poll_write(now, room)))
        });
        if is_due {
            let succeeded = self.write().is_ok();
            node.driver().change(|it, now| it.handle_written(now, succeeded));
            Next::Again
        } else if is_up {
            Next::Wait(Instant::NEVER)
        } else {
            Next::End
        }
    }

    /// One slot is on the disk before the other is touched, so a power cut always leaves one whole.
    fn write(&mut self) -> Result<(), Errno> {
        SLOT_OFFSETS.iter().try_for_each(|&offset| self.file.write_durably(offset, &self.record))
    }
}
