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

/// The signals of one sleep.
pub struct Caught {
    /// Whether this process was asked to stop.
    pub stop: bool,
    /// Those that are meant for its command.
    pub others: Vec<Signal>,
}

impl Signals {
    /// Takes over SIGTERM, SIGINT, SIGCHLD and the `others`.
    pub fn catch(others: &[Signal]) -> Result<Self> {
        // SAFETY: No handler is installed. Were SIGCHLD left ignored, exit statuses would be lost.
        unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let mut caught = Signal::SIGTERM | Signal::SIGINT | Signal::SIGCHLD;
        caught.extend(others.iter().copied());
        caught.thread_block()?;
        Ok(Self(SignalFd::with_flags(&caught, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?))
    }

    /// Sleeps until a signal comes, `input` is readable or `limit` passes.
    pub fn sleep(&self, input: Option<BorrowedFd>, limit: Option<Duration>) -> Result<Caught> {
        self.sleep_on(input, limit)
    }

    /// The same with any number of inputs.
    pub fn sleep_on<'a>(
        &'a self,
        input: impl IntoIterator<Item = BorrowedFd<'a>>,
        limit: Option<Duration>,
    ) -> Result<Caught> {
        let watched = [self.0.as_fd()].into_iter().chain(input);
        let mut fds: Vec<_> = watched.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match ppoll(&mut fds, limit.map(Into::into), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let mut caught = Caught { stop: false, others: Vec::new() };
        while let Some(signal) = self.0.read_signal()? {
            match Signal::try_from(signal.ssi_signo as i32)? {
                Signal::SIGTERM | Signal::SIGINT => caught.stop = true,
                Signal::SIGCHLD => {}
                other => caught.others.push(other),
            }
        }
        Ok(caught)
    }
}

/// Prepares the user's command to lead a process group, with no signal blocked, and to die with
/// its parent. `words` is not empty.
pub fn child_command(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    as_child(command)
}

/// Prepares any command like that.
pub fn as_child(mut command: Command) -> Command {
    command.process_group(0);
    let prepare = || {
        SigSet::empty().thread_set_mask()?;
        Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
    };
    // SAFETY: `prepare` makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
    command
}
