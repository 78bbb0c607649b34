//! The rate of the host's time stamp counter, which the guests share.
//!
//! A guest that is starved while it boots can measure the rate wrong many times over, and then
//! keeps that clock. So it is told the rate instead.

use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

const BASELINE: Duration = Duration::from_millis(200);
/// Readings that are further apart were interrupted.
const TOLERANCE: Duration = Duration::from_micros(20);

pub(super) static KHZ: LazyLock<u128> = LazyLock::new(|| {
    let (began, first) = reading();
    thread::sleep(BASELINE);
    let (ended, last) = reading();
    u128::from(last - first) * 1_000_000 / (ended - began).as_nanos()
});

/// The clock and the counter at one moment.
fn reading() -> (Instant, u64) {
    loop {
        let now = Instant::now();
        // SAFETY: Every x86-64 processor has the instruction, and it touches no memory.
        let ticks = unsafe { std::arch::x86_64::_rdtsc() };
        if now.elapsed() < TOLERANCE {
            return (now, ticks);
        }
    }
}
