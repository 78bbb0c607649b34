//! The nodes' addresses, as the ABI takes them and as they may clash.

use std::net::{IpAddr, SocketAddr};

use hidra_uapi::LinkAddress;

use crate::NodeAddress;

pub fn to_abi(node: NodeAddress) -> LinkAddress {
    let (mut address, mut udp_port) = ([0; 16], 0);
    match node {
        NodeAddress::Mac(mac) => address[..mac.len()].copy_from_slice(&mac),
        NodeAddress::Udp(udp) => {
            address = match udp.ip() {
                IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
                IpAddr::V6(ip) => ip.octets(),
            };
            udp_port = udp.port().into();
        }
    }
    LinkAddress { address, udp_port, reserved: 0 }
}

pub fn is_ipv6(address: NodeAddress) -> bool {
    matches!(address, NodeAddress::Udp(SocketAddr::V6(_)))
}

/// Whether two nodes with these addresses would get each other's frames.
pub fn collide(one: NodeAddress, other: NodeAddress) -> bool {
    match (one, other) {
        (NodeAddress::Udp(a), NodeAddress::Udp(b)) => {
            a.ip() == b.ip() && a.port().abs_diff(b.port()) < 2
        }
        _ => one == other,
    }
}
