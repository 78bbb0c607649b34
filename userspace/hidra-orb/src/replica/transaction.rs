//! Calls to several objects that take effect together.

use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe};
use std::thread;
use std::time::Duration;

use super::execution::{Executing, EXECUTING};
use crate::{Error, ErrorKind};

/// How often a transaction that has met another is tried again.
const RETRIES: u32 = 10;
/// The longest pause before the first retry. It doubles with each.
const FIRST_PAUSE: Duration = Duration::from_millis(1);

/// Has all the calls that `calls` makes take effect, or none. It is for the operations of a
/// replicated object, which coordinates the commit, and sees it through the loss of any replica.
///
/// Each call runs at once and returns its result, but its object holds back the update, and every
/// other call, until `calls` has returned. The updates are dropped if that returns an error or
/// panics, or if any of the calls had a system error.
///
/// It may call each object once, and those operations may make no calls. It never waits for another
/// transaction: it is undone, and `calls` runs again. After ten retries it fails with
/// [`ErrorKind::Conflict`]. So make this object's own changes afterwards.
pub fn atomically<T, E: From<Error>>(mut calls: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    if !EXECUTING.is_set() {
        let message = "only an operation of a replicated object can coordinate a transaction";
        return Err(Error::refused(ErrorKind::Unsupported, message).into());
    }
    EXECUTING.with(|executing| {
        for retry in 0..RETRIES {
            match executing.transact(&mut calls) {
                Err(error) if error.kind() == ErrorKind::Conflict => executing.back_off(retry),
                outcome => return outcome?,
            }
        }
        executing.transact(calls)?
    })
}

impl Executing {
    /// What `calls` returned, unless one of its calls failed.
    fn transact<T, E>(&self, calls: impl FnOnce() -> Result<T, E>) -> Result<Result<T, E>, Error> {
        self.recorder.borrow_mut().begin_transaction()?;
        let outcome = catch_unwind(AssertUnwindSafe(calls));
        let verdict = self.recorder.borrow_mut().decide(matches!(outcome, Ok(Ok(_))));
        // Telling fails only if the participant is no more.
        std::iter::from_fn(|| self.recorder.borrow_mut().tell_verdict())
            .for_each(|replay| _ = self.follow(replay));
        let outcome = outcome.unwrap_or_else(|panic| resume_unwind(panic));
        verdict.map(|()| outcome)
    }

    /// The pause is random, or two that have met would meet again.
    fn back_off(&self, retry: u32) {
        if let Some(caller) =
            self.caller.as_ref().filter(|_| !self.recorder.borrow().is_replaying())
        {
            let share = f64::from(getrandom::u32().unwrap_or(u32::MAX)) / f64::from(u32::MAX);
            let pause = (FIRST_PAUSE * (1 << retry)).mul_f64(share);
            caller.orb.runtime().workers.while_blocked(|| thread::sleep(pause));
        }
    }
}
