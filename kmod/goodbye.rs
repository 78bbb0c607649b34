// SPDX-License-Identifier: GPL-2.0-only

//! Saying goodbye when the kernel panics, which spares the others a lease's wait.

use kernel::prelude::*;
use kernel::sync::{new_spinlock, Arc, SpinLock};

use crate::host::List;
use crate::local::LocalNode;
use crate::network::Network;
use crate::sys::{Notifier, OnPanic, Panicking, SpareFrame};
use crate::uapi::{DOWN_SHUTDOWN, MAX_MTU, MIN_MTU};

/// Enough for a goodbye and its repetition on both links, and as many frames again.
const SPARE_FRAMES: usize = 8;
/// The time that a NIC gets to send, before the machine may be reset.
const DRAIN_MS: u32 = 2;

/// All that a goodbye needs after a panic, when nothing can be allocated.
pub(crate) struct PanicGoodbye {
    node: Arc<LocalNode>,
    network: Network,
    buffers: Pin<KBox<SpinLock<Buffers>>>,
}

struct Buffers {
    frame: List<u8>,
    spares: List<SpareFrame>,
}

impl PanicGoodbye {
    /// A virtual interface needs interrupts or locks to get a frame out, so it gets none.
    pub(crate) fn prepare(
        node: &Arc<LocalNode>,
        network: &Network,
    ) -> Result<Option<Notifier<Self>>> {
        if !network.has_hardware() {
            return Ok(None);
        }
        let spares = List::filled(SPARE_FRAMES, || SpareFrame::new(MIN_MTU as usize))?;
        let buffers = Buffers { frame: List::zeroed(MAX_MTU as usize)?, spares };
        let buffers = KBox::pin_init(new_spinlock!(buffers), GFP_KERNEL)?;
        Notifier::on_panic(Self { node: node.clone(), network: network.clone(), buffers }).map(Some)
    }
}

impl OnPanic for PanicGoodbye {
    fn panicked(&self, panic: &Panicking) {
        // If the lock is held, the monitor was stopped halfway through a change.
        let Some(mut membership) = self.node.try_membership() else { return };
        let Some(mut buffers) = self.buffers.try_lock() else { return };
        let (Buffers { frame, spares }, now) = (&mut *buffers, panic.now());
        // No program will run again, so none has to be told first.
        membership.stop(now, DOWN_SHUTDOWN);
        for _ in 0..SPARE_FRAMES {
            let Some(transmit) = membership.poll_transmit(now, frame) else { break };
            let spares = core::iter::from_fn(|| spares.pop());
            self.network.send_in_panic(panic, &transmit, frame, spares);
        }
        panic.pause_ms(DRAIN_MS);
    }
}
