// SPDX-License-Identifier: GPL-2.0-only

//! The private interface, and the nodes' addresses on it.

use kernel::prelude::*;
use kernel::sync::Arc;

use crate::host::Boxed;
use crate::node::{NodeId, PerNode};
use crate::sys::{Doorbell, Mac, Net, PacketSocket, SocketOptions};
use crate::uapi::{NodeEntry, Up};
use crate::wire::Transmit;

const BROADCAST: Mac = [0xff; 6];

/// A socket that sends to nodes by id.
pub(crate) struct Link<D: Doorbell> {
    socket: PacketSocket<D>,
    addresses: Boxed<PerNode<Mac>>,
}

/// Where a node's links are to be.
pub(crate) struct Wiring<'a> {
    net: &'a Net,
    ifindex: c_int,
    nodes: &'a [NodeEntry],
}

impl<'a> Wiring<'a> {
    /// Checks that the interface is the one that `up` describes.
    pub(crate) fn new(net: &'a Net, up: &Up, nodes: &'a [NodeEntry]) -> Result<Self> {
        let me = nodes.iter().find(|entry| entry.id == up.node).ok_or(EINVAL)?;
        nodes.iter().try_for_each(|entry| address_of(entry).map(drop))?;
        let ifindex = c_int::try_from(up.ifindex).map_err(|_| ENODEV)?;
        let (address, mtu) = net.ethernet_info(ifindex)?;
        if address != address_of(me)? {
            Err(EADDRNOTAVAIL)
        } else if mtu < up.mtu {
            Err(EMSGSIZE)
        } else {
            Ok(Self { net, ifindex, nodes })
        }
    }

    pub(crate) fn open<D: Doorbell>(
        &self,
        options: &SocketOptions,
        doorbell: Arc<D>,
    ) -> Result<Link<D>> {
        let mut addresses = PerNode::boxed()?;
        for entry in self.nodes {
            addresses[NodeId::new(entry.id).ok_or(EINVAL)?] = address_of(entry)?;
        }
        Ok(Link {
            socket: PacketSocket::open(self.net, self.ifindex, options, doorbell)?,
            addresses,
        })
    }
}

impl<D: Doorbell> Link<D> {
    /// Sends the frame at the front of `buffer`.
    pub(crate) fn send(&self, Transmit { to, length }: Transmit, buffer: &[u8]) -> Result {
        let address = to.map_or(BROADCAST, |id| self.addresses[id]);
        self.socket.send(address, buffer.get(..length).ok_or(EINVAL)?)
    }

    pub(crate) fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        self.socket.receive(buffer)
    }
}

fn address_of(entry: &NodeEntry) -> Result<Mac> {
    match entry.address.split_first_chunk() {
        Some((mac, rest)) if entry.udp_port == 0 && rest.iter().all(|&byte| byte == 0) => Ok(*mac),
        _ => Err(EAFNOSUPPORT),
    }
}
