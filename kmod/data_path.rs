// SPDX-License-Identifier: GPL-2.0-only

//! The transport's lock and thread.
//!
//! Whoever holds the lock sends what is due, so a message leaves in its sender's own system call.
//! An arriving frame wakes a program that waits on a port, which reads the sockets itself, so a
//! reply costs one wake-up. The thread does the rest: timers, and frames that nobody waits for.

use kernel::prelude::*;
use kernel::sync::Arc;

use crate::errno::Errno;
use crate::host::List;
use crate::local::LocalNode;
use crate::network::{Network, Plane};
use crate::port::PortLine;
use crate::sys::{self, Doorbell, Job, Priority, Signal};
use crate::time::Instant;
use crate::transport::{Exchange, Shared};
use crate::uapi::MAX_MTU;

/// The most frames taken in before they are acknowledged and the lock is let go.
const BATCH_FRAMES: usize = 32;
/// The room for frames that are built together, and then sent together. Each loop then runs warm.
const BURST_BYTES: usize = 56 << 10;

/// Who reads the data sockets.
#[pin_data]
pub(crate) struct Readers {
    /// Programs that wait on a port. Each must call [`LocalNode::pump`] when it wakes.
    #[pin]
    pub(crate) volunteers: Signal,
    #[pin]
    pub(crate) thread: Signal,
}

impl Readers {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let readers = pin_init!(Self { volunteers <- Signal::new(), thread <- Signal::new() });
        Arc::pin_init(readers, GFP_KERNEL)
    }
}

impl Doorbell for Readers {
    fn ring(&self) {
        if !self.volunteers.recruit() {
            self.thread.notify();
        }
    }
}

/// What the transport's lock guards.
pub(crate) struct DataPath {
    pub(crate) exchange: Exchange<PortLine>,
    network: Option<Network>,
    buffer: List<u8>,
    /// When the thread wakes by itself.
    alarm: Instant,
    node_is_up: bool,
}

impl DataPath {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            exchange: Exchange::new()?,
            network: None,
            buffer: List::zeroed(BURST_BYTES)?,
            alarm: Instant::NEVER,
            node_is_up: false,
        })
    }

    /// Takes in a batch of frames, and says whether more may wait.
    fn receive(&mut self) -> bool {
        let Self { exchange, network: Some(network), buffer, .. } = self else { return false };
        let taken = network.receive(Plane::Data, BATCH_FRAMES, buffer, |link, frame| {
            exchange.handle_frame(sys::now(), link, frame);
            None
        });
        taken >= BATCH_FRAMES
    }

    /// Wakes the ports that have news, and sends what is due. Returns how many sends failed.
    fn flush(&mut self) -> u64 {
        let mut failures = 0u64;
        loop {
            let (mut burst, mut room) = ([None; BATCH_FRAMES], &mut self.buffer[..]);
            let (now, mut is_drained) = (sys::now(), false);
            for place in &mut burst {
                let Some(frame) = room.get_mut(..MAX_MTU as usize) else { break };
                let Some(transmit) = self.exchange.poll_transmit(now, frame) else {
                    is_drained = true;
                    break;
                };
                let Some((frame, rest)) = room.split_at_mut_checked(transmit.length) else { break };
                (*place, room) = (Some((transmit, &*frame)), rest);
            }
            while let Some((line, state)) = self.exchange.poll_news() {
                line.report(state.valid_until);
            }
            for (transmit, frame) in burst.iter().map_while(Option::as_ref) {
                // A frame that fails counts as lost, and is repeated.
                let send = |network: &Network| network.send(Plane::Data, transmit, frame);
                failures = failures.saturating_add(self.network.as_ref().map_or(1, send));
            }
            if is_drained {
                return failures;
            }
        }
    }
}

impl LocalNode {
    /// Runs `action` on a transport that is up to date, and then acts on what it leaves to do.
    pub(crate) fn transport<T>(&self, action: impl FnOnce(&mut DataPath, Instant) -> T) -> T {
        let mut path = self.data_path.lock();
        let now = self.prepare(&mut path);
        let outcome = action(&mut path, now);
        self.conclude(&mut path, now);
        outcome
    }

    /// Reads the data sockets in the thread's place.
    pub(crate) fn pump(&self) {
        if self.transport(|path, _| path.receive()) {
            self.readers.thread.notify();
        }
    }

    fn prepare(&self, path: &mut DataPath) -> Instant {
        let now = self.inspect(|membership, now| {
            path.exchange.observe(membership);
            path.node_is_up = membership.is_up();
            now
        });
        path.exchange.handle_timeout(now);
        now
    }

    fn conclude(&self, path: &mut DataPath, now: Instant) {
        let failures = path.flush();
        if failures > 0 {
            self.inspect(|membership, _| membership.handle_send_failures(failures));
        }
        *self.tally.lock() = path.exchange.tally();
        let deadline = path.exchange.deadline(now);
        if deadline < path.alarm {
            path.alarm = deadline;
            self.readers.thread.notify();
        }
    }
}

impl Shared for &LocalNode {
    type Token = PortLine;

    fn with<R>(&mut self, action: impl FnOnce(&mut Exchange<PortLine>, Instant) -> R) -> R {
        self.transport(|path, now| action(&mut path.exchange, now))
    }

    /// If this leaves anything to do, the thread is due anyway.
    fn begin<R>(
        &mut self,
        action: impl FnOnce(&mut Exchange<PortLine>, Instant) -> Result<R, Errno>,
    ) -> Result<R, Errno> {
        let mut path = self.data_path.lock();
        let now = self.prepare(&mut path);
        action(&mut path.exchange, now).inspect_err(|_| self.conclude(&mut path, now))
    }

    fn end<R>(&mut self, action: impl FnOnce(&mut Exchange<PortLine>, Instant) -> R) -> R {
        let mut path = self.data_path.lock();
        let now = sys::now();
        let outcome = action(&mut path.exchange, now);
        self.conclude(&mut path, now);
        outcome
    }
}

pub(crate) struct DataThread {
    pub(crate) node: Arc<LocalNode>,
    pub(crate) network: Network,
}

impl Job for DataThread {
    const NAME: &'static CStr = c"hidra-data";
    const PRIORITY: Priority = Priority::High;

    fn run(self) {
        let Self { node, network } = self;
        node.data_path.lock().network = Some(network);
        let network = loop {
            let mark = node.readers.thread.mark();
            let mut path = node.data_path.lock();
            let now = node.prepare(&mut path);
            let more = path.receive();
            // The thread is awake, so no deadline needs to wake it.
            path.alarm = Instant::ZERO;
            node.conclude(&mut path, now);
            if !path.node_is_up {
                break path.network.take();
            }
            let alarm = path.exchange.deadline(now);
            path.alarm = alarm;
            drop(path);
            if !more {
                mark.wait(alarm);
            }
        };
        // Closing a socket is slow, so it is done without the lock.
        drop(network);
    }
}
