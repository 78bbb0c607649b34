//! The protocol between the client library and `hidrad`. Programs use the `hidra` crate instead.
//!
//! A connection to the daemon's Unix socket stands for an open `/dev/hidra`, and closing it is the
//! owner's death. It carries frames: a [`Header`], and as many bytes as that says.
//!
//! The daemon speaks first, with a [`DONE`] that holds a [`Hello`] and passes the *readiness
//! descriptor*, which polls as the device would. After that the client makes one request at a time:
//!
//! ```text
//! client: a request    kind: NR_*    value: the struct's size    bytes: the struct, then its arrays
//! daemon: any STORE and FETCH frames, which stand for its access to the caller's memory
//! daemon: DONE                       value: 0 or an errno        bytes: the struct
//! ```
//!
//! | Request | Beyond the ABI's struct |
//! | --- | --- |
//! | `Up` | Passes the state file. The `NodeEntry` array follows, then the keys, then the `LinkAddress` array if `second_link` is not 0. |
//! | `Reconfigure` | The `NodeEntry` array follows, then the `LinkAddress` array likewise. |
//! | `SetKeys` | The keys follow. |
//! | `PortSend` | The `Outgoing` array follows, then the bytes of some messages. `data` is an offset into those, or else [`DEFERRED`] and the message's index. |
//! | `PortReceive`, `PortList`, `GroupList`, `LinkList` | The output comes in [`STORE`] frames. |
//!
//! A port's client can also ask for [`rings`], through which most messages then pass.
//!
//! The daemon never waits, so a timeout or a signal has nothing to cancel. A client waits on the
//! readiness descriptor for input. A `PortSend` or `PortWatch` with a timeout that fails with
//! `EAGAIN` passes a *retry pipe*, which hangs up when it is worth trying again.

pub mod rings;
mod stream;

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

pub use self::stream::{wipe, Stream};

/// The environment variable that names the daemon's socket.
pub const PATH_VARIABLE: &str = "HIDRA_SOCKET";
/// Where the socket is otherwise.
pub const DEFAULT_PATH: &str = "/run/hidra/hidrad.sock";

/// What a [`Hello`] starts with.
pub const MAGIC: [u8; 4] = *b"HIDR";
/// The version of this protocol. New requests and longer structs do not change it.
pub const VERSION: u32 = 1;

/// The most bytes of messages that travel with a `PortSend`.
pub const INLINE_BYTES: usize = 64 << 10;
/// The most bytes in a request.
pub const MAX_REQUEST_BYTES: usize = 2 * INLINE_BYTES;
/// Marks the `data` of a message that the daemon is to [`FETCH`], once it has room for it.
pub const DEFERRED: u64 = 1 << 63;

/// A request that takes the next event, or fails with `EAGAIN`. Its struct is an `Event`.
pub const NR_READ: u32 = 256;
/// A request for the descriptor of a page. Its struct is a `MAP_*` number.
pub const NR_MAP: u32 = 257;

/// A request for a port's [`rings`]. Its struct is a number: 0 makes them and passes their file, and then
/// 1 passes the socket on which a byte wakes the daemon.
pub const NR_RINGS: u32 = 258;

/// From the daemon: the end of a request.
pub const DONE: u32 = 512;
/// From the daemon: the next bytes of the request's output.
pub const STORE: u32 = 513;
/// From the daemon: asks for the message whose index is `value`. Its bytes answer, with no header.
pub const FETCH: u32 = 514;

/// The start of a frame.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct Header {
    /// A request's number, or [`DONE`], [`STORE`] or [`FETCH`].
    pub kind: u32,
    /// What the kind says.
    pub value: u32,
    /// How many bytes follow.
    pub length: u32,
}

/// The daemon's first words. It fails with `EUSERS` if the user has too many connections.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct Hello {
    /// [`MAGIC`].
    pub magic: [u8; 4],
    /// [`VERSION`].
    pub version: u32,
    /// Its `CLOCK_BOOTTIME`. A lease means nothing to a client in another time namespace.
    pub now_ns: u64,
}
