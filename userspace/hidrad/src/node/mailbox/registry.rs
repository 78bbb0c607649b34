//! All mailboxes with rings, and the transport's thread, which serves them between its turns. So a
//! message passes through the daemon with one wake-up.

use std::cell::Cell;
use std::collections::HashMap;
use std::net::UdpSocket;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use hidra_core::time::{Instant, Span};
use hidra_driver::{Next, Platform};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::Result;

use super::Mailbox;
use crate::node::LocalNode;
use crate::sys::{self, lock, Waker};

/// A loan ends after it has lain idle for so long, or twice that.
const SWEEP_PERIOD: Span = Span::millis(250);
/// The tokens of what is no mailbox. A mailbox has its port's number.
const WAKER: u64 = 0;
const NETWORK: u64 = 1;
const EVENTS: usize = 64;

thread_local! {
    static IS_TRANSPORT_THREAD: Cell<bool> = const { Cell::new(false) };
}

pub struct Mailboxes {
    all: Mutex<HashMap<u64, Arc<Mailbox>>>,
    due: Mutex<Vec<Arc<Mailbox>>>,
    may_have_loans: AtomicBool,
    epoll: Epoll,
    /// That of the transport's thread.
    pub waker: Waker,
}

impl Mailboxes {
    pub fn new() -> Result<Arc<Self>> {
        let (epoll, waker) = (Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, Waker::new()?);
        epoll.add(
            waker.as_fd(),
            EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, WAKER),
        )?;
        let (all, due, may_have_loans) = Default::default();
        Ok(Arc::new(Self { all, due, may_have_loans, epoll, waker }))
    }

    /// Has the transport's thread wait for a run's sockets, until they are closed.
    pub fn watch(&self, sockets: &[UdpSocket]) -> Result<()> {
        let event = EpollEvent::new(EpollFlags::EPOLLIN, NETWORK);
        sockets.iter().try_for_each(|socket| self.epoll.add(socket, event))
    }

    pub(super) fn add(&self, mailbox: &Arc<Mailbox>) -> Result<()> {
        let Some(link) = mailbox.link.get() else { return Ok(()) };
        lock(&self.all).insert(link.port.into(), mailbox.clone());
        let event = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, link.port.into());
        self.epoll.add(&link.waker, event)
    }

    pub(super) fn remove(&self, mailbox: &Mailbox) {
        mailbox.link.get().and_then(|link| lock(&self.all).remove(&link.port.into()));
    }

    pub(super) fn add_due(&self, mailbox: &Arc<Mailbox>) {
        if !mailbox.is_due.swap(true, Ordering::SeqCst) {
            lock(&self.due).push(mailbox.clone());
            // A client's thread may block before it gets to serve them.
            if !IS_TRANSPORT_THREAD.get() {
                self.waker.wake();
            }
        }
    }

    pub(super) fn note_loans(&self) {
        if !self.may_have_loans.swap(true, Ordering::SeqCst) {
            self.waker.wake();
        }
    }

    /// Serves those that are due now. Says whether others have become so.
    pub fn serve_due(&self, node: &LocalNode) -> bool {
        let due = std::mem::take(&mut *lock(&self.due));
        for mailbox in due {
            mailbox.is_due.store(false, Ordering::SeqCst);
            mailbox.serve(node);
        }
        !lock(&self.due).is_empty()
    }

    /// The life of the transport's thread.
    pub fn take_turns(&self, node: &LocalNode) {
        IS_TRANSPORT_THREAD.set(true);
        let (mut turn_at, mut sweep_at) = (Instant::ZERO, Instant::NEVER);
        let mut events = [EpollEvent::empty(); EVENTS];
        loop {
            let now = sys::now();
            if now >= turn_at {
                turn_at = match node.driver().transport_turn() {
                    Next::Again => Instant::ZERO,
                    Next::Wait(deadline) | Next::Rest(deadline) => deadline,
                    Next::End => return while self.serve_due(node) {},
                };
            }
            if now >= sweep_at {
                self.sweep(node);
                sweep_at = Instant::NEVER;
            }
            if self.may_have_loans.load(Ordering::SeqCst) {
                sweep_at = sweep_at.min(now.plus(SWEEP_PERIOD));
            }
            // The second pass delivers what the first has sent to ports of this node.
            let is_busy = (0..2).all(|_| self.serve_due(node));
            let left = if is_busy { Span::ZERO } else { turn_at.min(sweep_at).since(now) };
            let timeout = u16::try_from(left.0.div_ceil(Span::millis(1).0)).unwrap_or(u16::MAX);
            let count = self.epoll.wait(&mut events, EpollTimeout::from(timeout)).unwrap_or(0);
            for token in events[..count].iter().map(EpollEvent::data) {
                match token {
                    WAKER | NETWORK => turn_at = Instant::ZERO,
                    port => lock(&self.all).get(&port).into_iter().for_each(|it| self.add_due(it)),
                }
            }
        }
    }

    fn sweep(&self, node: &LocalNode) {
        self.may_have_loans.store(false, Ordering::SeqCst);
        let all = Vec::from_iter(lock(&self.all).values().cloned());
        if all.iter().filter(|mailbox| mailbox.sweep(node)).count() > 0 {
            self.may_have_loans.store(true, Ordering::SeqCst);
        }
    }
}
