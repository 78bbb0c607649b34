//! The requests by which programs read the view and its events, and take part in steps.

use zerocopy::FromZeros;

use super::{Cursor, Membership, Owner};
use crate::errno::{only_flags, Errno};
use crate::time::Instant;
use crate::uapi::{self, Event};

impl Membership {
    /// Answers `Status`.
    pub fn status(&self, now: Instant, status: &mut uapi::Status) {
        status.zero();
        status.now_ns = now.0;
        if let Some(run) = &self.run {
            status.view = run.view_number(self.earlier_view);
            run.describe(now, status);
        }
    }

    /// Answers `Counters`, leaving the transport's at zero.
    pub fn counters(&self, counters: &mut uapi::Counters) {
        match &self.run {
            Some(run) => *counters = *run.counters,
            None => counters.zero(),
        }
    }

    /// Where a new reader starts.
    pub fn newest(&self) -> Cursor {
        self.journal.end()
    }

    /// Answers `Rewind`.
    pub fn rewind(&self, request: &uapi::Rewind) -> Result<Cursor, Errno> {
        only_flags(request.flags, 0).map(|()| self.journal.start())
    }

    /// The next event for a reader, and its place after it. Nothing is used up until
    /// [`Self::consume`], so a failed copy loses nothing.
    pub fn peek(&self, now: Instant, owner: Owner, cursor: Cursor) -> Option<(Event, Cursor)> {
        // The journal comes first, so that a program hears of a view before its steps.
        self.journal.read(now, cursor).or_else(|| {
            let monitor = self.monitor().filter(|monitor| now < monitor.lease_end())?;
            let (view, unsettled) = (monitor.installed(), self.chronicle.unsettled);
            let event = Event {
                members: view.members.0.into(),
                arrived: unsettled.arrived.0.into(),
                left: unsettled.left.0.into(),
                ..self.steps.untold(owner, view.number())?
            };
            Some((event, cursor))
        })
    }

    /// Notes that an event of [`Self::peek`] has reached its reader.
    pub fn consume(&mut self, event: &Event) {
        if event.kind == uapi::EVENT_RUN_STEP && self.chronicle.view() == Some(event.view) {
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
        let current = self.chronicle.view() == Some(request.view);
        let registration = self.steps.finish(owner, request.registration, current)?;
        if request.flags & uapi::COMPLETE_FAILED != 0 {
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
            if orphan.has(uapi::STEP_LEAVE_ON_DEATH) {
                self.stop(now, uapi::DOWN_OWNER_DIED);
            }
        }
        self.settle(now);
        had_any
    }
}
