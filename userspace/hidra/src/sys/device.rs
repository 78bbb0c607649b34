//! Requests to the kernel module.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use hidra_uapi::{self as uapi, Request};
use nix::errno::Errno;
use nix::fcntl::{self, OFlag};
use nix::sys::stat::Mode;
use nix::unistd::{self, SysconfVar};
use nix::{libc, Result};
use zerocopy::{FromZeros, IntoBytes};

use super::deadline::Deadline;
use super::packing::packed;
use super::{capped, whole_list, Flat, Message, NodeList, Page, Received};

/// Where the module's device is.
pub const PATH: &str = "/dev/hidra";

/// An open device.
#[derive(Debug)]
pub struct Device(OwnedFd);

impl Device {
    /// Opens one. With `O_NONBLOCK` no request waits, whatever its timeout.
    pub fn open(flags: OFlag) -> Result<Self> {
        fcntl::open(PATH, OFlag::O_RDWR | OFlag::O_CLOEXEC | flags, Mode::empty()).map(Self)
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

    /// Makes the `Up` request, with its nodes, keys and state file.
    pub fn up(
        &self,
        mut up: uapi::Up,
        node_list: &NodeList,
        keys: &[uapi::Key],
        state: &File,
    ) -> Result<()> {
        (up.nodes, up.node_count) =
            (node_list.nodes.as_ptr() as u64, capped(node_list.nodes.len()));
        (up.keys, up.key_count) = (keys.as_ptr() as u64, capped(keys.len()));
        (up.second_link, up.state_fd) = (node_list.second_link_address(), state.as_raw_fd());
        // SAFETY: Each array holds at least as many entries as its count, and is only read.
        unsafe { self.ioctl(&mut up) }
    }

    /// Makes the `SetKeys` request. Its output fields are set on failure too.
    pub fn set_keys(&self, request: &mut uapi::SetKeys, keys: &[uapi::Key]) -> Result<()> {
        (request.keys, request.key_count) = (keys.as_ptr() as u64, capped(keys.len()));
        // SAFETY: `keys` holds at least `key_count` entries, which are only read.
        unsafe { self.ioctl(request) }
    }

    /// Makes the `Reconfigure` request, likewise.
    pub fn reconfigure(&self, request: &mut uapi::Reconfigure, node_list: &NodeList) -> Result<()> {
        request.nodes = node_list.nodes.as_ptr() as u64;
        request.node_count = capped(node_list.nodes.len());
        request.second_link = node_list.second_link_address();
        // SAFETY: Each array holds at least `node_count` entries, and is only read.
        unsafe { self.ioctl(request) }
    }

    /// Makes the `PortSend` request, and returns how many messages were accepted.
    pub fn send(&self, messages: &[Message], timeout_ns: u64) -> Result<usize> {
        let messages = &messages[..messages.len().min(uapi::MAX_BATCH as usize)];
        packed(messages, |table| {
            let (messages, count) = (table as u64, capped(messages.len()));
            let mut request = uapi::PortSend { messages, timeout_ns, count, sent: 0 };
            // SAFETY: The table has an entry for each message, whose bytes are borrowed. All are only read.
            unsafe { self.ioctl(&mut request) }.map(|()| request.sent as usize)
        })
    }

    /// Makes the `PortReceive` request.
    pub fn receive(&self, buffer: &mut [u8], timeout_ns: u64) -> Result<Received> {
        let mut request = receiving(buffer, timeout_ns);
        // SAFETY: `buffer` has room for `capacity` bytes, and is borrowed exclusively.
        let outcome = unsafe { self.ioctl(&mut request) };
        Received::from_abi(&request, outcome)
    }

    /// Makes the `PortExchange` request. The outer error is the sending's.
    pub fn exchange(
        &self,
        message: &Message,
        buffer: &mut [u8],
        timeout_ns: u64,
    ) -> Result<Result<Received>> {
        let messages = std::ptr::from_ref(message) as u64;
        let send = uapi::PortSend { messages, timeout_ns, count: 1, sent: 0 };
        let mut request = uapi::PortExchange { send, receive: receiving(buffer, timeout_ns) };
        // SAFETY: A `Message` is an `Outgoing` whose bytes are borrowed, and `buffer` is as in `receive`.
        match unsafe { self.ioctl(&mut request) } {
            Err(errno) if request.send.count > 0 => Err(errno),
            outcome => Ok(Received::from_abi(&request.receive, outcome)),
        }
    }

    /// Makes the `PortList` request.
    pub fn ports(&self) -> Result<Vec<uapi::PortEntry>> {
        whole_list(|room: &mut [uapi::PortEntry]| {
            let (entries, capacity) = (room.as_mut_ptr() as u64, capped(room.len()));
            let mut request = uapi::PortList { entries, capacity, count: 0 };
            // SAFETY: There is room for `capacity` entries, and any bytes are an entry.
            unsafe { self.ioctl(&mut request) }.map(|()| request.count)
        })
    }

    /// Makes the `GroupList` request.
    pub fn group_members(&self, name: [u8; uapi::NAME_BYTES]) -> Result<Vec<uapi::GroupEntry>> {
        whole_list(|room: &mut [uapi::GroupEntry]| {
            let (entries, capacity) = (room.as_mut_ptr() as u64, capped(room.len()));
            let mut request = uapi::GroupList { entries, capacity, count: 0, name };
            // SAFETY: There is room for `capacity` entries, and any bytes are an entry.
            unsafe { self.ioctl(&mut request) }.map(|()| request.count)
        })
    }

    /// Makes the `LinkList` request.
    pub fn links(&self) -> Result<Vec<uapi::LinkEntry>> {
        whole_list(|room: &mut [uapi::LinkEntry]| {
            let (entries, capacity) = (room.as_mut_ptr() as u64, capped(room.len()));
            let mut request = uapi::LinkList { entries, capacity, count: 0 };
            // SAFETY: There is room for `capacity` entries, and any bytes are an entry.
            unsafe { self.ioctl(&mut request) }.map(|()| request.count)
        })
    }

    /// Takes the next event. The device must be open with `O_NONBLOCK`.
    pub fn read_event(&self, timeout_ns: u64) -> Result<uapi::Event> {
        let mut event = uapi::Event::new_zeroed();
        let read = || unistd::read(&self.0, event.as_mut_bytes());
        let length = Deadline::after(timeout_ns).when_readable(self.as_fd(), read)?;
        (length == size_of::<uapi::Event>()).then_some(event).ok_or(Errno::EPROTO)
    }

    /// Makes the `PortWatch` request.
    pub fn watch(&self, mut request: uapi::PortWatch) -> Result<()> {
        // SAFETY: The request holds no address of memory.
        unsafe { self.ioctl(&mut request) }
    }

    /// Maps one of the `MAP_*` pages.
    pub fn map(&self, number: u32) -> Result<Page> {
        let page_size = unistd::sysconf(SysconfVar::PAGE_SIZE)?.ok_or(Errno::EINVAL)?;
        Page::map(&self.0, libc::off_t::from(number) * page_size as libc::off_t)
    }
}

fn receiving(buffer: &mut [u8], timeout_ns: u64) -> uapi::PortReceive {
    let (buffer, capacity) = (buffer.as_mut_ptr() as u64, capped(buffer.len()));
    uapi::PortReceive { buffer, capacity, timeout_ns, ..FromZeros::new_zeroed() }
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
