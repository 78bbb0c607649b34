//! Using the membership under its lock. Every change to the lease page is made here.

use super::platform::{Driver, Platform, Waiter};
use crate::errno::Errno;
use crate::membership::{Membership, Owner, Run, Watchdog};
use crate::time::Instant;
use crate::uapi;

impl<P: Platform> Driver<'_, P> {
    /// Runs an `action` that changes nothing that programs or threads wait for.
    pub fn inspect<T>(self, action: impl FnOnce(&mut Membership, Instant) -> T) -> T {
        let mut membership = self.0.membership();
        // Read under the lock, time never seems to go back.
        let now = self.0.now();
        self.notice_resume(&mut membership, now);
        action(&mut membership, now)
    }

    /// Runs `action`, and lets programs and the other threads know what came of it.
    pub(super) fn update<T>(self, action: impl FnOnce(&mut Membership, Instant) -> T) -> T {
        let mut membership = self.0.membership();
        let clocks = self.0.clocks();
        membership.handle_clocks(clocks);
        self.notice_resume(&mut membership, clocks.now);
        let outcome = action(&mut membership, clocks.now);
        self.0.note_change();
        // Under the lock, so that no frame can report a lease given up that the page still shows.
        self.0.publish_lease(membership.poll_lease());
        let (has_events, has_record) = (membership.take_wakeup(), membership.is_writer_due());
        drop(membership);
        if has_events {
            self.0.wake(Waiter::Readers);
            // Among the events may be a view.
            self.0.wake(Waiter::Transport);
        }
        if has_record {
            self.0.wake(Waiter::StateWriter);
        }
        outcome
    }

    /// Makes a change from outside the monitor's thread, and wakes that thread to act on it.
    pub fn change(self, action: impl FnOnce(&mut Membership, Instant)) {
        self.update(action);
        self.0.wake(Waiter::Monitor);
    }

    /// A [`change`](Self::change) that may be refused. A refusal wakes no monitor, or anyone could keep
    /// a real-time thread busy.
    pub fn command(
        self,
        action: impl FnOnce(&mut Membership, Instant) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        self.update(action).map(|()| self.0.wake(Waiter::Monitor))
    }

    /// Checks that the node can be brought up.
    pub fn check_down(self) -> Result<(), Errno> {
        match self.inspect(|it, now| (it.is_up(), it.watchdog(now))) {
            (true, _) => Err(Errno::AlreadyUp),
            (false, Watchdog::Starve) => Err(Errno::Busy),
            (false, _) => Ok(()),
        }
    }

    /// Brings the node up with a run whose start is on the disk. The platform then starts its threads.
    /// `then` runs before any other can see the node.
    pub fn start(self, up: &uapi::Up, run: Run, then: impl FnOnce(&mut Membership, Instant)) {
        self.0.summary().port_gid = (up.flags & uapi::UP_PORT_GID != 0).then_some(up.port_gid);
        let last_run = self.update(|it, now| {
            let last_run = it.start(now, run);
            then(it, now);
            last_run
        });
        // Freeing may sleep, so it waits until the lock is let go.
        drop(last_run);
    }

    /// Takes the node down for a `DOWN_*` reason. Its threads then say goodbye and end.
    pub fn stop(self, reason: u32) {
        self.change(|it, now| it.stop(now, reason));
    }

    /// Reports that an owner of steps is gone.
    pub fn release(self, owner: Owner) {
        if self.update(|it, now| it.release(now, owner)) {
            self.0.wake(Waiter::Monitor);
        }
    }

    /// Answers `Status`, but for what only the platform knows.
    pub fn status(self, status: &mut uapi::Status) {
        self.inspect(|it, _| it.status(self.0.clocks(), status));
    }

    fn notice_resume(self, membership: &mut Membership, now: Instant) {
        let Some(session) = self.0.poll_resume() else { return };
        match membership.handle_sleep(now) {
            Ok(()) => membership.handle_wake(now, session),
            Err(_) => membership.stop(now, uapi::DOWN_SHUTDOWN),
        }
        self.0.note_change();
        self.0.publish_lease(membership.poll_lease());
        self.0.wake(Waiter::Monitor);
    }
}
