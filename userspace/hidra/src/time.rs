//! The clock of leases and events, a clock for measuring, and how long a call waits.

use std::ops::Add;
use std::time::Duration;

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
        // In this order, a delay between the two readings only brings the expiry forward.
        let boot = BootTime::now();
        self.expiry_at(boot, Self::now())
    }

    fn expiry_at(self, boot: BootTime, now: Self) -> BootTime {
        let (end, now) = (nanos(self.0), nanos(now.0));
        BootTime(match end.checked_sub(now) {
            _ if end == 0 => 0,
            Some(left) => boot.0.saturating_add(left - left / 4),
            None => boot.0.saturating_sub(now - end),
        })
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

/// A span as the ABI gives it. It saturates.
pub fn nanos(span: Duration) -> u64 {
    span.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Writes a span as its nanoseconds.
pub fn serialize_nanos<S: Serializer>(span: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_u64(nanos(*span))
}

#[cfg(test)]
mod tests {
    use hidra_core::clocks::Clocks;
    use hidra_core::time::Instant;

    use super::*;

    /// The node's core has the same rule, but would bring its ciphers into every program.
    #[test]
    fn an_expiry_is_the_one_that_the_node_would_give() {
        let times = [0, 1, 7, 1_000, 1_003, 5_000_000_000, u64::MAX / 2];
        let steady = |nanos| SteadyTime(Duration::from_nanos(nanos));
        for (boot_ns, now) in times.into_iter().flat_map(|boot| times.map(|now| (boot, now))) {
            for end in times.into_iter().chain([u64::MAX]) {
                let expected = Clocks { boot_ns, now: Instant(now) }.expiry(Instant(end));
                assert_eq!(steady(end).expiry_at(BootTime(boot_ns), steady(now)).0, expected);
            }
        }
    }
}
