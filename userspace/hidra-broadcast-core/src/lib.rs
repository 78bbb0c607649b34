//! Totally ordered, uniform broadcast in a group, as a state machine without I/O or clocks.
//!
//! Programs use `hidra::Broadcast`, which drives a [`Member`] over a port. The simulator drives the
//! same code. Nothing here is stable but the wire format. `docs/broadcast.md` has the protocol.

#![forbid(unsafe_code)]

mod batch;
mod log;
mod member;
mod outgoing;
mod sequencer;
mod wire;

pub use self::batch::Batch;
pub use self::member::{Change, Event, Member};

/// The largest message.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// A member sends no more while this much of its own is on its way.
pub const WINDOW_BYTES: usize = 256 << 10;
/// The group waits for a member that has this much unread.
pub const UNREAD_BYTES: usize = 4 << 20;

/// That of a change of the group. A member is known by the stamp of its joining.
pub type Stamp = u64;
/// A place in the group's log.
type Index = u64;

/// Sends without waiting, and says whether the message was accepted.
pub trait Transmit<A>: FnMut(A, &[u8]) -> bool {}

impl<A, F: FnMut(A, &[u8]) -> bool> Transmit<A> for F {}
