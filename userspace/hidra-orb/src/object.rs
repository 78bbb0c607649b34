//! References of no particular interface.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hidra::Address;
use hidra_orb_core::replication::Identity;
use hidra_orb_core::Target;

use crate::runtime::address_of;
use crate::subject::Subject;
use crate::{Error, ErrorKind, Orb, Result};

/// A reference to an object of any interface: the IDL's `Object`.
///
/// Two are equal if they are to the same object. It displays as text that
/// [`Orb::parse_reference`] reads.
#[derive(Clone, Default)]
pub struct Object {
    referent: Referent,
    pub(crate) patience: Patience,
}

#[derive(Clone, Default)]
enum Referent {
    #[default]
    Nil,
    Plain(Arc<Hold>),
    /// It is not counted. One in a replica's state has no ORB, since it outlasts them.
    Replicated(Arc<Identity>, Option<Orb>),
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
struct Hold {
    orb: Orb,
    target: Target,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.orb.runtime().with(|state| state.broker.release(self.target));
    }
}

impl Object {
    /// Takes over a hold that the broker has handed out.
    pub(crate) fn adopt(orb: &Orb, target: Target) -> Self {
        let referent = Referent::Plain(Arc::new(Hold { orb: orb.clone(), target }));
        Self { referent, patience: Patience::Usual }
    }

    pub(crate) fn replicated(orb: Option<&Orb>, identity: Identity) -> Self {
        Self {
            referent: Referent::Replicated(identity.into(), orb.cloned()),
            patience: Patience::Usual,
        }
    }

    /// The address of the ORB that serves the object, unless that is replicated, or nil.
    pub fn address(&self) -> Option<Address> {
        self.target().map(|target| address_of(target.owner))
    }

    /// The ORB through which it is called.
    pub(crate) fn orb(&self) -> Result<&Orb> {
        match &self.referent {
            Referent::Nil => Err(Error::refused(ErrorKind::NoSuchObject, "the reference is nil")),
            Referent::Plain(hold) => Ok(&hold.orb),
            Referent::Replicated(_, orb) => orb.as_ref().ok_or_else(|| {
                let message = "a replica's reference serves only for its operations' own calls";
                Error::refused(ErrorKind::Unsupported, message)
            }),
        }
    }

    pub(crate) fn target(&self) -> Option<Target> {
        match &self.referent {
            Referent::Plain(hold) => Some(hold.target),
            Referent::Nil | Referent::Replicated(..) => None,
        }
    }

    pub(crate) fn identity(&self) -> Option<&Identity> {
        match &self.referent {
            Referent::Replicated(identity, _) => Some(identity),
            Referent::Nil | Referent::Plain(_) => None,
        }
    }

    pub(crate) fn subject(&self) -> Subject {
        let replicated = || self.identity().cloned().map(Subject::Replicated);
        self.target().map(Subject::Plain).or_else(replicated).unwrap_or(Subject::Nil)
    }

    pub(crate) fn with_patience(self, patience: Patience) -> Self {
        Self { patience, ..self }
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        (self.target(), self.identity()) == (other.target(), other.identity())
    }
}

impl Eq for Object {}

impl Hash for Object {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.target(), self.identity()).hash(state);
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.subject().fmt(f)
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
