//! The folder through which commands find their supervisor.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};

pub struct Directory {
    pub path: PathBuf,
    handle: File,
}

impl Directory {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || -> io::Result<_> {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            Ok(Self { path: path.canonicalize()?, handle: File::open(path)? })
        };
        open().with_context(|| {
            format!("cannot use {}; set HIDRA_LAB_DIR to another folder", path.display())
        })
    }

    /// Takes the lock that a supervisor holds for life, unless one does. A dead one holds nothing.
    pub fn try_lock(&self) -> Result<Option<Flock<File>>> {
        match Flock::lock(File::open(&self.path)?, FlockArg::LockExclusiveNonblock) {
            Ok(lock) => Ok(Some(lock)),
            Err((_, Errno::EWOULDBLOCK)) => Ok(None),
            Err((_, error)) => Err(error.into()),
        }
    }

    /// Only for the lock's holder, since it replaces a dead supervisor's socket.
    pub fn listen(&self) -> io::Result<UnixListener> {
        self.remove_socket();
        let listener = UnixListener::bind(self.socket())?;
        fs::set_permissions(self.socket(), Permissions::from_mode(0o600))?;
        Ok(listener)
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(self.socket())
    }

    pub fn remove_socket(&self) {
        let _ = fs::remove_file(self.socket());
    }

    /// Only for the lock's holder. A lab's guests are numbered from 1 without a gap.
    pub fn remove_disks(&self) -> io::Result<()> {
        let disks = (1..).map(|node| self.path.join(format!("node{node}.disk")));
        disks.take_while(|disk| disk.exists()).try_for_each(fs::remove_file)
    }

    /// Goes through the descriptor, as a socket's path may have only 108 bytes.
    fn socket(&self) -> String {
        format!("/proc/self/fd/{}/lab.socket", self.handle.as_raw_fd())
    }
}
