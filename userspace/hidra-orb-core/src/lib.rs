//! The protocols of HIDRA's ORB, as a state machine without I/O, clocks, threads or locks.
//!
//! Programs use `hidra-orb`, which drives a [`Broker`] over a port. The simulator drives the same
//! code. Only what `hidra-orb` exports again is stable.

#![forbid(unsafe_code)]

mod adapter;
mod address;
mod broker;
mod calls;
mod deadlines;
mod deque_map;
mod error;
mod interface;
pub mod limits;
mod outbox;
mod references;
pub mod replication;
mod schedule;
pub mod wire;

pub use self::adapter::{Job, JobId};
pub use self::address::{
    group_of, name_in, retiring_group_of, ObjectId, Peer, Target, MAX_NAME_BYTES,
};
pub use self::broker::{Broker, Delivery, Event, Failure, NodeEvent, Platform, Readiness};
pub use self::broker::{RebuildStep, Refusal, Request, Transport};
pub use self::calls::CallId;
pub use self::deque_map::DequeMap;
pub use self::error::{Completion, Error, ErrorKind};
pub use self::interface::{Interface, Operation};
pub use self::wire::{Ancestor, Payload, Selector};

/// A reading of the driver's clock.
pub type Time = std::time::Duration;
