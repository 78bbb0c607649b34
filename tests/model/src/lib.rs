//! Model checking of the real membership monitor. See `docs/verification.md`.
//!
//! A cluster that is left alone follows one timely schedule. A [`Scenario`] allows a few faults, and
//! the checker tries each of them in every form, order and place.

mod charters;
mod fault;
mod history;
mod machine;
mod model;
mod network;
mod scenario;
mod world;

pub use self::model::{check, Size};
pub use self::scenario::{Scenario, LARGE, QUICK};
