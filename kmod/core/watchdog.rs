//! What a watchdog's driver means by its timeout. The others count on the time from a feed to the
//! reset, which is not always the one that the driver reports.

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use crate::time::Span;

/// `WDIOF_ALARMONLY`
const ALARM_ONLY: u32 = 0x0400;

/// The answer to `WDIOC_GETSUPPORT`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct Driver {
    /// `WDIOF_*`.
    pub options: u32,
    /// Its firmware's version. `iTCO_wdt` gives the version of the timer.
    pub firmware_version: u32,
    /// Its name, padded with NULs.
    pub identity: [u8; 32],
}

impl Driver {
    /// Whether it has this name.
    pub fn is(&self, name: &str) -> bool {
        self.identity.split(|&byte| byte == 0).next() == Some(name.as_bytes())
    }

    /// Whether it resets the machine, and does not only sound an alarm.
    pub fn resets(&self) -> bool {
        self.options & ALARM_ONLY == 0
    }

    /// How often its timeout may have to run out before the reset. Intel's TCO timer resets at the
    /// second time, and its driver allows for that only in version 1.
    pub fn expiries(&self) -> u32 {
        if self.is("iTCO_wdt") && self.firmware_version != 1 {
            2
        } else {
            1
        }
    }

    /// The longest time from a feed to the reset.
    pub fn reset_time(&self, timeout: Span) -> Span {
        timeout.times(self.expiries().into())
    }
}
