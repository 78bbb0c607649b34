//! A state file that a crash can catch in the middle of a write.

use fastrand::Rng;
use hidra_core::membership::stable::{FILE_BYTES, RECORD_BYTES, SLOT_OFFSETS};

use crate::Time;

#[derive(Default)]
pub struct Disk {
    pub file: Vec<u8>,
    /// No write ends before this.
    pub stalled_until: Time,
    pub writing: Option<Box<[u8; RECORD_BYTES]>>,
}

impl Disk {
    pub fn finish(&mut self) {
        self.write_part(2 * RECORD_BYTES);
    }

    pub fn crash(&mut self, rng: &mut Rng) {
        // Often nothing has left the page cache. Otherwise a copy is torn where it has content.
        let reached = [0, rng.usize(..64), RECORD_BYTES, RECORD_BYTES + rng.usize(..64)];
        self.write_part(reached[rng.usize(..reached.len())]);
    }

    fn write_part(&mut self, mut bytes: usize) {
        let Some(record) = self.writing.take() else { return };
        self.file.resize(FILE_BYTES, 0);
        for offset in SLOT_OFFSETS {
            let part = bytes.min(RECORD_BYTES);
            self.file[offset..][..part].copy_from_slice(&record[..part]);
            bytes -= part;
        }
    }
}
