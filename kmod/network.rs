// SPDX-License-Identifier: GPL-2.0-only

//! The private interfaces, and the nodes' addresses on them.
//!
//! Sending and receiving take no lock of ours. When an interface is removed its sockets stay, and
//! they are bound again by whoever brings up its successor.

use kernel::bindings;
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::sync::Arc;

use crate::addresses::{AddressBook, Addresses, BROADCAST};
use crate::link::Link;
use crate::local::LocalNode;
use crate::node::{NodeId, NodeSet};
use crate::sys::{
    self, Interface, Mac, Net, Notifier, OnInterface, PacketSocket, Panicking, SocketOptions,
    SpareFrame,
};
use crate::uapi::{Up, MAX_LINKS};
use crate::wire::Transmit;

/// A kind of frame. Each has its own sockets, so that no control frame waits behind data.
#[derive(Clone, Copy)]
pub(crate) enum Plane {
    Control,
    Data,
}

const CONTROL_SOCKET: SocketOptions = SocketOptions {
    // The first of the two that IEEE 802 leaves for local use.
    ethertype: 0x88b5,
    // A probe of the largest size and a few other frames, from each node of the largest cluster.
    receive_bytes: 4 << 20,
    send_bytes: 2 << 20,
    // TC_PRIO_CONTROL
    priority: 7,
};

const DATA_SOCKET: SocketOptions = SocketOptions {
    ethertype: 0x88b6,
    receive_bytes: 8 << 20,
    send_bytes: 4 << 20,
    // TC_PRIO_BESTEFFORT
    priority: 0,
};

/// No interface has this index, so sending to it fails at once.
const UNPLUGGED: c_int = 0;

/// One link's end at this node.
struct Cable {
    /// The interface that `Up` named.
    original: Interface,
    /// The index of the one in use.
    index: Atomic<c_int>,
    /// The interface that has taken it as a port since, or 0.
    master: Atomic<u32>,
    control: PacketSocket,
    data: PacketSocket,
    book: AddressBook,
}

impl Cable {
    fn new(net: &Net, node: &LocalNode, original: Interface) -> Result<Self> {
        Ok(Self {
            original,
            index: Atomic::new(original.index),
            master: Atomic::new(0),
            control: PacketSocket::open(net, &CONTROL_SOCKET, node.monitor_due.clone())?,
            data: PacketSocket::open(net, &DATA_SOCKET, node.readers.clone())?,
            book: AddressBook::new()?,
        })
    }

    fn socket(&self, plane: Plane) -> &PacketSocket {
        match plane {
            Plane::Control => &self.control,
            Plane::Data => &self.data,
        }
    }

    fn bind(&self, index: c_int) -> Result {
        self.control.bind(index).and(self.data.bind(index))
    }

    /// A NIC may come back under another name. But a VLAN, bond or bridge shares its address with
    /// interfaces that lead elsewhere, so there the name must match too.
    fn fits(&self, interface: &Interface) -> bool {
        let original = &self.original;
        interface.master == 0
            && interface.address == original.address
            && (interface.name == original.name || !(interface.is_stacked || original.is_stacked))
    }
}

/// The links of one run.
pub(crate) struct Cables {
    me: NodeId,
    cables: [Option<Cable>; MAX_LINKS],
}

/// The last to drop it waits for the RTNL lock, so it is let go only once the node is down.
pub(crate) type Network = Arc<Notifier<Cables>>;

impl Cables {
    /// Checks that the interfaces are the ones that `up` describes, and opens them.
    pub(crate) fn open(
        net: &Net,
        node: &LocalNode,
        up: &Up,
        addresses: &Addresses,
    ) -> Result<Network> {
        let me = NodeId::new(up.node).ok_or(EINVAL)?;
        let mut cables = [const { None }; MAX_LINKS];
        let wanted = Link::BOTH.into_iter().zip([up.ifindex, up.second_ifindex]);
        for (cable, (link, index)) in cables.iter_mut().zip(wanted).take(addresses.link_count()) {
            let interface = Interface::find(net, index)?;
            if interface.master != 0 {
                return Err(sys::error(bindings::EISCONN));
            } else if Some(interface.address) != addresses.of(me, link) {
                return Err(sys::error(bindings::EADDRNOTAVAIL));
            } else if interface.mtu < up.mtu {
                return Err(EMSGSIZE);
            } else if link == Link::Second && index == up.ifindex {
                return Err(EINVAL);
            }
            *cable = Some(Cable::new(net, node, interface)?);
        }
        let this = Notifier::on_interface(net, Self { me, cables })?;
        this.learn(addresses);
        // Only now, so that a removal either fails this or reaches the notifier.
        this.each().try_for_each(|(_, cable)| cable.bind(cable.original.index))?;
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// Checks that `addresses` are for these links, and leave this node's own as they are.
    pub(crate) fn check(&self, addresses: &Addresses) -> Result {
        if addresses.link_count() != self.each().count() {
            return Err(EINVAL);
        }
        let is_kept = |(link, cable): (Link, &Cable)| {
            addresses.of(self.me, link).is_none_or(|own| own == cable.original.address)
        };
        self.each().all(is_kept).then_some(()).ok_or(sys::error(bindings::EADDRNOTAVAIL))
    }

    /// Nodes that are not listed keep their addresses, since they have yet to hear of their removal.
    pub(crate) fn learn(&self, addresses: &Addresses) {
        for (link, cable) in self.each() {
            addresses.on(link).for_each(|(id, address)| cable.book.set(id, address));
        }
    }

    /// Sends the frame at the front of `buffer`. Returns how many of its copies were refused.
    pub(crate) fn send(&self, plane: Plane, transmit: &Transmit, buffer: &[u8]) -> u64 {
        let Some(frame) = buffer.get(..transmit.length) else { return 1 };
        let failures = |cable: &Cable| {
            let (socket, index) = (cable.socket(plane), cable.index.load(Relaxed));
            let fails = |&to: &Mac| socket.send(index, to, frame).is_err();
            match transmit.to {
                _ if transmit.needs_broadcast => fails(&BROADCAST).into(),
                Some(id) => fails(&cable.book.find(id).unwrap_or(BROADCAST)).into(),
                None => {
                    let others = NodeSet::ALL.without(self.me).into_iter();
                    others.filter_map(|id| cable.book.find(id)).filter(fails).count() as u64
                }
            }
        };
        self.chosen(transmit).map(failures).fold(0, u64::saturating_add)
    }

    /// Broadcasts a control frame, for as long as `spares` last. If it is lost, the others only wait
    /// for a lease.
    pub(crate) fn send_in_panic(
        &self,
        panic: &Panicking,
        transmit: &Transmit,
        buffer: &[u8],
        spares: impl Iterator<Item = SpareFrame>,
    ) {
        let Some(frame) = buffer.get(..transmit.length) else { return };
        for (cable, spare) in self.chosen(transmit).zip(spares) {
            cable.control.send_in_panic(panic, spare, cable.index.load(Relaxed), BROADCAST, frame);
        }
    }

    /// An interface that has taken one of these as its port, or 0.
    pub(crate) fn master(&self) -> u32 {
        self.each().map(|(_, cable)| cable.master.load(Relaxed)).max().unwrap_or(0)
    }

    pub(crate) fn has_hardware(&self) -> bool {
        self.each().any(|(_, cable)| cable.original.is_hardware)
    }

    /// Gives `take` the frames that wait, from each link in turn, until it has had about `limit`.
    /// It names the node whose address is to be learned, if any. Returns how many frames it had.
    pub(crate) fn receive(
        &self,
        plane: Plane,
        limit: usize,
        buffer: &mut [u8],
        mut take: impl FnMut(Link, &mut [u8]) -> Option<NodeId>,
    ) -> usize {
        // A socket found empty is not asked again. Its next frame rings the doorbell.
        let mut sources = self.cables.each_ref().map(Option::as_ref);
        let mut count = 0usize;
        while count < limit && sources.iter().any(Option::is_some) {
            for (link, source) in Link::BOTH.into_iter().zip(&mut sources) {
                match source.and_then(|cable| Some((cable, cable.socket(plane).receive(buffer)?))) {
                    Some((cable, (frame, from))) => {
                        take(link, frame).inspect(|&id| cable.book.learn(id, from));
                        count = count.saturating_add(1);
                    }
                    None => *source = None,
                }
            }
        }
        count
    }

    fn each(&self) -> impl Iterator<Item = (Link, &Cable)> {
        Link::BOTH.into_iter().zip(self.cables.iter().flatten())
    }

    fn chosen<'a>(&'a self, transmit: &'a Transmit) -> impl Iterator<Item = &'a Cable> {
        self.each().filter(|&(link, _)| transmit.via.contains(link)).map(|(_, cable)| cable)
    }

    fn plugged_into(&self, index: c_int) -> impl Iterator<Item = &Cable> {
        self.cables.iter().flatten().filter(move |cable| cable.index.load(Relaxed) == index)
    }
}

impl OnInterface for Cables {
    fn changed(&self, interface: &Interface) {
        self.plugged_into(interface.index)
            .for_each(|it| it.master.store(interface.master, Relaxed));
        // Until it is up, it may yet be renamed or given another address.
        if !interface.is_up || self.plugged_into(interface.index).next().is_some() {
            return;
        }
        let orphan = self.plugged_into(UNPLUGGED).find(|cable| cable.fits(interface));
        if let Some(cable) = orphan.filter(|cable| cable.bind(interface.index).is_ok()) {
            cable.index.store(interface.index, Relaxed);
        }
    }

    fn removed(&self, interface: &Interface) {
        // The sockets let go of it by themselves.
        for cable in self.plugged_into(interface.index) {
            cable.index.store(UNPLUGGED, Relaxed);
            cable.master.store(0, Relaxed);
        }
    }
}
