//! A command or an address that cannot outlive its deadline, or `hidractl`.
//!
//! ```text
//! hidractl -> keeper -> init (PID 1 of a new namespace) -> command -> its children
//! ```
//!
//! Keeper and init each get SIGKILL when their parent dies, and the death of an init kills its
//! whole namespace. The keeper holds a timer that sends it SIGKILL, and keeps putting it off. So
//! the copy ends even if these processes are stopped: they only need a processor to die on. The
//! init cannot hold the timer, because it ignores SIGKILL from inside its namespace.

use std::cell::Cell;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::panic::{self, AssertUnwindSafe};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};
use hidra::{Port, SteadyTime};
use hidra_cli::Signals;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc;
use nix::sched::{unshare, CloneFlags};
use nix::sys::prctl;
use nix::sys::signal::{self, SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use nix::unistd::{self, ForkResult, Pid};

/// The exit statuses that `env` and shells give a command that they could not run.
const SETUP_FAILED: u8 = 125;
pub const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
/// A shell reports death by a signal as this plus the signal's number.
pub const SIGNALLED: u8 = 128;

/// How a copy ended. None of its processes is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The command ended with this status, as a shell would report it, and was the last to.
    Exited(u8),
    /// Likewise, but what it left running was cut off.
    Abandoned(u8),
    /// The copy was cut off.
    Killed,
}

/// When a copy must be dead.
pub struct KillTimer<F> {
    /// Gives the deadline as it stands, or `None` for at once. It runs in the keeper.
    pub deadline: F,
    /// How often to ask.
    pub period: Duration,
}

/// For how long a port has had no lease, unless it is fenced. The lease's clock may be slow, so its end may
/// be further back than it shows.
pub fn lapse_of(port: &Port) -> Option<Duration> {
    port.lease().map(|it| it.now.since(it.member_until) * 4 / 3)
}

impl KillTimer<()> {
    /// One that runs out a grace after the port's lease.
    pub fn of_lease(
        port: &Port,
        grace: Duration,
    ) -> KillTimer<impl Fn() -> Option<SteadyTime> + '_> {
        let latest = Cell::new(SteadyTime::default());
        let deadline = move || {
            // The grace counts from now at the latest, since a goodbye can end the lease at any time.
            let (now, lapse) = (SteadyTime::now(), lapse_of(port)?);
            latest.set(latest.get().max(now + grace.saturating_sub(lapse)));
            Some(latest.get()).filter(|&deadline| deadline > now)
        };
        KillTimer { deadline, period: grace / 8 }
    }
}

/// A running copy. Dropping it kills it, and waits until all its processes are gone.
pub struct Confined {
    keeper: Pid,
    /// The keeper's, once it is reaped.
    status: Option<ExitStatus>,
    is_gone: bool,
    /// The init writes a byte here if the command leaves processes behind.
    orphans: OwnedFd,
}

impl Confined {
    pub fn start(
        mut command: Command,
        kill_timer: KillTimer<impl Fn() -> Option<SteadyTime>>,
        signals: &Signals,
    ) -> Result<Self> {
        Self::launch(move || spawn(&mut command), kill_timer, signals)
    }

    /// `launch` runs in the init. It gives the child that stands for the command, or an exit status.
    pub fn launch(
        launch: impl FnOnce() -> Result<Pid, u8>,
        kill_timer: KillTimer<impl Fn() -> Option<SteadyTime>>,
        signals: &Signals,
    ) -> Result<Self> {
        // The init of a killed keeper becomes our child, so we can tell when it is gone.
        prctl::set_child_subreaper(true)?;
        let parent = Pid::this();
        let (orphans, report) = unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        let keeper = fork(|| keep(parent, launch, kill_timer, &report, signals))?;
        Ok(Self { keeper, status: None, is_gone: false, orphans })
    }

    /// The keeper's, until it is reaped.
    pub fn pid(&self) -> Option<Pid> {
        self.status.is_none().then_some(self.keeper)
    }

    pub fn kill(&self) {
        let _ = self.pass(Signal::SIGKILL);
    }

    /// Has SIGTERM sent to the command's process group.
    pub fn terminate(&self) -> Result<()> {
        self.pass(Signal::SIGTERM)
    }

    /// Has a signal that [`Signals`] catches sent on. But for SIGTERM it goes to the command alone,
    /// since its children may die of it.
    pub fn pass(&self, signal: Signal) -> Result<()> {
        Ok(self.pid().map_or(Ok(()), |keeper| signal::kill(keeper, signal))?)
    }

    /// Says how the copy ended, if it has.
    pub fn ending(&mut self) -> Result<Option<Ending>> {
        self.collect(libc::WNOHANG)
    }

    fn collect(&mut self, flags: i32) -> Result<Option<Ending>> {
        if let Some(keeper) = self.pid() {
            self.status = reap(keeper.as_raw(), flags)?.map(|it| it.1);
            // The init is in the keeper's process group, and is the last of its namespace to go. It
            // may have been stopped before it could tie itself to the keeper.
            self.status.iter().for_each(|_| _ = signal::killpg(keeper, Signal::SIGKILL));
        }
        let Some(status) = self.status.filter(|_| !self.is_gone) else { return Ok(None) };
        while reap(-self.keeper.as_raw(), flags)?.is_some() {}
        self.is_gone = signal::killpg(self.keeper, None) == Err(Errno::ESRCH);
        if !self.is_gone {
            return Ok(None);
        }
        let has_orphans = unistd::read(&self.orphans, &mut [0]) == Ok(1);
        let ending = if has_orphans { Ending::Abandoned } else { Ending::Exited };
        Ok(Some(status.code().map_or(Ending::Killed, |code| ending(code as u8))))
    }
}

impl Drop for Confined {
    fn drop(&mut self) {
        self.kill();
        let _ = self.collect(0);
    }
}

/// Starts a command, for [`Confined::launch`].
pub fn spawn(command: &mut Command) -> Result<Pid, u8> {
    command.spawn().map(|child| Pid::from_raw(child.id() as i32)).map_err(|error| {
        note!("error: cannot run {:?}: {error}", command.get_program());
        if error.kind() == std::io::ErrorKind::NotFound {
            NOT_FOUND
        } else {
            CANNOT_RUN
        }
    })
}

/// The life of the keeper.
fn keep(
    parent: Pid,
    launch: impl FnOnce() -> Result<Pid, u8>,
    kill_timer: KillTimer<impl Fn() -> Option<SteadyTime>>,
    report: &OwnedFd,
    signals: &Signals,
) -> Result<u8> {
    prctl::set_name(c"hidra-keeper")?;
    // Signals from the terminal go to hidractl alone.
    unistd::setsid()?;
    raise_priority();
    unshare_pids().context(
        "cannot create a PID namespace (run as root, or allow unprivileged user namespaces)",
    )?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    if Pid::parent() != parent {
        die();
    }

    let kill_us = SigevNotify::SigevSignal { signal: Signal::SIGKILL, si_value: 0 };
    let mut timer = Timer::new(ClockId::CLOCK_BOOTTIME, SigEvent::new(kill_us))?;
    let mut put_off = || match (kill_timer.deadline)() {
        Some(deadline) if deadline > SteadyTime::now() => {
            let expiry = Expiration::OneShot(deadline.expiry().since_boot().into());
            // The timer is early, in case its clock is slowed. So it is set again as the end nears.
            let pause = kill_timer.period.min(deadline.remaining() / 2);
            timer.set(expiry, TimerSetTimeFlags::TFD_TIMER_ABSTIME).map(|()| pause)
        }
        _ => die(),
    };
    put_off()?;

    let (parent_pipe, held) = unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
    let mut held = Some(held);
    let init = fork(|| {
        drop(held.take());
        be_init(&parent_pipe, launch, report, signals)
    })?;
    loop {
        let caught = signals.sleep(None, Some(put_off()?))?;
        for signal in caught.others.into_iter().chain(caught.stop.then_some(Signal::SIGTERM)) {
            signal::kill(init, signal)?;
        }
        // A stopped init would never report the command's end, so that counts as its death.
        if let Some((_, status)) = reap(init.as_raw(), libc::WNOHANG | libc::WUNTRACED)? {
            return Ok(status.code().unwrap_or_else(|| die()) as u8);
        }
    }
}

/// The life of the init.
fn be_init(
    parent_pipe: &OwnedFd,
    launch: impl FnOnce() -> Result<Pid, u8>,
    report: &OwnedFd,
    signals: &Signals,
) -> Result<u8> {
    raise_priority();
    prctl::set_name(c"hidra-init")?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    // `getppid` is always 0 here, so a pipe tells whether the keeper died before that call.
    if unistd::read(parent_pipe, &mut [0]) != Err(Errno::EAGAIN) {
        return Ok(SETUP_FAILED);
    }
    let leader = match launch() {
        Ok(leader) => leader,
        Err(status) => return Ok(status),
    };
    loop {
        let caught = signals.sleep(None, None)?;
        caught.others.into_iter().try_for_each(|signal| signal::kill(leader, signal))?;
        if caught.stop {
            // It fails only if the command has moved to another group.
            signal::killpg(leader, Signal::SIGTERM)
                .or_else(|_| signal::kill(leader, Signal::SIGTERM))?;
        }
        while let Some((child, status)) = reap(-1, libc::WNOHANG)? {
            if child == leader {
                while reap(-1, libc::WNOHANG)?.is_some() {}
                // From an init, this asks about every other process of its namespace.
                if signal::kill(Pid::from_raw(-1), None) != Err(Errno::ESRCH) {
                    unistd::write(report, &[1])?;
                }
                let by_signal = status.signal().map(|signal| i32::from(SIGNALLED) + signal);
                return Ok(status.code().or(by_signal).map_or(SETUP_FAILED, |code| code as u8));
            }
        }
    }
}

/// Makes this process's next child the init of a new PID namespace.
fn unshare_pids() -> Result<()> {
    let (user, group) = (unistd::geteuid(), unistd::getegid());
    match unshare(CloneFlags::CLONE_NEWPID) {
        Err(Errno::EPERM) => unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWPID)?,
        privileged => return Ok(privileged?),
    }
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    Ok(fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?)
}

/// Dying takes a processor, which a real-time command must not be able to withhold. Children do not
/// inherit the rank. It fails for a user who may not run real-time tasks, and nor may the command.
pub fn raise_priority() {
    // SAFETY: `sched_param` is plain integers, and the calls only read it.
    unsafe {
        let mut rank: libc::sched_param = std::mem::zeroed();
        // RLIMIT_RTPRIO may allow less than the highest.
        (1..=libc::sched_get_priority_max(libc::SCHED_FIFO)).rev().any(|priority| {
            rank.sched_priority = priority;
            libc::sched_setscheduler(0, libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK, &rank) == 0
        });
    }
}

/// Runs `life` in a child process, whose exit status it gives.
pub fn fork(life: impl FnOnce() -> Result<u8>) -> Result<Pid> {
    // SAFETY: hidractl has one thread, so the child inherits no lock that is held.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }.context("cannot fork")? {
        return Ok(child);
    }
    let outcome = panic::catch_unwind(AssertUnwindSafe(life)).unwrap_or(Ok(SETUP_FAILED));
    let code = outcome.inspect_err(|error| note!("error: {error:#}")).unwrap_or(SETUP_FAILED);
    // SAFETY: `_exit` touches no memory. Unlike a return, it runs none of the parent's clean-up.
    unsafe { libc::_exit(code.into()) }
}

/// Ends the keeper as its timer would.
fn die() -> ! {
    let _ = signal::kill(Pid::this(), Signal::SIGKILL);
    std::process::abort()
}

/// Daemons that helpers leave behind become this process's children. One that stayed a zombie would seem
/// to run for ever. This stops at a child that is `awaited`, so call it again once that has been reaped.
pub fn reap_all_but(awaited: &[Pid]) {
    loop {
        // SAFETY: `siginfo_t` is plain integers, which the call may write. It leaves the id 0 for no child.
        let ended = unsafe {
            let mut ended: libc::siginfo_t = std::mem::zeroed();
            libc::waitid(libc::P_ALL, 0, &mut ended, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT);
            ended.si_pid()
        };
        if ended == 0
            || awaited.contains(&Pid::from_raw(ended))
            || reap(ended, libc::WNOHANG).is_err()
        {
            return;
        }
    }
}

/// `waitpid`, giving `None` if no such child has ended. nix's fails on a real-time signal.
fn reap(which: i32, flags: i32) -> Result<Option<(Pid, ExitStatus)>> {
    let mut status = 0;
    // SAFETY: `status` is an int that the call may write.
    match Errno::result(unsafe { libc::waitpid(which, &mut status, flags) }) {
        Ok(0) | Err(Errno::ECHILD) => Ok(None),
        Ok(child) => Ok(Some((Pid::from_raw(child), ExitStatus::from_raw(status)))),
        Err(errno) => Err(errno.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Read;
    use std::sync::Mutex;

    use super::*;
    use hidra_cli::child_command;

    /// Leaves a detached process behind that holds stdout, and says when it is there.
    const SPREAD: &str = "setsid sh -c 'echo; exec sleep 600' &";

    /// A keeper never execs, so it would hold the pipes of a test that ran beside it.
    static ALONE: Mutex<()> = Mutex::new(());

    fn far_off() -> Option<SteadyTime> {
        Some(SteadyTime::now() + Duration::from_secs(600))
    }

    /// Starts `script`, waits for its first byte, calls `act`, and checks that nothing survives.
    fn ending_of(
        script: &str,
        deadline: impl Fn() -> Option<SteadyTime>,
        act: impl FnOnce(&mut Confined),
    ) -> Ending {
        let _alone = ALONE.lock();
        let (reader, writer) = unistd::pipe2(OFlag::O_CLOEXEC).unwrap();
        let mut command = child_command(&["sh", "-c", script].map(Into::into));
        command.stdout(writer);
        let kill_timer = KillTimer { deadline, period: Duration::from_millis(5) };
        let mut copy = Confined::start(command, kill_timer, &Signals::catch(&[]).unwrap()).unwrap();
        let mut reader = File::from(reader);
        reader.read_exact(&mut [0]).unwrap();
        act(&mut copy);
        let ending = copy.collect(0).unwrap().unwrap();
        nix::fcntl::fcntl(&reader, nix::fcntl::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        reader.read_to_end(&mut Vec::new()).expect("no process holds the pipe");
        ending
    }

    #[test]
    fn a_command_that_exits_takes_its_children_with_it() {
        assert_eq!(ending_of("sleep 600 & echo; exit 7", far_off, |_| ()), Ending::Abandoned(7));
        assert_eq!(ending_of("sleep 0; echo; exit 7", far_off, |_| ()), Ending::Exited(7));
        assert_eq!(ending_of("echo; kill -40 $$", far_off, |_| ()), Ending::Exited(168));
    }

    #[test]
    fn a_request_to_stop_reaches_the_command() {
        let script = format!("trap 'exit 3' TERM; {SPREAD} wait");
        let ending = ending_of(&script, far_off, |copy| copy.terminate().unwrap());
        assert_eq!(ending, Ending::Abandoned(3));
    }

    #[test]
    fn the_timer_kills_a_copy_whose_keeper_is_stopped() {
        let deadline = || Some(SteadyTime::now() + Duration::from_secs(2));
        let stop = |copy: &mut Confined| signal::kill(copy.keeper, Signal::SIGSTOP).unwrap();
        assert_eq!(ending_of(&format!("{SPREAD} wait"), deadline, stop), Ending::Killed);
    }

    #[test]
    fn a_stopped_init_ends_the_copy() {
        let stop_init = |copy: &mut Confined| {
            let keeper = copy.keeper;
            let init =
                fs::read_to_string(format!("/proc/{keeper}/task/{keeper}/children")).unwrap();
            signal::kill(Pid::from_raw(init.trim().parse().unwrap()), Signal::SIGSTOP).unwrap();
        };
        assert_eq!(ending_of(&format!("{SPREAD} wait"), far_off, stop_init), Ending::Killed);
    }

    #[test]
    fn a_withdrawn_deadline_kills_the_copy() {
        let permit = tempfile::NamedTempFile::new().unwrap();
        let path = permit.path().to_owned();
        let deadline = || far_off().filter(|_| path.exists());
        let ending = ending_of(&format!("{SPREAD} wait"), deadline, |_| drop(permit));
        assert_eq!(ending, Ending::Killed);
    }
}
