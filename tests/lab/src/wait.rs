//! Waiting for a condition.

use std::thread;
use std::time::{Duration, Instant};

use crate::{slowdown, Error, Result};

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Asks `holds` until it says yes. Fails if it fails, or names `what` once `timeout` has passed.
pub fn wait_until(
    what: &str,
    timeout: Duration,
    mut holds: impl FnMut() -> Result<bool, Box<dyn std::error::Error + Send + Sync>>,
) -> Result<()> {
    let timeout = timeout * slowdown();
    let began = Instant::now();
    while !holds().map_err(|cause| Error::Condition { what: what.into(), cause })? {
        if began.elapsed() >= timeout {
            return Err(Error::Timeout { what: what.into(), timeout });
        }
        // Asking costs a guest a process, so a long wait asks less often.
        thread::sleep((began.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
    Ok(())
}
