//! Mounted file systems.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use nix::libc;
use serde::{Deserialize, Serialize};

use super::mount_table::{self, Mounted};
use super::program::output_of;
use super::NotBegun;

const RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, Serialize, Deserialize)]
pub struct Mount {
    pub target: PathBuf,
    pub device: String,
    pub file_system: Option<String>,
    pub options: Option<String>,
}

impl Mount {
    pub fn parse_target(text: String) -> Result<PathBuf, &'static str> {
        let path = PathBuf::from_iter(Path::new(&text).components());
        let is_plain = path.components().all(|it| it != Component::ParentDir)
            && !text.contains(char::is_control);
        let is_valid = path.is_absolute() && path.parent().is_some() && is_plain;
        is_valid.then_some(path).ok_or("write the whole path of a folder, like /srv/data")
    }

    /// Its device, if that is a disk.
    pub fn disk(&self) -> Option<&str> {
        Some(&*self.device).filter(|it| it.starts_with("/dev/") || it.contains('='))
    }

    /// `is_alone` says that no earlier mount of the service has this device.
    pub fn start(&self, is_alone: bool) -> Result<()> {
        if !self.check_target(is_alone).map_err(|error| NotBegun(format!("{error:#}")))? {
            let mut mount = Command::new("mount");
            mount.args(self.file_system.iter().flat_map(|it| ["-t", it]));
            mount.args(self.options.iter().flat_map(|it| ["-o", it]));
            output_of(mount.arg(&self.device).arg(&self.target))?;
        }
        self.check()
    }

    /// It goes on trying until the holder's patience is over.
    pub fn stop(&self, is_alone: bool) -> Result<()> {
        let (ours, mut has_told) = (self.mounted()?.map(|it| it.id), false);
        loop {
            let (subtree, others) = mount_table::split_at(ours)?;
            let complaint = match subtree.last() {
                Some(innermost) => output_of(Command::new("umount").arg(&innermost.target))
                    .err()
                    .map(|it| format!("{it:#}")),
                None if is_alone && self.is_claimed() => {
                    Some(format!("{} is still in use on this node", self.device))
                }
                None => return Ok(()),
            };
            if let Some(complaint) = complaint {
                match std::mem::replace(&mut has_told, true) {
                    false => note!("{complaint}"),
                    true => thread::sleep(RETRY),
                }
                mount_table::kill_users(&subtree, &others);
            }
        }
    }

    pub fn check(&self) -> Result<()> {
        self.mounted()?.map(drop).context("it is not mounted")
    }

    /// What else is mounted there is not the cluster's to take away.
    pub fn is_present(&self) -> Result<bool> {
        Ok(self.mounted()?.is_some_and(|it| self.is_source_of(&it)))
    }

    /// A file system can outlast its place in the table: in a container, or after `umount --lazy`. The kernel
    /// then still claims its device.
    pub fn is_claimed(&self) -> bool {
        let open =
            || File::options().read(true).custom_flags(libc::O_EXCL).open(self.device_path());
        self.disk().is_some() && open().is_err_and(|it| it.raw_os_error() == Some(libc::EBUSY))
    }

    /// Says whether it is mounted already.
    fn check_target(&self, is_alone: bool) -> Result<bool> {
        let is_folder = self.target.symlink_metadata().is_ok_and(|it| it.is_dir());
        ensure!(is_folder, "that is no folder, or it is a link");
        match self.mounted()? {
            Some(it) if self.is_source_of(&it) => Ok(true),
            Some(it) => anyhow::bail!("{} is mounted there", it.source.display()),
            None if is_alone && self.is_claimed() => {
                anyhow::bail!("{} is in use on this node", self.device)
            }
            None => Ok(false),
        }
    }

    /// Of several at the target, its own. It does not look into the folder, since a file server that is
    /// gone would make that hang.
    fn mounted(&self) -> io::Result<Option<Mounted>> {
        let target = match self.target.with_file_name("").canonicalize() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            parent => parent?.join(self.target.file_name().unwrap_or_default()),
        };
        let there =
            mount_table::of("/proc/self".as_ref())?.into_iter().filter(|it| it.target == target);
        Ok(there.max_by_key(|it| self.is_source_of(it)))
    }

    fn device_path(&self) -> PathBuf {
        let found = self
            .device
            .contains('=')
            .then(|| output_of(Command::new("findfs").arg(&self.device)).ok());
        found.flatten().unwrap_or(self.device.clone()).into()
    }

    fn is_source_of(&self, mounted: &Mounted) -> bool {
        let device = self.device_path();
        let identity = |path: &Path| {
            let it = path.metadata().ok().filter(|_| path.is_absolute())?;
            Some(if it.file_type().is_block_device() {
                (it.rdev(), 0)
            } else {
                (it.dev(), it.ino())
            })
        };
        // The root of a bind mount is the folder that was bound.
        let is_same = |it| {
            [&mounted.source, &mounted.target].into_iter().any(|path| identity(path) == Some(it))
        };
        device == mounted.source || identity(&device).is_some_and(is_same)
    }
}
