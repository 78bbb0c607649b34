//! Listing the names.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hidra::Address;
use hidra_orb_core::Peer;
use serde::Serialize;

use crate::object::Patience;
use crate::root::{Named, RootRef};
use crate::runtime::address_of;
use crate::{ErrorKind, Orb, Replicas, Result};

/// A name, and its object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Binding {
    /// The name.
    pub name: String,
    /// The scoped name of the object's interface, unless no ORB of its answered in time.
    pub interface: Option<String>,
    /// The address of its ORB, or of its foremost replica's.
    pub address: Address,
    /// Its replicas, if it is replicated.
    pub replication: Option<Replicas>,
}

impl Orb {
    /// All names, in order. Their ORBs get `patience` to say what each object is.
    pub fn bindings(&self, patience: Duration) -> Result<Vec<Binding>> {
        self.bindings_of(None, patience)
    }

    pub(crate) fn bindings_of(
        &self,
        only: Option<&str>,
        patience: Duration,
    ) -> Result<Vec<Binding>> {
        self.runtime().catch_up()?;
        let is_wanted = |name: &str| only.is_none_or(|only| only == name);
        let members = self.claimants(only)?;
        let owners = BTreeSet::from_iter(members.iter().map(|&(_, owner)| owner));
        let ask =
            |owner| RootRef::at(self, owner).with_patience(Patience::Timeout(patience)).names();
        let calls = Vec::from_iter(owners.into_iter().map(|owner| (owner, ask(owner))));

        let (mut answers, mut silent) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for (owner, call) in calls {
            match call.wait() {
                Ok(names) => names.into_iter().filter(|it| is_wanted(&it.name)).for_each(|named| {
                    answers.entry(named.name.clone()).or_default().push((owner, named));
                }),
                Err(error) if error.kind() == ErrorKind::Gone => {}
                Err(_) => _ = silent.insert(owner),
            }
        }
        let mut bindings =
            BTreeMap::from_iter(answers.into_iter().map(|(name, it)| (name, summarise(it))));
        for (name, owner) in members.into_iter().filter(|it| silent.contains(&it.1)) {
            let address = address_of(owner);
            let unknown =
                Binding { name: name.clone(), interface: None, address, replication: None };
            bindings.entry(name).or_insert(unknown);
        }
        Ok(bindings.into_values().collect())
    }
}

/// What all who answered for one name have said. One of them may have it for a plain object.
fn summarise(mut answers: Vec<(Peer, Named)>) -> Binding {
    answers.sort_by_key(|(_, named)| named.replica.is_some());
    let (owner, Named { name, interface, replica }) = &answers[0];
    let reports = answers.iter().filter_map(|(peer, named)| Some((*peer, named.replica.clone()?)));
    let replication = replica.as_ref().map(|_| Replicas::new(reports.collect()));
    let address = replication.as_ref().map_or(address_of(*owner), |it| it.replicas[0].address);
    Binding { name: name.clone(), interface: Some(interface.clone()), address, replication }
}
