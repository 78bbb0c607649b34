//! The node, as a platform of the driver.

use std::mem::offset_of;
use std::ops::DerefMut;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use hidra::SteadyTime;
use hidra_core::clocks::Clocks;
use hidra_core::membership::Membership;
use hidra_core::time::Instant;
use hidra_core::wire::Session;
use hidra_driver::{DataPath, Platform, Summary, Waiter};
use hidra_uapi::LeasePage;

use super::mailbox::{Mailboxes, PortHandle};
use super::sockets::Network;
use crate::error::Result;
use crate::sys::{self, lock, SharedPage, Waker};

/// Anything less is an error of measurement.
const SHORTEST_SLEEP_US: u64 = 1000;

pub struct LocalNode {
    membership: Mutex<Membership>,
    /// Unlike the standard one this lock is fair in the end, so clients get their turn in a flood.
    data_path: parking_lot::Mutex<DataPath<Self>>,
    summary: Mutex<Summary>,
    /// How long the machine had slept when `membership` was last used.
    slept_us: AtomicU64,
    pub lease_page: SharedPage<4>,
    pub mailboxes: Arc<Mailboxes>,
    readers: Waker,
    monitor: Waker,
    state_writer: Waker,
}

impl LocalNode {
    /// A node that is down.
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            membership: Mutex::new(Membership::new()?),
            data_path: DataPath::new()?.into(),
            summary: Mutex::default(),
            slept_us: AtomicU64::new(0),
            lease_page: SharedPage::new()?,
            mailboxes: Mailboxes::new()?,
            readers: Waker::new()?,
            monitor: Waker::new()?,
            state_writer: Waker::new()?,
        })
    }

    pub(super) fn waker(&self, waiter: Waiter) -> &Waker {
        match waiter {
            Waiter::Readers => &self.readers,
            Waiter::Monitor => &self.monitor,
            Waiter::Transport => &self.mailboxes.waker,
            Waiter::StateWriter => &self.state_writer,
        }
    }

    /// The view that the lease page shows.
    pub(super) fn view(&self) -> u32 {
        self.lease_page.read()[offset_of!(LeasePage, view) / size_of::<u64>()] as u32
    }
}

impl Platform for LocalNode {
    type Sockets = Network;
    type PortOwner = PortHandle;
    type DataPathGuard<'a> = parking_lot::MutexGuard<'a, DataPath<Self>>;

    fn now(&self) -> Instant {
        sys::now()
    }

    fn clocks(&self) -> Clocks {
        sys::clocks()
    }

    fn membership(&self) -> impl DerefMut<Target = Membership> {
        lock(&self.membership)
    }

    fn note_change(&self) {}

    /// The transport has to look each time anyway, to notice a sleep.
    fn take_change(&self) -> bool {
        true
    }

    fn data_path(&self) -> Self::DataPathGuard<'_> {
        self.data_path.lock()
    }

    fn summary(&self) -> impl DerefMut<Target = Summary> {
        lock(&self.summary)
    }

    fn publish_lease(&self, words: [u64; 4]) {
        self.lease_page.publish(words);
    }

    fn wake(&self, waiter: Waiter) {
        self.waker(waiter).wake();
    }

    /// A process hears of a sleep only afterwards. That will do, since it is frozen before the memory
    /// is saved, and sends nothing until that is restored.
    fn poll_resume(&self) -> Option<Session> {
        let slept_us = SteadyTime::slept_so_far().as_micros() as u64;
        let before = self.slept_us.swap(slept_us, Ordering::Relaxed);
        (slept_us > before + SHORTEST_SLEEP_US)
            .then(|| sys::random().expect("Linux has random numbers"))
    }
}
