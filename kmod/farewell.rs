// SPDX-License-Identifier: GPL-2.0-only

//! Saying goodbye when the machine reboots or panics, which spares the others a lease's wait.

use kernel::prelude::*;
use kernel::sync::{new_spinlock, Arc, SpinLock};

use crate::host::List;
use crate::local::LocalNode;
use crate::network::Network;
use crate::sys::{self, Namespaces, Notifier, OnPanic, OnReboot, Panicking, SpareFrame};
use crate::time::Span;
use crate::uapi::{DOWN_SHUTDOWN, MAX_MTU, MIN_MTU};

/// The longest that a reboot waits for goodbyes.
const REBOOT_PATIENCE: Span = Span::millis(1000);

/// Enough for a goodbye and its repetition on both links, and as many frames again.
const SPARE_FRAMES: usize = 8;
/// The time that a NIC gets to send, before the machine may be reset.
const DRAIN_MS: u32 = 2;

/// While it is registered, a reboot takes all nodes down. It joins no thread, since one may be
/// waiting for a disk.
pub(crate) struct Shutdown(pub(crate) Arc<Namespaces>);

impl OnReboot for Shutdown {
    fn rebooting(&self) {
        self.0.each_node(|node| node.stop(DOWN_SHUTDOWN));
        let deadline = sys::now().plus(REBOOT_PATIENCE);
        self.0.each_node(|node| node.await_goodbye(deadline));
    }
}

/// All that a goodbye needs after a panic, when nothing can be allocated.
pub(crate) struct LastWords {
    node: Arc<LocalNode>,
    network: Network,
    supplies: Pin<KBox<SpinLock<Supplies>>>,
}

struct Supplies {
    buffer: List<u8>,
    spares: List<SpareFrame>,
}

impl LastWords {
    /// A virtual interface needs interrupts or locks to get a frame out, so it gets none.
    pub(crate) fn prepare(
        node: &Arc<LocalNode>,
        network: &Network,
    ) -> Result<Option<Notifier<Self>>> {
        if !network.has_hardware() {
            return Ok(None);
        }
        let spares = List::filled(SPARE_FRAMES, || SpareFrame::new(MIN_MTU as usize))?;
        let supplies = Supplies { buffer: List::zeroed(MAX_MTU as usize)?, spares };
        let supplies = KBox::pin_init(new_spinlock!(supplies), GFP_KERNEL)?;
        Notifier::on_panic(Self { node: node.clone(), network: network.clone(), supplies })
            .map(Some)
    }
}

impl OnPanic for LastWords {
    fn panicked(&self, panic: &Panicking) {
        // If the lock is held, the monitor was stopped halfway through a change.
        let Some(mut membership) = self.node.try_membership() else { return };
        let Some(mut supplies) = self.supplies.try_lock() else { return };
        let (Supplies { buffer, spares }, now) = (&mut *supplies, panic.now());
        // No program will run again, so none has to be told first.
        membership.stop(now, DOWN_SHUTDOWN);
        for _ in 0..SPARE_FRAMES {
            let Some(transmit) = membership.poll_transmit(now, buffer) else { break };
            let spares = core::iter::from_fn(|| spares.pop());
            self.network.send_in_panic(panic, &transmit, buffer, spares);
        }
        panic.pause_ms(DRAIN_MS);
    }
}
