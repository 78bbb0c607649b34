//! Files that appear whole or not at all, and outlast a power cut once they have.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

pub struct Draft {
    pub file: NamedTempFile,
    destination: PathBuf,
    folder: File,
}

impl Draft {
    pub fn of(destination: &Path, mode: u32) -> io::Result<Self> {
        let destination = std::path::absolute(destination)?;
        if destination.exists() && !destination.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let folder = destination.parent().ok_or(ErrorKind::IsADirectory)?;
        let permissions = Permissions::from_mode(mode);
        let file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
        // A folder that cannot be synced is refused before anything is replaced.
        let folder = File::open(folder)?;
        Ok(Self { file, destination, folder })
    }

    pub fn publish(self, replace: bool) -> io::Result<File> {
        let Self { file, destination, folder } = self;
        file.as_file().sync_all()?;
        let file =
            if replace { file.persist(destination) } else { file.persist_noclobber(destination) }?;
        folder.sync_all().map(|()| file)
    }
}
