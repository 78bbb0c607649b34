//! The node's UDP sockets.

use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex, Weak};

use hidra_core::link::Link;
use hidra_core::wire::{Plane, Transmit};
use nix::sys::socket::{setsockopt, sockopt};
use nix::Result;

use super::addresses::{Addresses, Endpoint};
use crate::sys::{self, errno, lock};

/// How one plane uses UDP. Linux cuts the sizes down to `net.core.rmem_max` and `wmem_max`.
struct Options {
    port_offset: u16,
    /// The buffer for each peer's frames, in each direction.
    bytes_per_peer: usize,
    priority: i32,
}

/// The priority is the highest that needs no privilege.
const CONTROL: Options = Options { port_offset: 0, bytes_per_peer: 256 << 10, priority: 6 };
/// A full window of jumbo frames takes 2 MiB of the kernel's memory.
const DATA: Options = Options { port_offset: 1, bytes_per_peer: 2 << 20, priority: 0 };

impl Options {
    fn address_of(&self, Endpoint { address, .. }: &Endpoint) -> SocketAddr {
        SocketAddr::new(address.ip(), address.port() + self.port_offset)
    }
}

/// The sockets of one run: the control plane's, and then the data plane's.
#[derive(Clone)]
pub struct Network(Arc<[PlaneSockets; 2]>);

/// A [`Network`] that may have closed.
#[derive(Default)]
pub struct WeakNetwork(Weak<[PlaneSockets; 2]>);

impl WeakNetwork {
    pub fn upgrade(&self) -> Option<Network> {
        self.0.upgrade().map(Network)
    }
}

impl Network {
    pub fn open(addresses: &Addresses) -> Result<Self> {
        let open = |options| PlaneSockets::open(options, addresses);
        Ok(Self(Arc::new([open(CONTROL)?, open(DATA)?])))
    }

    pub fn downgrade(&self) -> WeakNetwork {
        WeakNetwork(Arc::downgrade(&self.0))
    }

    /// This node's endpoints, by link.
    pub fn ours(&self) -> &[Endpoint] {
        &self.0[0].ours
    }

    /// The sockets that receive, by link.
    pub fn receivers(&self, plane: Plane) -> &[UdpSocket] {
        &self.of(plane).receivers
    }

    /// Makes the sockets that send to `peers`, without using them yet.
    pub fn prepare(&self, peers: &[Endpoint]) -> Result<[Arc<[Sender]>; 2]> {
        Ok([self.0[0].prepare(peers)?, self.0[1].prepare(peers)?])
    }

    /// Sends through the sockets of [`Self::prepare`] from now on.
    pub fn install(&self, senders: [Arc<[Sender]>; 2]) {
        self.0.iter().zip(senders).for_each(|(plane, senders)| plane.install(senders));
    }

    fn of(&self, plane: Plane) -> &PlaneSockets {
        &self.0[usize::from(plane == Plane::Data)]
    }
}

impl hidra_driver::Sockets for Network {
    /// A node is only ever sought at its configured address.
    type Source = ();

    /// A frame for a node whose address is unknown counts as refused.
    fn send(&self, plane: Plane, &Transmit { to, via, .. }: &Transmit, frame: &[u8]) -> u64 {
        let PlaneSockets { options, senders, .. } = self.of(plane);
        let senders = lock(senders).clone();
        let (mut is_lost, mut refused) = (to.is_some(), 0);
        for Sender { to: endpoint, socket } in senders.iter() {
            if via.contains(endpoint.link) && to.is_none_or(|id| id.get() == endpoint.node) {
                let sent = socket.send_to(frame, options.address_of(endpoint));
                (is_lost, refused) = (false, refused + u64::from(sent.is_err()));
            }
        }
        refused + u64::from(is_lost)
    }

    fn receive<'a>(
        &self,
        plane: Plane,
        link: Link,
        buffer: &'a mut [u8],
    ) -> Option<(&'a mut [u8], ())> {
        let length = self.receivers(plane).get(link.index())?.recv(buffer).ok()?;
        Some((&mut buffer[..length], ()))
    }
}

/// One plane's sockets on all links, which send to nodes by id. They never block.
struct PlaneSockets {
    options: Options,
    ours: Vec<Endpoint>,
    receivers: Vec<UdpSocket>,
    /// Held only to copy or replace the pointer.
    senders: Mutex<Arc<[Sender]>>,
}

/// Frames for a dead host wait for ARP, and fill their socket's buffer meanwhile. So each peer has
/// a socket of its own, and no dead one silences this node toward the living.
#[derive(Clone)]
pub struct Sender {
    to: Endpoint,
    socket: Arc<UdpSocket>,
}

impl PlaneSockets {
    fn open(options: Options, addresses: &Addresses) -> Result<Self> {
        let ours = addresses.ours.clone();
        let receivers =
            ours.iter().map(|it| bind(options.address_of(it))).collect::<Result<_>>()?;
        let sockets = Self { options, ours, receivers, senders: Mutex::default() };
        sockets.install(sockets.prepare(&addresses.peers)?);
        Ok(sockets)
    }

    /// A node that is no longer listed must still be told so, and keeps its socket unless another has
    /// taken its address.
    fn prepare(&self, peers: &[Endpoint]) -> Result<Arc<[Sender]>> {
        let present = lock(&self.senders).clone();
        let listed = peers.iter().map(|&to| {
            present.iter().find(|it| it.to == to).cloned().map_or_else(|| self.sender(to), Ok)
        });
        let is_replaced = |old: Endpoint| {
            peers.iter().any(|new| new.node == old.node || new.address == old.address)
        };
        listed.chain(present.iter().filter(|it| !is_replaced(it.to)).cloned().map(Ok)).collect()
    }

    fn install(&self, senders: Arc<[Sender]>) {
        let bytes = self.options.bytes_per_peer * senders.len() / self.receivers.len();
        for receiver in &self.receivers {
            setsockopt(receiver, sockopt::RcvBuf, &bytes).expect("Linux takes any size");
        }
        // The old sockets are closed after the lock is let go.
        let _old = std::mem::replace(&mut *lock(&self.senders), senders);
    }

    fn sender(&self, to: Endpoint) -> Result<Sender> {
        let socket = bind(SocketAddr::new(self.ours[to.link.index()].address.ip(), 0))?;
        setsockopt(&socket, sockopt::RcvBuf, &0)?;
        setsockopt(&socket, sockopt::SndBuf, &self.options.bytes_per_peer)?;
        setsockopt(&socket, sockopt::Priority, &self.options.priority)?;
        // A probe that arrived in fragments would prove a size that the path does not carry.
        sys::forbid_fragments(&socket)?;
        Ok(Sender { to, socket: Arc::new(socket) })
    }
}

fn bind(address: SocketAddr) -> Result<UdpSocket> {
    let socket = UdpSocket::bind(address).map_err(errno)?;
    socket.set_nonblocking(true).map(|()| socket).map_err(errno)
}
