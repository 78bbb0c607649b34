//! What bounds the transport's memory. `docs/transport.md` adds these up.

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// What a message or notice costs beyond its bytes: its header, padding and place in a queue.
pub const OVERHEAD: usize = 128;
/// Messages up to this size share buffers and records.
pub const SMALL_MESSAGE: usize = 256;

/// The credit that a flow can always count on, whatever other flows do.
pub const BASE_WINDOW: usize = 8 * KIB;
/// The credit of a flow that has run short, while there is memory to spare.
pub const FULL_WINDOW: usize = MIB;

/// The most flows into a node. Each configured node may open an equal share.
pub const NODE_FLOWS: usize = 16384;
/// One in so many flows and group members is kept for services that recover.
pub const RESERVE_PARTS: usize = 8;
/// The most flows into a port, but for those from the members of its groups.
pub const PORT_FLOWS: usize = 2048;
/// The most unread notices of a port.
pub const PORT_NOTICES: usize = 32768;
/// A port may have so many unread notices even when its node is out of memory.
pub const ASSURED_NOTICES: usize = 256;

/// A bound on the bytes of one port, and on those of all ports together.
#[derive(Clone, Copy)]
pub struct Limit {
    /// For a port.
    pub port: usize,
    /// For the node. Its users share it.
    pub node: usize,
}

/// Below this much inbound memory, flows get more credit than they have asked for.
pub const EXTRA_CREDIT: Limit = Limit { port: 24 * MIB, node: 128 * MIB };
/// Below this much, flows get the credit that they wait for. It leaves room for the largest
/// message beside every base window.
pub const REQUESTED_CREDIT: Limit = Limit { port: 56 * MIB, node: 256 * MIB };
/// Below this much, new flows are accepted.
pub const INBOUND: Limit = Limit { port: 64 * MIB, node: 320 * MIB };
/// Below this much, new flows are accepted between the members of a group.
pub const INBOUND_RESERVE: Limit = Limit { port: 72 * MIB, node: 328 * MIB };
/// The most that may wait to be sent.
pub const OUTBOUND: Limit = Limit { port: 32 * MIB, node: 128 * MIB };

/// What a message of `length` bytes counts for.
pub fn cost(length: usize) -> usize {
    length.saturating_add(OVERHEAD)
}
