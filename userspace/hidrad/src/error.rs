//! Why a client's request fails.

use hidra_core::errno::Errno as Refusal;
use hidra_core::host::NoMemory;
use nix::errno::Errno;

/// The number that the client gets, whether Linux or the core gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(pub Errno);

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self(errno)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self(Errno::from_raw(refusal as i32))
    }
}

impl From<NoMemory> for Error {
    fn from(_: NoMemory) -> Self {
        Self(Errno::ENOMEM)
    }
}
