//! The crate, from outside.

mod envelope;
mod state_file;
mod wire;
