//! The client library of HIDRA.
//!
//! A [`Node`] is a handle on this host's cluster node. It reads the view and the lease, follows
//! events, and registers reconfiguration steps. A [`Port`] exchanges messages with ports on other
//! nodes, and joins groups. A [`Broadcast`] sends to a whole group, in one order. All work alike
//! whether the kernel module or `hidrad` runs the node; [`Endpoint`] says how it is found.
//!
//! The configuration file, keys and starting a node are behind the default feature `admin`. A program
//! that only uses a running node can turn it off, and then compiles no TOML parser and no ciphers.
//!
//! ```no_run
//! use std::time::Duration;
//! use hidra::{EventKind, Node, Outcome, StepFlags, Wait};
//!
//! let node = Node::open()?;
//! node.register_step(10, Duration::from_secs(5), StepFlags::empty())?;
//! while let Some(event) = node.next_event(Wait::Forever)? {
//!     if let EventKind::RunStep { registration, view, .. } = event.kind {
//!         println!("rebuilding for view {view}");
//!         node.complete_step(registration, view, Outcome::Done)?;
//!     }
//! }
//! # Ok::<(), hidra::Error>(())
//! ```

#![deny(unsafe_code)]
#![cfg_attr(not(feature = "admin"), allow(dead_code))]

#[macro_use]
mod abi;
#[cfg(feature = "admin")]
mod admin;
mod broadcast;
mod counters;
mod drain;
mod endpoint;
mod error;
mod event;
mod lease;
mod link;
mod node;
mod node_address;
mod node_set;
mod port;
mod status;
mod step;
#[allow(unsafe_code)]
mod sys;
mod time;

#[cfg(feature = "admin")]
pub use self::admin::{config, keys, Interface, Started, UpOptions};
pub use self::broadcast::{Broadcast, BroadcastOptions, Broadcasts, MAX_BROADCAST_BYTES};
pub use self::counters::Counters;
pub use self::drain::Drain;
pub use self::endpoint::Endpoint;
pub use self::error::{Error, KeyError, Result, SocketProblem, StateProblem, WatchdogProblem};
pub use self::event::{Cause, Event, EventKind, Miss};
pub use self::lease::{Lease, LeaseReading};
pub use self::link::Link;
pub use self::node::Node;
pub use self::node_address::{AddressError, NodeAddress};
pub use self::node_set::{NodeId, NodeSet, MAX_NODES};
pub use self::port::{Address, Deliveries, Delivery, Gone, GroupMember, Inbox, Membership};
pub use self::port::{Message, Port, PortInfo, PortOptions, MAX_BATCH, MAX_MESSAGE_BYTES};
pub use self::status::{Backend, DownReason, Member, Role, State, Status, Version};
pub use self::step::{Outcome, Registration, StepFlags, MAX_STEP, MAX_STEP_DEADLINE};
pub use self::time::{BootTime, SteadyTime, Wait};
