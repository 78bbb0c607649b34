//! The ABI of `/dev/hidra`. The module, the client library and the C header all come from here.
//!
//! Every ioctl reads and writes one struct, whose size is part of the request number. A struct
//! only ever grows at its end, and a new field's zero means the old behaviour. So the module takes
//! a shorter struct as if padded with zeros, and a longer one if the excess is all zero (else
//! `E2BIG`). Unknown flags and non-zero reserved fields get `EINVAL`, unknown requests `ENOTTY`.

#![forbid(unsafe_code)]

mod event;
mod link;
mod node;
mod port;
mod reconfigure;
mod step;

pub use self::{event::*, link::*, node::*, port::*, reconfigure::*, step::*};

/// The version of this ABI. It grows when a request, field or flag is added.
pub const ABI_VERSION: u32 = 2;
/// The type byte of every request.
pub const IOC_MAGIC: u32 = 0xD7;
/// The largest cluster, and the largest node id.
pub const MAX_NODES: usize = 128;
/// The size of a name field. A name is shorter, and padded with NULs.
pub const NAME_BYTES: usize = 64;

/// Plain data without padding: any bytes are a value, and a value leaks nothing.
pub trait Plain: zerocopy::FromBytes + zerocopy::IntoBytes + zerocopy::Immutable {}

impl<T: zerocopy::FromBytes + zerocopy::IntoBytes + zerocopy::Immutable> Plain for T {}

/// The argument of an ioctl.
pub trait Request: Plain + Sized {
    /// The request's number.
    const NR: u32;
    /// The whole request code, as `_IOWR` builds it.
    const CODE: u32 = (3 << 30) | ((size_of::<Self>() as u32) << 16) | (IOC_MAGIC << 8) | Self::NR;
}

macro_rules! requests {
    ($($argument:ty => $nr:ident),* $(,)?) => {
        $(impl Request for $argument {
            const NR: u32 = $nr;
        })*
    };
}

requests! {
    Version => NR_VERSION,
    Up => NR_UP,
    Down => NR_DOWN,
    Status => NR_STATUS,
    Counters => NR_COUNTERS,
    Rewind => NR_REWIND,
    StepRegister => NR_STEP_REGISTER,
    StepComplete => NR_STEP_COMPLETE,
    StepDrop => NR_STEP_DROP,
    PortOpen => NR_PORT_OPEN,
    PortClose => NR_PORT_CLOSE,
    PortSend => NR_PORT_SEND,
    PortReceive => NR_PORT_RECEIVE,
    PortWatch => NR_PORT_WATCH,
    PortCheckIn => NR_PORT_CHECK_IN,
    GroupJoin => NR_GROUP_JOIN,
    GroupLeave => NR_GROUP_LEAVE,
    PortList => NR_PORT_LIST,
    GroupList => NR_GROUP_LIST,
    PortExchange => NR_PORT_EXCHANGE,
    LinkList => NR_LINK_LIST,
    SetKeys => NR_SET_KEYS,
    Reconfigure => NR_RECONFIGURE,
    ForceQuorum => NR_FORCE_QUORUM,
}
