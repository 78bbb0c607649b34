//! The host's processes of one guest, which cannot outlive their owner.

use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::{io, thread};

use nix::fcntl::{fcntl, FcntlArg, FdFlag};
use nix::sched::{sched_getaffinity, sched_setaffinity, CpuSet};
use nix::sys::signal::{killpg, Signal};
use nix::sys::wait::{waitid, Id, WaitPidFlag};
use nix::unistd::{getppid, Pid};

/// A process group. Its leader is reaped only when this is dropped, so its id stays ours to signal.
pub(crate) struct Child {
    leader: process::Child,
    /// Dropping it ends the thread that forked the leader.
    _parent_thread: mpsc::Sender<()>,
}

impl Child {
    /// Runs a command that keeps the `inherited` descriptors, which must be open during the call.
    pub fn spawn(mut command: Command, inherited: Vec<RawFd>) -> io::Result<Self> {
        let owner = Pid::this();
        let prepare = move || {
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            if getppid() != owner {
                return Err(io::ErrorKind::Interrupted.into());
            }
            for &descriptor in &inherited {
                // SAFETY: The caller keeps the descriptors open until the fork is over.
                let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
                fcntl(descriptor, FcntlArg::F_SETFD(FdFlag::empty()))?;
            }
            Ok(())
        };
        // SAFETY: `prepare` makes only async-signal-safe system calls, and does not allocate.
        unsafe { command.process_group(0).pre_exec(prepare) };

        // The death signal comes when the forking *thread* ends, and the caller's may be brief.
        let (report, spawned) = mpsc::channel();
        let (_parent_thread, dropped) = mpsc::channel();
        thread::spawn(move || {
            let _ = report.send(command.spawn());
            let _ = dropped.recv();
        });
        let leader = spawned.recv().map_err(io::Error::other)??;
        Ok(Self { leader, _parent_thread })
    }

    /// Stops the processes or lets them continue. Returns once the leader has stopped.
    pub fn set_stopped(&self, is_stopped: bool) -> io::Result<()> {
        killpg(self.pid(), if is_stopped { Signal::SIGSTOP } else { Signal::SIGCONT })?;
        if is_stopped {
            let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
            waitid(Id::Pid(self.pid()), flags)?;
        }
        Ok(())
    }

    /// Keeps the leader, and all that it starts, on one of the host's processors. They take turns.
    pub fn pin(&self) -> io::Result<()> {
        static TURN: AtomicUsize = AtomicUsize::new(0);
        let allowed = sched_getaffinity(self.pid())?;
        let allowed =
            Vec::from_iter((0..CpuSet::count()).filter(|&it| allowed.is_set(it) == Ok(true)));
        // Labs of other processes should start elsewhere.
        let turn = TURN.fetch_add(1, Relaxed) + process::id() as usize;
        let mut chosen = CpuSet::new();
        chosen.set(allowed[turn % allowed.len()])?;
        Ok(sched_setaffinity(self.pid(), &chosen)?)
    }

    pub fn kill(&self) {
        let _ = killpg(self.pid(), Signal::SIGKILL);
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.leader.id() as i32)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        let _ = self.leader.wait();
    }
}
