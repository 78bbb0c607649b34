//! The node's UDP sockets.

use std::cell::RefCell;
use std::io::{IoSlice, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, Weak};

use hidra_core::link::Link;
use hidra_core::transport::Burst;
use hidra_core::wire::{Plane, Transmit};
use hidra_uapi::MAX_MTU;
use nix::sys::socket::{recvmmsg, sendmmsg, setsockopt, sockopt};
use nix::sys::socket::{MsgFlags, MultiHeaders, SockaddrStorage};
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

/// The most data frames that one system call receives.
const RECEIVED_AT_ONCE: usize = 16;

thread_local! {
    /// Room for so many.
    static ROOM: RefCell<Vec<[u8; MAX_MTU as usize]>> =
        RefCell::new(vec![[0; MAX_MTU as usize]; RECEIVED_AT_ONCE]);
}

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
    type Frame = Vec<u8>;

    /// A frame for a node whose address is unknown counts as refused.
    fn send_control(&self, &Transmit { to, via, .. }: &Transmit, frame: &[u8]) -> u64 {
        let PlaneSockets { options, senders, .. } = self.of(Plane::Control);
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

    fn receive_control<'a>(&self, link: Link, buffer: &'a mut [u8]) -> Option<(&'a mut [u8], ())> {
        let length = self.receivers(Plane::Control).get(link.index())?.recv(buffer).ok()?;
        Some((&mut buffer[..length], ()))
    }

    fn send_data(&self, link: Link, burst: &mut Burst) -> u64 {
        let (PlaneSockets { options, senders, .. }, count) = (self.of(Plane::Data), burst.frames());
        let senders = lock(senders).clone();
        let sender = senders.iter().find(|it| (it.to.link, it.to.node) == (link, burst.to.get()));
        let Some(Sender { to, socket }) = sender else { return count as u64 };

        let mut bytes = vec![0; (0..count).map(|place| burst.frame_bytes(place)).sum()];
        let (mut room, mut frames) = (&mut bytes[..], Vec::with_capacity(count));
        for place in 0..count {
            let frame;
            (frame, room) = room.split_at_mut(burst.frame_bytes(place));
            frames.extend(burst.seal(place, frame).then(|| [IoSlice::new(frame)]));
        }
        let addresses = vec![Some(SockaddrStorage::from(options.address_of(to))); frames.len()];
        let (socket, mut headers) = (socket.as_raw_fd(), MultiHeaders::preallocate(count, None));
        let sent = sendmmsg(socket, &mut headers, &frames, addresses, [], MsgFlags::empty());
        (count - sent.map_or(0, Iterator::count)) as u64
    }

    fn receive_data(&self, link: Link, limit: usize, mut take: impl FnMut(Vec<u8>)) -> usize {
        let Some(socket) = self.receivers(Plane::Data).get(link.index()) else { return 0 };
        let mut count = 0;
        ROOM.with_borrow_mut(|room| loop {
            let wanted = RECEIVED_AT_ONCE.min(limit - count);
            let mut parts =
                Vec::from_iter(room[..wanted].iter_mut().map(|it| [IoSliceMut::new(it)]));
            let mut headers = MultiHeaders::<()>::preallocate(wanted, None);
            let flags = MsgFlags::MSG_DONTWAIT;
            let datagrams = recvmmsg(socket.as_raw_fd(), &mut headers, &mut parts, flags, None);
            let frames = datagrams.into_iter().flatten().map(|it| it.iovs().next().map(Vec::from));
            let received = frames.map(|frame| take(frame.unwrap_or_default())).count();
            count += received;
            if received < wanted || count == limit {
                return count;
            }
        })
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
