//! What every backend must do. It is one program, so that a guest can run it too, without the
//! modules `daemon` and `idl`.

mod broadcast;
mod charter;
mod daemon;
mod departures;
mod durability;
mod groups;
pub mod idl;
mod keys;
mod leases;
mod links;
mod membership;
mod messages;
mod objects;
mod quorum;
mod store;
mod tools;
mod waiting;
mod watching;

/// Bytes that differ with the seed, and from place to place.
fn payload(seed: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}
