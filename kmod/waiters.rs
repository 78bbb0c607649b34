// SPDX-License-Identifier: GPL-2.0-only

//! How the driver reaches the programs and threads that wait for data.

use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Full, Relaxed};
use kernel::sync::Arc;

use crate::driver::PortOwner;
use crate::sys::{self, SharedPage, Signal, Waker};
use crate::time::{Instant, Span};
use crate::transport::PortState;

/// A program that has not read the sockets for so long may have been preempted. The next frame then wakes
/// the thread, and at the latest that is the sender's repetition.
const PATIENCE: Span = Span::millis(1);

/// Who reads the data sockets.
///
/// A program that is sending or receiving reads them itself, before it sleeps or returns. Otherwise an
/// arriving frame wakes a program that waits on a port, so a reply costs one wake-up. The transport's
/// thread takes the frames that are left.
#[pin_data]
pub(crate) struct DataReaders {
    /// Each program that waits here must call [`Self::leave`] after it wakes.
    #[pin]
    pub(crate) programs: Signal,
    #[pin]
    pub(crate) thread: Signal,
    /// Until when frames are left to a program, or 0.
    promised_until: Atomic<u64>,
    /// Whether some were.
    has_frames: Atomic<bool>,
}

impl DataReaders {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let readers = pin_init!(Self {
            programs <- Signal::new(),
            thread <- Signal::new(),
            promised_until: Atomic::new(0),
            has_frames: Atomic::new(false),
        });
        Arc::pin_init(readers, GFP_KERNEL)
    }

    /// The caller promises to [`Self::leave`] soon.
    pub(crate) fn enter(&self, now: Instant) {
        self.promised_until.store(now.plus(PATIENCE).0, Relaxed);
    }

    /// Says whether the caller has to read the sockets.
    pub(crate) fn leave(&self) -> bool {
        // Both sides write before they read, so one of them sees the other.
        self.promised_until.xchg(0, Full);
        self.has_frames.xchg(false, Full)
    }
}

impl Waker for DataReaders {
    fn wake(&self) {
        self.has_frames.xchg(true, Full);
        let now = sys::now();
        if now.0 < self.promised_until.load(Relaxed) {
            return;
        }
        // The promise comes first, since the program may run at once on another processor.
        let was_broken = self.promised_until.xchg(now.plus(PATIENCE).0, Full) != 0;
        if was_broken || !self.programs.notify_one() {
            self.promised_until.xchg(0, Full);
            self.thread.notify();
        }
    }
}

/// What a port shares with its descriptor.
#[derive(Clone)]
pub(crate) struct PortHandle {
    pub(crate) changed: Arc<Signal>,
    pub(crate) page: Arc<SharedPage<1>>,
}

impl PortOwner for PortHandle {
    const KEEPS_STATE: bool = false;

    fn publish(&self, valid_until_ns: u64) {
        self.page.publish([valid_until_ns]);
    }

    fn notify(&self, _: PortState) {
        self.changed.notify();
    }
}
