//! What a fuzzed cluster is brought up with.

use hidra_core::config::Timing;
use hidra_core::time::Span;
use hidra_core::uapi::{self, Key, NodeEntry, Up};
use zerocopy::FromZeros;

pub const NODES: u32 = 3;
/// With a lease of six, the shortest timing, so that short inputs get far.
pub const HEARTBEAT: Span = Timing::MIN_HEARTBEAT;

/// The keys with these numbers.
pub fn keys(numbers: &[u8]) -> Vec<Key> {
    numbers.iter().map(|&number| Key { bytes: [number; uapi::KEY_BYTES] }).collect()
}

/// So many equal nodes.
pub fn entries(count: u32) -> Vec<NodeEntry> {
    (1..=count).map(|id| NodeEntry { id, votes: 1, ..NodeEntry::new_zeroed() }).collect()
}

/// An `Up` request, with its arrays.
#[derive(Clone)]
pub struct UpRequest {
    pub up: Up,
    pub nodes: Vec<NodeEntry>,
    pub keys: Vec<u8>,
}

impl UpRequest {
    /// A valid one for node 1.
    pub fn usual(with_key: bool, with_second_link: bool) -> Self {
        let heartbeat_us = HEARTBEAT.over(1000).0 as u32;
        let mut up = Up {
            node_count: NODES,
            node: 1,
            tie_breaker: 1,
            heartbeat_us,
            lease_us: 6 * heartbeat_us,
            mtu: uapi::MIN_MTU,
            flags: uapi::UP_BOOTSTRAP | uapi::UP_PORT_GID,
            key_count: with_key.into(),
            second_link: with_second_link.into(),
            ..Up::new_zeroed()
        };
        up.name[..4].copy_from_slice(b"fuzz");
        Self { up, nodes: entries(NODES), keys: vec![1; with_key.into()] }
    }
}
