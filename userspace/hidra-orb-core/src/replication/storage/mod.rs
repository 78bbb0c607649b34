//! A durable replica's files. `docs/wire.md` has their formats.
//!
//! Nothing here does I/O. A [`Store`] hands its driver lists of [`Action`]s, and [`load`] reads
//! through [`Files`], so the simulator can lose, tear and corrupt what the real code wrote. All
//! paths are relative to the replica's own folder:
//!
//! - `current/N.snapshot` is the state at one index, and `current/N.log` has the records after it.
//!   A log may end by naming the next one.
//! - `partial` and `incoming` are being written, and mean nothing after a restart.
//! - `aside-K` was once `current`, and is left to the operator.

mod image;
mod load;
mod log_file;
mod pending;
#[cfg(test)]
mod samples;
mod snapshots;
mod store;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;

pub use self::image::{state_in, Chunk};
pub(super) use self::image::{Head, ImageReader, ImageWriter};
pub use self::load::{load, Found};
pub(super) use self::load::{Contents, Intact};
pub(super) use self::pending::Source;
pub(super) use self::store::{Store, StoreEvent};

const CURRENT: &str = "current";
const INCOMING: &str = "incoming";
const PARTIAL: &str = "partial";
const RETIRED: &str = "retired";
const ASIDE: &str = "aside-";

/// One change to a replica's folder. Each may be repeated, as it is after a failure.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Action {
    /// Makes a folder that only its owner can read, unless it exists.
    MakeFolder(PathBuf),
    /// Writes at `offset` of such a file. A write at its start makes it if need be.
    Write { path: PathBuf, offset: u64, bytes: Bytes },
    /// Cuts a file to a length.
    Truncate(PathBuf, u64),
    /// Renames a file or a folder, unless the new name exists.
    Rename { from: PathBuf, to: PathBuf },
    /// Removes a file, or a folder with all in it, if it exists.
    Remove(PathBuf),
    /// Waits until the contents of these files, and the names in these folders, are on the disk.
    Sync(Vec<PathBuf>),
}

/// A replica has at most one list of actions under way in each queue. The two may run side by side,
/// so that a write never waits for a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Queue {
    /// Appending to the log.
    Log,
    /// Writing snapshots, and removing what they replace.
    Snapshot,
}

/// Reads a replica's folder.
pub trait Files {
    /// The names in a folder. One that does not exist has none.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;
    /// Opens a file.
    fn open(&self, path: &Path) -> io::Result<impl Read>;
    /// Reads what the disk has of a file, or is still going to get. After a failed sync, Linux keeps
    /// showing pages that it has given up writing, and those must be left out.
    fn read_uncached(&self, path: &Path) -> io::Result<Vec<u8>>;
}

fn log_path(folder: &str, generation: u64) -> PathBuf {
    format!("{folder}/{generation:010}.log").into()
}

fn snapshot_path(folder: &str, generation: u64) -> PathBuf {
    format!("{folder}/{generation:010}.snapshot").into()
}

fn damaged(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

fn of_a_later_release() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "it is of a later release; upgrade this program")
}
