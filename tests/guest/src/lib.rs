//! What the tests on guests share. They see HIDRA as its users do: through `hidractl` and C.
//!
//! A test file declares a [`Stage`], and each of its tests plays a scenario on that stage's
//! [`Cluster`]. A stalled host may cause a view change at any time, so a test either waits for what
//! must come true in the end, or uses [`Timing::PATIENT`].

pub mod chaos;
mod cluster;
mod expect;
mod leaks;
mod ledger;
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
mod service;
mod stage;
mod step;
mod traffic;

use std::time::Duration;

use anyhow::Result;

pub use cluster::{Cluster, Timing};
pub use hidra_lab::WATCHDOG_TIMEOUT;
pub use memory::KernelMemory;
pub use mesh::Mesh;
pub use node::Node;
pub use observer::Observer;
pub use overload::Strain;
pub use program::{compile_c, compile_c_against};
pub use report::{Event, Member, Path, Quarantine, Status, ViewChange};
pub use runs::Run;
pub use service::Service;
pub use stage::Stage;
pub use step::StepProgram;
pub use traffic::{Address, Arrived, Receiver, Sender, Sent};

/// How long anything may take. It only bounds a failing test.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Asks `look` until it finds something.
pub fn eventually<T>(what: &str, look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    within(PATIENCE, what, look)
}

fn within<T>(
    limit: Duration,
    what: &str,
    mut look: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let mut found = None;
    hidra_lab::wait_until(what, limit, || {
        found = look()?;
        Ok(found.is_some())
    })?;
    Ok(found.expect("the wait ends only with a find"))
}
