//! Where a node is on the private network.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use serde::{de, Deserialize, Deserializer, Serialize, Serializer};

use crate::Backend;

/// A node's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NodeAddress {
    /// For the kernel module: the private NIC's.
    Mac([u8; 6]),
    /// For the daemon: an IP address, and the first of two consecutive UDP ports.
    Udp(SocketAddr),
}

/// Why some text is not a node's address.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} {problem}")]
pub struct AddressError {
    text: String,
    problem: &'static str,
}

impl NodeAddress {
    /// The backend that uses such addresses.
    pub fn backend(self) -> Backend {
        match self {
            Self::Mac(_) => Backend::Module,
            Self::Udp(_) => Backend::Daemon,
        }
    }

    fn problem(self) -> Option<&'static str> {
        match self {
            Self::Mac(mac) if mac == [0; 6] || mac[0] & 1 != 0 => {
                Some("is a multicast or zero MAC address; use the one that `ip link` shows")
            }
            Self::Udp(udp) if udp.ip().is_unspecified() || udp.ip().is_multicast() => {
                Some("is not one host's address; use the one at which the others reach this node")
            }
            Self::Udp(udp) if matches!(udp.port(), 0 | u16::MAX) => {
                Some("leaves no room for two consecutive ports; use a port from 1 to 65534")
            }
            _ => None,
        }
    }
}

/// Reads `02:00:5e:0a:0b:0c`, also with `-` or without leading zeros, `0200.5e0a.0b0c` and
/// `02005e0a0b0c`.
fn parse_mac(text: &str) -> Option<[u8; 6]> {
    let groups: Vec<_> = text.split([':', '-', '.']).collect();
    let widths = match groups.len() {
        6 if !text.contains('.') => 1..=2,
        3 => 4..=4,
        1 => 12..=12,
        _ => return None,
    };
    let mut value = 0u64;
    for group in groups {
        if !widths.contains(&group.len()) || !group.bytes().all(|it| it.is_ascii_hexdigit()) {
            return None;
        }
        value = (value << (4 * widths.end())) | u64::from_str_radix(group, 16).ok()?;
    }
    value.to_be_bytes().last_chunk().copied()
}

impl FromStr for NodeAddress {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let error = |problem| AddressError { text: text.into(), problem };
        let udp =
            text.trim().parse().ok().map(|udp: SocketAddr| {
                Self::Udp(SocketAddr::new(udp.ip().to_canonical(), udp.port()))
            });
        let address = udp.or(parse_mac(text.trim()).map(Self::Mac)).ok_or_else(|| {
            error("is not an address; write a MAC address like 02:00:00:00:00:01, or for the daemon an IP address and port like 192.0.2.1:7400")
        })?;
        address.problem().map_or(Ok(address), |problem| Err(error(problem)))
    }
}

impl fmt::Display for NodeAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mac(mac) => f.pad(&mac.map(|byte| format!("{byte:02x}")).join(":")),
            Self::Udp(udp) => udp.fmt(f),
        }
    }
}

impl Serialize for NodeAddress {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for NodeAddress {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(de::Error::custom)
    }
}
