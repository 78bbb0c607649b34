//! Using the transport under its lock.
//!
//! Whoever holds the lock sends what is due, so a message leaves in its sender's own request. The
//! transport's thread does the rest: timers, and the frames that no waiting program takes in.

use super::platform::{DataPath, Driver, Next, Platform, PortOwner, Waiter};
use super::sockets::{receive_batch, Sockets};
use crate::time::Instant;
use crate::transport::Transport;
use crate::uapi::MAX_MTU;
use crate::wire::Plane;

/// The most frames taken in before they are acknowledged and the lock is let go.
const BATCH_FRAMES: usize = 32;

impl<P: Platform> Driver<'_, P> {
    /// Runs `action` on a transport that is up to date, and then acts on what it leaves to do.
    pub fn transport<T>(
        self,
        action: impl FnOnce(&mut Transport<P::PortOwner>, Instant) -> T,
    ) -> T {
        let mut path = self.0.data_path();
        let now = self.catch_up(&mut path);
        let outcome = action(&mut path.transport, now);
        self.conclude(&mut path, now);
        outcome
    }

    /// Gives the transport the sockets of a new run, before the first turn of its thread.
    pub fn connect_transport(self, sockets: P::Sockets) {
        self.0.data_path().sockets = Some(sockets);
    }

    /// One turn of the transport's thread. It ends once the node is down and its ports are fenced.
    pub fn transport_turn(self) -> Next {
        let mut path = self.0.data_path();
        let now = self.catch_up(&mut path);
        let may_have_more = self.receive(&mut path);
        // The thread is awake, so no deadline needs to wake it.
        path.alarm = Instant::ZERO;
        self.conclude(&mut path, now);
        if !path.node_is_up {
            let sockets = path.sockets.take();
            // Closing a socket is slow, so it is done without the lock.
            drop(path);
            drop(sockets);
            return Next::End;
        }
        path.alarm = path.transport.deadline(now);
        if may_have_more {
            return Next::Again;
        }
        Next::Wait(path.alarm)
    }

    /// Takes in data frames in the thread's place. A program that waits for a reply saves a wake-up so.
    pub fn receive_data(self) {
        let mut path = self.0.data_path();
        let now = self.catch_up(&mut path);
        let may_have_more = self.receive(&mut path);
        self.conclude(&mut path, now);
        drop(path);
        if may_have_more {
            self.0.wake(Waiter::Transport);
        }
    }

    /// Tells the transport of the membership and of the time, which it returns.
    pub(super) fn catch_up(self, path: &mut DataPath<P>) -> Instant {
        let now = self.inspect(|membership, now| {
            path.transport.observe(membership);
            path.node_is_up = membership.is_up();
            now
        });
        path.transport.handle_timeout(now);
        now
    }

    /// Does what the transport has left to do, and sees to it that its next deadline is met.
    pub(super) fn conclude(self, path: &mut DataPath<P>, now: Instant) {
        let failures = self.flush(path);
        if failures > 0 {
            self.inspect(|membership, _| membership.handle_send_failures(failures));
        }
        let stats = path.transport.stats();
        self.0.summary().stats = stats;
        let deadline = path.transport.deadline(now);
        if deadline < path.alarm {
            path.alarm = deadline;
            self.0.wake(Waiter::Transport);
        }
    }

    /// The page is voided before anyone hears that the port is gone, so a slewed clock does no harm.
    pub(super) fn publish_port(self, owner: &P::PortOwner, valid_until: Instant) {
        owner.publish(match valid_until {
            Instant::ZERO | Instant::NEVER => valid_until.0,
            _ => self.0.clocks().boot_time(valid_until),
        });
    }

    /// Takes in a batch of frames, and says whether more may wait.
    fn receive(self, path: &mut DataPath<P>) -> bool {
        let DataPath { transport, sockets: Some(sockets), buffer, .. } = path else { return false };
        let taken = receive_batch(sockets, Plane::Data, BATCH_FRAMES, buffer, |link, frame| {
            transport.handle_frame(self.0.now(), link, frame);
            None
        });
        taken >= BATCH_FRAMES
    }

    /// Wakes the ports' owners and sends what is due, in that order: a port's page must say that it is
    /// fenced before any frame does. Returns how many sends failed.
    fn flush(self, path: &mut DataPath<P>) -> u64 {
        let mut failures = 0u64;
        loop {
            let (mut burst, mut room) = ([None; BATCH_FRAMES], &mut path.buffer[..]);
            let (now, mut is_drained) = (self.0.now(), false);
            for place in &mut burst {
                let Some(frame) = room.get_mut(..MAX_MTU as usize) else { break };
                let Some(transmit) = path.transport.poll_transmit(now, frame) else {
                    is_drained = true;
                    break;
                };
                let Some((frame, rest)) = room.split_at_mut_checked(transmit.length) else { break };
                (*place, room) = (Some((transmit, &*frame)), rest);
            }
            while let Some((owner, state)) = path.transport.poll_wakeup() {
                self.publish_port(owner, state.valid_until);
                owner.notify(state);
            }
            for (transmit, frame) in burst.iter().map_while(Option::as_ref) {
                // A frame that fails counts as lost, and is repeated.
                let send = |sockets: &P::Sockets| sockets.send(Plane::Data, transmit, frame);
                failures = failures.saturating_add(path.sockets.as_ref().map_or(1, send));
            }
            if is_drained {
                return failures;
            }
        }
    }
}
