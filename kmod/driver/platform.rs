//! What the driver needs from its surroundings, and the state that it keeps there.

use core::ops::DerefMut;

use super::intake::Intake;
use super::sockets::Sockets;
use crate::clocks::Clocks;
use crate::host::NoMemory;
use crate::membership::Membership;
use crate::time::Instant;
use crate::transport::{PortState, Stats, Transport};
use crate::wire::Session;

/// One node's clock, locks, threads and lease page.
///
/// The driver takes `data_path` before either of the other locks, and never holds those two together.
pub trait Platform: Sized {
    /// The sockets of one run.
    type Sockets: Sockets;
    /// The way to a port's owner.
    type PortOwner: PortOwner;
    /// A hold of the transport's lock.
    type DataPathGuard<'a>: DerefMut<Target = DataPath<Self>>
    where
        Self: 'a;

    /// The time on the steady clock.
    fn now(&self) -> Instant;

    /// That, and the time on the clock of the ABI.
    fn clocks(&self) -> Clocks;

    /// Takes the membership's lock. The driver neither allocates nor waits with it, so that no
    /// program can delay a heartbeat. It may be a spinlock.
    fn membership(&self) -> impl DerefMut<Target = Membership>;

    /// Notes that the membership may have changed. It must not sleep.
    fn note_change(&self);

    /// Whether that was noted since the last call. The transport leaves the membership's lock alone if not,
    /// so a platform that learns of a sleep only through [`Self::poll_resume`] must always say yes.
    fn take_change(&self) -> bool;

    /// Takes the transport's lock, whose holder may sleep.
    fn data_path(&self) -> Self::DataPathGuard<'_>;

    /// Takes the summary's lock, which may be a spinlock too.
    fn summary(&self) -> impl DerefMut<Target = Summary>;

    /// Stores the words of the lease page, the last one first.
    fn publish_lease(&self, words: [u64; 4]);

    /// Ends the present or the next wait of `waiter`. It must not sleep.
    fn wake(&self, waiter: Waiter);

    /// A fresh session, if the machine has slept since the last call. It is called with the
    /// membership's lock.
    fn poll_resume(&self) -> Option<Session> {
        None
    }

    /// The node's operations.
    fn driver(&self) -> Driver<'_, Self> {
        Driver(self)
    }
}

/// Whoever waits for a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiter {
    /// The programs that follow events.
    Readers,
    /// The thread of [`Heartbeat`](super::Heartbeat).
    Monitor,
    /// The thread of [`Driver::transport_turn`].
    Transport,
    /// The thread of [`StateWriter`](super::StateWriter).
    StateWriter,
}

/// What a thread does after a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Next {
    /// It takes another turn at once.
    Again,
    /// It waits until it is woken, a frame arrives for it, or this time has come.
    Wait(Instant),
    /// It waits until this time, and leaves the frames that arrive.
    Rest(Instant),
    /// It ends, since the node is down.
    End,
}

/// The way from the transport to a program that has a port. It is used with the transport's lock.
pub trait PortOwner: Clone {
    /// Whether [`Self::notify`] is also needed after the owner's own requests. It is, if `poll` reads a
    /// copy of the port's state and does not ask the transport.
    const KEEPS_STATE: bool;

    /// Stores on the port's page until when the port is valid.
    fn publish(&self, valid_until_ns: u64);

    /// Wakes whoever waits for the port.
    fn notify(&self, state: PortState);
}

/// What the transport's lock guards.
pub struct DataPath<P: Platform> {
    pub(super) transport: Transport<P::PortOwner>,
    pub(super) sockets: Option<P::Sockets>,
    pub(super) intake: Intake<<P::Sockets as Sockets>::Frame>,
    /// How many threads are sending, each with a clone of the sockets.
    pub(super) bursts_under_way: usize,
    /// Whether frames came or went since the last turn of the transport's thread.
    pub(super) was_busy: bool,
    /// When the transport's thread wakes by itself.
    pub(super) alarm: Instant,
    pub(super) node_is_up: bool,
}

impl<P: Platform> DataPath<P> {
    /// That of a node that is down.
    pub fn new() -> Result<Self, NoMemory> {
        Ok(Self {
            transport: Transport::new()?,
            sockets: None,
            intake: Intake::new()?,
            bursts_under_way: 0,
            was_busy: false,
            alarm: Instant::NEVER,
            node_is_up: false,
        })
    }

    /// The transport, to look at.
    pub fn transport(&self) -> &Transport<P::PortOwner> {
        &self.transport
    }
}

/// What any user may learn of the transport. Only permitted users get to take the transport's lock,
/// since one who is preempted with it holds up all ports.
#[derive(Clone, Copy, Default)]
pub struct Summary {
    pub(super) stats: Stats,
    /// The group whose users are permitted.
    pub(super) port_gid: Option<u32>,
}

/// A node's operations, on its platform.
pub struct Driver<'a, P>(pub(super) &'a P);

impl<P> Clone for Driver<'_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for Driver<'_, P> {}
