//! The two sides of reference counting. `docs/orb.md` has the protocol.
//!
//! Each reference in a message is one *copy*, which a *giver* sends to a *holder*. The object's
//! owner counts the copy before it can arrive, so no release can overtake its count.

mod holdings;
mod ledger;

pub use self::holdings::Holdings;
pub use self::ledger::Ledger;
