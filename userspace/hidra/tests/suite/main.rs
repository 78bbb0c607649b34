//! The crate, from outside.

mod config;
mod keys;
mod refusals;
