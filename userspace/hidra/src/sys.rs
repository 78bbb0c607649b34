//! Every system call, and all `unsafe` code.
//!
//! The rest of the crate sees a [`Handle`], which takes the ABI's structs. A request that points
//! at memory has a method of its own that takes slices, so a backend need not share an address
//! space with its caller.

use std::fs::{self, File};
use std::io;
use std::marker::PhantomData;
use std::mem::{offset_of, size_of};
use std::net::{IpAddr, UdpSocket};
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hidra_uapi::{self as uapi, Request};
use nix::errno::Errno;
use nix::fcntl::{self, OFlag};
use nix::poll::{ppoll, PollFd, PollFlags};
use nix::sys::mman::{self, MapFlags, ProtFlags};
use nix::sys::stat::Mode;
use nix::time::ClockId;
use nix::unistd::{self, Group, SysconfVar};
use nix::{libc, Result};
use zerocopy::{FromZeros, IntoBytes};

use crate::{Address, Interface};

/// A request that holds no pointer or descriptor.
pub trait Flat: Request {}

impl Flat for uapi::Version {}
impl Flat for uapi::Down {}
impl Flat for uapi::Status {}
impl Flat for uapi::Counters {}
impl Flat for uapi::Rewind {}
impl Flat for uapi::StepRegister {}
impl Flat for uapi::StepComplete {}
impl Flat for uapi::StepDrop {}
impl Flat for uapi::PortOpen {}
impl Flat for uapi::PortClose {}
impl Flat for uapi::PortWatch {}
impl Flat for uapi::PortCheckIn {}
impl Flat for uapi::GroupJoin {}
impl Flat for uapi::GroupLeave {}

/// One message of a batch. It borrows its bytes.
// INVARIANT: The first `length` bytes at `data` can be read for `'a`.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Message<'a>(uapi::Outgoing, PhantomData<&'a [u8]>);

impl<'a> Message<'a> {
    /// A message of `bytes` for the port at `to`.
    pub fn new(to: Address, bytes: &'a [u8]) -> Self {
        let (length, data) = (capped(bytes.len()), bytes.as_ptr() as u64);
        Self(uapi::Outgoing { to: to.to_abi(), length, data }, PhantomData)
    }

    /// Its destination.
    pub fn to(&self) -> Address {
        Address::from_abi(self.0.to)
    }
}

/// What `PortReceive` did with a buffer.
pub enum Received {
    /// It filled this many bytes.
    Bytes(usize),
    /// Nothing, because the first delivery needs this many.
    Needs(usize),
}

/// A connection to the node.
#[derive(Debug)]
pub struct Handle(OwnedFd);

impl Handle {
    /// Opens one for events. Reads never block, so that threads can share it.
    pub fn for_events() -> Result<Self> {
        Self::open(OFlag::O_NONBLOCK)
    }

    /// Opens one to become a port. Each request says how long it may block.
    pub fn for_port() -> Result<Self> {
        Self::open(OFlag::empty())
    }

    fn open(flags: OFlag) -> Result<Self> {
        fcntl::open("/dev/hidra", OFlag::O_RDWR | OFlag::O_CLOEXEC | flags, Mode::empty()).map(Self)
    }

    /// # Safety
    ///
    /// Each address in `request` must be valid for what the ABI says is done with it.
    unsafe fn ioctl<R: Request>(&self, request: &mut R) -> Result<()> {
        // SAFETY: `CODE` holds the size of `R`, and any bytes are an `R`. The caller vouches for
        // the addresses in it.
        let status = unsafe { libc::ioctl(self.0.as_raw_fd(), R::CODE as _, &raw mut *request) };
        Errno::result(status).map(drop)
    }

    /// Makes a request, and returns it with its output fields set.
    pub fn call<R: Flat>(&self, mut request: R) -> Result<R> {
        // SAFETY: A `Flat` request holds no address.
        unsafe { self.ioctl(&mut request) }.map(|()| request)
    }

    /// Makes the `Up` request, with its table of nodes and its state file.
    pub fn up(&self, mut up: uapi::Up, nodes: &[uapi::NodeEntry], state: &File) -> Result<()> {
        up.nodes = nodes.as_ptr() as u64;
        up.node_count = capped(nodes.len());
        up.state_fd = state.as_raw_fd();
        // SAFETY: `nodes` holds at least `node_count` entries, which are only read.
        unsafe { self.ioctl(&mut up) }
    }

    /// Makes the `PortSend` request, and returns how many messages were accepted.
    pub fn send(&self, messages: &[Message], timeout_ns: u64) -> Result<usize> {
        let count = capped(messages.len()).min(uapi::MAX_BATCH);
        let messages = messages.as_ptr() as u64;
        let mut request = uapi::PortSend { messages, timeout_ns, count, sent: 0 };
        // SAFETY: A `Message` is an `Outgoing` whose bytes are borrowed, and all are only read.
        unsafe { self.ioctl(&mut request) }.map(|()| request.sent as usize)
    }

    /// Makes the `PortReceive` request.
    pub fn receive(&self, buffer: &mut [u8], timeout_ns: u64) -> Result<Received> {
        let mut request = uapi::PortReceive {
            buffer: buffer.as_mut_ptr() as u64,
            capacity: capped(buffer.len()),
            timeout_ns,
            ..FromZeros::new_zeroed()
        };
        // SAFETY: `buffer` has room for `capacity` bytes, and is borrowed exclusively.
        match unsafe { self.ioctl(&mut request) } {
            Ok(()) => Ok(Received::Bytes(request.length as usize)),
            Err(Errno::EMSGSIZE) if request.length > request.capacity => {
                Ok(Received::Needs(request.length as usize))
            }
            Err(errno) => Err(errno),
        }
    }

    /// Makes the `PortList` request, with room for the most that there can be.
    pub fn ports(&self) -> Result<Vec<uapi::PortEntry>> {
        let mut list = vec![uapi::PortEntry::new_zeroed(); uapi::MAX_PORTS];
        let (entries, capacity) = (list.as_mut_ptr() as u64, capped(list.len()));
        let mut request = uapi::PortList { entries, capacity, count: 0 };
        // SAFETY: `list` has room for `capacity` entries, and any bytes are an entry.
        unsafe { self.ioctl(&mut request) }?;
        list.truncate(request.count as usize);
        Ok(list)
    }

    /// Makes the `GroupList` request, likewise.
    pub fn group_members(&self) -> Result<Vec<uapi::GroupEntry>> {
        let mut list = vec![uapi::GroupEntry::new_zeroed(); uapi::MAX_GROUP_MEMBERS];
        let (entries, capacity) = (list.as_mut_ptr() as u64, capped(list.len()));
        let mut request = uapi::GroupList { entries, capacity, count: 0 };
        // SAFETY: `list` has room for `capacity` entries, and any bytes are an entry.
        unsafe { self.ioctl(&mut request) }?;
        list.truncate(request.count as usize);
        Ok(list)
    }

    /// Takes the next event, if one waits.
    pub fn read_event(&self) -> Result<Option<uapi::Event>> {
        let mut event = uapi::Event::new_zeroed();
        match unistd::read(&self.0, event.as_mut_bytes()) {
            Ok(length) if length == size_of::<uapi::Event>() => Ok(Some(event)),
            Ok(_) => Err(Errno::EPROTO),
            Err(Errno::EAGAIN) => Ok(None),
            Err(errno) => Err(errno),
        }
    }

    /// Waits until there is something to read, and says whether there is.
    pub fn await_input(&self, limit: Option<Duration>) -> Result<bool> {
        let mut fds = [PollFd::new(self.as_fd(), PollFlags::POLLIN)];
        Ok(ppoll(&mut fds, limit.map(Into::into), None)? > 0)
    }

    /// Maps one of the `MAP_*` pages.
    pub fn map(&self, number: u32) -> Result<Page> {
        let page_size = unistd::sysconf(SysconfVar::PAGE_SIZE)?.ok_or(Errno::EINVAL)?;
        let offset = libc::off_t::from(number) * page_size as libc::off_t;
        let (protection, flags) = (ProtFlags::PROT_READ, MapFlags::MAP_SHARED);
        // SAFETY: The kernel picks the address, so the mapping replaces nothing.
        unsafe { mman::mmap(None, Page::BYTES, protection, flags, &self.0, offset) }.map(Page)
    }
}

impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A length for a 32-bit field. It is never more than the truth.
fn capped(length: usize) -> u32 {
    length.try_into().unwrap_or(u32::MAX)
}

/// A read-only page of 64-bit words that the node updates atomically.
#[derive(Debug)]
pub struct Page(NonNull<libc::c_void>);

// SAFETY: The page is only read, with atomic loads, and any thread may unmap it.
unsafe impl Send for Page {}
// SAFETY: As above.
unsafe impl Sync for Page {}

impl Page {
    /// The smallest page that Linux has.
    const BYTES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

    /// An acquire load of the word at this offset.
    pub fn load(&self, offset: usize) -> u64 {
        assert!(offset % size_of::<u64>() == 0 && offset < Self::BYTES.get());
        // SAFETY: The word is aligned and inside the mapping, which lives as long as `self`.
        let word = unsafe { self.0.byte_add(offset).cast::<AtomicU64>().as_ref() };
        // Only relaxed loads are sure to work on read-only memory.
        let value = word.load(Ordering::Relaxed);
        std::sync::atomic::fence(Ordering::Acquire);
        value
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: This is the mapping that `Handle::map` made, and nothing borrows it any more.
        let _ = unsafe { mman::munmap(self.0, Self::BYTES.get()) };
    }
}

/// Reads `CLOCK_BOOTTIME`.
pub fn since_boot() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().expect("Linux has CLOCK_BOOTTIME").into()
}

/// The Ethernet interfaces of this network namespace.
pub fn interfaces() -> Result<Vec<Interface>> {
    let ethernet = nix::ifaddrs::getifaddrs()?.filter_map(|entry| {
        let link = *entry.address?.as_link_addr()?;
        let mac = link.addr().filter(|_| link.hatype() == libc::ARPHRD_ETHER)?;
        let is_up = entry.flags.contains(nix::net::if_::InterfaceFlags::IFF_UP);
        Some(Interface { name: entry.interface_name, index: link.ifindex() as u32, mac, is_up })
    });
    Ok(ethernet.collect())
}

/// An interface's MTU. Unlike sysfs, the ioctl always answers for the caller's namespace.
pub fn mtu(interface: &Interface) -> io::Result<u32> {
    let socket = UnixDatagram::unbound()?;
    let mut request = [0u8; size_of::<libc::ifreq>()];
    let name = &interface.name.as_bytes()[..interface.name.len().min(libc::IFNAMSIZ - 1)];
    request[..name.len()].copy_from_slice(name);
    // SAFETY: SIOCGIFMTU reads and writes one `ifreq`, and follows no pointer in it.
    Errno::result(unsafe {
        libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, request.as_mut_ptr())
    })?;
    let value = request[offset_of!(libc::ifreq, ifr_ifru)..].first_chunk();
    Ok(u32::from_ne_bytes(*value.expect("the union holds an int")))
}

/// Whether this host has the address.
pub fn is_local(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}

/// The id of the group with this name.
pub fn group_id(name: &str) -> Result<Option<u32>> {
    Ok(Group::from_name(name)?.map(|group| group.gid.as_raw()))
}

/// Opens a file for reading and writing. If it or its directories are new, they survive a crash.
pub fn create_durably(path: &Path) -> io::Result<File> {
    let path = std::path::absolute(path)?;
    let directories = || path.ancestors().skip(1);
    let missing = directories().take_while(|directory| !directory.exists()).count();
    directories().take(1).try_for_each(fs::create_dir_all)?;
    let mut options = File::options();
    let file = options.read(true).write(true).create(true).mode(0o600).open(&path)?;
    directories().take(missing + 1).try_for_each(|directory| File::open(directory)?.sync_all())?;
    Ok(file)
}

/// Takes a lock that lasts until the file's last holder closes it, and says whether it could.
/// nix's `Flock` would not do: it unlocks on drop, while the node still has the file.
pub fn try_lock(file: &File) -> io::Result<bool> {
    // SAFETY: `flock` touches no memory.
    match Errno::result(unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) }) {
        Ok(_) => Ok(true),
        Err(Errno::EWOULDBLOCK) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}
