// SPDX-License-Identifier: GPL-2.0-only

//! How the driver reaches the programs and threads that wait for data.

use kernel::prelude::*;
use kernel::sync::Arc;

use crate::driver::PortOwner;
use crate::sys::{SharedPage, Signal, Waker};
use crate::transport::PortState;

/// Who reads the data sockets.
///
/// An arriving frame wakes a program that waits on a port, which reads the sockets itself, so a reply
/// costs one wake-up. The transport's thread takes the frames that nobody waits for.
#[pin_data]
pub(crate) struct DataReaders {
    /// Each program that waits here must call `Driver::receive_data` when it wakes.
    #[pin]
    pub(crate) programs: Signal,
    #[pin]
    pub(crate) thread: Signal,
}

impl DataReaders {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let readers = pin_init!(Self { programs <- Signal::new(), thread <- Signal::new() });
        Arc::pin_init(readers, GFP_KERNEL)
    }
}

impl Waker for DataReaders {
    fn wake(&self) {
        if !self.programs.notify_one() {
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
