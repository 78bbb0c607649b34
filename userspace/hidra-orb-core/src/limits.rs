//! What bounds an ORB's memory. `docs/orb.md` lists these.

use crate::Time;

const MIB: usize = 1 << 20;

/// The transport's largest message.
pub const MESSAGE_BYTES: usize = 16 * MIB;
/// A message takes more calls or replies only while they cost less than this.
pub const BATCH_BYTES: usize = 64 << 10;
/// The most unanswered calls that an ORB may have made.
pub const CALLS: usize = 65_536;
/// With this much waiting to be sent to a peer, no call is made to it or taken from it.
pub const BACKLOG_BYTES: usize = 128 * MIB;
/// The most calls that wait or run in an ORB.
pub const JOBS: usize = 16_384;
/// The most bytes of their arguments.
pub const JOB_BYTES: usize = 256 * MIB;
/// How far one-way calls may get ahead of their server.
pub const ONEWAY_WINDOW: usize = 16 * MIB;
/// The least that a one-way call takes of that.
pub const ONEWAY_COST: usize = ONEWAY_WINDOW / 256;
/// The longest chain of nested calls.
pub const NESTING: usize = 32;
/// The most objects of an ORB. A count of them all fits in one message.
pub const OBJECTS: usize = 500_000;
/// The largest arguments, result or update of a replicated object, and all of one invocation's
/// nested calls. The three largest that travel together fit in one message.
pub const REPLICATED_BYTES: usize = 4 * MIB;
/// The largest result of a read.
pub const READ_RESULT_BYTES: usize = 12 * MIB;
/// The most reads that wait for an update on one replica. Further ones are answered at once.
pub const WAITING_READS: usize = JOBS / 4;
/// The most bytes of their arguments.
pub const WAITING_READ_BYTES: usize = JOB_BYTES / 4;
/// The longest that one waits, since its caller may have given up.
pub const READ_PATIENCE: Time = Time::from_secs(10);
/// No write starts while a replica has so many MiB of updates to apply.
pub const BACKLOG_MIB: usize = 32;
/// Nor while the serializer keeps this much of the log, as it does for a new replica.
pub const LOG_BYTES: usize = 256 * MIB;
/// A replica whose disk is this far behind its log is taken out.
pub const UNSYNCED_BYTES: usize = 128 * MIB;
/// A replica takes no snapshot of its own accord until it has logged this much.
pub const CHECKPOINT_BYTES: u64 = 4 * MIB as u64;
