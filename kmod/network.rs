// SPDX-License-Identifier: GPL-2.0-only

//! The private interfaces, and the nodes' addresses on them.
//!
//! Sending and receiving take no lock of ours. When an interface is removed its sockets stay, and
//! they are bound again by whoever brings up its successor.

use core::ops::Deref;

use kernel::bindings;
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::sync::Arc;

use crate::addresses::{AddressBook, Addresses, BROADCAST};
use crate::driver::{ReceivedFrame, Sockets};
use crate::link::Link;
use crate::node::{NodeId, NodeSet};
use crate::sys::{
    self, Frame, FrameChain, Interface, Mac, Net, Notifier, OnInterface, PacketSocket, Panicking,
    SocketOptions, SpareFrame, Waker,
};
use crate::transport::Burst;
use crate::uapi::{Up, MAX_LINKS};
use crate::wire::{Transmit, HEADER_BYTES};

const CONTROL_SOCKET: SocketOptions = SocketOptions {
    // The first of the two that IEEE 802 leaves for local use.
    ethertype: 0x88b5,
    // A probe of the largest size and a few other frames, from each node of the largest cluster.
    receive_bytes: 4 << 20,
    send_bytes: 2 << 20,
    // TC_PRIO_CONTROL
    priority: 7,
};

pub(crate) const DATA_SOCKET: SocketOptions = SocketOptions {
    ethertype: 0x88b6,
    receive_bytes: 8 << 20,
    send_bytes: 4 << 20,
    // TC_PRIO_BESTEFFORT
    priority: 0,
};

/// No interface has this index, so sending to it fails at once.
const UNPLUGGED: c_int = 0;

/// One link's end at this node.
struct Nic {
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

impl Nic {
    fn new(
        net: &Net,
        original: Interface,
        control: Arc<dyn Waker>,
        data: Arc<dyn Waker>,
    ) -> Result<Self> {
        Ok(Self {
            original,
            index: Atomic::new(original.index),
            master: Atomic::new(0),
            control: PacketSocket::open(net, &CONTROL_SOCKET, control)?,
            data: PacketSocket::open(net, &DATA_SOCKET, data)?,
            book: AddressBook::new()?,
        })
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
pub(crate) struct Nics {
    me: NodeId,
    nics: [Option<Nic>; MAX_LINKS],
}

/// The last to drop it waits for the RTNL lock, so it is let go only once the node is down.
#[derive(Clone)]
pub(crate) struct Network(Arc<Notifier<Nics>>);

impl Network {
    /// Checks that the interfaces are the ones that `up` describes, and opens them. A frame wakes
    /// `control` or `data`.
    pub(crate) fn open(
        net: &Net,
        up: &Up,
        addresses: Addresses<'_>,
        control: Arc<dyn Waker>,
        data: Arc<dyn Waker>,
    ) -> Result<Self> {
        let me = NodeId::new(up.node).ok_or(EINVAL)?;
        let mut nics = [const { None }; MAX_LINKS];
        let wanted = Link::BOTH.into_iter().zip([up.ifindex, up.second_ifindex]);
        for (nic, (link, index)) in nics.iter_mut().zip(wanted).take(addresses.link_count()) {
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
            *nic = Some(Nic::new(net, interface, control.clone(), data.clone())?);
        }
        let this = Notifier::on_interface(net, Nics { me, nics })?;
        this.set_addresses(addresses);
        // Only now, so that a removal either fails this or reaches the notifier.
        this.each().try_for_each(|(_, nic)| nic.bind(nic.original.index))?;
        Ok(Self(Arc::new(this, GFP_KERNEL)?))
    }
}

impl Deref for Network {
    type Target = Nics;

    fn deref(&self) -> &Nics {
        &self.0
    }
}

impl Sockets for Network {
    type Source = Mac;
    type Frame = Frame;

    fn send_control(&self, transmit: &Transmit, frame: &[u8]) -> u64 {
        let failures = |nic: &Nic| {
            let (socket, index) = (&nic.control, nic.index.load(Relaxed));
            let fails = |&to: &Mac| socket.send(index, to, frame).is_err();
            match transmit.to {
                _ if transmit.needs_broadcast => fails(&BROADCAST).into(),
                Some(id) => fails(&nic.book.find(id).unwrap_or(BROADCAST)).into(),
                None => {
                    let others = NodeSet::ALL.without(self.me).into_iter();
                    others.filter_map(|id| nic.book.find(id)).filter(fails).count() as u64
                }
            }
        };
        self.chosen(transmit).map(failures).fold(0, u64::saturating_add)
    }

    fn receive_control<'a>(&self, link: Link, buffer: &'a mut [u8]) -> Option<(&'a mut [u8], Mac)> {
        self.on(link)?.control.receive(buffer)
    }

    fn learn(&self, link: Link, node: NodeId, source: Mac) {
        self.on(link).inspect(|nic| nic.book.learn(node, source));
    }

    fn send_data(&self, link: Link, burst: &mut Burst) -> u64 {
        let Some(nic) = self.on(link) else { return 0 };
        let (mut chain, frames) = (FrameChain::default(), burst.frames());
        let add = |&place: &usize| {
            let length = u16::try_from(burst.frame_bytes(place));
            length.is_ok_and(|length| chain.push(length, |room| burst.seal(place, room)))
        };
        let built = (0..frames).take_while(add).count();
        let to = nic.book.find(burst.to).unwrap_or(BROADCAST);
        let is_taken = nic.data.send_chain(nic.index.load(Relaxed), to, chain);
        frames.saturating_sub(if is_taken { built } else { 0 }) as u64
    }

    fn receive_data(&self, link: Link, limit: usize, take: impl FnMut(Frame)) -> usize {
        let next = || self.on(link)?.data.receive_in_place(HEADER_BYTES);
        core::iter::from_fn(next).take(limit).map(take).count()
    }
}

impl ReceivedFrame for Frame {
    fn bytes(&self) -> &[u8] {
        self.bytes()
    }

    fn make_whole(&mut self) -> Option<&mut [u8]> {
        self.make_whole()
    }
}

impl Nics {
    /// Checks that `addresses` are for these links, and leave this node's own as they are.
    pub(crate) fn check(&self, addresses: Addresses<'_>) -> Result {
        if addresses.link_count() != self.each().count() {
            return Err(EINVAL);
        }
        let is_kept = |(link, nic): (Link, &Nic)| {
            addresses.of(self.me, link).is_none_or(|own| own == nic.original.address)
        };
        self.each().all(is_kept).then_some(()).ok_or(sys::error(bindings::EADDRNOTAVAIL))
    }

    /// Nodes that are not listed keep their addresses, since they have yet to hear of their removal.
    pub(crate) fn set_addresses(&self, addresses: Addresses<'_>) {
        for (link, nic) in self.each() {
            addresses.on(link).for_each(|(id, address)| nic.book.set(id, address));
        }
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
        for (nic, spare) in self.chosen(transmit).zip(spares) {
            nic.control.send_in_panic(panic, spare, nic.index.load(Relaxed), BROADCAST, frame);
        }
    }

    /// An interface that has taken one of these as its port, or 0.
    pub(crate) fn master(&self) -> u32 {
        self.each().map(|(_, nic)| nic.master.load(Relaxed)).max().unwrap_or(0)
    }

    pub(crate) fn has_hardware(&self) -> bool {
        self.each().any(|(_, nic)| nic.original.is_hardware)
    }

    fn on(&self, link: Link) -> Option<&Nic> {
        self.nics.get(link.index())?.as_ref()
    }

    fn each(&self) -> impl Iterator<Item = (Link, &Nic)> {
        Link::BOTH.into_iter().zip(self.nics.iter().flatten())
    }

    fn chosen<'a>(&'a self, transmit: &'a Transmit) -> impl Iterator<Item = &'a Nic> {
        self.each().filter(|&(link, _)| transmit.via.contains(link)).map(|(_, nic)| nic)
    }

    fn plugged_into(&self, index: c_int) -> impl Iterator<Item = &Nic> {
        self.nics.iter().flatten().filter(move |nic| nic.index.load(Relaxed) == index)
    }
}

impl OnInterface for Nics {
    fn changed(&self, interface: &Interface) {
        self.plugged_into(interface.index)
            .for_each(|it| it.master.store(interface.master, Relaxed));
        // Until it is up, it may yet be renamed or given another address.
        if !interface.is_up || self.plugged_into(interface.index).next().is_some() {
            return;
        }
        let vacant = self.plugged_into(UNPLUGGED).find(|nic| nic.fits(interface));
        if let Some(nic) = vacant.filter(|nic| nic.bind(interface.index).is_ok()) {
            nic.index.store(interface.index, Relaxed);
        }
    }

    fn removed(&self, interface: &Interface) {
        // The sockets let go of it by themselves.
        for nic in self.plugged_into(interface.index) {
            nic.index.store(UNPLUGGED, Relaxed);
            nic.master.store(0, Relaxed);
        }
    }
}
