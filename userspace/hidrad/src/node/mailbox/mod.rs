//! A port's way to its client: moving messages between the transport and the rings that
//! `hidra_socket::rings` describes.

mod loans;
mod registry;

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use hidra_core::errno::Errno as Refusal;
use hidra_core::host::List;
use hidra_core::node::{NodeId, NodeSet};
use hidra_core::time::Instant;
use hidra_core::transport::{limits, Memory, PortState};
use hidra_driver::{Platform, PortOwner};
use hidra_socket::rings::{delivered_size, SharedRings, MESSAGE_COST, RING_BYTES};
use hidra_uapi::{Address, Outgoing};
use nix::sys::socket::{recv, MsgFlags};

use self::loans::{Held, Loans};
pub use self::registry::Mailboxes;
use super::{LocalNode, Readiness};
use crate::sys::{errno, lock, refuse_descriptors, SharedPage};

/// The bytes that wake the daemon are read away after so many, to save a system call for each.
const WAKE_UPS_UNREAD: u32 = 32;
const _: () = assert!(MESSAGE_COST == limits::OVERHEAD);

type Transport = hidra_core::transport::Transport<PortHandle>;

/// What the transport keeps with a port.
#[derive(Clone)]
pub struct PortHandle(pub Arc<Mailbox>);

pub struct Mailbox {
    pub page: SharedPage<1>,
    readiness: Arc<Readiness>,
    registry: Arc<Mailboxes>,
    /// It is there once the client has asked for rings.
    link: OnceLock<Link>,
    /// Whether it is among those that the registry is to serve.
    is_due: AtomicBool,
    /// Its rings are left alone meanwhile, since the client's thread may block in a request.
    is_in_request: AtomicBool,
}

struct Link {
    port: u32,
    rings: SharedRings,
    /// The client writes a byte to wake the daemon. Unlike an eventfd, it tells it of the daemon's death.
    waker: UnixStream,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    send_start: u64,
    receive_end: u64,
    view: u32,
    loans: Loans,
    drains: u32,
}

impl PortOwner for PortHandle {
    const KEEPS_STATE: bool = true;

    fn publish(&self, valid_until_ns: u64) {
        self.0.page.publish([valid_until_ns]);
    }

    fn notify(&self, state: PortState) {
        let Self(mailbox) = self;
        let has_rings = mailbox.link.get().is_some();
        mailbox.readiness.show(state.readable && !has_rings, state.writable);
        if has_rings && state.readable && !mailbox.is_in_request.load(Ordering::SeqCst) {
            mailbox.registry.add_due(mailbox);
        }
    }
}

impl Mailbox {
    pub fn new(node: &LocalNode, readiness: Arc<Readiness>) -> nix::Result<Arc<Self>> {
        let (page, registry) = (SharedPage::new()?, node.mailboxes.clone());
        let (link, is_due, is_in_request) = Default::default();
        Ok(Arc::new(Self { page, readiness, registry, link, is_due, is_in_request }))
    }

    /// Makes the rings, during a request. Returns their file, and the socket that wakes the daemon.
    pub fn open_rings(self: &Arc<Self>, port: u32) -> nix::Result<[OwnedFd; 2]> {
        let ((rings, file), (waker, theirs)) =
            (SharedRings::create()?, UnixStream::pair().map_err(errno)?);
        refuse_descriptors(&waker);
        let link = Link { port, rings, waker, progress: Mutex::default() };
        self.link.set(link).or(Err(nix::errno::Errno::EEXIST))?;
        self.registry.add(self).map(|()| [file, theirs.into()])
    }

    /// Sends what the client has accepted, and takes back its loans. That is due before each of its
    /// requests, and when it is gone.
    pub fn begin_request(&self, node: &LocalNode) {
        self.with_link(node, |held, progress, link| {
            self.is_in_request.store(true, Ordering::SeqCst);
            progress.close_loans(held, link, &self.page);
        });
    }

    /// Makes loans again, now also for the `addresses` that the request has sent to.
    pub fn end_request(&self, node: &LocalNode, addresses: impl Iterator<Item = Address>) {
        let Some(link) = self.link.get() else { return };
        let mut progress = lock(&link.progress);
        addresses.for_each(|to| progress.loans.open(&link.rings, to));
        self.is_in_request.store(false, Ordering::SeqCst);
        self.serve_with(node, link, &mut progress, true);
        if progress.loans.any_active() {
            self.registry.note_loans();
        }
    }

    /// Drops what the receive ring may no longer deliver, during a request. Says whether anything is left.
    pub fn vet(&self, node: &LocalNode) -> bool {
        let view = node.view();
        let vetted = self.with_link(node, |held, progress, _| {
            let (rings, mut bytes) = (held.rings, Vec::new());
            let start = progress.receive_end - rings.unread(progress.receive_end) as u64;
            let (mut next, end) = (start, std::mem::replace(&mut progress.receive_end, start));
            let (is_open, mut departed) = (!is_fenced(held), NodeSet::EMPTY);
            while is_open && next < end {
                let header = rings.delivery_at(next);
                bytes.resize(delivered_size(header.length).min((end - next) as usize), 0);
                rings.receive.read(next, &mut bytes);
                next += bytes.len() as u64;
                if held.transport.has_member(header.address) {
                    progress.receive_end = rings.receive.write(progress.receive_end, &bytes);
                } else if let Some(node) = NodeId::new(header.address.node) {
                    departed.insert(node);
                }
            }
            held.transport.blame_departures(held.port, departed);
            progress.view = view;
            rings.set_view(view);
            progress.receive_end > start
        });
        vetted.unwrap_or(false)
    }

    /// Ends its part in the daemon's work, after [`Self::begin_request`].
    pub fn close(&self) {
        self.registry.remove(self);
    }

    /// Moves what it can in both directions.
    fn serve(&self, node: &LocalNode) {
        if let Some(link) = self.link.get() {
            let mut progress = lock(&link.progress);
            if !self.is_in_request.load(Ordering::SeqCst) {
                self.serve_with(node, link, &mut progress, false);
            }
        }
    }

    fn serve_with(&self, node: &LocalNode, link: &Link, progress: &mut Progress, renews_all: bool) {
        // It is read first, so that the transport is at least as new.
        let (view, Link { port, rings, .. }) = (node.view(), link);
        let must_ask = node.driver().transport(|transport, now| {
            let held = &mut Held { transport, now, port: *port, rings };
            match is_fenced(held) {
                true => progress.close_loans(held, link, &self.page),
                false => progress.send(held, link),
            }
            let unread = rings.unread(progress.receive_end);
            if unread == 0 {
                progress.view = view;
                rings.set_view(view);
            }
            let room = if progress.view == view { RING_BYTES - unread } else { 0 };
            held.transport.take_messages(now, *port, room, |bytes| {
                progress.receive_end = rings.receive.write(progress.receive_end, bytes);
            });
            // What is left may be the notice of a flow's end, after which its loan must pay for nothing.
            let state = held.transport.state(*port);
            let must_ask = state.is_some_and(|it| it.readable);
            progress.loans.renew(held, renews_all || must_ask);
            state.inspect(|it| self.readiness.show(false, it.writable));
            must_ask
        });
        if rings.publish(progress.receive_end, must_ask) {
            self.readiness.make_readable();
        }
    }

    /// Ends the loans that lie idle. Says whether any is left.
    fn sweep(&self, node: &LocalNode) -> bool {
        let has_loans = self.link.get().is_some_and(|it| lock(&it.progress).loans.any_active());
        let sweep = |held: &mut Held, progress: &mut Progress, _: &Link| progress.loans.sweep(held);
        has_loans.then(|| self.with_link(node, sweep)).is_some()
    }

    fn with_link<T>(
        &self,
        node: &LocalNode,
        action: impl FnOnce(&mut Held, &mut Progress, &Link) -> T,
    ) -> Option<T> {
        let link @ Link { port, rings, progress, .. } = self.link.get()?;
        let mut progress = lock(progress);
        Some(node.driver().transport(|transport, now| {
            action(&mut Held { transport, now, port: *port, rings }, &mut progress, link)
        }))
    }
}

fn is_fenced(held: &Held) -> bool {
    held.transport.state(held.port).is_none_or(|it| it.valid_until == Instant::ZERO)
}

impl Progress {
    /// Hands the send ring's messages to the transport.
    fn send(&mut self, held: &mut Held, link: &Link) {
        let (mut bytes, mut messages) = (Vec::new(), Vec::<Outgoing>::new());
        self.drains = (self.drains + 1) % WAKE_UPS_UNREAD;
        if self.drains == 0 {
            let room = &mut [0; 2 * WAKE_UPS_UNREAD as usize];
            let _ = recv(link.waker.as_raw_fd(), room, MsgFlags::MSG_DONTWAIT);
        }
        self.send_start = link.rings.drain(self.send_start, &mut bytes);
        self.loans.charge(&bytes, &mut messages);
        if !messages.is_empty() {
            held.transport.send_on_loan(held.now, &mut Copied(&bytes), held.port, &messages);
        }
    }

    /// For a client that is in a request, is gone or is fenced. If it is fenced, it finds its port's page
    /// void after any message that is not sent here.
    fn close_loans(&mut self, held: &mut Held, link: &Link, page: &SharedPage<1>) {
        if is_fenced(held) {
            page.publish([0]);
            std::sync::atomic::fence(Ordering::SeqCst);
        }
        self.loans.freeze(held.rings);
        self.send(held, link);
        self.loans.settle(held);
    }
}

/// The daemon's copy of a send ring's contents.
struct Copied<'a>(&'a [u8]);

impl Memory for Copied<'_> {
    fn read(&mut self, address: u64, length: usize, buffer: &mut List<u8>) -> Result<(), Refusal> {
        let bytes = self.0.get(address as usize..).and_then(|rest| rest.get(..length));
        Ok(buffer.append(bytes.ok_or(Refusal::BadAddress)?)?)
    }

    fn write(&mut self, _: u64, _: &[u8]) -> Result<(), Refusal> {
        Err(Refusal::BadAddress)
    }
}
