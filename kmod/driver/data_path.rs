//! Using the transport under its lock.
//!
//! Whoever holds the lock sends what is due, so a message leaves in its sender's own request. It lets go
//! of the lock to seal and send frames, and to open those that have come. The transport's thread does the
//! rest: timers, and the frames that no program takes in.

use super::platform::{Driver, Next, Platform, PortOwner, Waiter};
use super::sockets::Sockets;
use crate::link::Link;
use crate::time::Instant;
use crate::transport::{Transport, ACK_DELAY};

/// The most frames taken from a socket before they are acknowledged.
const BATCH_FRAMES: usize = 64;
/// After so many bursts, or batches of frames, a thread leaves the rest to the next turn of the
/// transport's own. Otherwise other ports' streams could keep a program here for ever.
const ROUNDS: usize = 8;

impl<'a, P: Platform> Driver<'a, P> {
    /// Runs `action` on a transport that is up to date, and then acts on what it leaves to do.
    pub fn transport<T>(
        self,
        action: impl FnOnce(&mut Transport<P::PortOwner>, Instant) -> T,
    ) -> T {
        let (mut path, now) = self.enter();
        let outcome = action(&mut path.transport, now);
        self.leave(path, now);
        outcome
    }

    /// Gives the transport the sockets of a new run, before the first turn of its thread.
    pub fn connect_transport(self, sockets: P::Sockets) {
        self.0.data_path().sockets = Some(sockets);
    }

    /// One turn of the transport's thread. It ends once the node is down and its ports are fenced.
    pub fn transport_turn(self) -> Next {
        // Sending the goodbye ends a run without telling of a change.
        self.0.note_change();
        let (mut path, now) = self.enter();
        // The thread is awake, so no deadline needs to wake it.
        path.alarm = Instant::ZERO;
        let (path, now, may_have_more) = self.receive(path, now);
        let (mut path, now, has_more) = self.send(path, now);
        if !path.node_is_up && path.bursts_under_way == 0 {
            path.intake.clear();
            let sockets = path.sockets.take();
            // Closing a socket is slow, so it is done without the lock.
            drop(path);
            drop(sockets);
            return Next::End;
        }
        // While frames flow it looks again within the shortest delay that a request can start. So no
        // request has to wake it only to have its timer set.
        let is_busy = core::mem::take(&mut path.was_busy);
        let limit = if is_busy { now.plus(ACK_DELAY) } else { Instant::NEVER };
        path.alarm = path.transport.deadline(now).min(limit);
        match may_have_more || has_more {
            true => Next::Again,
            false => Next::Wait(path.alarm),
        }
    }

    /// Takes in data frames in the thread's place, which saves waking that.
    pub fn receive_data(self) {
        let (path, now) = self.enter();
        let (path, now, may_have_more) = self.receive(path, now);
        self.leave(path, now);
        if may_have_more {
            self.0.wake(Waiter::Transport);
        }
    }

    /// Takes the lock, and tells the transport of the membership and of the time, which it returns.
    pub(super) fn enter(self) -> (P::DataPathGuard<'a>, Instant) {
        let mut path = self.0.data_path();
        let now = if self.0.take_change() { self.observe(&mut path) } else { self.0.now() };
        path.transport.handle_timeout(now);
        (path, now)
    }

    /// Does what the transport has left to do, and sees to it that its next deadline is met.
    pub(super) fn leave(self, path: P::DataPathGuard<'a>, now: Instant) {
        let (mut path, now, has_more) = self.send(path, now);
        let deadline = if has_more { Instant::ZERO } else { path.transport.deadline(now) };
        if deadline < path.alarm {
            path.alarm = deadline;
            drop(path);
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

    fn observe(self, path: &mut P::DataPathGuard<'a>) -> Instant {
        self.inspect(|membership, now| {
            path.transport.observe(membership);
            path.node_is_up = membership.is_up();
            now
        })
    }

    /// Takes in some frames, and says whether more may wait.
    fn receive(
        self,
        mut path: P::DataPathGuard<'a>,
        mut now: Instant,
    ) -> (P::DataPathGuard<'a>, Instant, bool) {
        let (state, mut may_have_more) = (&mut *path, false);
        // The links take turns, so that a flood on one does not hide the other.
        for (link, sockets) in Link::BOTH.into_iter().zip(state.sockets.iter().cycle()) {
            let keep = |frame| state.intake.push(&state.transport, link, frame);
            may_have_more |= sockets.receive_data(link, BATCH_FRAMES, keep) >= BATCH_FRAMES;
        }
        for _ in 0..ROUNDS {
            let state = &mut *path;
            let Some(mut batch) = state.intake.next_batch(&mut state.transport) else { break };
            self.wake_owners(&mut path);
            drop(path);
            batch.open();
            (path, now) = self.enter();
            let state = &mut *path;
            state.intake.finish(&mut state.transport, now, batch);
            state.was_busy = true;
        }
        may_have_more |= path.intake.is_due(&path.transport);
        (path, now, may_have_more)
    }

    /// Wakes the ports' owners and sends what is due, in that order: a port's page must say that it is
    /// fenced before any frame does. Says whether more may be due.
    fn send(
        self,
        mut path: P::DataPathGuard<'a>,
        mut now: Instant,
    ) -> (P::DataPathGuard<'a>, Instant, bool) {
        let (mut rounds, mut failures) = (0..ROUNDS, 0u64);
        let has_more = loop {
            let burst = rounds.next().map(|_| path.transport.poll_burst(now));
            self.wake_owners(&mut path);
            let mut burst = match burst {
                Some(Some(burst)) => burst,
                over => break over.is_none(),
            };
            let sockets = path.sockets.clone();
            path.bursts_under_way = path.bursts_under_way.saturating_add(1);
            drop(path);
            for link in burst.via {
                // A frame that fails counts as lost, and is repeated.
                let refused = sockets.as_ref().map_or(1, |it| it.send_data(link, &mut burst));
                failures = failures.saturating_add(refused);
            }
            // It is not the last, since the thread keeps its own while a burst is under way.
            drop(sockets);
            (path, now) = self.enter();
            path.transport.take_back_burst(burst);
            (path.bursts_under_way, path.was_busy) =
                (path.bursts_under_way.saturating_sub(1), true);
            if !path.node_is_up {
                self.0.wake(Waiter::Transport);
            }
        };
        if failures > 0 {
            self.inspect(|membership, _| membership.handle_send_failures(failures));
        }
        if path.transport.has_report() {
            // The node counts as up until a hold has fenced its ports.
            self.inspect(|membership, _| path.transport.observe(membership));
        }
        let stats = path.transport.stats();
        self.0.summary().stats = stats;
        (path, now, has_more)
    }

    fn wake_owners(self, path: &mut P::DataPathGuard<'a>) {
        while let Some((owner, state)) = path.transport.poll_wakeup() {
            self.publish_port(owner, state.valid_until);
            owner.notify(state);
        }
    }
}
