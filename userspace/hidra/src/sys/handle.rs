//! A connection to a node, whatever runs it.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

use hidra_uapi as uapi;
use nix::fcntl::OFlag;
use nix::Result;

use super::daemon::Daemon;
use super::device::Device;
use super::{CurrentView, Flat, Message, NodeList, Page, Received};
use crate::{Backend, Endpoint};

/// A connection to a node. [`Device`] documents the requests.
#[derive(Debug)]
pub enum Handle {
    Device(Device),
    Daemon(Daemon),
}

macro_rules! on_either {
    ($(fn $name:ident $(<$generic:ident: $bound:ident>)? ($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        $(pub fn $name $(<$generic: $bound>)? (&self, $($argument: $type),*) -> Result<$output> {
            match self {
                Self::Device(device) => device.$name($($argument),*),
                Self::Daemon(daemon) => daemon.$name($($argument),*),
            }
        })*
    };
}

impl Handle {
    /// Opens one for events. Its reads never block in the kernel, so that threads can share it.
    pub fn for_events(endpoint: &Endpoint) -> Result<Self> {
        Self::open(endpoint, OFlag::O_NONBLOCK)
    }

    /// Opens one to become a port. Each request says how long it may block.
    pub fn for_port(endpoint: &Endpoint) -> Result<Self> {
        Self::open(endpoint, OFlag::empty())
    }

    fn open(endpoint: &Endpoint, flags: OFlag) -> Result<Self> {
        match endpoint {
            Endpoint::Device => Device::open(flags).map(Self::Device),
            Endpoint::Socket(path) => Daemon::connect(path).map(Self::Daemon),
        }
    }

    pub fn backend(&self) -> Backend {
        match self {
            Self::Device(_) => Backend::Module,
            Self::Daemon(_) => Backend::Daemon,
        }
    }

    /// Readies one that has just become a port.
    pub fn prepare_port(&self) -> Result<()> {
        match self {
            Self::Device(_) => Ok(()),
            Self::Daemon(daemon) => daemon.open_rings(),
        }
    }

    pub fn send(&self, messages: &[Message], timeout_ns: u64, view: CurrentView) -> Result<usize> {
        match self {
            Self::Device(device) => device.send(messages, timeout_ns),
            Self::Daemon(daemon) => daemon.send(messages, timeout_ns, view),
        }
    }

    pub fn receive(
        &self,
        buffer: &mut [u8],
        timeout_ns: u64,
        view: CurrentView,
    ) -> Result<Received> {
        match self {
            Self::Device(device) => device.receive(buffer, timeout_ns),
            Self::Daemon(daemon) => daemon.receive(buffer, timeout_ns, view),
        }
    }

    /// Sends, and then receives. The outer error is the sending's.
    pub fn exchange(
        &self,
        message: &Message,
        buffer: &mut [u8],
        timeout_ns: u64,
        view: CurrentView,
    ) -> Result<Result<Received>> {
        match self {
            Self::Device(device) => device.exchange(message, buffer, timeout_ns),
            Self::Daemon(daemon) => (daemon.send(&[*message], timeout_ns, view))
                .map(|_| daemon.receive(buffer, timeout_ns, view)),
        }
    }

    on_either! {
        fn call<R: Flat>(request: R) -> R;
        fn up(up: uapi::Up, node_list: &NodeList, keys: &[uapi::Key], state: &File) -> ();
        fn set_keys(request: &mut uapi::SetKeys, keys: &[uapi::Key]) -> ();
        fn reconfigure(request: &mut uapi::Reconfigure, node_list: &NodeList) -> ();
        fn links() -> Vec<uapi::LinkEntry>;
        fn read_event(timeout_ns: u64) -> uapi::Event;
        fn map(number: u32) -> Page;
        fn watch(request: uapi::PortWatch) -> ();
        fn ports() -> Vec<uapi::PortEntry>;
        fn group_members(name: [u8; uapi::NAME_BYTES]) -> Vec<uapi::GroupEntry>;
    }
}

impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Device(device) => device.as_fd(),
            Self::Daemon(daemon) => daemon.as_fd(),
        }
    }
}
