//! What `hidra-admin` builds on: an operator's requests as the ABI has them. It is not stable.

use std::fs::File;

use hidra_uapi as uapi;
use nix::Result;

pub use crate::abi::encode_name;
pub use crate::sys::NodeList;
pub use crate::time::{nanos, serialize_nanos};
use crate::Node;

/// Makes the `Up` request.
pub fn up(
    node: &Node,
    request: uapi::Up,
    node_list: &NodeList,
    keys: &[uapi::Key],
    state: &File,
) -> Result<()> {
    node.handle.up(request, node_list, keys, state)
}

/// Makes the `SetKeys` request. Its output fields are set on failure too.
pub fn set_keys(node: &Node, request: &mut uapi::SetKeys, keys: &[uapi::Key]) -> Result<()> {
    node.handle.set_keys(request, keys)
}

/// Makes the `Reconfigure` request, likewise.
pub fn reconfigure(
    node: &Node,
    request: &mut uapi::Reconfigure,
    node_list: &NodeList,
) -> Result<()> {
    node.handle.reconfigure(request, node_list)
}
