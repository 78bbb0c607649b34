//! Work that all nodes do in lockstep whenever the view changes.

use std::time::Duration;

use hidra_uapi as uapi;
use nix::errno::Errno;
use serde::Serialize;

use crate::{Error, Node, Result};

/// The highest step. The lowest is 1.
pub const MAX_STEP: u32 = uapi::MAX_STEP;
/// The longest that the cluster waits for a step.
pub const MAX_STEP_DEADLINE: Duration = Duration::from_millis(uapi::MAX_STEP_DEADLINE_MS as u64);

bitflags::bitflags! {
    /// When a step starts, and what makes this node leave. By default, nothing does.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct StepFlags: u32 {
        /// Leave if the step fails, or misses its deadline.
        const LEAVE_ON_MISS = uapi::STEP_LEAVE_ON_MISS;
        /// Leave if the [`Node`] is dropped, or its process dies, before [`Node::drop_step`].
        const LEAVE_ON_DEATH = uapi::STEP_LEAVE_ON_DEATH;
        /// Leave if that happens while the cluster waits for the step.
        const LEAVE_ON_ABANDON = uapi::STEP_LEAVE_ON_ABANDON;
        /// Start only once each node that left without [`Node::down`] has surely been reset by its
        /// watchdog. The deadline counts from then. It is refused where the charter has no watchdog.
        const AFTER_FENCING = uapi::STEP_AFTER_FENCING;
    }
}

/// Names one registration of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Registration(pub(crate) u32);

/// How a step's work ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It is done.
    Done,
    /// It failed. That counts as a missed deadline, without the wait. The step is told of the same
    /// changes again in the next view.
    Failed,
}

impl Node {
    /// Asks for an [`EventKind::RunStep`](crate::EventKind::RunStep) at `step` of every later
    /// view. The cluster waits up to `deadline` for [`complete_step`](Self::complete_step).
    /// The registration outlasts `down` and `up`. Needs `CAP_NET_ADMIN`.
    pub fn register_step(
        &self,
        step: u32,
        deadline: Duration,
        flags: StepFlags,
    ) -> Result<Registration> {
        let deadline_ms = deadline.as_millis().try_into().map_err(|_| Error::InvalidStep)?;
        let request =
            uapi::StepRegister { step, deadline_ms, flags: flags.bits(), registration: 0 };
        match self.handle.call(request) {
            Ok(answer) => Ok(Registration(answer.registration)),
            Err(Errno::EINVAL) => Err(Error::InvalidStep),
            Err(Errno::ENOPROTOOPT) => Err(Error::NothingFences),
            Err(Errno::ENOSPC) => Err(Error::TooManyRegistrations),
            Err(errno) => Err(Error::general("register a step", errno)),
        }
    }

    /// Reports the end of the work for `view`. Returns false if the cluster was no longer waiting
    /// for it, because the deadline passed or the view is changing again.
    pub fn complete_step(
        &self,
        Registration(registration): Registration,
        view: u32,
        outcome: Outcome,
    ) -> Result<bool> {
        let flags = if outcome == Outcome::Failed { uapi::COMPLETE_FAILED } else { 0 };
        match self.handle.call(uapi::StepComplete { registration, view, flags }) {
            Ok(_) => Ok(true),
            Err(Errno::ESTALE) => Ok(false),
            Err(Errno::ENOENT) => Err(Error::UnknownRegistration),
            Err(errno) => Err(Error::general("complete a step", errno)),
        }
    }

    /// Ends a registration, with no penalty.
    pub fn drop_step(&self, Registration(registration): Registration) -> Result<()> {
        match self.handle.call(uapi::StepDrop { registration }) {
            Ok(_) => Ok(()),
            Err(Errno::ENOENT) => Err(Error::UnknownRegistration),
            Err(Errno::EBUSY) => Err(Error::StepOwed),
            Err(errno) => Err(Error::general("drop a step", errno)),
        }
    }
}
