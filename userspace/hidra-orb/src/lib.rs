//! HIDRA's object request broker.
//!
//! `hidra-idl` turns an interface `Counter` into a trait `Counter` for servants to implement, and a
//! reference `CounterRef` whose methods call one, on whichever node it is. An [`Orb`] exports
//! servants as objects, gives them names, and finds those of other processes. `docs/tutorial.md`
//! has a whole server and client.
//!
//! An object lasts while any process in the cluster has a reference to it, or it has a name.
//!
//! A [`Host`] runs replicas of an object in several processes. Clients call it in the same way, and
//! each call takes effect exactly once, and survives the loss of every process. See `docs/replicas.md`.

#![forbid(unsafe_code)]

mod call;
mod dynamic;
mod marshal;
mod naming;
mod nested;
mod object;
mod options;
mod orb;
mod reference;
mod replica;
mod root;
mod runtime;
mod servant;
mod subject;
mod values;

pub use hidra;
pub use hidra_orb_core::replication::Style;
pub use hidra_orb_core::{Completion, Error, ErrorKind, Interface, Operation, MAX_NAME_BYTES};

pub use self::call::{Call, CallError};
pub use self::dynamic::{Description, OperationDescription};
pub use self::naming::Binding;
pub use self::object::Object;
pub use self::options::Options;
pub use self::orb::Orb;
pub use self::reference::Reference;
pub use self::replica::{atomically, draw, Draft, Earlier, Host, Replica, Replicated, Start};
pub use self::replica::{wait_for_update, Tick, Timers};
pub use self::replica::{
    Availability, Digest, ReplicaRole, ReplicaStatus, Replicas, SNAPSHOT_MAGIC,
};
pub use self::runtime::{this, EventLoop, REBUILD_STEP};
pub use self::servant::Skeleton;
pub use self::values::{Array, BoundExceeded, BoundedString, BoundedVec};

/// The result of a call, or of a servant's method.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Includes the code that `hidra_idl::compile` made of the IDL file with this stem.
#[macro_export]
macro_rules! include_idl {
    ($stem:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $stem, ".rs"));
    };
}

/// All else that generated code uses. It is as stable as the rest, but not meant for programs.
pub mod support {
    pub use {serde, serde_bytes};

    pub use crate::call::{call, send, Failure};
    pub use crate::servant::{NoArguments, Request, Response, Servant};
    /// The guard of recursive members.
    pub mod nested {
        pub use crate::nested::*;
    }
}
