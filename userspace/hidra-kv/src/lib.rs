//! A small replicated key-value store with locks. Clients resolve a [`StoreRef`], and a server
//! gives [`Contents`] to `Host::replicate_by_updates`. See `docs/kv.md`.

mod contents;
mod format_1;
mod lock;
mod map;

pub use self::contents::{Change, Contents};

hidra_orb::include_idl!("kv");
