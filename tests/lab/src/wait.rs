//! Waiting for a condition. Every test that runs real processes waits through these.

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::{slowdown, Error};

/// How long anything may take. It only bounds a failing test.
pub const PATIENCE: Duration = Duration::from_secs(90);

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Asks `look` until it finds something. Fails if that fails, or names `what` after `timeout`.
pub fn within<T>(
    timeout: Duration,
    what: &str,
    mut look: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let (timeout, began) = (timeout * slowdown(), Instant::now());
    loop {
        let asked = Instant::now();
        if let Some(found) = look().with_context(|| format!("while waiting for {what}"))? {
            return Ok(found);
        }
        if began.elapsed() >= timeout {
            return Err(Error::Timeout { what: what.into(), timeout }.into());
        }
        // Asking takes processor time from what is awaited. So a long wait asks less often, and a
        // costly question, such as one that starts a program in a guest, less often still.
        let (waited, cost) = (began.elapsed(), asked.elapsed());
        let pause = (30 * cost).clamp(waited / 10, waited / 3).max(cost);
        thread::sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}

/// [`within`] the usual [`PATIENCE`].
pub fn eventually<T>(what: &str, look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    within(PATIENCE, what, look)
}

/// Asks until the answer is yes.
pub fn until(what: &str, is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    until_within(PATIENCE, what, is_so)
}

/// The same, with another time limit.
pub fn until_within(
    timeout: Duration,
    what: &str,
    mut is_so: impl FnMut() -> Result<bool>,
) -> Result<()> {
    within(timeout, what, || Ok(is_so()?.then_some(())))
}

/// Waits until exactly the nodes `ids`, in rising order, are in one open view, and returns the status
/// of the first. `open_view` reads the number and the members from a status whose view is open.
pub fn agreement<Id: Copy + Debug + PartialEq, Status>(
    timeout: Duration,
    ids: &[Id],
    mut status_of: impl FnMut(Id) -> Result<Status>,
    open_view: impl Fn(&Status) -> Option<(u64, Vec<Id>)>,
) -> Result<Status> {
    within(timeout, &format!("an open view of {ids:?}"), || {
        let mut first: Option<(u64, Status)> = None;
        for &id in ids {
            let status = status_of(id)?;
            let Some((view, members)) = open_view(&status) else { return Ok(None) };
            if members != ids || view != first.get_or_insert((view, status)).0 {
                return Ok(None);
            }
        }
        Ok(first.map(|(_, status)| status))
    })
}
