//! The clock of leases and events, a clock for measuring, and how long a call waits.

use std::ops::Add;
use std::time::Duration;

use hidra_core::clocks::Clocks;
use hidra_core::time::Instant;
use serde::{Serialize, Serializer};

/// A reading of `CLOCK_BOOTTIME`, which goes on during a suspend. It means nothing on another node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct BootTime(u64);

impl BootTime {
    /// The present. The vDSO supplies it, without a system call, on the usual clock sources.
    pub fn now() -> Self {
        Self::default() + crate::sys::since_boot()
    }

    /// The moment so many nanoseconds after boot.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// The time from boot to this moment.
    pub const fn since_boot(self) -> Duration {
        Duration::from_nanos(self.0)
    }

    /// The time from `earlier` to this moment, or zero if it is not earlier.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// The time until this moment, or zero if it has passed.
    pub fn remaining(self) -> Duration {
        self.since(Self::now())
    }
}

/// The sum saturates.
impl Add<Duration> for BootTime {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }
}

/// A reading of the clock that the node itself counts on: `CLOCK_MONOTONIC_RAW`, plus the time that
/// the machine has slept. No time daemon slews it, so two nodes measure one span alike, within 1.5%.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SteadyTime(Duration);

impl SteadyTime {
    /// The present.
    pub fn now() -> Self {
        Self(crate::sys::steady())
    }

    /// How much sleep this process's latest reading included, to a tenth of a millisecond.
    pub fn slept_so_far() -> Duration {
        crate::sys::slept_so_far()
    }

    /// The time from boot to this moment.
    pub const fn since_boot(self) -> Duration {
        self.0
    }

    /// The time until this moment, or zero if it has passed.
    pub fn remaining(self) -> Duration {
        self.0.saturating_sub(Self::now().0)
    }

    /// A time for a timer that must run out by this moment, however its clock is slewed meanwhile.
    /// It is up to a quarter of the remaining time early.
    pub fn expiry(self) -> BootTime {
        let clocks = Clocks { boot_ns: BootTime::now().0, now: Instant(nanos(Self::now().0)) };
        BootTime(clocks.expiry(Instant(nanos(self.0))))
    }
}

/// The sum saturates.
impl Add<Duration> for SteadyTime {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span))
    }
}

/// How long a call may block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Not at all. This is the one to use with `poll` or `epoll`.
    Never,
    /// This long at most.
    For(Duration),
    /// Until it is done, or a signal handler runs.
    Forever,
}

impl Wait {
    /// The time allowed, if it has a limit.
    pub(crate) fn limit(self) -> Option<Duration> {
        match self {
            Self::Never => Some(Duration::ZERO),
            Self::For(limit) => Some(limit),
            Self::Forever => None,
        }
    }

    /// The ABI's `timeout_ns`.
    pub(crate) fn to_abi(self) -> u64 {
        self.limit().map_or(hidra_uapi::FOREVER, nanos)
    }
}

impl From<Duration> for Wait {
    fn from(limit: Duration) -> Self {
        Self::For(limit)
    }
}

pub(crate) fn nanos(span: Duration) -> u64 {
    span.as_nanos().try_into().unwrap_or(u64::MAX)
}

pub(crate) fn serialize_nanos<S: Serializer>(span: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_u64(nanos(*span))
}
