//! Sending to all members of a group, in one order.

mod driver;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use hidra_broadcast_core::{Change, Event, Member};
use parking_lot::MutexGuard;

use self::driver::{Driver, State};
use crate::{
    Address, Delivery, Endpoint, Error, Gone, Membership, Port, PortOptions, Result, Wait,
};

/// The largest message of a [`Broadcast`]: 4 MiB.
pub const MAX_BROADCAST_BYTES: usize = hidra_broadcast_core::MAX_MESSAGE_BYTES;

/// It keeps plain members, which would never acknowledge, out of the group.
const GROUP_PREFIX: &str = "cast:";
/// Only an administrator can join a group whose name begins so.
const ADMIN_PREFIX: &str = "admin:";
/// A joiner that the sequencer cannot reach holds up the group, so it gives up in the end.
const JOIN_PATIENCE: Duration = Duration::from_secs(15);

/// How to join a [`Broadcast`].
#[derive(Clone, Debug)]
#[must_use]
pub struct BroadcastOptions {
    endpoint: Option<Endpoint>,
    patience: Duration,
}

impl Default for BroadcastOptions {
    fn default() -> Self {
        Self { endpoint: None, patience: Duration::from_secs(5) }
    }
}

impl BroadcastOptions {
    /// Joins on the node at `endpoint`.
    pub fn endpoint(self, endpoint: Endpoint) -> Self {
        Self { endpoint: Some(endpoint), ..self }
    }

    /// How long this member may hold up the group before it is expelled, whether its process stands
    /// still or has 4 MiB unread. The default is five seconds.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }
}

/// A member of a group in which all deliver the same messages and changes, in the same order. What
/// any member has delivered, even one that then dies, all that stay deliver too.
///
/// Each member must receive, and gets its own messages too. [`send`](Self::send) and
/// [`flush`](Self::flush) can be waiting for just that, so receive on another thread, or else give
/// them a time limit and receive when it passes. Dropping it leaves the group at once.
///
/// `poll` reports its descriptor readable while [`receive`](Self::receive) would not wait. A send that
/// had no room is worth trying again after the next delivery.
///
/// ```no_run
/// use hidra::{Broadcast, Delivery, Wait};
///
/// let group = Broadcast::join("news")?;
/// group.send(b"hello", Wait::Forever)?;
/// loop {
///     for delivery in group.receive(Wait::Forever)?.iter() {
///         if let Delivery::Message { from, bytes } = delivery {
///             println!("{from}: {}", String::from_utf8_lossy(bytes));
///         }
///     }
/// }
/// # Ok::<(), hidra::Error>(())
/// ```
pub struct Broadcast {
    driver: Arc<Driver>,
    membership: Membership,
}

/// What one call has received.
#[must_use]
pub struct Broadcasts {
    events: Vec<Event<Address, Gone>>,
    membership: Membership,
}

impl Broadcast {
    /// Joins the group with this name, of up to 58 bytes, which needs what [`Port::open`] needs. It
    /// returns once the joining has its place in the order, or with [`Error::TimedOut`] after 15
    /// seconds or its patience, whichever is longer. Only an administrator can join one whose name begins
    /// with `admin:`.
    pub fn join(name: &str) -> Result<Self> {
        Self::join_with(name, BroadcastOptions::default())
    }

    /// Like [`join`](Self::join), with settings.
    pub fn join_with(name: &str, options: BroadcastOptions) -> Result<Self> {
        let BroadcastOptions { endpoint, patience } = options;
        let endpoint = endpoint.map_or_else(Endpoint::find, Ok)?;
        let promise = patience.saturating_add(driver::period(patience));
        let port = Port::open_at(&endpoint, PortOptions::default().check_in(promise))?;
        let membership = port.join(&match name.strip_prefix(ADMIN_PREFIX) {
            Some(rest) => format!("{ADMIN_PREFIX}{GROUP_PREFIX}{rest}"),
            None => format!("{GROUP_PREFIX}{name}"),
        })?;
        let failed = |error| Error::System { action: "start the broadcast's thread", error };
        let driver = Arc::new(Driver::new(port, patience).map_err(failed)?);
        let broadcast = Self { driver: driver.clone(), membership };
        thread::Builder::new()
            .name("broadcast".into())
            .spawn(move || driver.run())
            .map_err(failed)?;
        drop(broadcast.await_member(patience.max(JOIN_PATIENCE).into(), Member::has_joined)?);
        Ok(broadcast)
    }

    /// The address by which the members know this one.
    pub fn address(&self) -> Address {
        self.driver.port.address()
    }

    /// Sends a message to all. It waits while 256 KiB of this member's are on their way, and
    /// [`Error::TimedOut`] means that nothing was sent. If this member leaves before it has delivered
    /// the message, either all others deliver it or none does.
    pub fn send(&self, message: &[u8], wait: Wait) -> Result<()> {
        if message.len() > MAX_BROADCAST_BYTES {
            return Err(Error::BroadcastTooLarge);
        }
        let mut state = self.await_member(wait, Member::has_room)?;
        state.check_open()?;
        if state.member.broadcast(message) {
            self.driver.flush(&mut state);
        }
        Ok(())
    }

    /// Waits until all members hold every message that this one has sent.
    pub fn flush(&self, wait: Wait) -> Result<()> {
        self.await_member(wait, Member::is_drained).map(drop)
    }

    /// Waits for a delivery, and takes all that are there. The first are a [`Delivery::Joined`] for
    /// each older member, and its own. After the last, it fails with [`Error::Expelled`].
    pub fn receive(&self, wait: Wait) -> Result<Broadcasts> {
        let mut state = self.await_member(wait, Member::has_events)?;
        let was_congested = state.member.is_congested();
        let events = state.member.take_events();
        if was_congested {
            self.driver.flush(&mut state);
        }
        self.driver.show_readiness(&mut state);
        Ok(Broadcasts { events, membership: self.membership })
    }

    /// Leaves the group, as dropping it does. Calls that wait in other threads end.
    pub fn leave(&self) {
        self.driver.end(Gone::Closed);
    }

    fn await_member(
        &self,
        wait: Wait,
        is_ready: fn(&Member<Address, Gone>) -> bool,
    ) -> Result<MutexGuard<'_, State>> {
        let (mut state, mut deadline) = (self.driver.state.lock(), None);
        while !is_ready(&state.member) {
            state.check_open()?;
            let end = || wait.limit().and_then(|limit| Instant::now().checked_add(limit));
            match *deadline.get_or_insert_with(end) {
                Some(end) if Instant::now() >= end => return Err(Error::TimedOut),
                Some(end) => _ = self.driver.progress.wait_until(&mut state, end),
                None => self.driver.progress.wait(&mut state),
            }
        }
        Ok(state)
    }
}

impl AsFd for Broadcast {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.driver.descriptor()
    }
}

impl Drop for Broadcast {
    fn drop(&mut self) {
        self.leave();
    }
}

impl Broadcasts {
    /// The messages, and the members that joined and left, in the group's order.
    pub fn iter(&self) -> impl Iterator<Item = Delivery<'_>> {
        let membership = self.membership;
        self.events.iter().flat_map(move |event| {
            let (messages, change) = match *event {
                Event::Messages(from, ref batch) => (
                    Some(batch.messages().map(move |bytes| Delivery::Message { from, bytes })),
                    None,
                ),
                Event::Change(Change { address, stamp, departure: None }) => {
                    (None, Some(Delivery::Joined { membership, address, stamp }))
                }
                Event::Change(Change { address, stamp, departure: Some(reason) }) => {
                    (None, Some(Delivery::Left { membership, address, stamp, reason }))
                }
            };
            messages.into_iter().flatten().chain(change)
        })
    }
}
