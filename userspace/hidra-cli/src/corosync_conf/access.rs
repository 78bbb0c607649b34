//! Who may connect to Corosync, by the `uidgid` sections of its files.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{Group, User};

use super::Line;

/// The users and groups that are admitted beside root's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// The users.
    pub uids: BTreeSet<u32>,
    /// The groups.
    pub gids: BTreeSet<u32>,
}

impl Access {
    /// Reads `corosync.conf` and `uidgid.d` in a folder, as far as they exist.
    pub fn load(folder: &Path) -> Result<Self> {
        let mut access = Self::default();
        for file in files(folder).with_context(|| folder.display().to_string())? {
            super::read(&file, |line| access.take(line))
                .with_context(|| file.display().to_string())?;
        }
        Ok(access)
    }

    /// Only a process's effective ids count.
    pub fn admits(&self, uid: u32, gid: u32) -> bool {
        uid == 0 || gid == 0 || self.uids.contains(&uid) || self.gids.contains(&gid)
    }

    fn take(&mut self, line: Line) -> Result<()> {
        match line {
            Line::Setting { section: "uidgid", key: "uid", value } => {
                let named = || User::from_name(value).ok()?.map(|it| it.uid.as_raw());
                self.uids
                    .insert(value.parse().ok().or_else(named).context("there is no such user")?);
            }
            Line::Setting { section: "uidgid", key: "gid", value } => {
                let named = || Group::from_name(value).ok()?.map(|it| it.gid.as_raw());
                self.gids
                    .insert(value.parse().ok().or_else(named).context("there is no such group")?);
            }
            _ => {}
        }
        Ok(())
    }
}

fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = vec![folder.join("corosync.conf")];
    match folder.join("uidgid.d").read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        entries => entries?.try_for_each(|entry| entry.map(|it| files.push(it.path())))?,
    }
    Ok(files.into_iter().filter(|it| it.is_file()).collect())
}
