//! A replicated key-value store with revisions, leases and locks. Clients resolve a [`StoreRef`], and a
//! server gives [`Contents`] to `Host::replicate_by_updates`. See `docs/kv.md`.

#![forbid(unsafe_code)]

mod change;
mod client;
mod contents;
mod earlier;
mod history;
mod keyspace;
mod lock;
mod map;
mod operations;
mod query;
mod transaction;
mod version;

pub use self::change::Change;
pub use self::client::{complete, Batch, Feed};
pub use self::contents::Contents;

hidra_orb::include_idl!("kv");
