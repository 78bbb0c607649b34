// SPDX-License-Identifier: GPL-2.0-only

//! The node of one network namespace, as a platform of the driver.

use core::ops::DerefMut;

use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Full, Relaxed};
use kernel::sync::{new_mutex, new_spinlock, Arc, Mutex, MutexGuard, SpinLock, SpinLockGuard};

use crate::clocks::Clocks;
use crate::driver::{DataPath, Platform, Summary, Waiter};
use crate::membership::{Membership, Owner};
use crate::network::Network;
use crate::sys::{self, SharedPage, Signal};
use crate::time::Instant;
use crate::uapi;
use crate::waiters::{DataReaders, PortHandle};

static NEXT_OWNER: Atomic<u64> = Atomic::new(0);

#[pin_data]
pub(crate) struct LocalNode {
    /// A spinlock, so that a program preempted in a request cannot delay a heartbeat.
    #[pin]
    membership: SpinLock<Membership>,
    has_changed: Atomic<bool>,
    #[pin]
    data_path: Mutex<DataPath<Self>>,
    #[pin]
    summary: SpinLock<Summary>,
    /// It is there from `up` until the goodbye has been sent.
    #[pin]
    pub(crate) network: SpinLock<Option<Network>>,
    /// An `up` with a watchdog is under way.
    pub(crate) is_starting: Atomic<bool>,
    pub(crate) lease_page: SharedPage<4>,
    /// There may be an event to read.
    #[pin]
    pub(crate) events: Signal,
    /// The monitor has a frame to read or to send, or a new deadline.
    pub(crate) monitor_due: Arc<Signal>,
    pub(crate) data_readers: Arc<DataReaders>,
    /// The state file is to be written, or closed.
    #[pin]
    pub(crate) write_due: Signal,
}

impl Platform for LocalNode {
    type Sockets = Network;
    type PortOwner = PortHandle;
    type DataPathGuard<'a> = MutexGuard<'a, DataPath<Self>>;

    fn now(&self) -> Instant {
        sys::now()
    }

    fn clocks(&self) -> Clocks {
        sys::clocks()
    }

    fn membership(&self) -> impl DerefMut<Target = Membership> {
        self.membership.lock()
    }

    fn note_change(&self) {
        self.has_changed.xchg(true, Full);
    }

    fn take_change(&self) -> bool {
        self.has_changed.xchg(false, Full)
    }

    fn data_path(&self) -> Self::DataPathGuard<'_> {
        self.data_path.lock()
    }

    fn summary(&self) -> impl DerefMut<Target = Summary> {
        self.summary.lock()
    }

    fn publish_lease(&self, words: [u64; 4]) {
        self.lease_page.publish(words);
    }

    fn wake(&self, waiter: Waiter) {
        match waiter {
            Waiter::Readers => self.events.notify(),
            Waiter::Monitor => self.monitor_due.notify(),
            Waiter::Transport => self.data_readers.thread.notify(),
            Waiter::StateWriter => self.write_due.notify(),
        }
    }
}

impl LocalNode {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let node = try_pin_init!(Self {
            membership <- new_spinlock!(Membership::new()?),
            has_changed: Atomic::new(false),
            data_path <- new_mutex!(DataPath::new()?),
            summary <- new_spinlock!(Summary::default()),
            network <- new_spinlock!(None),
            is_starting: Atomic::new(false),
            lease_page: SharedPage::new()?,
            events <- Signal::new(),
            monitor_due: Arc::pin_init(Signal::new(), GFP_KERNEL)?,
            data_readers: DataReaders::new()?,
            write_due <- Signal::new(),
        });
        Arc::pin_init(node, GFP_KERNEL)
    }

    /// A name for whoever registers steps.
    pub(crate) fn new_owner() -> Owner {
        Owner(NEXT_OWNER.fetch_add(1, Relaxed))
    }

    /// Answers `Status`.
    pub(crate) fn status(&self, status: &mut uapi::Status) {
        self.driver().status(status);
        status.master_ifindex = self.network.lock().as_ref().map_or(0, |it| it.master());
    }

    /// For a panic, when nothing may be waited for or woken.
    pub(crate) fn try_membership(&self) -> Option<SpinLockGuard<'_, Membership>> {
        self.membership.try_lock()
    }

    pub(crate) fn handle_goodbye_sent(&self) {
        let network = self.network.lock().take();
        self.events.notify();
        drop(network);
    }

    pub(crate) fn await_goodbye(&self, deadline: Instant) {
        loop {
            let mark = self.events.mark();
            if self.network.lock().is_none() || sys::now() >= deadline {
                return;
            }
            mark.wait(deadline);
        }
    }
}
