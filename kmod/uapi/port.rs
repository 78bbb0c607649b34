//! Ports, messages and groups. `PortOpen` turns a descriptor into a port: from then on `poll`
//! reports `POLLIN` while a `Delivery` waits, and `POLLOUT` unless the last send had to wait and
//! nothing has changed since.
//!
//! Every request on a port may fail with `ENOTCONN` (the descriptor is not a port) or `ESHUTDOWN`
//! (the port is fenced or closed, for good). One that waits takes a `timeout_ns`, and fails with
//! `EAGAIN` when that runs out or the descriptor is `O_NONBLOCK`, and with `EINTR` when a signal
//! handler has run. Any signal may lower `timeout_ns` to the time that is left.

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::NAME_BYTES;

/// The number of `PortOpen`.
pub const NR_PORT_OPEN: u32 = 16;
/// The number of `PortClose`.
pub const NR_PORT_CLOSE: u32 = 17;
/// The number of `PortSend`.
pub const NR_PORT_SEND: u32 = 18;
/// The number of `PortReceive`.
pub const NR_PORT_RECEIVE: u32 = 19;
/// The number of `PortWatch`.
pub const NR_PORT_WATCH: u32 = 20;
/// The number of `PortCheckIn`.
pub const NR_PORT_CHECK_IN: u32 = 21;
/// The number of `GroupJoin`.
pub const NR_GROUP_JOIN: u32 = 22;
/// The number of `GroupLeave`.
pub const NR_GROUP_LEAVE: u32 = 23;
/// The number of `PortList`.
pub const NR_PORT_LIST: u32 = 24;
/// The number of `GroupList`.
pub const NR_GROUP_LIST: u32 = 25;

/// The number of `PortExchange`.
pub const NR_PORT_EXCHANGE: u32 = 26;

/// The largest message: 16 MiB.
pub const MAX_MESSAGE_BYTES: u32 = 16777216;
/// The most messages or deliveries that one request moves.
pub const MAX_BATCH: u32 = 256;
/// Small messages to one address are *packed* if each starts so many bytes after the last one ends.
/// `PortSend` then copies them at once, which is quicker. It ignores what is between them.
pub const PACKED_GAP: u32 = 2;
/// The highest service number. Ports' own numbers are above it.
pub const MAX_SERVICE: u32 = 65535;
/// The most ports on a node, but for the reserve.
pub const MAX_PORTS: usize = 1024;
/// How many more there are for services.
pub const RESERVE_PORTS: usize = 128;
/// The most group members in a cluster. Each configured node may have an equal share.
pub const MAX_GROUP_MEMBERS: usize = 32768;
/// A timeout that never runs out.
pub const FOREVER: u64 = 0xffffffffffffffff;

/// Where a port is.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct Address {
    /// The node's id.
    pub node: u32,
    /// The node's `joined` when the port was opened. In a destination, 0 means the present one.
    pub joined: u32,
    /// The port's own number, which its node does not give out again, or a service number.
    /// Nothing is ever open at 0.
    pub port: u32,
}

/// The port is a service's, and may come from the reserve. So may any with a service number.
pub const PORT_RESERVE: u32 = 1;
/// The port's owner wants to stop in good order before the node goes down. It gets a
/// `DELIVERY_DRAIN` then, and closes the port when it is ready.
pub const PORT_YIELDS: u32 = 2;
/// For as long as this port is open the node is *draining*, and opening one with `PORT_YIELDS` fails
/// with `ENETDOWN`. It gets a `DELIVERY_DRAINED` once none is left. Needs `CAP_NET_ADMIN`.
pub const PORT_DRAINS: u32 = 4;

/// Opens a port. Needs `CAP_NET_ADMIN`, or the group given at `Up`. Without the capability, a user
/// may have half of the ports that other users have left, and likewise of buffers and group members.
///
/// Errors: `EACCES` not permitted; `ENETDOWN` the node is not a member of a view; `EISCONN` the
/// descriptor is a port already; `EADDRINUSE` the service is taken; `ENOSPC` too many ports;
/// `EOPNOTSUPP` the node is a witness.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct PortOpen {
    /// A well-known number for the port to answer to as well, up to `MAX_SERVICE`, or 0.
    pub service: u32,
    /// If not 0, the port is fenced when this long passes without a `PortCheckIn`.
    pub check_in_ms: u32,
    /// `PORT_*`.
    pub flags: u32,
    /// Out: the port's address.
    pub address: Address,
}

/// Closes the port, so that others see `GONE_CLOSED` and not `GONE_DIED`. What it has sent is
/// still delivered, either way.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct PortClose {
    /// Zero.
    pub flags: u32,
}

/// One message to send.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct Outgoing {
    /// Its destination.
    pub to: Address,
    /// Its size.
    pub length: u32,
    /// The address of its bytes.
    pub data: u64,
}

/// Sends messages in order. It waits until the first is accepted, and takes as many more as need
/// no waiting. The first message to an address waits one round trip, to learn that it is open.
/// Order holds for each address, and a port's service number is another address than its own.
/// After `EAGAIN`, try again when `poll` says so: what the call asked for is kept for 250 ms.
///
/// An error concerns the first message: `EMSGSIZE` too large; `ENXIO` no such node is configured;
/// `EHOSTUNREACH` the node is not in the view, or has left it since `joined`; `ECONNREFUSED` the
/// port is not open; `ENOBUFS` one end has too many peers; `EFAULT` a bad pointer; `ENOMEM`.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct PortSend {
    /// The address of `count` `Outgoing` structs.
    pub messages: u64,
    /// How long to wait.
    pub timeout_ns: u64,
    /// How many there are, at least 1.
    pub count: u32,
    /// Out: how many were accepted.
    pub sent: u32,
}

/// A message from `address`. `length` bytes follow.
pub const DELIVERY_MESSAGE: u32 = 1;
/// `address`, which this port sent to or watches, is gone for `reason`. It follows the last
/// message from there. Messages to there may not have been read. Until this has been received,
/// sending there fails.
pub const DELIVERY_GONE: u32 = 2;
/// `address` joined the group of `membership`, at `stamp`. After `GroupJoin` the port gets one for
/// each older member, oldest first, and then its own.
pub const DELIVERY_JOINED: u32 = 3;
/// `address` left the group of `membership`, at `stamp`, for `reason`. A port that left gets its
/// own last. It may come before the leaver's last messages.
pub const DELIVERY_LEFT: u32 = 4;
/// This port is fenced for `reason`. Nothing follows.
pub const DELIVERY_FENCED: u32 = 5;
/// The node is about to go down, and waits for this port to close.
pub const DELIVERY_DRAIN: u32 = 6;
/// All ports with `PORT_YIELDS` have ended.
pub const DELIVERY_DRAINED: u32 = 7;

/// The owner closed the port, or left the group. Or no such port was open.
pub const GONE_CLOSED: u32 = 1;
/// The port's descriptor was closed without `PortClose`, as when its process dies.
pub const GONE_DIED: u32 = 2;
/// The port did not check in.
pub const GONE_MISSED_CHECK_IN: u32 = 3;
/// The port fell so far behind on its groups' changes that the node could not keep them.
pub const GONE_OVERFLOW: u32 = 4;
/// The port's node left the view, or went down.
pub const GONE_NODE_LEFT: u32 = 5;
/// The port has too many peers on the sender's node.
pub const GONE_BUSY: u32 = 6;

/// The header of one thing that a port received. The next starts at a multiple of 8 bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct Delivery {
    /// A `DELIVERY_*`. Skip kinds that you do not know.
    pub kind: u32,
    /// How many bytes follow.
    pub length: u32,
    /// The place of a group's change in the cluster's one order. It only grows, so a member's
    /// serves as a fencing token. Its upper half is a view number.
    pub stamp: u64,
    /// The port concerned.
    pub address: Address,
    /// A `GONE_*`.
    pub reason: u32,
    /// What `GroupJoin` returned.
    pub membership: u32,
    /// Zero.
    pub reserved: u32,
}

/// Waits for a delivery, and fills a buffer with as many as wait and fit.
///
/// Errors: `EMSGSIZE` the first does not fit, and `length` says what it needs; `EFAULT` a bad
/// pointer. Nothing is lost by either.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct PortReceive {
    /// The address of the buffer.
    pub buffer: u64,
    /// How long to wait.
    pub timeout_ns: u64,
    /// The buffer's size.
    pub capacity: u32,
    /// The most deliveries to take, or 0 for `MAX_BATCH`.
    pub limit: u32,
    /// Out: how many were taken.
    pub count: u32,
    /// Out: the bytes used.
    pub length: u32,
}

/// A `PortSend`, and if that accepts all its messages a `PortReceive`, in one request. Once they are
/// accepted `send.count` becomes 0, which means that there is nothing to send. So an error is the
/// receiving's if that is 0, and the request can then be repeated as it is.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct PortExchange {
    /// What to send.
    pub send: PortSend,
    /// Where to receive.
    pub receive: PortReceive,
}

/// Waits until `address` is known to be open, and asks for a `DELIVERY_GONE` when it goes.
/// The errors are those of `PortSend`.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct PortWatch {
    /// How long to wait.
    pub timeout_ns: u64,
    /// The port to watch.
    pub address: Address,
    /// Zero.
    pub flags: u32,
}

/// Keeps the promise made by `check_in_ms`.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct PortCheckIn {
    /// Zero.
    pub flags: u32,
}

/// A service needs the membership to recover, so it may come from the last eighth of the node's share.
pub const JOIN_RESERVE: u32 = 1;

/// Asks to join a group. The port's own `DELIVERY_JOINED` says when it has.
///
/// Errors: `EINVAL` an empty name; `EEXIST` the port is in the group; `EACCES` the group is
/// another user's on this node, or its name begins with `admin:` and the port was opened without
/// `CAP_NET_ADMIN`; `ENOSPC` the node or the user has used its share of members.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct GroupJoin {
    /// The group's name.
    pub name: [u8; NAME_BYTES],
    /// `JOIN_*`.
    pub flags: u32,
    /// Out: the number by which deliveries and `GroupLeave` refer to the group.
    pub membership: u32,
}

/// Asks to leave a group. Errors: `ENOENT` the port is not in it.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct GroupLeave {
    /// What `GroupJoin` returned.
    pub membership: u32,
}

/// One of this node's ports.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct PortEntry {
    /// Bytes waiting to be read.
    pub inbound_bytes: u64,
    /// Bytes waiting to be sent.
    pub outbound_bytes: u64,
    /// Its address.
    pub address: Address,
    /// Its service number, or 0.
    pub service: u32,
    /// The process that opened it, as the initial PID namespace numbers it.
    pub pid: u32,
    /// That process's user.
    pub uid: u32,
    /// The `GONE_*` for which it is fenced, or 0.
    pub fenced: u32,
    /// Its promise, or 0.
    pub check_in_ms: u32,
}

/// Lists this node's ports. It needs the same permission as `PortOpen`.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct PortList {
    /// The address of room for `capacity` `PortEntry` structs.
    pub entries: u64,
    /// How many fit.
    pub capacity: u32,
    /// Out: how many there are, which may be more.
    pub count: u32,
}

/// One member of one group.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct GroupEntry {
    /// The group's name.
    pub name: [u8; NAME_BYTES],
    /// When it joined.
    pub stamp: u64,
    /// The member.
    pub address: Address,
    /// Zero.
    pub reserved: u32,
}

/// Lists the members of one group, or of all groups in the cluster, oldest first.
/// It needs the same permission as `PortOpen`.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct GroupList {
    /// The address of room for `capacity` `GroupEntry` structs.
    pub entries: u64,
    /// How many fit.
    pub capacity: u32,
    /// Out: how many there are, which may be more.
    pub count: u32,
    /// The group's name, padded with zeros, or only zeros for all groups.
    pub name: [u8; NAME_BYTES],
}

/// The `mmap` page number of a port's `PortPage`, on that port's descriptor.
pub const MAP_PORT_PAGE: u32 = 1;

/// A port's own part of its lease. The port may serve while the clock is before both this and
/// `LeasePage`'s `serve_until_ns`, and that page's `joined` is the port's.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct PortPage {
    /// When the next check-in is due. It is `FOREVER` without a promise, and 0 once fenced.
    pub valid_until_ns: u64,
}
