//! The two sides of reference counting. `docs/orb.md` has the protocol.
//!
//! Each reference in a message is one *copy*, which a *grantor* sends to a *holder*. The object's
//! owner counts the copy before it can arrive, so no release can overtake its count.

mod exports;
mod imports;

pub use self::exports::ExportTable;
pub use self::imports::ImportTable;
