//! Where a port is.

use std::fmt;

use hidra_uapi as uapi;
use serde::Serialize;

use crate::NodeId;

/// Where a port is. It displays as `node.joined.port`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Address {
    /// The node's id.
    pub node: NodeId,
    /// The view in which that node joined. The address dies when the node next leaves. In a
    /// destination, 0 means the node as it is now.
    pub joined: u32,
    /// The port's own number, which its node does not give out again, or a service number.
    pub port: u32,
}

impl Address {
    /// Whichever port answers to `service` on `node` at the moment. None ever answers to 0.
    pub fn service(node: NodeId, service: u16) -> Self {
        Self { node, joined: 0, port: service.into() }
    }

    pub(crate) fn from_abi(uapi::Address { node, joined, port }: uapi::Address) -> Self {
        Self { node, joined, port }
    }

    pub(crate) fn to_abi(self) -> uapi::Address {
        uapi::Address { node: self.node, joined: self.joined, port: self.port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.node, self.joined, self.port)
    }
}
