//! Thin wrappers of what Linux offers, and all `unsafe` code.

use std::io;
use std::net::UdpSocket;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hidra::{BootTime, SteadyTime};
use hidra_core::clocks::Clocks;
use hidra_core::time::Instant;
use nix::errno::Errno;
use nix::fcntl::{fcntl, SealFlag, F_ADD_SEALS};
use nix::poll::{ppoll, PollFd, PollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::memfd::{memfd_create, MFdFlags};
use nix::sys::mman::{self, MapFlags, ProtFlags};
use nix::sys::prctl;
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::{libc, unistd, Result};

/// Reads the steady clock, which no time daemon slews.
pub fn now() -> Instant {
    Instant(SteadyTime::now().since_boot().as_nanos() as u64)
}

/// Reads that and `CLOCK_BOOTTIME`, the clock of the ABI.
pub fn clocks() -> Clocks {
    Clocks { boot_ns: BootTime::now().since_boot().as_nanos() as u64, now: now() }
}

/// Takes a lock. In `hidrad` a panic ends the process, and in a test it spreads through the lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no thread of the node has panicked")
}

/// The number that a client gets for `error`.
pub fn errno(error: io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}

/// Starts a thread that `ps` shows by its name.
pub fn spawn<T: Send + 'static>(
    name: &str,
    job: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    thread::Builder::new().name(name.into()).spawn(job).map_err(errno)
}

/// Wakes one thread. A wake-up is remembered until that thread has waited.
pub struct Waker(EventFd);

impl Waker {
    pub fn new() -> Result<Self> {
        EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).map(Self)
    }

    pub fn wake(&self) {
        // It fails only if it is woken already.
        let _ = self.0.write(1);
    }

    /// Sleeps until a wake-up, `deadline`, or input on a link's socket. It may also return early.
    pub fn wait(&self, sockets: &[UdpSocket], deadline: Instant) {
        let waker = self.0.as_fd();
        let [first, second] = [0, 1].map(|link| sockets.get(link).map_or(waker, AsFd::as_fd));
        let mut fds = [waker, first, second].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let limit = Duration::from_nanos(deadline.since(now()).0);
        if ppoll(&mut fds, Some(limit.into()), None).is_ok() && fds[0].any() == Some(true) {
            let _ = self.0.read();
        }
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A page that starts with `WORDS` 64-bit words. Whoever is given its descriptor can only read it.
pub struct SharedPage<const WORDS: usize> {
    file: OwnedFd,
    words: NonNull<[AtomicU64; WORDS]>,
}

// SAFETY: The page is only touched through atomics, and any thread may unmap it.
unsafe impl<const WORDS: usize> Send for SharedPage<WORDS> {}
// SAFETY: As above.
unsafe impl<const WORDS: usize> Sync for SharedPage<WORDS> {}

impl<const WORDS: usize> SharedPage<WORDS> {
    const BYTES: NonZeroUsize = NonZeroUsize::new(size_of::<[u64; WORDS]>()).unwrap();

    pub fn new() -> Result<Self> {
        let file = memfd_create("hidra", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?;
        unistd::ftruncate(&file, Self::BYTES.get() as libc::off_t)?;
        let (protection, flags) =
            (ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, MapFlags::MAP_SHARED);
        // SAFETY: The kernel picks the address, so the mapping replaces nothing.
        let words = unsafe { mman::mmap(None, Self::BYTES, protection, flags, &file, 0) }?.cast();
        let page = Self { file, words };
        let size = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW;
        fcntl(
            &page.file,
            F_ADD_SEALS(size | SealFlag::F_SEAL_FUTURE_WRITE | SealFlag::F_SEAL_SEAL),
        )?;
        Ok(page)
    }

    /// Stores the last word first, so that a reader who loads them in order never finds one older
    /// than the one before it.
    pub fn publish(&self, values: [u64; WORDS]) {
        // SAFETY: The mapping is aligned, lives as long as `self`, and its file cannot shrink.
        let words = unsafe { self.words.as_ref() };
        for (word, value) in words.iter().zip(values).rev() {
            word.store(value, Ordering::Release);
        }
    }

    /// The words that were last stored.
    pub fn read(&self) -> [u64; WORDS] {
        // SAFETY: As in `publish`.
        unsafe { self.words.as_ref() }.each_ref().map(|word| word.load(Ordering::Acquire))
    }

    /// A descriptor for a client to map.
    pub fn share(&self) -> Result<OwnedFd> {
        self.file.try_clone().map_err(errno)
    }
}

impl<const WORDS: usize> Drop for SharedPage<WORDS> {
    fn drop(&mut self) {
        // SAFETY: This is the mapping that `new` made, and nothing borrows it any more.
        let _ = unsafe { mman::munmap(self.words.cast(), Self::BYTES.get()) };
    }
}

/// The supplementary groups that the other end had when it connected.
pub fn peer_groups(socket: &UnixStream) -> Result<Vec<u32>> {
    let mut groups = Vec::<libc::gid_t>::new();
    loop {
        let mut bytes = size_of_val(&groups[..]) as libc::socklen_t;
        // SAFETY: `groups` has room for `bytes` bytes, and any bytes are a group id.
        let status = unsafe {
            let (socket, groups) = (socket.as_raw_fd(), groups.as_mut_ptr().cast());
            libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERGROUPS, groups, &mut bytes)
        };
        match Errno::result(status) {
            Err(Errno::ERANGE) => groups.resize(bytes as usize / size_of::<libc::gid_t>(), 0),
            outcome => return outcome.map(|_| groups),
        }
    }
}

/// Has each datagram go whole or not at all. What Linux remembers of a path's MTU is ignored, or a
/// path that was mended would seem narrow for ten more minutes.
pub fn forbid_fragments(socket: &UdpSocket) -> Result<()> {
    let (level, name, mode) = match socket.local_addr().map_err(errno)?.is_ipv4() {
        true => (libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_PROBE),
        false => (libc::IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_PROBE),
    };
    set_option(socket, (level, name), mode)
}

/// Closing a descriptor can block for as long as its sender likes, so a socket that is read under a lock
/// must take none. Linux has this option since 6.16.
pub fn refuse_descriptors(socket: &impl AsRawFd) {
    const SO_PASSRIGHTS: libc::c_int = 83;
    let _ = set_option(socket, (libc::SOL_SOCKET, SO_PASSRIGHTS), 0);
}

fn set_option(socket: &impl AsRawFd, (level, name): (i32, i32), mode: libc::c_int) -> Result<()> {
    let (value, bytes) = ((&raw const mode).cast(), size_of_val(&mode) as libc::socklen_t);
    // SAFETY: The call only reads `bytes` bytes at `value`, which are those of `mode`.
    Errno::result(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, bytes) })
        .map(drop)
}

/// Bytes from the kernel's CSPRNG, which never cuts a request of up to 256 short.
pub fn random<const BYTES: usize>() -> Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    // SAFETY: The call writes at most `BYTES` bytes.
    Errno::result(unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), BYTES, 0) }).map(|_| bytes)
}

/// Lets this thread preempt ordinary ones, where the daemon has the right to.
pub fn become_real_time() {
    // SAFETY: `sched_param` is plain integers, and the call only reads it.
    unsafe {
        let mut lowest: libc::sched_param = std::mem::zeroed();
        lowest.sched_priority = 1;
        libc::sched_setscheduler(0, libc::SCHED_FIFO, &lowest);
    }
}

/// Blocks the requests to stop, in this thread and those that it starts, and returns them.
pub fn block_stop_signals() -> Result<SigSet> {
    let mut signals = Signal::SIGTERM | Signal::SIGINT;
    // SAFETY: No handler is installed.
    let hang_up = unsafe { signal::signal(Signal::SIGHUP, SigHandler::SigIgn) }?;
    // Under `nohup` it stays ignored.
    if !matches!(hang_up, SigHandler::SigIgn) {
        signals.add(Signal::SIGHUP);
    }
    signals.thread_block().map(|()| signals)
}

/// Has a child get SIGTERM when this thread ends.
pub fn tie_to_parent(command: &mut Command) -> &mut Command {
    let parent = unistd::getpid();
    let tie = move || {
        prctl::set_pdeathsig(Signal::SIGTERM)?;
        (unistd::getppid() == parent).then_some(()).ok_or(Errno::ESRCH.into())
    };
    // SAFETY: `tie` makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(tie) }
}
