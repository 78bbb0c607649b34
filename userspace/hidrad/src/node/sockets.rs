//! The node's UDP sockets.

use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};

use hidra_core::link::Link;
use hidra_core::wire::Transmit;
use nix::sys::socket::{setsockopt, sockopt};
use nix::Result;

use super::addresses::{Addresses, Station};
use crate::sys::{self, errno, lock};

/// One of the two kinds of traffic. Linux cuts the sizes down to `net.core.rmem_max` and `wmem_max`.
pub struct Plane {
    port_offset: u16,
    /// The buffer for each peer's frames, in each direction.
    bytes_per_peer: usize,
    priority: i32,
}

/// The priority is the highest that needs no privilege.
pub const CONTROL: Plane = Plane { port_offset: 0, bytes_per_peer: 256 << 10, priority: 6 };
/// A full window of jumbo frames takes 2 MiB of the kernel's memory.
pub const DATA: Plane = Plane { port_offset: 1, bytes_per_peer: 2 << 20, priority: 0 };

impl Plane {
    fn address_of(&self, Station { address, .. }: &Station) -> SocketAddr {
        SocketAddr::new(address.ip(), address.port() + self.port_offset)
    }
}

/// One plane's sockets on all links, which send to nodes by id. They never block.
pub struct Sockets {
    plane: Plane,
    ours: Vec<Station>,
    inlets: Vec<UdpSocket>,
    /// Held only to copy or replace the pointer.
    outlets: Mutex<Arc<[Outlet]>>,
}

/// Frames for a dead host wait for ARP, and fill their socket's buffer meanwhile. So each peer has
/// a socket of its own, and no dead one silences this node toward the living.
#[derive(Clone)]
pub struct Outlet {
    to: Station,
    socket: Arc<UdpSocket>,
}

impl Sockets {
    pub fn open(plane: Plane, addresses: &Addresses) -> Result<Arc<Self>> {
        let ours = addresses.ours.clone();
        let inlets = ours.iter().map(|it| bind(plane.address_of(it))).collect::<Result<_>>()?;
        let sockets = Self { plane, ours, inlets, outlets: Mutex::default() };
        sockets.install(sockets.prepare(&addresses.peers)?);
        Ok(Arc::new(sockets))
    }

    /// This node's stations, by link.
    pub fn ours(&self) -> &[Station] {
        &self.ours
    }

    /// The sockets that receive, by link.
    pub fn inlets(&self) -> &[UdpSocket] {
        &self.inlets
    }

    /// Makes the outlets to `peers`, without using them yet. A node that is no longer listed must
    /// still be told so, and keeps its outlet unless another has taken its address.
    pub fn prepare(&self, peers: &[Station]) -> Result<Arc<[Outlet]>> {
        let present = lock(&self.outlets).clone();
        let listed = peers.iter().map(|&to| {
            present.iter().find(|it| it.to == to).cloned().map_or_else(|| self.outlet(to), Ok)
        });
        let is_replaced = |old: Station| {
            peers.iter().any(|new| new.node == old.node || new.address == old.address)
        };
        listed.chain(present.iter().filter(|it| !is_replaced(it.to)).cloned().map(Ok)).collect()
    }

    /// Sends through the outlets of [`Self::prepare`] from now on.
    pub fn install(&self, outlets: Arc<[Outlet]>) {
        let bytes = self.plane.bytes_per_peer * outlets.len() / self.inlets.len();
        for inlet in &self.inlets {
            setsockopt(inlet, sockopt::RcvBuf, &bytes).expect("Linux takes any size");
        }
        // The old sockets are closed after the lock is let go.
        let _old = std::mem::replace(&mut *lock(&self.outlets), outlets);
    }

    /// Sends the frame at the front of `buffer`. Returns how many of its copies were refused, or 1
    /// if it is for a node whose address is unknown.
    pub fn send(&self, Transmit { to, via, length, .. }: Transmit, buffer: &[u8]) -> u64 {
        let outlets = lock(&self.outlets).clone();
        let (mut is_lost, mut refused) = (to.is_some(), 0);
        for Outlet { to: station, socket } in outlets.iter() {
            if via.contains(station.link) && to.is_none_or(|id| id.get() == station.node) {
                let sent = socket.send_to(&buffer[..length], self.plane.address_of(station));
                (is_lost, refused) = (false, refused + u64::from(sent.is_err()));
            }
        }
        refused + u64::from(is_lost)
    }

    pub fn receive<'a>(&self, link: Link, buffer: &'a mut [u8]) -> Option<&'a mut [u8]> {
        let length = self.inlets.get(link.index())?.recv(buffer).ok()?;
        Some(&mut buffer[..length])
    }

    fn outlet(&self, to: Station) -> Result<Outlet> {
        let socket = bind(SocketAddr::new(self.ours[to.link.index()].address.ip(), 0))?;
        setsockopt(&socket, sockopt::RcvBuf, &0)?;
        setsockopt(&socket, sockopt::SndBuf, &self.plane.bytes_per_peer)?;
        setsockopt(&socket, sockopt::Priority, &self.plane.priority)?;
        // A probe that arrived in fragments would vouch for a size that the path does not carry.
        sys::forbid_fragments(&socket)?;
        Ok(Outlet { to, socket: Arc::new(socket) })
    }
}

fn bind(address: SocketAddr) -> Result<UdpSocket> {
    let socket = UdpSocket::bind(address).map_err(errno)?;
    socket.set_nonblocking(true).map(|()| socket).map_err(errno)
}
