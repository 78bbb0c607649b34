//! Waiting for a condition.

use std::thread;
use std::time::{Duration, Instant};

use crate::{slowdown, Error, Result};

const INTERVAL: Duration = Duration::from_millis(25);

/// Asks `holds` until it says yes. Fails if it fails, or names `what` once `timeout` has passed.
pub fn wait_until(
    what: &str,
    timeout: Duration,
    mut holds: impl FnMut() -> Result<bool, Box<dyn std::error::Error + Send + Sync>>,
) -> Result<()> {
    let timeout = timeout * slowdown();
    let deadline = Instant::now() + timeout;
    while !holds().map_err(|cause| Error::Condition { what: what.into(), cause })? {
        if Instant::now() >= deadline {
            return Err(Error::Timeout { what: what.into(), timeout });
        }
        thread::sleep(INTERVAL);
    }
    Ok(())
}
