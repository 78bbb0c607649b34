//! The node's UDP sockets, and the other nodes' addresses.

use std::net::{Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use hidra_core::wire::Transmit;
use hidra_uapi::{NodeEntry, Up, MAX_MTU, MIN_MTU};
use nix::errno::Errno;
use nix::sys::socket::{setsockopt, sockopt};
use nix::Result;

use crate::sys::errno;

/// What UDP adds to a frame, with each version of IP.
const IPV4_HEADER_BYTES: u32 = 28;
const IPV6_HEADER_BYTES: u32 = 48;

/// One of the two kinds of traffic. Linux cuts the sizes down to `net.core.rmem_max` and `wmem_max`.
struct Plane {
    port_offset: u16,
    /// The buffer for each peer's frames, in each direction.
    bytes_per_peer: usize,
    priority: i32,
}

/// The priority is the highest that needs no privilege.
const CONTROL: Plane = Plane { port_offset: 0, bytes_per_peer: 256 << 10, priority: 6 };
/// A full window of jumbo frames takes 2 MiB of the kernel's memory.
const DATA: Plane = Plane { port_offset: 1, bytes_per_peer: 2 << 20, priority: 0 };

/// Where a node's links are to be.
pub struct Wiring {
    ours: SocketAddr,
    peers: Vec<(u32, SocketAddr)>,
    /// The largest frame whose packet fits the configured MTU, unless that is below the core's least.
    pub frame_bytes: u32,
}

impl Wiring {
    pub fn new(up: &Up, nodes: &[NodeEntry]) -> Result<Self> {
        let ours = address_of(nodes.iter().find(|it| it.id == up.node).ok_or(Errno::EINVAL)?)?;
        let peers = nodes.iter().filter(|it| it.id != up.node);
        let peers = peers.map(|it| Ok((it.id, address_of(it)?))).collect::<Result<Vec<_>>>()?;
        if peers.iter().any(|(_, address)| address.is_ipv4() != ours.is_ipv4()) {
            return Err(Errno::EAFNOSUPPORT);
        } else if !(MIN_MTU..=MAX_MTU).contains(&up.mtu) {
            return Err(Errno::EINVAL);
        }
        let headers = if ours.is_ipv4() { IPV4_HEADER_BYTES } else { IPV6_HEADER_BYTES };
        Ok(Self { ours, peers, frame_bytes: (up.mtu - headers).max(MIN_MTU) })
    }

    pub fn open_control(&self) -> Result<Link> {
        self.open(&CONTROL)
    }

    pub fn open_data(&self) -> Result<Link> {
        self.open(&DATA)
    }

    fn open(&self, plane: &Plane) -> Result<Link> {
        let shift =
            |first: SocketAddr| SocketAddr::new(first.ip(), first.port() + plane.port_offset);
        let inlet = bind(shift(self.ours))?;
        setsockopt(&inlet, sockopt::RcvBuf, &(plane.bytes_per_peer * self.peers.len()))?;
        let outlets = self.peers.iter().map(|&(id, address)| {
            let socket = bind(SocketAddr::new(self.ours.ip(), 0))?;
            setsockopt(&socket, sockopt::RcvBuf, &0)?;
            setsockopt(&socket, sockopt::SndBuf, &plane.bytes_per_peer)?;
            setsockopt(&socket, sockopt::Priority, &plane.priority)?;
            Ok(Outlet { id, address: shift(address), socket })
        });
        Ok(Link { outlets: outlets.collect::<Result<_>>()?, inlet })
    }
}

/// Sockets that send to nodes by id. They never block.
pub struct Link {
    inlet: UdpSocket,
    outlets: Vec<Outlet>,
}

/// Frames for a dead host wait for ARP, and fill their socket's buffer meanwhile. So each peer has
/// a socket of its own, and no dead one silences this node toward the living.
struct Outlet {
    id: u32,
    address: SocketAddr,
    socket: UdpSocket,
}

impl Link {
    /// Sends the frame at the front of `buffer`, and returns how many of its copies were refused.
    pub fn send(&self, Transmit { to, length }: Transmit, buffer: &[u8]) -> u64 {
        let meant = self.outlets.iter().filter(|it| to.is_none_or(|id| id.get() == it.id));
        meant.filter(|it| it.socket.send_to(&buffer[..length], it.address).is_err()).count() as u64
    }

    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        self.inlet.recv(buffer).ok().map(|length| &buffer[..length])
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inlet.as_fd()
    }
}

fn bind(address: SocketAddr) -> Result<UdpSocket> {
    let socket = UdpSocket::bind(address).map_err(errno)?;
    socket.set_nonblocking(true).map(|()| socket).map_err(errno)
}

fn address_of(entry: &NodeEntry) -> Result<SocketAddr> {
    match u16::try_from(entry.udp_port) {
        Ok(0) => Err(Errno::EAFNOSUPPORT),
        Ok(u16::MAX) | Err(_) => Err(Errno::EINVAL),
        Ok(port) => Ok(SocketAddr::new(Ipv6Addr::from(entry.address).to_canonical(), port)),
    }
}
