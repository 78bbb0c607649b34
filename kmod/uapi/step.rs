//! Reconfiguration steps. Registrations belong to the descriptor, and outlast `Down` and `Up`.

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

/// The number of `StepRegister`.
pub const NR_STEP_REGISTER: u32 = 8;
/// The number of `StepComplete`.
pub const NR_STEP_COMPLETE: u32 = 9;
/// The number of `StepDrop`.
pub const NR_STEP_DROP: u32 = 10;

/// The highest step. The lowest is 1.
pub const MAX_STEP: u32 = 1000;
/// The most registrations on a node.
pub const MAX_REGISTRATIONS: usize = 256;
/// The longest deadline.
pub const MAX_STEP_DEADLINE_MS: u32 = 3600000;

/// If the step fails or misses its deadline, the node leaves. Otherwise the cluster carries on, and
/// the step is told of the same changes again in the next view.
pub const STEP_LEAVE_ON_MISS: u32 = 1;
/// If the descriptor is closed before `StepDrop`, the node leaves.
pub const STEP_LEAVE_ON_DEATH: u32 = 2;
/// The work starts only once each node that left has surely been reset by its watchdog, unless
/// `Down` or its removal from the charter stopped it first. The deadline counts from then.
pub const STEP_AFTER_FENCING: u32 = 4;
/// If the descriptor is closed while the cluster waits for the step, the node leaves.
pub const STEP_LEAVE_ON_ABANDON: u32 = 8;

/// Asks for an `EVENT_RUN_STEP` at this step of every later view. Needs `CAP_NET_ADMIN`.
///
/// Errors: `EINVAL` the step or deadline is out of range; `ENOSPC` too many registrations;
/// `ENOPROTOOPT` `STEP_AFTER_FENCING` is set, and the node is up under a charter without a watchdog.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct StepRegister {
    /// From 1 to `MAX_STEP`.
    pub step: u32,
    /// How long the cluster waits for `StepComplete`, from 1 to `MAX_STEP_DEADLINE_MS`.
    pub deadline_ms: u32,
    /// `STEP_LEAVE_*` and `STEP_AFTER_FENCING`.
    pub flags: u32,
    /// Out: the registration's id.
    pub registration: u32,
}

/// The work failed. It counts as a missed deadline, without the wait.
pub const COMPLETE_FAILED: u32 = 1;

/// Reports the work of an `EVENT_RUN_STEP` as done.
///
/// Errors: `ENOENT` not this descriptor's registration; `ESTALE` the cluster is not waiting for
/// it, because the deadline passed or the view is changing again.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct StepComplete {
    /// The event's registration.
    pub registration: u32,
    /// The event's view.
    pub view: u32,
    /// `COMPLETE_*`.
    pub flags: u32,
}

/// Ends a registration, with no penalty. Errors: `ENOENT` not this descriptor's; `EBUSY` it has
/// `STEP_LEAVE_ON_ABANDON`, and the cluster waits for it.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct StepDrop {
    /// The registration's id.
    pub registration: u32,
}
