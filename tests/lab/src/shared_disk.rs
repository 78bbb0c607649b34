//! A disk that all native guests have as `/dev/vdb`, and the log of who has written to it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::error::cannot;
use crate::{disk, Error, Lab, Result};

#[derive(Clone, Debug)]
pub(crate) struct SharedDisk {
    medium: PathBuf,
    log: PathBuf,
}

impl SharedDisk {
    pub fn in_folder(folder: &Path) -> Self {
        Self { medium: folder.join("shared.disk"), log: folder.join("shared.writers") }
    }

    pub fn format(&self) -> Result<()> {
        File::create(&self.log).map_err(cannot(format!("create {}", self.log.display())))?;
        disk::format(&self.medium)
    }

    /// The medium and the log.
    pub fn open(&self) -> io::Result<[File; 2]> {
        let medium = File::options().read(true).write(true).open(&self.medium)?;
        Ok([medium, File::options().append(true).open(&self.log)?])
    }
}

impl Lab {
    /// How many mounts have written to the shared disk. It fails if one wrote after a later one had.
    pub fn shared_disk_writers(&self) -> Result<usize> {
        let log = SharedDisk::in_folder(&self.folder).log;
        let bytes = fs::read(&log).map_err(cannot(format!("read {}", log.display())))?;
        let opened_ns = |it: &[u8]| i64::from_ne_bytes(it.try_into().expect("eight bytes"));
        let mut writers = Vec::from_iter(bytes.chunks_exact(8).map(opened_ns));
        writers.dedup();
        match writers.is_sorted() {
            true => Ok(writers.len()),
            false => Err(Error::Invalid("the shared disk has had two writers".into())),
        }
    }
}
