// SPDX-License-Identifier: GPL-2.0-only

//! The state file, and the thread that writes it so that no heartbeat waits for a disk.

use kernel::prelude::*;
use kernel::sync::Arc;

use crate::host::List;
use crate::local::LocalNode;
use crate::membership::stable::{FILE_BYTES, RECORD_BYTES, SLOT_OFFSETS};
use crate::membership::{Launch, Run};
use crate::sys::{self, Job, PlainFile, Priority};
use crate::time::Instant;

pub(crate) struct StateWriter {
    node: Arc<LocalNode>,
    file: PlainFile,
    record: KBox<[u8; RECORD_BYTES]>,
}

impl StateWriter {
    /// Reads the state file that `launch` names, and makes the run that follows from it.
    pub(crate) fn load(node: Arc<LocalNode>, launch: &Launch<'_>) -> Result<(Self, Run)> {
        let file = PlainFile::from_fd(launch.up.state_fd)?;
        let mut contents = List::zeroed(FILE_BYTES)?;
        let length = file.read(0, &mut contents)?;
        let run = Run::new(sys::now(), launch, contents.get(..length).ok_or(EIO)?)?;
        Ok((Self { node, file, record: KBox::init(pin_init::init_zeroed(), GFP_KERNEL)? }, run))
    }

    /// Writes the new incarnation, so that `Up` itself reports a disk that fails.
    pub(crate) fn record_start(&mut self, run: &mut Run) -> Result {
        run.poll_write(sys::now(), &mut self.record).then_some(()).ok_or(EINVAL)?;
        self.write()?;
        run.handle_written(sys::now(), true);
        Ok(())
    }

    fn write(&self) -> Result {
        SLOT_OFFSETS.iter().try_for_each(|&offset| self.file.write_durably(offset, &*self.record))
    }
}

impl Job for StateWriter {
    const NAME: &'static CStr = c"hidra-state";
    const PRIORITY: Priority = Priority::High;

    fn run(mut self) {
        loop {
            let mark = self.node.write_due.mark();
            let (up, due) =
                self.node.inspect(|it, now| (it.is_up(), it.poll_write(now, &mut self.record)));
            if due {
                let succeeded = self.write().is_ok();
                self.node.update(|it, now| it.handle_written(now, succeeded));
                self.node.monitor_due.notify();
            } else if up {
                mark.wait(Instant::NEVER);
            } else {
                return;
            }
        }
    }
}
