//! The crate, from outside.

mod codec;
mod state_file;
mod wire;
