//! Where a program finds its node.

use std::path::{Path, PathBuf};

use hidra_socket::{DEFAULT_PATH, PATH_VARIABLE};

use crate::{sys, Error, Result};

/// Where a node is served.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Endpoint {
    /// `/dev/hidra`: the module's node in the network namespace of the thread that opens it.
    Device,
    /// The Unix socket of a `hidrad`.
    Socket(PathBuf),
}

impl Endpoint {
    /// This host's node: the socket in `HIDRA_SOCKET` if that is set and not empty, or else
    /// `/dev/hidra` if it exists, or else `/run/hidra/hidrad.sock`.
    pub fn find() -> Result<Self> {
        match std::env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty()) {
            Some(path) => Ok(Self::Socket(path.into())),
            None if Path::new(sys::DEVICE_PATH).exists() => Ok(Self::Device),
            // A socket that is out of reach has an error of its own.
            None if Path::new(DEFAULT_PATH).try_exists().unwrap_or(true) => {
                Ok(Self::Socket(DEFAULT_PATH.into()))
            }
            None => Err(Error::NoBackend),
        }
    }
}
