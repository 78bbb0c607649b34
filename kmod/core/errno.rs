//! Why a request is refused, and the checks that all requests share.

use crate::host::NoMemory;
use crate::uapi::NAME_BYTES;

/// A refusal, numbered as Linux numbers it. Each request's documentation gives the meanings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Errno {
    /// `EPERM`
    NotPermitted = 1,
    /// `ENOENT`
    NotFound = 2,
    /// `EIO`
    Io = 5,
    /// `ENXIO`
    UnknownNode = 6,
    /// `EAGAIN`
    WouldBlock = 11,
    /// `ENOMEM`
    NoMemory = 12,
    /// `EACCES`
    Denied = 13,
    /// `EFAULT`
    BadAddress = 14,
    /// `EBUSY`
    Busy = 16,
    /// `EEXIST`
    Exists = 17,
    /// `EXDEV`
    OtherCluster = 18,
    /// `EINVAL`
    Invalid = 22,
    /// `ENOTTY`
    UnknownRequest = 25,
    /// `ENOSPC`
    Full = 28,
    /// `EDEADLK`
    NoQuorum = 35,
    /// `ENOLCK`
    NoWatchdog = 37,
    /// `ENOTUNIQ`
    OtherNode = 76,
    /// `EMSGSIZE`
    TooLarge = 90,
    /// `ENOPROTOOPT`
    NothingFences = 92,
    /// `EPROTONOSUPPORT`
    LaterRelease = 93,
    /// `EOPNOTSUPP`
    Witness = 95,
    /// `EADDRINUSE`
    InUse = 98,
    /// `ENETDOWN`
    NotMember = 100,
    /// `ENOBUFS`
    TooManyPeers = 105,
    /// `EISCONN`
    HasView = 106,
    /// `ENOTCONN`
    NoPort = 107,
    /// `ESHUTDOWN`
    Fenced = 108,
    /// `ECONNREFUSED`
    PortClosed = 111,
    /// `EHOSTUNREACH`
    NodeGone = 113,
    /// `EALREADY`
    AlreadyUp = 114,
    /// `EINPROGRESS`
    InProgress = 115,
    /// `ESTALE`
    Stale = 116,
    /// `EUCLEAN`
    Damaged = 117,
}

impl Errno {
    /// `EISCONN` again, from a descriptor that is a port already.
    pub const HAS_PORT: Self = Self::HasView;
}

impl From<NoMemory> for Errno {
    fn from(_: NoMemory) -> Self {
        Self::NoMemory
    }
}

/// Refuses flags outside `known`, so that a later release can give them a meaning.
pub fn only_flags(flags: u32, known: u32) -> Result<(), Errno> {
    (flags & !known == 0).then_some(()).ok_or(Errno::Invalid)
}

/// The name in a field: at least one byte, and then only NULs, at least one.
pub fn name_in(field: &[u8; NAME_BYTES]) -> Result<&[u8], Errno> {
    let length = field.iter().position(|&byte| byte == 0).ok_or(Errno::Invalid)?;
    match field.split_at_checked(length) {
        Some((name @ [_, ..], padding)) if padding.iter().all(|&byte| byte == 0) => Ok(name),
        _ => Err(Errno::Invalid),
    }
}
