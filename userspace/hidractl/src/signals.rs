//! Signals as something to wait for, in the commands that run other programs.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{ppoll, PollFd, PollFlags};
use nix::sys::prctl;
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// Receives the requests to stop, and the ends of children. In a forked child, it receives that
/// child's own.
pub struct Signals(SignalFd);

impl Signals {
    /// Takes over SIGTERM, SIGINT and SIGCHLD.
    pub fn catch() -> Result<Self> {
        // SAFETY: No handler is installed. Were SIGCHLD left ignored, exit statuses would be lost.
        unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let caught = Signal::SIGTERM | Signal::SIGINT | Signal::SIGCHLD;
        caught.thread_block()?;
        Ok(Self(SignalFd::with_flags(&caught, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?))
    }

    /// Sleeps until a signal comes, `input` is readable or `limit` passes. Says whether this
    /// process was asked to stop.
    pub fn sleep(&self, input: Option<BorrowedFd>, limit: Option<Duration>) -> Result<bool> {
        let watched = [self.0.as_fd()].into_iter().chain(input);
        let mut fds: Vec<_> = watched.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match ppoll(&mut fds, limit.map(Into::into), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let mut stop = false;
        while let Some(signal) = self.0.read_signal()? {
            stop |= signal.ssi_signo != Signal::SIGCHLD as u32;
        }
        Ok(stop)
    }
}

/// Prepares the user's command to lead a process group, with no signal blocked, and to die with
/// its parent. `words` is not empty.
pub fn child_command(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).process_group(0);
    let prepare = || {
        SigSet::empty().thread_set_mask()?;
        Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
    };
    // SAFETY: `prepare` makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
    command
}
