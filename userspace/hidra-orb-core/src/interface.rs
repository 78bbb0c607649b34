//! What the ORB knows of an interface. The IDL compiler writes these as constants.

use crate::{Error, ErrorKind, Selector};

/// An interface, with all that it inherits.
#[derive(Debug)]
#[non_exhaustive]
pub struct Interface {
    /// Its repository id, such as `IDL:Bank/Account:1.0`.
    pub id: &'static str,
    /// Its scoped name, such as `Bank::SenderCounts`.
    pub name: &'static str,
    /// The repository ids of its bases, and of theirs.
    pub bases: &'static [&'static str],
    /// Its operations, inherited ones first.
    pub operations: &'static [Operation],
}

impl Interface {
    /// The base of all interfaces.
    pub const OBJECT: Self = Self::new("IDL:omg.org/CORBA/Object:1.0", "Object", &[], &[]);

    /// An interface with these parts.
    pub const fn new(
        id: &'static str,
        name: &'static str,
        bases: &'static [&'static str],
        operations: &'static [Operation],
    ) -> Self {
        Self { id, name, bases, operations }
    }

    /// Whether it is the interface with this repository id, or derives from it.
    pub fn is_a(&self, id: &str) -> bool {
        id == self.id || id == Self::OBJECT.id || self.bases.contains(&id)
    }

    /// The index of the operation that is meant.
    pub(crate) fn select(&self, selector: &Selector) -> Result<usize, Error> {
        let Self { name, operations, .. } = self;
        let index = operations.iter().position(|operation| match selector {
            Selector::Fingerprint(fingerprint) => operation.fingerprint == *fingerprint,
            Selector::Name(name) => operation.name == name,
        });
        index.ok_or_else(|| {
            let message = match selector {
                Selector::Fingerprint(_) => format!(
                    "the server's {name} lacks this operation, or declares it differently; \
                     build both ends from the same IDL"
                ),
                Selector::Name(wanted) => format!("{name} has no operation {wanted:?}"),
            };
            Error::refused(ErrorKind::Mismatch, message)
        })
    }

    /// Whether the operations with these indexes must not overlap.
    pub fn conflict(&self, first: usize, second: usize) -> bool {
        self.operations[first].concurrent.binary_search(&(second as u16)).is_err()
    }
}

/// One operation.
#[derive(Debug)]
#[non_exhaustive]
pub struct Operation {
    /// Its name in the IDL.
    pub name: &'static str,
    /// Its declaration, as one line of IDL.
    pub signature: &'static str,
    /// A hash of all that decides how its calls and replies are read.
    pub fingerprint: u64,
    /// Whether it has no reply.
    pub is_oneway: bool,
    /// Whether it changes nothing.
    pub is_local: bool,
    /// The rising indexes of the operations that it may overlap.
    pub concurrent: &'static [u16],
}

impl Operation {
    /// An operation that has a reply, may change the object, and runs alone.
    pub const fn new(name: &'static str, signature: &'static str, fingerprint: u64) -> Self {
        Self { name, signature, fingerprint, is_oneway: false, is_local: false, concurrent: &[] }
    }

    /// The same without a reply.
    pub const fn oneway(self) -> Self {
        Self { is_oneway: true, ..self }
    }

    /// The same, changing nothing.
    pub const fn local(self) -> Self {
        Self { is_local: true, ..self }
    }

    /// The same, compatible with these. Each of them must list it too.
    pub const fn concurrent(self, concurrent: &'static [u16]) -> Self {
        Self { concurrent, ..self }
    }
}
