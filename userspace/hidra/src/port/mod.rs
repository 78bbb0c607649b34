//! Ports: reliable messages between processes, and groups of them.

mod address;
mod inbox;
mod list;

use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use hidra_uapi as uapi;
use nix::errno::Errno;
use zerocopy::FromZeros;

pub use self::address::Address;
pub use self::inbox::{Deliveries, Delivery, Gone, Inbox};
pub use self::list::{GroupMember, PortInfo};
use crate::abi::encode_name;
pub use crate::sys::Message;
use crate::sys::{Handle, Page, Received};
use crate::{Backend, BootTime, Endpoint, Error, Lease, LeaseReading, Result, Wait};

/// The largest message: 16 MiB.
pub const MAX_MESSAGE_BYTES: usize = uapi::MAX_MESSAGE_BYTES as usize;
/// The most messages or deliveries that one call moves.
pub const MAX_BATCH: usize = uapi::MAX_BATCH as usize;

/// How to open a [`Port`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct PortOptions {
    service: u16,
    check_in_ms: u32,
    flags: u32,
}

impl PortOptions {
    /// Answers to this well-known number too. 0 means none.
    pub fn service(self, service: u16) -> Self {
        Self { service, ..self }
    }

    /// Promises a [`Port::check_in`] at least this often, in whole milliseconds from 1 ms to 49
    /// days. A port that breaks its promise is fenced.
    pub fn check_in(self, period: Duration) -> Self {
        Self { check_in_ms: period.as_millis().clamp(1, u32::MAX.into()) as u32, ..self }
    }

    /// The port is a service's. If this user has taken its share of the node's ports, the port comes
    /// from a reserve, so that the service's clients cannot keep it from starting.
    pub fn reserve(self) -> Self {
        self.with(uapi::PORT_RESERVE)
    }

    /// Asks for a [`Delivery::Drain`] before `hidractl down` stops the node. That then waits for the
    /// port to close, and meanwhile such a port fails to open with [`Error::NotMember`].
    pub fn yields(self) -> Self {
        self.with(uapi::PORT_YIELDS)
    }

    pub(crate) fn with(self, flag: u32) -> Self {
        Self { flags: self.flags | flag, ..self }
    }
}

/// Names a port's place in one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Membership(u32);

impl Membership {
    /// The one with this number in the ABI.
    pub const fn from_raw(number: u32) -> Self {
        Self(number)
    }

    /// Its number in the ABI.
    pub const fn as_raw(self) -> u32 {
        self.0
    }
}

/// An end of reliable, ordered messaging. A message arrives once and intact unless an end is
/// gone, and then the sender gets a [`Delivery::Gone`].
///
/// Threads may share a port, so that one sends while another receives. `poll` reports its
/// descriptor readable while a delivery waits, and writable unless the last send had to wait.
/// Dropping a port without [`close`](Self::close) tells the others that its owner died.
///
/// ```no_run
/// use hidra::{Delivery, Inbox, Port, PortOptions, Wait};
///
/// let port = Port::open(PortOptions::default().service(7))?;
/// let mut inbox = Inbox::default();
/// loop {
///     for delivery in port.receive(&mut inbox, Wait::Forever)? {
///         if let Delivery::Message { from, bytes } = delivery {
///             port.send(from, bytes, Wait::Forever)?;
///         }
///     }
/// }
/// # Ok::<(), hidra::Error>(())
/// ```
#[derive(Debug)]
pub struct Port {
    handle: Handle,
    address: Address,
    node_lease: Lease,
    page: Page,
}

impl Port {
    /// Opens a port on this node, which must be a member of a view. The port lasts until the node
    /// leaves. Needs `CAP_NET_ADMIN`, or the configuration's `port_group`.
    pub fn open(options: PortOptions) -> Result<Self> {
        Self::open_at(&Endpoint::find()?, options)
    }

    /// Like [`open`](Self::open), on the node at `endpoint`.
    pub fn open_at(endpoint: &Endpoint, options: PortOptions) -> Result<Self> {
        let PortOptions { service, check_in_ms, flags } = options;
        let handle = Handle::for_port(endpoint).map_err(|it| Error::opening(endpoint, it))?;
        let request = uapi::PortOpen {
            service: service.into(),
            check_in_ms,
            flags,
            ..FromZeros::new_zeroed()
        };
        let opened = handle.call(request).map_err(|errno| match errno {
            Errno::EACCES | Errno::EPERM => Error::PortDenied,
            Errno::ENETDOWN => Error::NotMember,
            Errno::EADDRINUSE => Error::ServiceTaken(service),
            Errno::ENOSPC => Error::TooManyPorts,
            Errno::EOPNOTSUPP => Error::Witness,
            Errno::EINVAL => Error::Unsupported("open such a port"),
            _ => port_error("open a port", errno),
        })?;
        handle.prepare_port().map_err(|errno| match errno {
            Errno::ENOTTY => Error::Unsupported("share memory with a port"),
            _ => port_error("open a port", errno),
        })?;
        Ok(Self {
            address: Address::from_abi(opened.address),
            node_lease: Lease::map(&handle)?,
            page: handle.map(uapi::MAP_PORT_PAGE).map_err(|it| port_error("map the lease", it))?,
            handle,
        })
    }

    /// The port's own address.
    pub fn address(&self) -> Address {
        self.address
    }

    /// What runs the port's node.
    pub fn backend(&self) -> Backend {
        self.handle.backend()
    }

    /// Closes the port, so that others see [`Gone::Closed`]. What it has sent is still delivered.
    /// Later calls fail with [`Error::Fenced`].
    pub fn close(&self) -> Result<()> {
        let closed = self.handle.call(uapi::PortClose::new_zeroed());
        closed.map(drop).map_err(|errno| port_error("close a port", errno))
    }

    /// Sends a message. It waits while the receiver is behind, and the first message to an
    /// address waits one round trip. [`Error::TimedOut`] means that nothing was sent. On `hidrad`, a
    /// message may arrive although the call fails with [`Error::Fenced`].
    pub fn send(&self, to: Address, bytes: &[u8], wait: Wait) -> Result<()> {
        self.send_many(&[Message::new(to, bytes)], wait).map(drop)
    }

    /// Sends messages in order, with one request, and returns how many were accepted: the
    /// first, for which it waits, and up to [`MAX_BATCH`] in all that need no waiting. An error
    /// concerns the first.
    pub fn send_many(&self, messages: &[Message], wait: Wait) -> Result<usize> {
        let Some(first) = messages.first() else { return Ok(0) };
        let sent = self.handle.send(messages, wait.to_abi(), &|| self.current_view());
        sent.map_err(|errno| peer_error("send", first.to(), errno))
    }

    /// Waits for a delivery, and takes as many as are there and fit in `inbox`. Fails with
    /// [`Error::TimedOut`] if there is none.
    pub fn receive<'a>(&self, inbox: &'a mut Inbox, wait: Wait) -> Result<Deliveries<'a>> {
        loop {
            match self.handle.receive(inbox.room(), wait.to_abi(), &|| self.current_view()) {
                Ok(Received::Bytes(length)) => return Ok(inbox.deliveries(length)),
                Ok(Received::Needs(length)) => *inbox = Inbox::with_capacity(length),
                Err(errno) => return Err(port_error("receive", errno)),
            }
        }
    }

    /// Sends a message and then receives, as for a request and its reply. That takes one system call.
    /// Each of the two may wait as `wait` says. An error is the sending's: if receiving
    /// fails or times out there are no deliveries, and [`receive`](Self::receive) can go on.
    pub fn send_and_receive<'a>(
        &self,
        to: Address,
        bytes: &[u8],
        inbox: &'a mut Inbox,
        wait: Wait,
    ) -> Result<Deliveries<'a>> {
        let (message, view) = (Message::new(to, bytes), || self.current_view());
        let exchanged = self.handle.exchange(&message, inbox.room(), wait.to_abi(), &view);
        let length = match exchanged.map_err(|errno| peer_error("send", to, errno))? {
            Ok(Received::Bytes(length)) => length,
            Ok(Received::Needs(length)) => {
                *inbox = Inbox::with_capacity(length);
                return Ok(self.receive(inbox, Wait::Never).unwrap_or_default());
            }
            Err(_) => 0,
        };
        Ok(inbox.deliveries(length))
    }

    /// Waits until `address` is known to be open, and asks for a [`Delivery::Gone`] when it goes.
    pub fn watch(&self, address: Address, wait: Wait) -> Result<()> {
        let request =
            uapi::PortWatch { timeout_ns: wait.to_abi(), address: address.to_abi(), flags: 0 };
        self.handle.watch(request).map_err(|errno| peer_error("watch", address, errno))
    }

    /// Keeps the promise of [`PortOptions::check_in`].
    pub fn check_in(&self) -> Result<()> {
        let kept = self.handle.call(uapi::PortCheckIn::new_zeroed());
        kept.map(drop).map_err(|errno| port_error("check in", errno))
    }

    /// Asks to join a group. The port's own [`Delivery::Joined`] says when it has.
    pub fn join(&self, group: &str) -> Result<Membership> {
        self.join_with(group, 0)
    }

    /// Like [`join`](Self::join), for a group that a service needs to recover. If this user has taken
    /// its share of the node's memberships, this one comes from a reserve.
    pub fn join_reserved(&self, group: &str) -> Result<Membership> {
        self.join_with(group, uapi::JOIN_RESERVE)
    }

    fn join_with(&self, group: &str, flags: u32) -> Result<Membership> {
        let name = encode_name(group).ok_or_else(|| Error::InvalidGroupName(group.into()))?;
        match self.handle.call(uapi::GroupJoin { name, flags, membership: 0 }) {
            Ok(answer) => Ok(Membership(answer.membership)),
            Err(Errno::EEXIST) => Err(Error::AlreadyInGroup(group.into())),
            Err(Errno::EACCES) => Err(Error::GroupDenied(group.into())),
            Err(Errno::ENOSPC) => Err(Error::TooManyMembers),
            Err(Errno::EINVAL) => Err(Error::Unsupported("join a group from the reserve")),
            Err(errno) => Err(port_error("join a group", errno)),
        }
    }

    /// Asks to leave a group. The port's own [`Delivery::Left`] says when it has.
    pub fn leave(&self, Membership(membership): Membership) -> Result<()> {
        match self.handle.call(uapi::GroupLeave { membership }) {
            Ok(_) => Ok(()),
            Err(Errno::ENOENT) => Err(Error::NotInGroup),
            Err(errno) => Err(port_error("leave a group", errno)),
        }
    }

    /// The node's lease, cut short at the port's next check-in. It is `None` once the port is
    /// fenced or its node knows that it is out. This makes no system call.
    pub fn lease(&self) -> Option<LeaseReading> {
        let node = self.node_lease.read();
        narrow(node, self.address, self.page.load(offset_of!(uapi::PortPage, valid_until_ns)))
    }

    /// Whether the port is in an open view that a quorum stands behind, with its promise kept.
    /// This makes no system call.
    pub fn may_serve(&self) -> bool {
        self.lease().is_some_and(|lease| lease.may_serve())
    }

    fn current_view(&self) -> Option<LeaseReading> {
        let valid_until_ns = self.page.load(offset_of!(uapi::PortPage, valid_until_ns));
        let is_valid = valid_until_ns == uapi::FOREVER
            || BootTime::now() < BootTime::from_nanos(valid_until_ns);
        is_valid.then(|| self.node_lease.read())
    }
}

impl AsFd for Port {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}

fn narrow(node: LeaseReading, port: Address, valid_until_ns: u64) -> Option<LeaseReading> {
    let valid_until = BootTime::from_nanos(valid_until_ns);
    (node.joined == Some(port.joined) && valid_until_ns != 0).then_some(LeaseReading {
        serve_until: node.serve_until.min(valid_until),
        member_until: node.member_until.min(valid_until),
        ..node
    })
}

/// The meaning that `errno` has for every request on a port.
fn port_error(action: &'static str, errno: Errno) -> Error {
    match errno {
        // A port ends with its daemon.
        Errno::ESHUTDOWN | Errno::ECONNRESET => Error::Fenced,
        Errno::EAGAIN => Error::TimedOut,
        _ => Error::general(action, errno),
    }
}

/// The meaning that `errno` has for a request about the port at `peer`.
fn peer_error(action: &'static str, peer: Address, errno: Errno) -> Error {
    match errno {
        Errno::EMSGSIZE => Error::MessageTooLarge,
        Errno::ENXIO => Error::UnknownNode(peer.node),
        Errno::EHOSTUNREACH => Error::Unreachable(peer.node),
        Errno::ECONNREFUSED => Error::PortClosed(peer),
        Errno::ENOBUFS => Error::TooManyPeers(peer),
        _ => port_error(action, errno),
    }
}

const _: () = {
    const fn is_shareable<T: Send + Sync>() {}
    is_shareable::<Port>();
    is_shareable::<crate::Node>();
};

#[cfg(test)]
mod tests {
    use super::*;

    const PORT: Address = Address { node: 2, joined: 5, port: 70_000 };

    #[test]
    fn each_failure_of_a_send_has_its_own_error() {
        let error = |errno| peer_error("send", PORT, errno);
        assert!(matches!(error(Errno::EMSGSIZE), Error::MessageTooLarge));
        assert!(matches!(error(Errno::ENXIO), Error::UnknownNode(2)));
        assert!(matches!(error(Errno::EHOSTUNREACH), Error::Unreachable(2)));
        assert!(matches!(error(Errno::ECONNREFUSED), Error::PortClosed(PORT)));
        assert!(matches!(error(Errno::EFAULT), Error::BadPointer));
        assert!(matches!(error(Errno::ESHUTDOWN), Error::Fenced));
        assert!(matches!(error(Errno::EINTR), Error::Interrupted));
        assert!(matches!(error(Errno::EAGAIN), Error::TimedOut));
    }

    #[test]
    fn a_port_serves_only_on_its_own_nodes_lease_and_with_its_promise_kept() {
        let may_serve = |joined, valid_until_ns| {
            let [now, serve_until, member_until] = [100, 200, 200].map(BootTime::from_nanos);
            let node = LeaseReading { now, serve_until, member_until, joined, view: 9 };
            narrow(node, PORT, valid_until_ns).map(|lease| lease.may_serve())
        };
        assert_eq!(may_serve(Some(5), uapi::FOREVER), Some(true));
        assert_eq!(may_serve(Some(5), 100), Some(false));
        assert_eq!(may_serve(Some(5), 0), None);
        assert_eq!(may_serve(Some(9), uapi::FOREVER), None);
        assert_eq!(may_serve(None, uapi::FOREVER), None);
    }
}
