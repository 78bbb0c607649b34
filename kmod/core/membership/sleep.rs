//! What becomes of a node when its machine sleeps, or runs on from a copy of its memory.
//!
//! A machine that hibernates goes on for a while after its memory has been saved, and then forgets
//! that. Any frame of that time would share its nonce with a later one, so a node that is about to
//! sleep seals none. The clock may miss a second of the sleep, or all of it, so no lease outlasts it.

use super::{Membership, Watchdog};
use crate::errno::Errno;
use crate::time::Instant;
use crate::wire::{Session, SessionParams};

impl Membership {
    /// The machine is about to sleep. That is refused while a watchdog runs, since it would sleep
    /// too, and the others would count on a reset that has not happened.
    pub fn handle_sleep(&mut self, now: Instant) -> Result<(), Errno> {
        let has_watchdog = self.run.as_ref().is_some_and(|run| run.fence.watchdog_ms != 0);
        if has_watchdog && self.watchdog(now) != Watchdog::Disarm {
            return Err(Errno::Busy);
        }
        self.with_run(now, |run| {
            run.is_mute = true;
            run.monitor.sleep(now);
        });
        Ok(())
    }

    /// The machine has woken, or has not slept after all. `session` is as in [`super::RunParams`].
    pub fn handle_wake(&mut self, now: Instant, session: Session) {
        self.with_run(now, |run| {
            if run.is_mute && run.is_up() {
                let renewed = SessionParams { session, ..run.codec.session_params().clone() };
                run.codec.renew(&renewed);
                run.prober.announce();
                run.monitor.wake(now);
                run.is_mute = false;
            }
        });
    }

    /// The machine is a clone, or has gone back to a snapshot. Its counters have been used, and it
    /// may have forgotten promises, so the node stops without a goodbye and gives up its vote.
    pub fn handle_revert(&mut self, now: Instant) {
        self.with_run(now, |run| {
            if run.is_up() {
                run.is_mute = true;
                run.monitor.revert(now);
            }
        });
    }
}
