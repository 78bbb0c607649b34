//! Places in a log.

/// A place in an object's log. The first record has 1.
pub type Index = u64;
