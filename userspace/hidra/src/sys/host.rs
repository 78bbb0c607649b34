//! The host's clocks, and the names of its interfaces.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::OnceLock;
use std::time::Duration;

use nix::time::ClockId;

/// Reads `CLOCK_BOOTTIME`.
pub fn since_boot() -> Duration {
    read(ClockId::CLOCK_BOOTTIME)
}

/// By how much `CLOCK_BOOTTIME` is ahead of `CLOCK_MONOTONIC`. No call gives that, and a delay between
/// two readings falsifies it. So it is kept, and measured again only when it seems to have grown.
static AHEAD_NS: AtomicI64 = AtomicI64::new(i64::MIN);

/// Reads `CLOCK_MONOTONIC_RAW`, plus the time that the machine has slept.
pub fn steady() -> Duration {
    const TOLERANCE_NS: i64 = 100_000;
    let nanos = |clock| read(clock).as_nanos() as i64;
    loop {
        let (before, boot) = (nanos(ClockId::CLOCK_MONOTONIC), nanos(ClockId::CLOCK_BOOTTIME));
        if boot - before <= AHEAD_NS.load(Ordering::Relaxed) + TOLERANCE_NS {
            return read(ClockId::CLOCK_MONOTONIC_RAW) + slept_so_far();
        }
        AHEAD_NS.fetch_max(boot - nanos(ClockId::CLOCK_MONOTONIC), Ordering::Relaxed);
    }
}

/// The sleep that [`steady`] has counted.
pub fn slept_so_far() -> Duration {
    // A time namespace may put CLOCK_MONOTONIC ahead.
    static LEAST_NS: OnceLock<i64> = OnceLock::new();
    match AHEAD_NS.load(Ordering::Relaxed) {
        i64::MIN => Duration::ZERO,
        ahead => {
            Duration::from_nanos((ahead - LEAST_NS.get_or_init(|| ahead.min(0))).max(0) as u64)
        }
    }
}

fn read(clock: ClockId) -> Duration {
    clock.now().expect("Linux has this clock").into()
}

/// The name of the interface with this index.
pub fn interface_name(index: u32) -> String {
    let name = nix::net::if_::if_indextoname(index);
    name.map_or_else(|_| format!("interface {index}"), |it| it.to_string_lossy().into())
}
