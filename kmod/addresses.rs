// SPDX-License-Identifier: GPL-2.0-only

//! The nodes' Ethernet addresses: as a request gives them, and as a link keeps them.

use kernel::bindings;
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed};

use crate::driver::Nodes;
use crate::host::Boxed;
use crate::link::Link;
use crate::node::{NodeId, PerNode};
use crate::sys::{self, Mac};
use crate::uapi::LinkAddress;

pub(crate) const BROADCAST: Mac = [0xff; 6];

/// The nodes of an `Up` or a `Reconfigure`, whose addresses are all Ethernet's.
#[derive(Clone, Copy)]
pub(crate) struct Addresses<'a>(&'a Nodes);

impl<'a> Addresses<'a> {
    pub(crate) fn check(nodes: &'a Nodes) -> Result<Self> {
        let this = Self(nodes);
        if this.second().iter().any(|it| it.reserved != 0) {
            return Err(EINVAL);
        }
        let is_mac = |address: &[u8; 16], udp_port| {
            udp_port == 0 && matches!(address.last_chunk(), Some(&[0u8, 0, 0, 0, 0, 0, 0, 0, 0, 0]))
        };
        (nodes.entries.iter().all(|it| is_mac(&it.address, it.udp_port))
            && this.second().iter().all(|it| is_mac(&it.address, it.udp_port)))
        .then_some(this)
        .ok_or(sys::error(bindings::EAFNOSUPPORT))
    }

    pub(crate) fn link_count(self) -> usize {
        self.0.second_link.as_ref().map_or(1, |_| 2)
    }

    pub(crate) fn on(self, link: Link) -> impl Iterator<Item = (NodeId, Mac)> + 'a {
        self.0.entries.iter().enumerate().filter_map(move |(place, node)| {
            let address = match link {
                Link::First => &node.address,
                Link::Second => &self.second().get(place)?.address,
            };
            Some((NodeId::new(node.id)?, *address.first_chunk()?))
        })
    }

    pub(crate) fn of(self, id: NodeId, link: Link) -> Option<Mac> {
        self.on(link).find(|&(other, _)| other == id).map(|(_, address)| address)
    }

    fn second(self) -> &'a [LinkAddress] {
        self.0.second_link.as_deref().unwrap_or_default()
    }
}

/// An address and then its source in one word, so that it changes without a lock.
struct Entry(Atomic<u64>);

const UNKNOWN: u8 = 0;
const LEARNED: u8 = 1;
const GIVEN: u8 = 2;

impl Default for Entry {
    fn default() -> Self {
        Self(Atomic::new(0))
    }
}

fn word([a, b, c, d, e, f]: Mac, source: u8) -> u64 {
    u64::from_ne_bytes([a, b, c, d, e, f, source, 0])
}

pub(crate) struct AddressBook(Boxed<PerNode<Entry>>);

impl AddressBook {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(PerNode::boxed()?))
    }

    pub(crate) fn set(&self, id: NodeId, address: Mac) {
        self.0[id].0.store(word(address, GIVEN), Relaxed);
    }

    /// Notes where a node's frame came from, unless an operator has given its address. A node may be
    /// in the charter before this one is reloaded.
    pub(crate) fn learn(&self, id: NodeId, address: Mac) {
        let old = self.0[id].0.load(Relaxed);
        if !matches!(old.to_ne_bytes(), [.., GIVEN, _]) {
            // If it fails, the address has just been given.
            let _ = self.0[id].0.cmpxchg(old, word(address, LEARNED), Relaxed);
        }
    }

    pub(crate) fn find(&self, id: NodeId) -> Option<Mac> {
        let [address @ .., source, _] = self.0[id].0.load(Relaxed).to_ne_bytes();
        (source != UNKNOWN).then_some(address)
    }
}
