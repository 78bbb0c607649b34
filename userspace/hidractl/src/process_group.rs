//! A command whose process group does not outlive a failure, not even this process's death.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result};
use nix::sys::signal::{killpg, Signal};
use nix::unistd::Pid;

/// It kills its group once its input ends, which the kernel sees to when this process dies. A
/// parent-death signal would reach only the leader.
const WATCHER: &str = "trap '' HUP INT QUIT TERM; read -r _; kill -s KILL 0";

/// Dropping it kills the group, unless the command has succeeded.
pub struct ProcessGroup {
    command: Child,
    /// It leads the group. Until it is reaped, the group's number cannot become another's.
    watcher: Child,
}

impl ProcessGroup {
    /// Starts a command in a new group. The watcher comes first, since this process may die at any time.
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut watcher = Command::new("/bin/sh");
        watcher.args(["-c", WATCHER]).process_group(0).stdin(Stdio::piped());
        let watcher = watcher.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let mut watcher = watcher.context("cannot run /bin/sh")?;
        match command.process_group(watcher.id() as i32).spawn() {
            Ok(command) => Ok(Self { command, watcher }),
            Err(error) => {
                let _ = watcher.wait();
                Err(error).with_context(|| format!("cannot run {:?}", command.get_program()))
            }
        }
    }

    /// How the command ended, if it has.
    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.command.try_wait()?)
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if !matches!(self.command.try_wait(), Ok(Some(status)) if status.success()) {
            let _ = killpg(Pid::from_raw(self.watcher.id() as i32), Signal::SIGKILL);
            // It may have left the group.
            let _ = self.command.kill();
            let _ = self.command.wait();
        }
        let _ = self.watcher.kill();
        let _ = self.watcher.wait();
    }
}
