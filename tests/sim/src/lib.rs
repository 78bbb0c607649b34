//! A cluster of real protocol cores on a simulated network, disk and clock.
//!
//! A [`World`] checks the safety invariants after everything that a node does, and panics when one
//! breaks. Tests script a world by hand, and [`chaos`] draws a whole run from one seed.

mod actor;
mod allocator;
mod capture;
pub mod chaos;
mod charter;
mod checks;
mod clock;
mod disk;
mod external;
pub mod forgery;
pub mod frames;
mod machine;
pub mod network;
mod observe;
mod operator;
pub mod orb;
pub mod port;
pub mod rings;
pub mod services;
mod setup;
mod sleep;
pub mod trace;
mod watchdog;
mod world;

pub use fastrand::Rng;

pub use charter::{ids_in, Charter};
pub use clock::MAX_SLEW_PPM;
pub use operator::Config;
pub use setup::{Program, Setup};
pub use world::World;

/// A node's id, as a plain number.
pub type Id = u32;
/// The simulation's true time, or a length of it, in nanoseconds.
pub type Time = u64;
/// One microsecond.
pub const US: Time = 1_000;
/// One millisecond.
pub const MS: Time = 1_000_000;
