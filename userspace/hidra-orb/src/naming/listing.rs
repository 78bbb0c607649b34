//! Listing the names.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hidra::Address;
use hidra_orb_core::replication::Details;
use hidra_orb_core::Peer;
use serde::Serialize;

use super::{check_name, not_bound};
use crate::object::Patience;
use crate::root::{Named, RootRef};
use crate::runtime::address_of;
use crate::{ErrorKind, Orb, Replicas, Result, Style};

/// A name, and its object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Binding {
    /// The name.
    pub name: String,
    /// The scoped name of the object's interface, unless no ORB of its answered in time.
    pub interface: Option<String>,
    /// The address of its ORB, or of its first replica's.
    pub address: Address,
    /// Its replicas, if it is replicated.
    pub replication: Option<Replicas>,
}

impl Orb {
    /// All names, in order. Their ORBs get `patience` to say what each object is.
    pub fn bindings(&self, patience: Duration) -> Result<Vec<Binding>> {
        self.bindings_of(None, patience)
    }

    /// One name, likewise.
    pub fn binding(&self, name: &str, patience: Duration) -> Result<Binding> {
        check_name(name)?;
        self.bindings_of(Some(name), patience)?.pop().ok_or_else(|| not_bound(name))
    }

    fn bindings_of(&self, only: Option<&str>, patience: Duration) -> Result<Vec<Binding>> {
        self.runtime().catch_up()?;
        let is_wanted = |name: &str| only.is_none_or(|only| only == name);
        let members = self.claimants(only)?;
        let owners = BTreeSet::from_iter(members.iter().map(|&(_, owner)| owner));
        let root = |owner| RootRef::at(self, owner).with_patience(Patience::Timeout(patience));
        let calls = Vec::from_iter(owners.into_iter().map(|owner| (owner, root(owner).reports())));

        let (mut answers, mut silent) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for (owner, call) in calls {
            // An object of the first release must be found, so that it can be saved for the upgrade.
            let reports = call.wait().or_else(|error| match error.kind() {
                ErrorKind::Mismatch => {
                    Ok(root(owner).names().wait()?.into_iter().map(|it| (it, None)).collect())
                }
                _ => Err(error),
            });
            match reports {
                Ok(names) => {
                    names.into_iter().map(detailed).filter(|it| is_wanted(&it.name)).for_each(
                        |named| {
                            answers.entry(named.name.clone()).or_default().push((owner, named));
                        },
                    )
                }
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

fn detailed((mut named, details): (Named, Option<Details>)) -> Named {
    if let Some(status) = &mut named.replica {
        status.details = details.unwrap_or_else(|| Details {
            current_copies: status.replicas.len(),
            can_read: status.replicas.len() >= status.min_replicas
                || !matches!(status.style, Style::Checked { .. }),
            can_write: status.replicas.len() >= status.min_replicas,
            is_ready: true,
            ..Details::default()
        });
    }
    named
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
