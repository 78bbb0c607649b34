// SPDX-License-Identifier: GPL-2.0-only

//! An event count: a wait queue that needs no lock around the condition.

use core::ptr;

use kernel::bindings;
use kernel::prelude::*;
use kernel::sync::atomic::{Acquire, Atomic, Full};
use kernel::types::Opaque;

use super::{now, Waker};
use crate::time::Instant;

const SLEEPING: c_int = bindings::TASK_INTERRUPTIBLE as c_int;

/// A waiter takes a [`Signal::mark`], checks its condition, and waits on the mark. A notification
/// at any time after the mark ends the wait.
#[pin_data]
pub(crate) struct Signal {
    #[pin]
    queue: Opaque<bindings::wait_queue_head>,
    count: Atomic<u32>,
}

// SAFETY: A wait queue has its own lock, and belongs to no thread.
unsafe impl Send for Signal {}
// SAFETY: As above.
unsafe impl Sync for Signal {}

/// A moment in a signal's life.
#[derive(Clone, Copy)]
pub(crate) struct Mark<'a> {
    signal: &'a Signal,
    count: u32,
}

impl Signal {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            queue <- Opaque::ffi_init(|queue| {
                let (name, class) = (c"hidra".as_char_ptr(), kernel::static_lock_class!());
                // SAFETY: `queue` is pinned and writable, and the name and class are static.
                unsafe { bindings::__init_waitqueue_head(queue, name, class.as_ptr()) }
            }),
            count: Atomic::new(0),
        })
    }

    pub(crate) fn mark(&self) -> Mark<'_> {
        Mark { signal: self, count: self.count.load(Acquire) }
    }

    /// Wakes all waiters. It may be called in any context.
    pub(crate) fn notify(&self) {
        self.count.fetch_add(1, Full);
        // SAFETY: The queue is initialised.
        unsafe { bindings::__wake_up(self.queue.get(), bindings::TASK_NORMAL, 0, ptr::null_mut()) };
    }

    /// Wakes one waiter of [`Mark::wait_in_pool`], and says whether there was one. It may be called in any context.
    pub(crate) fn notify_one(&self) -> bool {
        // SAFETY: The queue is initialised.
        unsafe {
            bindings::__wake_up(self.queue.get(), bindings::TASK_NORMAL, 1, ptr::null_mut()) > 0
        }
    }

    pub(super) fn queue(&self) -> *mut bindings::wait_queue_head {
        self.queue.get()
    }
}

impl Waker for Signal {
    fn wake(&self) {
        self.notify();
    }
}

impl Mark<'_> {
    /// Whether nothing has been notified since the mark.
    pub(crate) fn is_current(self) -> bool {
        self.signal.count.load(Acquire) == self.count
    }

    /// Sleeps until a notification, `deadline` or a Unix signal. It may also return for no reason.
    pub(crate) fn wait(self, deadline: Instant) {
        let entry = Opaque::<bindings::wait_queue_entry>::uninit();
        // SAFETY: `entry` does not move, and leaves the queue below, before it goes out of scope.
        unsafe {
            bindings::init_wait_entry(entry.get(), 0);
            bindings::prepare_to_wait(self.signal.queue(), entry.get(), SLEEPING);
        }
        if self.is_current() {
            sleep_until(deadline);
        }
        // SAFETY: `entry` was prepared on this queue.
        unsafe { bindings::finish_wait(self.signal.queue(), entry.get()) };
    }

    /// Like [`Self::wait`], but [`Signal::notify_one`] on `pool` may end it too.
    pub(crate) fn wait_in_pool(self, pool: &Signal, deadline: Instant) {
        let entries = [const { Opaque::<bindings::wait_queue_entry>::uninit() }; 2];
        let [own, pooled] = entries.each_ref().map(Opaque::get);
        // SAFETY: The entries do not move, and leave their queues below. Joining the pool comes
        // last, since setting the task's state again would undo that wake-up.
        unsafe {
            bindings::init_wait_entry(own, 0);
            bindings::init_wait_entry(pooled, 0);
            bindings::prepare_to_wait(self.signal.queue(), own, SLEEPING);
            bindings::prepare_to_wait_exclusive(pool.queue(), pooled, SLEEPING);
        }
        if self.is_current() {
            sleep_until(deadline);
        }
        // SAFETY: Each entry was prepared on that queue.
        unsafe {
            bindings::finish_wait(pool.queue(), pooled);
            bindings::finish_wait(self.signal.queue(), own);
        }
    }
}

/// Schedules away, in the state that the caller has set.
fn sleep_until(deadline: Instant) {
    let mut timeout = i64::try_from(deadline.since(now()).0).ok();
    let timeout = timeout.as_mut().map_or(ptr::null_mut(), ptr::from_mut);
    // SAFETY: `timeout` is null, which means none, or points to a local.
    unsafe {
        bindings::schedule_hrtimeout_range(timeout, 0, bindings::hrtimer_mode_HRTIMER_MODE_REL)
    };
}

/// Sleeps until `deadline`, whatever is notified meanwhile.
pub(crate) fn rest_until(deadline: Instant) {
    pin_init::stack_pin_init!(let nothing = Signal::new());
    nothing.mark().wait(deadline);
}
