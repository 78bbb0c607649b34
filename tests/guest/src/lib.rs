//! What the tests on guests share. They see HIDRA as its users do: through `hidractl` and C.
//!
//! A test file declares a [`Fixture`], and each of its tests runs a scenario on a new [`Cluster`] of
//! that kind. A stalled host may cause a view change at any time, so a test either waits for what
//! must come true in the end, or uses [`Timing::PATIENT`].

pub mod api;
pub mod chaos;
mod checker;
mod cluster;
mod contender;
pub mod corosync;
mod expect;
mod fault;
mod fixture;
mod leaks;
pub mod manual;
mod memory;
mod mesh;
mod namespaces;
mod node;
mod observer;
mod overload;
mod program;
mod reload;
mod report;
mod runs;
pub mod services;
mod step;
mod traffic;

pub use cluster::{Cluster, Timing};
pub use contender::Service;
pub use fault::NodeFault;
pub use fixture::Fixture;
pub use hidra_lab::{eventually, PATIENCE, WATCHDOG_TIMEOUT};
pub use memory::KernelMemory;
pub use mesh::Mesh;
pub use node::Node;
pub use observer::Observer;
pub use overload::Load;
pub use program::{compile_c, compile_c_against};
pub use report::{Event, Member, Path, Quarantine, Status, ViewChange};
pub use runs::Run;
pub use step::StepProgram;
pub use traffic::{Address, Arrived, Receiver, Sender, Sent};
