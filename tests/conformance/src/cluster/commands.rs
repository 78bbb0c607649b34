//! Running programs on a cluster's hosts.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{ensure, Result};
use hidra::NodeId;
use nix::sched::{setns, CloneFlags};
use serde_json::Value;

use super::{Cluster, Hosts};
use crate::programs::built;

impl Cluster {
    /// A program that acts on a node, with its configuration and its data folder.
    pub fn program(&self, id: NodeId, name: &str) -> Result<Command> {
        let mut command;
        match &self.hosts {
            Hosts::Daemons { .. } => {
                command = built(name);
                command.env("HIDRA_SOCKET", self.socket(id));
            }
            Hosts::Namespaces { paths, .. } => {
                command = inside(&paths[id as usize - 1], name)?;
                command.env_remove("HIDRA_SOCKET");
            }
        }
        command.env("HIDRA_CONFIG", self.config_file(id)).env("HIDRA_DATA_DIR", self.data_dir(id));
        command
            .env("HIDRA_SERVICES_ROOT", self.services_root(id))
            .current_dir(self.file(id.to_string()));
        Ok(command)
    }

    /// What stands for `/` to a node's service manager.
    pub fn services_root(&self, id: NodeId) -> PathBuf {
        self.file(format!("{id}.root"))
    }

    /// Writes a file in a node's folder of services.
    pub fn put_service(&self, id: NodeId, name: &str, text: impl AsRef<[u8]>) -> Result<()> {
        let folder = self.services_root(id).join("etc/hidra/services");
        fs::create_dir_all(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        fs::write(folder.join(name), text)?;
        Ok(fs::set_permissions(folder.join(name), Permissions::from_mode(0o600))?)
    }

    /// `hidractl`, as such a program.
    pub fn hidractl(&self, id: NodeId) -> Result<Command> {
        self.program(id, "hidractl")
    }

    /// The exit status of `hidractl` on a node, and all that it wrote.
    pub fn attempt(&self, id: NodeId, line: &str) -> Result<(Option<i32>, String)> {
        let output = self.hidractl(id)?.args(line.split(' ')).output()?;
        Ok((output.status.code(), String::from_utf8([output.stdout, output.stderr].concat())?))
    }

    /// All that `hidractl` wrote, which must succeed.
    pub fn run(&self, id: NodeId, line: &str) -> Result<String> {
        let (status, text) = self.attempt(id, line)?;
        ensure!(status == Some(0), "`{line}` on node {id} ended with {status:?}: {text}");
        Ok(text)
    }

    /// Checks that `hidractl` fails, and gives this reason.
    pub fn refuses(&self, id: NodeId, line: &str, reason: &str) -> Result<()> {
        let (status, text) = self.attempt(id, line)?;
        let is_refused = status == Some(1) && text.contains(reason);
        ensure!(is_refused, "`{line}` on node {id} ended with {status:?}, not {reason:?}: {text}");
        Ok(())
    }

    /// What `hidractl --json` answers on a node.
    pub fn ask(&self, id: NodeId, line: &str) -> Result<Value> {
        let output = self.hidractl(id)?.arg("--json").args(line.split(' ')).output()?;
        ensure!(output.status.success(), "{line}: {output:?}");
        Ok(serde_json::from_slice(&output.stdout)?)
    }
}

/// A program that is to run in a network namespace.
pub(super) fn inside(namespace: &Path, program: &str) -> Result<Command> {
    let (namespace, mut command) = (File::open(namespace)?, Command::new(program));
    let enter = move || Ok(setns(&namespace, CloneFlags::CLONE_NEWNET)?);
    // SAFETY: `enter` makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(enter) };
    Ok(command)
}
