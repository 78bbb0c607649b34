//! Model checking of the real membership monitor and enrolment rules. See `docs/verification.md`.
//!
//! A cluster that is left alone follows one timely schedule. A scenario allows a few faults, and the
//! checker tries each of them in every form, order and place. `durability` is the second model, of
//! one replicated object and its disks.

mod charters;
mod durability;
mod fault;
mod history;
mod machine;
mod model;
mod network;
mod scenario;
mod search;
mod world;

pub use self::search::{Bound, Size};

/// The bounds of `make test`.
pub fn quick() -> impl Iterator<Item = &'static dyn Bound> {
    each(scenario::QUICK).chain(each(durability::QUICK))
}

/// The further bounds of `make model`.
pub fn large() -> impl Iterator<Item = &'static dyn Bound> {
    each(scenario::LARGE).chain(each(durability::LARGE))
}

fn each(bounds: &'static [impl Bound]) -> impl Iterator<Item = &'static dyn Bound> {
    bounds.iter().map(|it| it as &dyn Bound)
}
