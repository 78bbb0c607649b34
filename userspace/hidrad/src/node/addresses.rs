//! Where the nodes are, on each link.

use std::net::{Ipv6Addr, SocketAddr};

use hidra_core::link::Link;
use hidra_driver::Nodes;
use hidra_uapi::{MAX_MTU, MIN_MTU};
use nix::errno::Errno;
use nix::Result;

/// What UDP adds to a frame, with each version of IP.
const IPV4_HEADER_BYTES: u32 = 28;
const IPV6_HEADER_BYTES: u32 = 48;

/// Where one node takes the control frames of one link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Endpoint {
    pub node: u32,
    pub link: Link,
    pub address: SocketAddr,
}

/// This node's endpoints by link, and the others'.
pub struct Addresses {
    pub ours: Vec<Endpoint>,
    pub peers: Vec<Endpoint>,
}

impl Addresses {
    /// Those with which the node `id` comes up.
    pub fn new(id: u32, nodes: &Nodes) -> Result<Self> {
        let ours = Vec::from_iter(endpoints(nodes)?.into_iter().filter(|it| it.node == id));
        Self::around(&ours, nodes)
    }

    /// Those of `nodes`, for a node that stays at `ours`.
    pub fn around(ours: &[Endpoint], nodes: &Nodes) -> Result<Self> {
        if ours.len() != 1 + usize::from(nodes.second_link.is_some()) {
            return Err(Errno::EINVAL);
        }
        let (listed, peers): (Vec<_>, Vec<_>) =
            endpoints(nodes)?.into_iter().partition(|it| it.node == ours[0].node);
        let is_other_family =
            |it: &Endpoint| it.address.is_ipv4() != ours[it.link.index()].address.is_ipv4();
        if listed.iter().any(|it| !ours.contains(it)) {
            Err(Errno::EADDRNOTAVAIL)
        } else if peers.iter().any(is_other_family) {
            Err(Errno::EAFNOSUPPORT)
        } else {
            Ok(Self { ours: ours.into(), peers })
        }
    }

    /// The largest frame whose packet fits `mtu` on all links, unless that is below the core's least.
    pub fn frame_bytes(&self, mtu: u32) -> Result<u32> {
        if !(MIN_MTU..=MAX_MTU).contains(&mtu) {
            return Err(Errno::EINVAL);
        }
        let is_ipv4 = self.ours.iter().all(|it| it.address.is_ipv4());
        Ok((mtu - if is_ipv4 { IPV4_HEADER_BYTES } else { IPV6_HEADER_BYTES }).max(MIN_MTU))
    }
}

fn endpoints(nodes: &Nodes) -> Result<Vec<Endpoint>> {
    let first =
        nodes.entries.iter().map(|it| endpoint(it.id, Link::First, it.address, it.udp_port));
    let second = nodes.entries.iter().zip(nodes.second_link.as_deref().unwrap_or_default());
    let second = second.map(|(node, it)| match it.reserved {
        0 => endpoint(node.id, Link::Second, it.address, it.udp_port),
        _ => Err(Errno::EINVAL),
    });
    first.chain(second).collect()
}

fn endpoint(node: u32, link: Link, host: [u8; 16], udp_port: u32) -> Result<Endpoint> {
    let host = Ipv6Addr::from(host).to_canonical();
    match u16::try_from(udp_port) {
        Ok(0) => Err(Errno::EAFNOSUPPORT),
        Ok(u16::MAX) | Err(_) => Err(Errno::EINVAL),
        Ok(port) => Ok(Endpoint { node, link, address: SocketAddr::new(host, port) }),
    }
}
