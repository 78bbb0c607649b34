//! The naming service.
//!
//! A name is a group, and belongs to the oldest member: the ORB that serves the object. So the
//! directory is the nodes' table of groups, which every member of the view keeps, and which needs
//! no server. A name outlives any loss that its object outlives, and never its object.
//!
//! The members of a replicated object's group are its replicas, and any of them can answer.

mod claims;
mod listing;
mod owner;

use std::thread;
use std::time::{Duration, Instant};

use hidra_orb_core::{group_of, name_in, Peer, MAX_NAME_BYTES};

pub use self::claims::Claims;
pub use self::listing::Binding;
use crate::object::Patience;
use crate::root::RootRef;
use crate::runtime::{node_error, peer_of};
use crate::subject::Subject;
use crate::{Error, ErrorKind, Object, Orb, Reference, Result};

/// An owner that is silent for so long is taken to have its name.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// Competitors for a free name try again after a random time up to this.
const BACK_OFF_US: u64 = 20_000;

impl Orb {
    /// Gives an object a name in the whole cluster, which keeps it alive. The object may be any
    /// process's. The name lasts until it is unbound, or the object's own ORB ends.
    pub fn bind(&self, name: &str, object: &impl Reference) -> Result<()> {
        check_name(name)?;
        let (orb, object) = (object.object().orb()?, object.object());
        let named = || Error::refused(ErrorKind::Unsupported, "a replicated object has one name");
        let target = object.target().ok_or_else(named)?;
        let (owner, began) =
            (RootRef::at(orb, target.owner).with_patience(object.patience), Instant::now());
        loop {
            match owner.bind(name, target.object) {
                // The older member may have been a competitor that lost too, and had yet to leave.
                Err(error)
                    if error.kind() == ErrorKind::AlreadyBound
                        && began.elapsed() < orb.runtime().options.timeout
                        && self.is_free(name) =>
                {
                    thread::sleep(Duration::from_micros(
                        getrandom::u64().unwrap_or(0) % BACK_OFF_US,
                    ));
                }
                outcome => return outcome,
            }
        }
    }

    fn is_free(&self, name: &str) -> bool {
        let ask = |owner: RootRef| {
            owner.with_patience(Patience::Timeout(PROBE_TIMEOUT)).resolve::<Object>(name)
        };
        self.ask_owner(name, ask).is_err_and(|error| error.kind() == ErrorKind::NotBound)
    }

    /// Takes a name away, whoever bound it.
    pub fn unbind(&self, name: &str) -> Result<()> {
        self.ask_owner(name, |owner| owner.unbind(name))
    }

    /// The object with this name, which must be of the interface `R`.
    pub fn resolve<R: Reference>(&self, name: &str) -> Result<R> {
        self.ask_owner(name, |owner| owner.resolve(name))
    }

    /// A new reference to an object, which must be of the interface `R`.
    pub(crate) fn acquire<R: Reference>(&self, subject: Subject, patience: Patience) -> Result<R> {
        match subject {
            Subject::Nil => Ok(R::nil()),
            _ => self.ask_about(&subject, patience, |owner| owner.acquire(&subject)),
        }
    }

    pub(crate) fn ask_about<T>(
        &self,
        subject: &Subject,
        patience: Patience,
        ask: impl Fn(RootRef) -> Result<T>,
    ) -> Result<T> {
        let ask = |owner: RootRef| ask(owner.with_patience(patience));
        match subject {
            Subject::Nil => Err(Error::refused(ErrorKind::NoSuchObject, "the reference is nil")),
            Subject::Plain(target) => ask(RootRef::at(self, target.owner)),
            Subject::Replicated(identity) => self.ask_owner(&identity.name, ask),
        }
    }

    /// Only an owner can say that it has a name, and only a table that is up to date that none has.
    pub(crate) fn ask_owner<T>(&self, name: &str, ask: impl Fn(RootRef) -> Result<T>) -> Result<T> {
        check_name(name)?;
        let mut failure = not_bound(name);
        for is_up_to_date in [false, true] {
            if is_up_to_date {
                self.runtime().catch_up()?;
            }
            for (_, owner) in self.claimants(Some(name))? {
                match ask(RootRef::at(self, owner)) {
                    Err(error) if matches!(error.kind(), ErrorKind::NotBound | ErrorKind::Gone) => {
                    }
                    Err(error) if matches!(error.kind(), ErrorKind::Lost | ErrorKind::Dormant) => {
                        failure = error;
                    }
                    answer => return answer,
                }
            }
        }
        Err(failure)
    }

    /// The members of one name's group or of all, as this node knows them, oldest first.
    fn claimants(&self, only: Option<&str>) -> Result<Vec<(String, Peer)>> {
        let node = &self.runtime().node;
        let members =
            only.map_or_else(|| node.group_members(), |it| node.members_of(&group_of(it)));
        let members = members.map_err(node_error)?.into_iter();
        let claimant =
            |it: hidra::GroupMember| Some((name_in(&it.group)?.into(), peer_of(it.address)));
        Ok(members.filter_map(claimant).collect())
    }
}

pub fn check_name(name: &str) -> Result<()> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control) {
        return Ok(());
    }
    let message = format!("{name:?} is no name; use 1 to {MAX_NAME_BYTES} bytes of printable text");
    Err(Error::refused(ErrorKind::BadValue, message))
}

pub fn not_bound(name: &str) -> Error {
    let message = format!(
        "no object is named {name:?}, or none of its replicas runs; see `hidractl objects`"
    );
    Error::refused(ErrorKind::NotBound, message)
}
