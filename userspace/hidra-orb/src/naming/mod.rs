//! The naming service.
//!
//! A name is a group, and belongs to the oldest member: the ORB that serves the object. So the
//! directory is the nodes' table of groups, which every member of the view keeps, and which needs
//! no server. A name outlives any loss that its object outlives, and never its object.

mod claims;
mod owner;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hidra::Address;
use hidra_orb_core::Peer;
use serde::Serialize;

pub use self::claims::Claims;
use crate::object::Patience;
use crate::root::RootRef;
use crate::runtime::{address_of, node_error, peer_of};
use crate::{Error, ErrorKind, Orb, Reference, Result};

const GROUP_PREFIX: &str = "orb:";
/// The longest name.
pub const MAX_NAME_BYTES: usize = 63 - GROUP_PREFIX.len();

/// A name, and its object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Binding {
    /// The name.
    pub name: String,
    /// The scoped name of the object's interface, unless its ORB did not answer in time.
    pub interface: Option<String>,
    /// The address of that ORB.
    pub address: Address,
}

impl Orb {
    /// Gives an object a name in the whole cluster, which keeps it alive. The object may be any
    /// process's. The name lasts until it is unbound, or the object's own ORB ends.
    pub fn bind(&self, name: &str, object: &impl Reference) -> Result<()> {
        check_name(name)?;
        RootRef::of(object.object())?.bind(name, object.object().hold()?.target.object)
    }

    /// Takes a name away, whoever bound it.
    pub fn unbind(&self, name: &str) -> Result<()> {
        self.ask_owner(name, |owner| owner.unbind(name))
    }

    /// The object with this name, which must be of the interface `R`.
    pub fn resolve<R: Reference>(&self, name: &str) -> Result<R> {
        self.ask_owner(name, |owner| owner.resolve(name))
    }

    /// All names, in order. Their ORBs get `patience` to say what each object is.
    pub fn bindings(&self, patience: Duration) -> Result<Vec<Binding>> {
        self.runtime().catch_up()?;
        let members = self.claimants()?;
        let owners = BTreeSet::from_iter(members.iter().map(|&(_, owner)| owner));
        let ask =
            |owner| RootRef::at(self, owner).with_patience(Patience::Timeout(patience)).names();
        let calls = Vec::from_iter(owners.into_iter().map(|owner| (owner, ask(owner))));

        let mut bindings = BTreeMap::new();
        for (owner, call) in calls {
            match call.wait() {
                Ok(names) => {
                    bindings.extend(names.into_iter().map(|it| (it.0, (owner, Some(it.1)))))
                }
                Err(error) if error.kind() == ErrorKind::Gone => {}
                Err(_) => {
                    for (name, _) in members.iter().filter(|it| it.1 == owner) {
                        bindings.entry(name.clone()).or_insert((owner, None));
                    }
                }
            }
        }
        let binding =
            |(name, (owner, interface))| Binding { name, interface, address: address_of(owner) };
        Ok(bindings.into_iter().map(binding).collect())
    }

    /// Only an owner can say that it has a name, and only a table that is up to date that none has.
    fn ask_owner<T>(&self, name: &str, ask: impl Fn(RootRef) -> Result<T>) -> Result<T> {
        check_name(name)?;
        let ask_claimants = || {
            let is_stale =
                |error: &Error| matches!(error.kind(), ErrorKind::NotBound | ErrorKind::Gone);
            let owners = self.claimants()?.into_iter().filter(|it| it.0 == name);
            let mut answers = owners.map(|(_, owner)| ask(RootRef::at(self, owner)));
            answers.find(|answer| !answer.as_ref().is_err_and(is_stale)).transpose()
        };
        if let Some(answer) = ask_claimants()? {
            return Ok(answer);
        }
        self.runtime().catch_up()?;
        ask_claimants()?.ok_or_else(|| not_bound(name))
    }

    /// The members of all names' groups as this node knows them, oldest first.
    fn claimants(&self) -> Result<Vec<(String, Peer)>> {
        let members = self.runtime().node.group_members().map_err(node_error)?.into_iter();
        let claimant = |it: hidra::GroupMember| {
            Some((it.group.strip_prefix(GROUP_PREFIX)?.to_owned(), peer_of(it.address)))
        };
        Ok(members.filter_map(claimant).collect())
    }
}

fn check_name(name: &str) -> Result<()> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control) {
        return Ok(());
    }
    let message = format!("{name:?} is no name; use 1 to {MAX_NAME_BYTES} bytes of printable text");
    Err(Error::refused(ErrorKind::BadValue, message))
}

fn not_bound(name: &str) -> Error {
    let message = format!("no object is named {name:?}; see `hidractl objects`");
    Error::refused(ErrorKind::NotBound, message)
}
