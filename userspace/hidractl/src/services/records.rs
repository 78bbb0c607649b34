//! The files that say what may be running on this node, for whoever has to stop it.
//!
//! The manager makes a record, locks it, and passes it to a holder as its input. Only the holder removes
//! it, once all is stopped. So a record without a lock is what a dead holder has left.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::Result;
use hidra::NodeId;
use hidra_services_core::Record;
use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use serde::{Deserialize, Serialize};

use super::board::Board;
use super::runtime_path;
use super::source::Source;

const EXTENSION: &str = "record";

/// A later release reads the records of this one's holders, so fields are only ever added.
#[derive(Serialize, Deserialize)]
pub struct Contents {
    pub source: Source,
    pub outlives_lease: bool,
    /// Its process only looks for what others have started.
    pub is_search: bool,
}

/// Only the manager's user can enter it.
pub fn folder() -> PathBuf {
    runtime_path("private")
}

fn path(service: &str) -> PathBuf {
    folder().join(format!("{service}.{EXTENSION}"))
}

/// Takes a lock that lasts as long as any copy of the descriptor. Gives nothing if another has it.
pub fn lock(file: File) -> io::Result<Option<File>> {
    match Flock::lock(file, FlockArg::LockExclusiveNonblock) {
        Err((_, Errno::EWOULDBLOCK)) => Ok(None),
        Err((_, errno)) => Err(errno.into()),
        Ok(locked) => {
            // Dropping that would unlock all copies.
            let locked = std::mem::ManuallyDrop::new(locked);
            let copy = locked.try_clone();
            nix::unistd::close(std::os::fd::AsRawFd::as_raw_fd(&**locked))?;
            copy.map(Some)
        }
    }
}

fn names() -> io::Result<Vec<String>> {
    let paths = fs::read_dir(folder())?.map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>()?;
    let records = paths.iter().filter(|it| it.extension().is_some_and(|it| it == EXTENSION));
    Ok(records.filter_map(|it| Some(it.file_stem()?.to_str()?.into())).collect())
}

pub fn all() -> Result<BTreeMap<String, Record>> {
    let mut records = BTreeMap::new();
    for name in names()? {
        match File::open(path(&name)).and_then(lock) {
            Ok(None) => _ = records.insert(name, Record::Held),
            Ok(Some(file)) if file.metadata()?.nlink() > 0 => {
                _ = records.insert(name, Record::Abandoned)
            }
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
    }
    Ok(records)
}

/// Locks a service's record. If there is none, it makes one of `contents`.
pub fn take(service: &str, contents: Option<&Contents>) -> Result<Option<File>> {
    match (File::open(path(service)), contents) {
        (Err(error), Some(contents)) if error.kind() == ErrorKind::NotFound => {
            let mut draft = tempfile::NamedTempFile::new_in(folder())?;
            serde_json::to_writer(&mut draft, contents)?;
            draft.rewind()?;
            let locked = lock(draft.as_file().try_clone()?)?;
            draft.persist(path(service))?;
            Ok(locked)
        }
        (file, _) => Ok(lock(file?)?),
    }
}

pub fn remove(service: &str) -> io::Result<()> {
    fs::remove_file(path(service))
}

/// The services that may have a resource here which would outlive the node's lease.
pub fn outliving(node: NodeId) -> Vec<String> {
    let is_harmless = |name: &String| match fs::read(path(name)) {
        Ok(bytes) => serde_json::from_slice::<Contents>(&bytes).is_ok_and(|it| !it.outlives_lease),
        Err(error) => error.kind() == ErrorKind::NotFound,
    };
    match names() {
        Ok(names) => names.into_iter().filter(|it| !is_harmless(it)).collect(),
        // Another user sees only what the manager last showed.
        Err(_) => {
            let services = Board::read().and_then(|it| it.last_status).unwrap_or_default().services;
            services.into_iter().filter(|it| it.node == Some(node)).map(|it| it.name).collect()
        }
    }
}
