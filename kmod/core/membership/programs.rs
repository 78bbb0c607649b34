//! The requests by which programs read the view and its events, and take part in steps.

use zerocopy::FromZeros;

use super::{Cursor, Membership, Owner};
use crate::clocks::Clocks;
use crate::errno::{only_flags, Errno};
use crate::time::Instant;
use crate::uapi::{self, Event};

impl Membership {
    /// Answers `Status`.
    pub fn status(&self, clocks: Clocks, status: &mut uapi::Status) {
        status.zero();
        status.now_ns = clocks.boot_ns;
        if let Some(run) = &self.run {
            status.view = run.view_number(self.earlier_view);
            run.describe(clocks, status);
        }
    }

    /// Answers `Counters`, leaving the transport's at zero.
    pub fn counters(&self, now: Instant, counters: &mut uapi::Counters) {
        let Some(run) = &self.run else { return counters.zero() };
        *counters = *run.counters;
        counters.pending_sync_ns = run.writing_since.map_or(0, |since| now.since(since).0);
    }

    /// Where a new reader starts.
    pub fn newest(&self) -> Cursor {
        self.event_log.end()
    }

    /// Answers `Rewind`.
    pub fn rewind(&self, request: &uapi::Rewind) -> Result<Cursor, Errno> {
        only_flags(request.flags, 0).map(|()| self.event_log.start())
    }

    /// The next event for a reader, and its place after it. Nothing is used up until
    /// [`Self::consume`], so a failed copy loses nothing.
    pub fn peek(&self, now: Instant, owner: Owner, cursor: Cursor) -> Option<(Event, Cursor)> {
        // The event log comes first, so that a program hears of a view before its steps.
        self.event_log.read(now, cursor).or_else(|| {
            let monitor = self.monitor().filter(|monitor| now < monitor.lease_end())?;
            let view = monitor.installed();
            let event = self.event_log.dated(self.steps.untold(owner, view.number())?);
            Some((Event { members: view.members.0.into(), ..event }, cursor))
        })
    }

    /// Notes that an event of [`Self::peek`] has reached its reader.
    pub fn consume(&mut self, event: &Event) {
        if event.kind == uapi::EVENT_RUN_STEP && self.observer.view() == Some(event.view) {
            self.steps.mark_told(event.registration);
        }
    }

    /// Answers `StepRegister`.
    pub fn register(
        &mut self,
        owner: Owner,
        pid: u32,
        request: &mut uapi::StepRegister,
    ) -> Result<(), Errno> {
        let charter = self.monitor().filter(|_| self.is_up()).map(|it| it.charters().charter());
        if request.flags & uapi::STEP_AFTER_FENCING != 0
            && charter.is_some_and(|charter| charter.watchdog_ms == 0)
        {
            return Err(Errno::NothingFences);
        }
        request.registration = self.steps.register(owner, pid, request)?;
        Ok(())
    }

    /// Answers `StepComplete`.
    pub fn complete(
        &mut self,
        now: Instant,
        owner: Owner,
        request: &uapi::StepComplete,
    ) -> Result<(), Errno> {
        only_flags(request.flags, uapi::COMPLETE_FAILED)?;
        let current = self.observer.view() == Some(request.view);
        let failed = request.flags & uapi::COMPLETE_FAILED != 0;
        let registration = self.steps.finish(owner, request.registration, current, failed)?;
        if failed {
            self.miss(now, registration, uapi::MISS_FAILED);
        }
        self.settle(now);
        Ok(())
    }

    /// Answers `StepDrop`.
    pub fn unregister(
        &mut self,
        now: Instant,
        owner: Owner,
        request: &uapi::StepDrop,
    ) -> Result<(), Errno> {
        if self.steps.is_bound(owner, request.registration) {
            return Err(Errno::Busy);
        }
        self.steps.remove(owner, Some(request.registration)).ok_or(Errno::NotFound)?;
        self.settle(now);
        Ok(())
    }

    /// Reports that a descriptor was closed, and says whether it had any registration.
    pub fn release(&mut self, now: Instant, owner: Owner) -> bool {
        let mut had_any = false;
        while let Some(orphan) = self.steps.remove(owner, None) {
            had_any = true;
            if orphan.owes_work() {
                self.miss(now, orphan, uapi::MISS_OWNER_DIED);
            }
            if orphan.has(uapi::STEP_LEAVE_ON_DEATH) || orphan.is_bound() {
                self.stop(now, uapi::DOWN_OWNER_DIED);
            }
        }
        self.settle(now);
        had_any
    }
}
