//! References of no particular interface, and their text.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hidra::Address;
use hidra_orb_core::{ObjectId, Peer, Target};

use crate::runtime::address_of;
use crate::{Error, ErrorKind, Orb, Result};

/// The 1 is the version of the text.
const PREFIX: &str = "hidra:1:";
const NIL: &str = "nil";

/// A reference to an object of any interface: the IDL's `Object`.
///
/// Two are equal if they are to the same object. It displays as text that
/// [`Orb::parse_reference`] reads.
#[derive(Clone, Default)]
pub struct Object {
    hold: Option<Arc<Hold>>,
    pub(crate) patience: Patience,
}

/// How long a call through a reference may take.
#[derive(Clone, Copy, Default)]
pub enum Patience {
    #[default]
    Usual,
    Timeout(Duration),
    Deadline(Instant),
}

/// One of the broker's holds on an object.
pub struct Hold {
    pub orb: Orb,
    pub target: Target,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.orb.runtime().with(|state| state.broker.release(self.target));
    }
}

impl Object {
    /// Takes over a hold that the broker has handed out.
    pub(crate) fn adopt(orb: &Orb, target: Target) -> Self {
        Self { hold: Some(Arc::new(Hold { orb: orb.clone(), target })), patience: Patience::Usual }
    }

    /// The address of the ORB that serves the object, unless the reference is nil.
    pub fn address(&self) -> Option<Address> {
        self.target().map(|target| address_of(target.owner))
    }

    pub(crate) fn hold(&self) -> Result<&Hold> {
        let nil = || Error::refused(ErrorKind::NoSuchObject, "the reference is nil");
        self.hold.as_deref().ok_or_else(nil)
    }

    pub(crate) fn target(&self) -> Option<Target> {
        self.hold.as_ref().map(|hold| hold.target)
    }

    pub(crate) fn with_patience(self, patience: Patience) -> Self {
        Self { patience, ..self }
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.target() == other.target()
    }
}

impl Eq for Object {}

impl Hash for Object {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.target().hash(state);
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.target() {
            Some(Target { owner, object }) => write!(f, "{PREFIX}{owner}:{:x}", object.0),
            None => write!(f, "{PREFIX}{NIL}"),
        }
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The object that a reference's text names, or none if it is nil.
pub fn parse_target(text: &str) -> Result<Option<Target>> {
    let parse = |rest: &str| {
        let (owner, object) = rest.split_once(':')?;
        let numbers: Option<Vec<u32>> = owner.split('.').map(|it| it.parse().ok()).collect();
        // A destination that is not exact could mean one port today and another tomorrow.
        let [node, joined @ (1..), port @ (0x1_0000..)] = numbers?[..] else { return None };
        let object = ObjectId(u64::from_str_radix(object, 16).ok()?);
        Some(Target { owner: Peer { node, joined, port }, object })
    };
    let malformed = || {
        let message = format!("{text:?} is no reference; one looks like {PREFIX}2.7.65536:1f3c");
        Error::refused(ErrorKind::BadValue, message)
    };
    match text.trim().to_ascii_lowercase().strip_prefix(PREFIX) {
        Some(NIL) => Ok(None),
        rest => rest.and_then(parse).map(Some).ok_or_else(malformed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_read_as_people_copy_it() {
        let owner = Peer { node: 2, joined: 7, port: 65_536 };
        for text in ["hidra:1:2.7.65536:1f3c", " HIDRA:1:2.7.65536:1F3C\r\n"] {
            assert_eq!(parse_target(text), Ok(Some(Target { owner, object: ObjectId(0x1f3c) })));
        }
        assert_eq!(parse_target(&Object::default().to_string()), Ok(None));
    }

    #[test]
    fn other_text_is_refused() {
        let bad = ["", "2.7.65536", "2.7:1", "2.0.65536:1", "2.7.80:1", "2.7.65536:xyz", "é"];
        for text in bad.map(|rest| format!("{PREFIX}{rest}")) {
            assert_eq!(parse_target(&text).unwrap_err().kind(), ErrorKind::BadValue, "{text}");
        }
        assert!(parse_target("hidra:2:2.7.65536:1f3c").is_err());
    }
}
