//! A command whose process group does not outlive a failure, not even this process's death.

use std::io::{Cursor, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{self, Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result};
use nix::sys::signal::{killpg, Signal};
use nix::unistd::{self, Pid};

/// It reads the group's number, and kills the group once its input ends, which the kernel sees to when
/// this process dies. A parent-death signal would reach only the leader.
const WATCHER: &str =
    "trap '' HUP INT QUIT TERM; read -r group || exit; read -r _; kill -s KILL -- -$group";

/// Dropping it kills the group, unless the command has succeeded.
pub struct ProcessGroup {
    leader: Child,
    watcher: Child,
}

impl ProcessGroup {
    /// Starts a command that leads its own group. This process may die at any time, so the watcher
    /// comes first, and the command tells it the number before it runs.
    pub fn start(mut command: Command) -> Result<Self> {
        let mut watcher = Command::new("/bin/sh");
        watcher.args(["-c", WATCHER]).process_group(0).stdin(Stdio::piped());
        let watcher = watcher.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let mut watcher = watcher.context("cannot run /bin/sh")?;
        let input =
            watcher.stdin.as_ref().context("it has no input")?.as_fd().try_clone_to_owned()?;
        let announce = move || {
            let mut line = Cursor::new([0; 16]);
            writeln!(line, "{}", process::id())?;
            Ok(unistd::write(&input, &line.get_ref()[..line.position() as usize]).map(drop)?)
        };
        // SAFETY: `announce` makes two system calls, and neither allocates nor locks.
        match unsafe { command.pre_exec(announce) }.spawn() {
            Ok(leader) => Ok(Self { leader, watcher }),
            Err(error) => {
                end(&mut watcher);
                Err(error).with_context(|| format!("cannot run {:?}", command.get_program()))
            }
        }
    }

    /// Sends a signal to all that is left of the group.
    pub fn signal(&self, signal: Signal) {
        let _ = killpg(Pid::from_raw(self.leader.id() as i32), signal);
    }

    /// How the command ended, if it has.
    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.leader.try_wait()?)
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if !matches!(self.leader.try_wait(), Ok(Some(status)) if status.success()) {
            self.signal(Signal::SIGKILL);
            let _ = self.leader.wait();
        }
        end(&mut self.watcher);
    }
}

fn end(watcher: &mut Child) {
    let _ = watcher.kill();
    let _ = watcher.wait();
}
