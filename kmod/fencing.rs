// SPDX-License-Identifier: GPL-2.0-only

//! The thread that feeds the watchdog. It is not the monitor's, since a driver may sleep.
//!
//! A feed may land late, after the core has changed its mind. It is then less than one timeout late,
//! or the watchdog has fired already. That is why the other nodes wait for two.
//!
//! A watchdog can also let the others down while the kernel runs: drivers stop or stretch it when a
//! reboot begins, firmware may swallow its expiry, and its driver can be unbound. So the module
//! resets the machine itself if it is still running when the watchdog is overdue.

use kernel::bindings;
use kernel::prelude::*;
use kernel::sync::atomic::Acquire;
use kernel::sync::Arc;

use crate::charter::Charter;
use crate::driver::Platform;
use crate::local::LocalNode;
use crate::membership::Watchdog;
use crate::sys::{self, Job, Priority, ResetTimer, WatchdogFile};
use crate::time::{Instant, Span};
use crate::uapi::{Up, DOWN_NO_WATCHDOG};
use crate::user::Ioctl;
use crate::watchdog::Driver;

/// So a lease may lapse for seven eighths of the timeout without a reset.
const FEEDS_PER_TIMEOUT: u64 = 8;
/// How often a starving watchdog's node is asked again, when it has no event.
const RETRY: Span = Span::millis(10);

pub(crate) struct Feeder {
    node: Arc<LocalNode>,
    file: WatchdogFile,
    period: Span,
    /// How long after a feed the watchdog is overdue.
    overdue_after: Span,
    fallback: ResetTimer,
}

impl Feeder {
    /// Checks that `up` names a watchdog, and one that is as quick as it claims.
    pub(crate) fn new(node: Arc<LocalNode>, up: &Up, call: Ioctl) -> Result<Self> {
        let file = WatchdogFile::from_fd(up.watchdog_fd)?;
        let driver: Driver = call.obtain(|address| file.report_driver(address)).or(Err(ENOTTY))?;
        let seconds: u32 = call.obtain(|address| file.report_timeout(address)).unwrap_or(0);
        if seconds == 0 || !driver.resets() || file.feed().is_err() {
            return Err(ENOTTY);
        }
        let timeout = Span::millis(1000).times(seconds.into());
        let claim = Span::millis(up.watchdog_ms.into());
        if driver.reset_time(timeout) > claim {
            return Err(sys::error(bindings::ENOLCK));
        }
        // The core knows only the claim, and a quicker watchdog would fire during a view change.
        if timeout < Span::micros(up.lease_us.into()).times(Charter::LEASES_PER_WATCHDOG) {
            return Err(EINVAL);
        }
        // Timers run on a clock that may be slewed. This stays between one claim and two.
        let overdue_after = claim.plus(claim.over(2));
        let (period, fallback) = (timeout.over(FEEDS_PER_TIMEOUT), ResetTimer::new()?);
        fallback.set(overdue_after);
        Ok(Self { node, file, period, overdue_after, fallback })
    }

    fn feed(&self) {
        // First, since a driver may never return.
        self.fallback.set(self.overdue_after);
        // Other failures are left to the watchdog itself. This one means that its driver is gone.
        if self.file.feed() == Err(ENODEV) {
            self.node.driver().stop(DOWN_NO_WATCHDOG);
        }
    }
}

impl Job for Feeder {
    const NAME: &'static CStr = c"hidra-watchdog";
    const PRIORITY: Priority = Priority::RealTime;

    fn run(self) {
        let mut due = Instant::ZERO;
        loop {
            let mark = self.node.events.mark();
            // `Up` may wait for a disk, and the watchdog is running already.
            let early = self.node.is_starting.load(Acquire).then_some(Watchdog::Feed);
            let verdict = self
                .node
                .driver()
                .inspect(|it, now| (early.unwrap_or_else(|| it.watchdog(now)), it.is_up(), now));
            match verdict {
                (Watchdog::Feed, _, now) if now < due => mark.wait(due),
                (Watchdog::Feed, _, now) => {
                    self.feed();
                    due = now.plus(self.period);
                }
                (Watchdog::Starve, true, now) => mark.wait(now.plus(RETRY)),
                (Watchdog::Starve, false, _) => {
                    self.fallback.abandon();
                    return self.file.abandon();
                }
                (Watchdog::Disarm, ..) => return,
            }
        }
    }
}
