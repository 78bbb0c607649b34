//! The node, as a platform of the driver.

use std::ops::DerefMut;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use hidra::SteadyTime;
use hidra_core::clocks::Clocks;
use hidra_core::membership::Membership;
use hidra_core::time::Instant;
use hidra_core::transport::PortState;
use hidra_core::wire::Session;
use hidra_driver::{DataPath, Platform, PortOwner, Summary, Waiter};

use super::readiness::Readiness;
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
    /// In the order of [`Waiter`].
    wakers: [Waker; 4],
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
            wakers: [Waker::new()?, Waker::new()?, Waker::new()?, Waker::new()?],
        })
    }

    pub(super) fn waker(&self, waiter: Waiter) -> &Waker {
        &self.wakers[waiter as usize]
    }
}

impl Platform for LocalNode {
    type Sockets = Network;
    type PortOwner = PortHandle;

    const IS_WARNED_OF_SLEEP: bool = false;

    fn now(&self) -> Instant {
        sys::now()
    }

    fn clocks(&self) -> Clocks {
        sys::clocks()
    }

    fn membership(&self) -> impl DerefMut<Target = Membership> {
        lock(&self.membership)
    }

    fn data_path(&self) -> impl DerefMut<Target = DataPath<Self>> {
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

/// What a port shares with its client.
#[derive(Clone)]
pub struct PortHandle {
    pub readiness: Arc<Readiness>,
    pub page: Arc<SharedPage<1>>,
}

impl PortOwner for PortHandle {
    const KEEPS_STATE: bool = true;

    fn publish(&self, valid_until_ns: u64) {
        self.page.publish([valid_until_ns]);
    }

    fn notify(&self, state: PortState) {
        self.readiness.show(state.readable, state.writable);
    }
}
