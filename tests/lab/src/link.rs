//! The private networks of a lab.

use serde::{Deserialize, Serialize};

/// A switch, and each guest's NIC on it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
pub enum Link {
    /// `eth0`, which every lab has.
    #[value(name = "1", help = "eth0")]
    First,
    /// `eth1`, in a lab with [two links](crate::Builder::two_links).
    #[value(name = "2", help = "eth1")]
    Second,
}

impl Link {
    /// In order.
    pub const BOTH: [Self; 2] = [Self::First, Self::Second];

    /// 1 or 2, as `hidractl links` counts.
    pub fn number(self) -> usize {
        self as usize + 1
    }

    /// The NIC's name in a guest.
    pub fn interface(self) -> String {
        format!("eth{}", self as u8)
    }

    /// The address of a guest's NIC.
    pub fn mac_address(self, node: usize) -> String {
        format!("02:00:00:00:{:02x}:{node:02x}", self as u8)
    }

    pub(crate) fn mac_prefix(self) -> [u8; 5] {
        [2, 0, 0, 0, self as u8]
    }
}

/// The address of a guest's `eth0`.
pub fn mac_address(node: usize) -> String {
    Link::First.mac_address(node)
}
