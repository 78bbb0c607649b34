//! Noticing that the virtual machine runs on from a copy of its memory.
//!
//! Linux has no call that tells a process so, but it writes a line in its log.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};

use crate::sys;

const KERNEL_LOG: &str = "/dev/kmsg";
/// A notice of the kernel's own. What a program writes to the log starts with another number.
const PRIORITY: &[u8] = b"5,";
/// What `add_vmfork_randomness` logs.
const NOTICE: &[u8] = b";random: crng reseeded due to virtual machine fork\n";
/// Each read gives one record, and fails if that does not fit.
const RECORD_BYTES: usize = 8192;

/// Has a thread call `on_revert` after each revert from now on.
pub fn watch(on_revert: impl Fn() + Send + 'static) -> io::Result<()> {
    let mut log = File::open(KERNEL_LOG)?;
    log.seek(SeekFrom::End(0))?;
    sys::spawn("hidrad-reverts", move || {
        sys::become_real_time();
        let mut record = [0; RECORD_BYTES];
        loop {
            match log.read(&mut record) {
                Ok(0) => return,
                Ok(length) if tells_of_revert(&record[..length]) => on_revert(),
                Ok(_) => {}
                // The kernel has overwritten some records, and goes on with the oldest that is left.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                Err(error) => return note!("cannot read {KERNEL_LOG} any more: {error}"),
            }
        }
    })?;
    Ok(())
}

fn tells_of_revert(record: &[u8]) -> bool {
    record.starts_with(PRIORITY) && record.ends_with(NOTICE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernel_itself_is_believed() {
        let record = |priority| [format!("{priority},412,9000123,-").as_bytes(), NOTICE].concat();
        assert!(tells_of_revert(&record(5)));
        assert!(!tells_of_revert(&record(13)));
        assert!(!tells_of_revert(b"5,413,9000124,-;random: crng init done\n"));
    }
}
