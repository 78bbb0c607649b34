//! Every system call, and all `unsafe` code.
//!
//! The rest of the crate sees a [`Handle`], which takes the ABI's structs. A request that points
//! at memory has a method of its own that takes slices, so a backend need not share an address
//! space with its caller.

mod daemon;
mod deadline;
mod device;
mod handle;
pub mod watchdog;

use std::fs::{self, File};
use std::io;
use std::marker::PhantomData;
use std::mem::{offset_of, size_of};
use std::net::{IpAddr, UdpSocket};
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hidra_uapi::{self as uapi, Plain, Request};
use nix::errno::Errno;
use nix::sys::mman::{self, MapFlags, ProtFlags};
use nix::time::ClockId;
use nix::unistd::Group;
use nix::{libc, Result};

pub use self::device::PATH as DEVICE_PATH;
pub use self::handle::Handle;
use crate::config::NodeAddress;
use crate::{Address, Interface};

/// A request that holds no pointer or descriptor, and never waits.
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
impl Flat for uapi::PortCheckIn {}
impl Flat for uapi::GroupJoin {}
impl Flat for uapi::GroupLeave {}
impl Flat for uapi::ForceQuorum {}

/// The arrays of nodes that `Up` and `Reconfigure` point at.
pub struct Roster {
    pub nodes: Vec<uapi::NodeEntry>,
    /// In the order of `nodes`, or empty.
    pub second_link: Vec<uapi::LinkAddress>,
}

impl Roster {
    /// The ABI's `second_link`: 0, or the address of as many entries as there are nodes.
    fn second_link_address(&self) -> u64 {
        if self.second_link.len() == self.nodes.len() {
            self.second_link.as_ptr() as u64
        } else {
            0
        }
    }
}

/// Repeats a request for a list until all of it fits. `ask` returns how many entries there are.
fn whole_list<T: Plain + Clone>(mut ask: impl FnMut(&mut [T]) -> Result<u32>) -> Result<Vec<T>> {
    let mut list = vec![T::new_zeroed(); 32];
    loop {
        let count = ask(&mut list)? as usize;
        if count <= list.len() {
            list.truncate(count);
            return Ok(list);
        }
        list.resize(2 * count, T::new_zeroed());
    }
}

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

    fn bytes(&self) -> &'a [u8] {
        // SAFETY: By the invariant.
        unsafe { std::slice::from_raw_parts(self.0.data as *const u8, self.0.length as usize) }
    }
}

/// What `PortReceive` did with a buffer.
pub enum Received {
    /// It filled this many bytes.
    Bytes(usize),
    /// Nothing, because the first delivery needs this many.
    Needs(usize),
}

impl Received {
    fn from_abi(request: &uapi::PortReceive, outcome: Result<()>) -> Result<Self> {
        match outcome {
            Ok(()) => Ok(Self::Bytes(request.length as usize)),
            Err(Errno::EMSGSIZE) if request.length > request.capacity => {
                Ok(Self::Needs(request.length as usize))
            }
            Err(errno) => Err(errno),
        }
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

    fn map(file: impl AsFd, offset: libc::off_t) -> Result<Self> {
        let (protection, flags) = (ProtFlags::PROT_READ, MapFlags::MAP_SHARED);
        // SAFETY: The kernel picks the address, so the mapping replaces nothing.
        unsafe { mman::mmap(None, Self::BYTES, protection, flags, file, offset) }.map(Self)
    }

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
        // SAFETY: This is the mapping that `map` made, and nothing borrows it any more.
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

/// Whether something holds one of the two UDP ports of the address.
pub fn is_taken(address: NodeAddress) -> bool {
    let NodeAddress::Udp(udp) = address else { return false };
    (udp.port()..=udp.port() + 1).any(|port| UdpSocket::bind((udp.ip(), port)).is_err())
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
