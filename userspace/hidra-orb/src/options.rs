//! How to open an ORB.

use std::path::PathBuf;
use std::time::Duration;

use hidra::Endpoint;

/// The settings of an [`Orb`](crate::Orb).
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) endpoint: Option<Endpoint>,
    pub(crate) threads: usize,
    pub(crate) timeout: Duration,
    pub(crate) check_in: Option<Duration>,
    pub(crate) data_dir: Option<PathBuf>,
    pub(crate) is_service: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            endpoint: None,
            threads: 16,
            timeout: Duration::from_secs(30),
            check_in: None,
            data_dir: None,
            is_service: false,
        }
    }
}

impl Options {
    /// Uses this node, and not the one that [`Endpoint::find`] names.
    pub fn endpoint(self, endpoint: Endpoint) -> Self {
        Self { endpoint: Some(endpoint), ..self }
    }

    /// Has a [`Host`](crate::Host) store its replicas below this folder. Otherwise that is the one
    /// in `HIDRA_DATA_DIR`, or that of a throw-away cluster, or `/var/lib/hidra/objects` for root
    /// and `~/.local/state/hidra/objects` for other users.
    pub fn data_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(folder.into()), ..self }
    }

    /// The program is a service. Its port may come from the node's reserve, so that it can start
    /// although its clients have taken all other ports. Naming a [`data_dir`](Self::data_dir) says
    /// the same.
    pub fn service(self) -> Self {
        Self { is_service: true, ..self }
    }

    /// Runs servants on up to so many threads, at least one. The default is 16. A servant that waits for
    /// a nested call keeps its thread.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: threads.max(1), ..self }
    }

    /// Gives up on a call after this time, unless its reference sets another. The default is 30 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Has the node fence this ORB if the process stands still for so long, as though it had died.
    /// Otherwise its callers wait out their deadlines, and it keeps its names.
    pub fn check_in(self, period: Duration) -> Self {
        Self { check_in: Some(period), ..self }
    }
}
