//! What `read` returns: whole `Event` structs, oldest first. `poll` reports `POLLIN` while one
//! waits. A descriptor starts with the events that follow its `open`.

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::NodeBits;

/// The number of `Rewind`.
pub const NR_REWIND: u32 = 5;

/// How many events a node remembers.
pub const HISTORY_EVENTS: usize = 1024;

/// Makes `read` start again from the oldest event that the node remembers.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct Rewind {
    /// Zero.
    pub flags: u32,
}

/// The reader was too slow, and `count` events are gone. No `EVENT_RUN_STEP` is ever lost so.
pub const EVENT_MISSED: u32 = 1;
/// The node came up as `node`, with the incarnation `count`.
pub const EVENT_UP: u32 = 2;
/// The node went down, for the `DOWN_*` in `reason`.
pub const EVENT_DOWN: u32 = 3;
/// `view` is committed, with `members`, of which the lowest is master. `arrived` and `left` compare
/// it with this node's previous view, and a node that left and came back is in both. `reason` is a
/// `CAUSE_*`, about `node` and `other`.
pub const EVENT_VIEW: u32 = 4;
/// All nodes finished `step` of `view`. It took `took_ns`, and `node` was the last. A slave
/// that lost a frame may count two steps as one.
pub const EVENT_STEP_DONE: u32 = 5;
/// `view` is open, `took_ns` after it was committed.
pub const EVENT_OPEN: u32 = 6;
/// The node is done with `view`: service stops, and work on its steps is to be abandoned.
pub const EVENT_CLOSED: u32 = 7;
/// The lease of `view` ran out. Service stops until `EVENT_RESUMED` or another view opens.
pub const EVENT_SUSPENDED: u32 = 8;
/// The lease of `view` was renewed after all.
pub const EVENT_RESUMED: u32 = 9;
/// The node learned that `view` was committed without it.
pub const EVENT_EXCLUDED: u32 = 10;
/// `registration`, of process `pid`, did not do `step` of `view`, for the `MISS_*` in `reason`.
pub const EVENT_STEP_MISSED: u32 = 11;
/// Only to its owner: `registration` is to do `step` of `view`, within `took_ns` of `time_ns`.
/// The view has `members`. `arrived` and `left` count from the last view that opened here after the
/// step was reported done. A registration takes over what an ended one of its step left undone.
pub const EVENT_RUN_STEP: u32 = 12;
/// `node`, which `view` excluded, may not rejoin for `took_ns`. `reason` is `CAUSE_BROKEN_LINK`, or
/// `CAUSE_SILENCE` if it keeps dropping out. It is the node's `count`th offence.
pub const EVENT_QUARANTINED: u32 = 13;
/// The charter numbered `count`, whose nodes are `members`, is in force.
pub const EVENT_CHARTER: u32 = 14;

/// Nodes that had no view found a quorum.
pub const CAUSE_FORMED: u32 = 1;
/// `node`, and maybe others, asked to join.
pub const CAUSE_JOIN: u32 = 2;
/// `node` fell silent.
pub const CAUSE_SILENCE: u32 = 3;
/// `node` said goodbye.
pub const CAUSE_GOODBYE: u32 = 4;
/// `node` had lost touch with the master.
pub const CAUSE_RESYNC: u32 = 5;
/// `node` and `other` could not reach each other, and `node` was evicted and quarantined.
pub const CAUSE_BROKEN_LINK: u32 = 6;
/// The charter was to change.
pub const CAUSE_CHARTER: u32 = 7;

/// The deadline passed.
pub const MISS_DEADLINE: u32 = 1;
/// The owner reported a failure.
pub const MISS_FAILED: u32 = 2;
/// The owner died.
pub const MISS_OWNER_DIED: u32 = 3;
/// The step was to wait for a node's reset, and the charter has no watchdog.
pub const MISS_NO_FENCING: u32 = 4;

/// Something that happened. Each `EVENT_*` names the fields that it sets, and the rest are zero.
/// The size never changes. Skip kinds that you do not know.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct Event {
    /// An `EVENT_*`.
    pub kind: u32,
    /// A view's number.
    pub view: u32,
    /// When it happened, on `CLOCK_BOOTTIME`. Every kind sets it.
    pub time_ns: u64,
    /// A duration.
    pub took_ns: u64,
    /// A number.
    pub count: u64,
    /// The members.
    pub members: NodeBits,
    /// The nodes that came.
    pub arrived: NodeBits,
    /// The nodes that went.
    pub left: NodeBits,
    /// A step.
    pub step: u32,
    /// A registration's id.
    pub registration: u32,
    /// A process, as the initial PID namespace numbers it.
    pub pid: u32,
    /// Why.
    pub reason: u32,
    /// A node's id.
    pub node: u32,
    /// Another node's id.
    pub other: u32,
    /// Room for later kinds.
    pub reserved: [u64; 3],
}
