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
    leader: Child,
    /// Until it is reaped, the group's number cannot become another's.
    watcher: Child,
}

impl ProcessGroup {
    /// Starts a command that leads its own group.
    pub fn start(command: &mut Command) -> Result<Self> {
        let program = command.get_program().to_owned();
        let mut leader = command.spawn().with_context(|| format!("cannot run {program:?}"))?;
        let mut watcher = Command::new("/bin/sh");
        watcher.args(["-c", WATCHER]).process_group(leader.id() as i32);
        match watcher.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
            Ok(watcher) => Ok(Self { leader, watcher }),
            Err(error) => {
                kill_group(&mut leader);
                Err(error).context("cannot run /bin/sh")
            }
        }
    }

    /// How the command ended, if it has.
    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.leader.try_wait()?)
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if !matches!(self.leader.try_wait(), Ok(Some(status)) if status.success()) {
            kill_group(&mut self.leader);
        }
        let _ = self.watcher.kill();
        let _ = self.watcher.wait();
    }
}

fn kill_group(leader: &mut Child) {
    let _ = killpg(Pid::from_raw(leader.id() as i32), Signal::SIGKILL);
    let _ = leader.wait();
}
