//! Bringing a node up and down, and reading its state.

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::{MAX_KEYS, MAX_NODES, NAME_BYTES};

/// The number of `Version`.
pub const NR_VERSION: u32 = 0;
/// The number of `Up`.
pub const NR_UP: u32 = 1;
/// The number of `Down`.
pub const NR_DOWN: u32 = 2;
/// The number of `Status`.
pub const NR_STATUS: u32 = 3;
/// The number of `Counters`.
pub const NR_COUNTERS: u32 = 4;

/// The kernel module answers.
pub const BACKEND_MODULE: u32 = 1;
/// The daemon answers.
pub const BACKEND_DAEMON: u32 = 2;

/// Asks what is behind the descriptor.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct Version {
    /// Out: its `ABI_VERSION`.
    pub abi: u32,
    /// Out: a `BACKEND_*`.
    pub backend: u32,
}

/// The smallest frame size, which the largest control frame fits.
pub const MIN_MTU: u32 = 1200;
/// The largest frame size.
pub const MAX_MTU: u32 = 9000;

/// The node votes and hosts nothing: it opens no port, and needs no watchdog.
pub const NODE_WITNESS: u32 = 1;

/// One configured node.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct NodeEntry {
    /// From 1 to `MAX_NODES`.
    pub id: u32,
    /// From 0 to 255.
    pub votes: u32,
    /// For the module, a MAC address and ten zeros. For the daemon, an IPv6 or IPv4-mapped address.
    pub address: [u8; 16],
    /// For the module, zero. For the daemon, the first of two consecutive UDP ports.
    pub udp_port: u32,
    /// `NODE_*`.
    pub flags: u32,
}

/// The operator vouches that a node with an empty state file never voted in this cluster.
pub const UP_BOOTSTRAP: u32 = 1;
/// `port_gid` is set. Without it, only holders of `CAP_NET_ADMIN` open ports.
pub const UP_PORT_GID: u32 = 2;
/// `watchdog_fd` is set.
pub const UP_WATCHDOG: u32 = 4;

/// The longest timeout of a watchdog.
pub const MAX_WATCHDOG_MS: u32 = 600000;

/// Starts the node of the caller's network namespace. Needs `CAP_NET_ADMIN` and `CAP_NET_RAW`.
///
/// The nodes, votes, witnesses, tie-breaker, timing and `watchdog_ms` are the cluster's *charter*.
/// Those given here count only for a new cluster. After that the charter is in the state file, and
/// `Reconfigure` changes it.
///
/// Errors: `EMSGSIZE` the interface's MTU is below `mtu`;
/// `EALREADY` it is up; `EINVAL` the configuration is invalid; `EAFNOSUPPORT` the
/// addresses are for the other backend; `ENODEV` no such Ethernet interface; `EADDRNOTAVAIL` this
/// node's address is not the interface's, or not this host's; `EADDRINUSE` its UDP ports are taken;
/// `EBADF` the state file is not a regular file open for reading and writing; `EUCLEAN` it is
/// damaged; `EPROTONOSUPPORT` a later release wrote it; `EXDEV` it is another cluster's;
/// `ENOTUNIQ` it is another node's; `EIO` it cannot be read or written; `ENOTTY` `watchdog_fd` is
/// no watchdog that resets; `EOPNOTSUPP` the daemon was given one; `ENOLCK` `watchdog_ms` is set, and this
/// node is no witness and has no watchdog; `EBUSY` it has been fenced; `EISCONN` an interface is a
/// port of a bridge, a bond or the like; `ENOPROTOOPT` a step is registered with
/// `STEP_AFTER_FENCING`, and the charter has no watchdog.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct Up {
    /// The cluster's name.
    pub name: [u8; NAME_BYTES],
    /// The address of `node_count` `NodeEntry` structs.
    pub nodes: u64,
    /// How many nodes are configured.
    pub node_count: u32,
    /// This node's id.
    pub node: u32,
    /// The node that decides a tie of votes.
    pub tie_breaker: u32,
    /// The heartbeat period.
    pub heartbeat_us: u32,
    /// The lease length.
    pub lease_us: u32,
    /// The largest frame, from `MIN_MTU` to `MAX_MTU`.
    pub mtu: u32,
    /// The private interface. The daemon ignores it.
    pub ifindex: u32,
    /// The state file, empty at first. The node keeps it open until it goes down.
    pub state_fd: i32,
    /// The group whose users may open ports.
    pub port_gid: u32,
    /// `UP_*`.
    pub flags: u32,
    /// The address of `key_count` `Key` structs, oldest first.
    pub keys: u64,
    /// Up to `MAX_KEYS`. With none, frames are neither authenticated nor encrypted.
    pub key_count: u32,
    /// The second private interface. The daemon ignores it.
    pub second_ifindex: u32,
    /// The address of `node_count` `LinkAddress` structs, in the order of `nodes`, or 0 if there is
    /// no second link.
    pub second_link: u64,
    /// An open watchdog that resets within `watchdog_ms` (`iTCO_wdt` takes two of its timeouts), and
    /// to which `V` has been written, so that closing it stops it.
    /// The node feeds it while it has a lease, and closes it only at `Down`.
    pub watchdog_fd: i32,
    /// The timeout of every node's watchdog, from four leases to `MAX_WATCHDOG_MS`, or 0 for none.
    pub watchdog_ms: u32,
}

/// Says goodbye and stops the node. Needs `CAP_NET_ADMIN`. A node that is down stays so.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct Down {
    /// Zero.
    pub flags: u32,
}

/// The node is not running.
pub const STATE_DOWN: u32 = 0;
/// It has no view, and asks to join one.
pub const STATE_INIT: u32 = 1;
/// It has accepted a view that is not open yet.
pub const STATE_STEPS: u32 = 2;
/// Its view is open.
pub const STATE_MONITORING: u32 = 3;
/// It takes part in choosing the next view.
pub const STATE_RECONF: u32 = 4;

/// The node has no part in a view at the moment.
pub const ROLE_UNKNOWN: u32 = 0;
/// It leads its view.
pub const ROLE_MASTER: u32 = 1;
/// It follows the master.
pub const ROLE_SLAVE: u32 = 2;
/// It collects the members of the next view.
pub const ROLE_BEGINNER: u32 = 3;

/// The node was never up.
pub const DOWN_NEVER_UP: u32 = 0;
/// An operator took it down.
pub const DOWN_REQUESTED: u32 = 1;
/// A running member has its id.
pub const DOWN_DUPLICATE_ID: u32 = 2;
/// A step registered with `STEP_LEAVE_ON_MISS` failed or missed its deadline.
pub const DOWN_STEP_MISSED: u32 = 3;
/// The owner of a step registered with `STEP_LEAVE_ON_DEATH` died.
pub const DOWN_OWNER_DIED: u32 = 4;
/// The state file could not be written.
pub const DOWN_DISK_FAILED: u32 = 5;
/// The node found one of its own invariants broken.
pub const DOWN_BROKEN_INVARIANT: u32 = 6;
/// The charter no longer lists the node.
pub const DOWN_REMOVED: u32 = 7;
/// The node was excluded, and waits for its watchdog to reset it.
pub const DOWN_FENCED: u32 = 8;
/// The charter demands a watchdog, or one with another timeout.
pub const DOWN_NO_WATCHDOG: u32 = 9;
/// The machine is rebooting or powering off, or its kernel has panicked.
pub const DOWN_SHUTDOWN: u32 = 10;
/// The virtual machine was cloned, or went back to a snapshot. The node has given up its vote.
pub const DOWN_REVERTED: u32 = 11;

/// The node holds a lease, so a quorum stands behind its view.
pub const STATUS_QUORATE: u32 = 1;
/// It holds a lease and all steps are done: it may serve.
pub const STATUS_OPEN: u32 = 2;
/// Its votes count. Those of a node with an empty state file do not.
pub const STATUS_VOTER: u32 = 4;
/// The charter in force is not the one last given to this node by `Up` or `Reconfigure`.
pub const STATUS_CHARTER_DIFFERS: u32 = 8;
/// A change of the charter is under way, so a view needs a quorum of both.
pub const STATUS_CHARTER_PENDING: u32 = 16;
/// The node has a watchdog.
pub const STATUS_WATCHDOG: u32 = 32;
/// The node hears of a view that runs without it.
pub const STATUS_HEARS_VIEW: u32 = 64;

/// A set of nodes: id `n` is bit `(n - 1) % 64` of word `(n - 1) / 64`.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct NodeBits {
    /// The bits.
    pub words: [u64; 2],
}

impl From<u128> for NodeBits {
    fn from(bits: u128) -> Self {
        Self { words: [bits as u64, (bits >> 64) as u64] }
    }
}

impl From<NodeBits> for u128 {
    fn from(NodeBits { words: [low, high] }: NodeBits) -> Self {
        (Self::from(high) << 64) | Self::from(low)
    }
}

/// A member of a view.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct Member {
    /// Its fixed id.
    pub id: u32,
    /// It grows each time the node is brought up.
    pub incarnation: u32,
    /// The view since which it has been a member without a break.
    pub joined: u32,
}

/// Reads the node's view and lease. All fields are output.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct Status {
    /// The cluster's name.
    pub name: [u8; NAME_BYTES],
    /// The lease lasts at least until then, on `CLOCK_BOOTTIME`.
    pub lease_end_ns: u64,
    /// When this was read, on the same clock.
    pub now_ns: u64,
    /// The charter's nodes.
    pub configured: NodeBits,
    /// Nodes lately heard asking to join.
    pub seeking: NodeBits,
    /// Nodes lately heard with another charter.
    pub mismatched: NodeBits,
    /// This node's id, or 0 if it was never up.
    pub node: u32,
    /// This node's incarnation.
    pub incarnation: u32,
    /// A `STATE_*`.
    pub state: u32,
    /// A `ROLE_*`.
    pub role: u32,
    /// A `DOWN_*`, in `STATE_DOWN`.
    pub down_reason: u32,
    /// `STATUS_*`.
    pub flags: u32,
    /// The number of the node's latest view. It only grows, except that after a crash it is the
    /// last that reached the disk until the node is back.
    pub view: u32,
    /// That view's master, or 0 if `member_count` is.
    pub master: u32,
    /// The step that the cluster is at, or 0.
    pub step: u32,
    /// The members' votes.
    pub votes: u32,
    /// The votes of all configured nodes.
    pub total_votes: u32,
    /// The heartbeat period.
    pub heartbeat_us: u32,
    /// The lease length.
    pub lease_us: u32,
    /// How many of `members` are set. It is 0 once the node has lost its view.
    pub member_count: u32,
    /// The members, by rising id.
    pub members: [Member; MAX_NODES],
    /// The charter's witnesses.
    pub witnesses: NodeBits,
    /// The nodes that may not rejoin yet.
    pub quarantined: NodeBits,
    /// The view in which the charter was proposed, or 0 for a cluster's first.
    pub charter: u32,
    /// The node that decides a tie of votes.
    pub tie_breaker: u32,
    /// The charter's timeout for watchdogs, or 0.
    pub watchdog_ms: u32,
    /// The wire version that the node sends.
    pub wire_version: u32,
    /// How many keys it holds.
    pub key_count: u32,
    /// Which of them it sends with, from 1 for the oldest, or 0 for none.
    pub key_in_use: u32,
    /// How many links it has.
    pub link_count: u32,
    /// Its largest frame.
    pub mtu: u32,
    /// The votes of nodes 1, 2 and so on.
    pub node_votes: [u8; MAX_NODES],
    /// When the nodes that dropped out will surely have been reset, which is after `now_ns` exactly
    /// as long as they may still run. It is `FOREVER` if nothing resets them.
    pub fenced_at_ns: u64,
    /// For how long this node is still in quarantine, or 0.
    pub quarantine_ns: u64,
    /// Why, as in `EVENT_QUARANTINED`.
    pub quarantine_reason: u32,
    /// The public names of the keys, oldest first and then zeros.
    pub key_ids: [u32; MAX_KEYS],
    /// The bridge, bond or the like whose port the private interface has become, or 0.
    pub master_ifindex: u32,
}

/// The size of the tables that count control frames by kind.
pub const FRAME_KINDS: usize = 32;

/// Reads what the node has counted since it came up. All fields are output.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct Counters {
    /// Control frames sent, by kind: 1 JOIN, 2 CHANGE, 3 ALIVE, 4 SETMEM, 5 NEWMEM, 6 STEP, 7 ENDS,
    /// 8 ENDP, 9 PING, 10 LEASE, 11 ECHO, 12 HERE, 13 OUTBID, 14 GOODBYE, 15 REFUSE, 16 CHARTER,
    /// 17 PROBE, 18 ANSWER, 19 EXTEND, 20 EXTENDED, 21 BARRED.
    pub sent: [u64; FRAME_KINDS],
    /// Control frames received, likewise.
    pub received: [u64; FRAME_KINDS],
    /// Frames dropped as short, damaged or invalid.
    pub rejected_malformed: u64,
    /// Frames dropped for their wire version.
    pub rejected_version: u64,
    /// Frames dropped as another cluster's.
    pub rejected_cluster: u64,
    /// Frames dropped because the sender's charter differs.
    pub rejected_config: u64,
    /// Frames dropped as another node's, or as bearing this node's id.
    pub rejected_address: u64,
    /// Frames that the link refused to send.
    pub send_failures: u64,
    /// Views that this node has been a member of.
    pub views: u64,
    /// The longest that a heartbeat came after its time.
    pub worst_lateness_ns: u64,
    /// Data frames sent, with acknowledgements and retransmissions.
    pub data_frames_sent: u64,
    /// Data frames received.
    pub data_frames_received: u64,
    /// Data frames sent again.
    pub retransmissions: u64,
    /// Messages accepted from this node's ports.
    pub messages_sent: u64,
    /// Messages that arrived for this node's ports.
    pub messages_received: u64,
    /// Bytes now waiting to be sent.
    pub outbound_bytes: u64,
    /// Bytes now waiting to be read.
    pub inbound_bytes: u64,
    /// Frames dropped because this node lacks their key, or because only one end has keys.
    pub rejected_key: u64,
    /// Frames dropped because they name one of this node's keys and were not made with it.
    pub rejected_forged: u64,
    /// Frames dropped because they had come before, or could not be shown to be new. A few are
    /// normal when a node starts.
    pub rejected_replay: u64,
    /// How often the data for some node moved to the other link.
    pub link_switches: u64,
    /// How long the last write of the state file took to reach the disk.
    pub last_sync_ns: u64,
    /// The longest that one took.
    pub worst_sync_ns: u64,
    /// How long the one that is under way has taken, or 0.
    pub pending_sync_ns: u64,
}

/// The `mmap` page number of the node's `LeasePage`. Any descriptor can map it, read-only. A
/// process whose time namespace shifts `CLOCK_BOOTTIME` gets `EXDEV`.
pub const MAP_LEASE_PAGE: u32 = 0;

/// The node's lease, for reading without a system call. Read the clock first, and then each field
/// that you need in the order given here, with acquire loads. Times are on `CLOCK_BOOTTIME`, and hold
/// however a time daemon slews it.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct LeasePage {
    /// The node may serve until then. It is in the past while the view is not open.
    pub serve_until_ns: u64,
    /// No later view without this node commits before then. Only a goodbye or a sleep cuts it
    /// short, and then to that moment.
    pub member_until_ns: u64,
    /// This node's `joined`, or 0 once it knows that it is out.
    pub joined: u64,
    /// The number of its latest view.
    pub view: u64,
}
