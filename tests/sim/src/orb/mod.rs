//! Real brokers, on the ports of simulated nodes that run the real core.
//!
//! A [`Cluster`] drives them as `hidra-orb` does. Its [`Workload`] plays the programs, and panics
//! when an invariant breaks. Tests script a cluster by hand, and [`chaos`] draws a run from a seed.

pub mod chaos;
mod cluster;
pub mod holders;
pub mod members;
mod platform;
mod process;
pub mod replicas;

pub use self::cluster::{Cluster, Workload};
pub use self::process::{Process, Slot};
