//! The thread that waits for the port, the node and the timer.

use std::os::fd::AsFd;
use std::panic::{catch_unwind, AssertUnwindSafe};

use hidra::{Delivery, EventKind, Gone, Inbox, Outcome, Registration, Wait};
use hidra_orb_core::Time;
use nix::errno::Errno;
use nix::poll::{ppoll, PollFd, PollFlags};

use super::standing::{grace, Phase};
use super::{now, peer_of, Runtime, State};
use crate::{Error, ErrorKind};

/// What the pump is waiting for, beyond input.
#[derive(Clone, Copy, Default)]
pub struct Sleep {
    until: Time,
    wants_writable: bool,
}

/// A rebuild that a view is waiting for.
struct Step {
    registration: Registration,
    view: u32,
    members: Vec<(u32, u32)>,
}

struct Pump<'a> {
    runtime: &'a Runtime,
    inbox: Inbox,
    step: Option<Step>,
    check_in_at: Time,
    /// When the broker was last given the time.
    looked_at: Time,
}

impl Runtime {
    pub(super) fn pump(&self) {
        let check_in_at = self.options.check_in.map_or(Time::MAX, |_| Time::ZERO);
        let pump = Pump {
            runtime: self,
            inbox: Inbox::default(),
            step: None,
            check_in_at,
            looked_at: now(),
        };
        // Even after a bug, no caller may be left waiting.
        let outcome = catch_unwind(AssertUnwindSafe(|| pump.run()));
        let outcome = outcome.unwrap_or_else(|_| Err("it panicked".into())).map_err(|cause| {
            Error::refused(ErrorKind::Closed, format!("this ORB has ended: {cause}"))
        });
        self.end(outcome);
    }

    /// Wakes the pump if it is not waiting for what the broker now needs.
    pub(super) fn rouse_pump(&self, state: &mut State) {
        let State { broker, pump, phase, .. } = state;
        let is_needed = broker.deadline().is_some_and(|deadline| deadline < pump.until)
            || (broker.is_blocked() && !pump.wants_writable)
            || matches!(phase, Phase::Draining { .. });
        if is_needed && pump.until != Time::ZERO {
            *pump = Sleep::default();
            self.ring();
        }
    }

    pub(super) fn ring(&self) {
        // It fails only if it has rung 2^64 times.
        let _ = self.bell.write(1);
    }
}

impl Pump<'_> {
    /// Returns when the ORB is closed.
    fn run(mut self) -> Result<(), Box<dyn std::error::Error>> {
        while let Some(sleep) = self.plan() {
            let [port, node] = self.wait(sleep)?;
            self.runtime.state.lock().pump = Sleep::default();
            if now() >= self.check_in_at {
                self.check_in()?;
            }
            if !node.is_empty() {
                self.read_events()?;
            }
            self.read_port(port)?;
            self.finish_step()?;
        }
        Ok(())
    }

    /// What to wait for, unless the ORB is to end.
    fn plan(&self) -> Option<Sleep> {
        let (mut state, now) = (self.runtime.state.lock(), now());
        let phase_ends = match state.phase {
            Phase::Serving => Time::MAX,
            Phase::Draining { until } if now < until && !state.broker.is_idle() => until,
            Phase::Draining { .. } | Phase::Ended(_) => return None,
        };
        // Waking now and then also spares the usual call the need to set the timer.
        let cut_off = Some(self.runtime.cut_off_at(&state)).filter(|&time| time > self.looked_at);
        let times = [Some(now + state.grace), cut_off, state.broker.deadline()];
        let until = times.into_iter().flatten().fold(phase_ends.min(self.check_in_at), Time::min);
        state.pump = Sleep { until, wants_writable: state.broker.is_blocked() };
        Some(state.pump)
    }

    /// What `poll` reports of the port and the node.
    fn wait(&self, sleep: Sleep) -> nix::Result<[PollFlags; 2]> {
        let Runtime { port, node, bell, .. } = self.runtime;
        let writable = if sleep.wants_writable { PollFlags::POLLOUT } else { PollFlags::empty() };
        let mut fds = [
            PollFd::new(port.as_fd(), PollFlags::POLLIN | writable),
            PollFd::new(node.as_fd(), PollFlags::POLLIN),
            PollFd::new(bell.as_fd(), PollFlags::POLLIN),
        ];
        match ppoll(&mut fds, Some(sleep.until.saturating_sub(now()).into()), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno),
        }
        let [port, node, rung] = fds.map(|fd| fd.revents().unwrap_or(PollFlags::POLLERR));
        if !rung.is_empty() {
            bell.read()?;
        }
        Ok([port, node])
    }

    fn check_in(&mut self) -> hidra::Result<()> {
        self.check_in_at = now() + self.runtime.options.check_in.unwrap_or_default() / 4;
        match self.runtime.port.check_in() {
            // The port's last delivery says why.
            Err(hidra::Error::Fenced) => Ok(()),
            outcome => outcome,
        }
    }

    fn read_events(&mut self) -> hidra::Result<()> {
        let Runtime { node, state, standing_changed, .. } = self.runtime;
        for event in node.pending_events()? {
            match event.kind {
                EventKind::RunStep { registration, view, .. } => {
                    let members = node.status()?.members.into_iter().map(|it| (it.id, it.joined));
                    self.step = Some(Step { registration, view, members: members.collect() });
                }
                EventKind::Charter { .. } => {
                    let grace = grace(&node.status()?);
                    state.lock().grace = grace;
                }
                EventKind::Open { .. } | EventKind::Resumed { .. } => {
                    self.runtime.with(|state| state.broker.handle_lease());
                    standing_changed.notify_all();
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn read_port(&mut self, ready: PollFlags) -> Result<(), Box<dyn std::error::Error>> {
        let runtime = self.runtime;
        let has_input = !ready.difference(PollFlags::POLLOUT).is_empty();
        let deliveries = match has_input.then(|| runtime.port.receive(&mut self.inbox, Wait::Never))
        {
            None | Some(Err(hidra::Error::TimedOut | hidra::Error::Interrupted)) => None,
            Some(deliveries) => Some(deliveries?),
        };
        runtime.with(|state| {
            let now = now();
            self.looked_at = now;
            for delivery in deliveries.into_iter().flatten() {
                deliver(runtime, state, now, delivery)?;
            }
            if ready.contains(PollFlags::POLLOUT) {
                state.broker.handle_writable();
            }
            state.broker.handle_timeout(now);
            runtime.abandon_if_cut_off(now, state);
            Ok(())
        })
    }

    fn finish_step(&mut self) -> hidra::Result<()> {
        let Runtime { node, state, .. } = self.runtime;
        let is_done = |step: &mut Step| state.lock().broker.is_rebuilt(step.view, &step.members);
        if let Some(Step { registration, view, .. }) = self.step.take_if(is_done) {
            node.complete_step(registration, view, Outcome::Done)?;
        }
        Ok(())
    }
}

fn deliver(runtime: &Runtime, state: &mut State, now: Time, it: Delivery) -> Result<(), String> {
    let State { broker, claims, .. } = state;
    let me = runtime.port.address();
    match it {
        Delivery::Message { from, bytes } => broker.handle_message(now, peer_of(from), bytes),
        Delivery::Gone { address, reason } => {
            if !matches!(reason, Gone::Closed | Gone::Died) {
                broker.handle_fenced(peer_of(address));
            }
            broker.handle_gone(peer_of(address));
        }
        Delivery::Joined { membership, address, stamp } => {
            claims.handle_joined(&runtime.port, membership, address == me);
            broker.handle_joined(membership.as_raw(), peer_of(address), stamp);
        }
        Delivery::Left { membership, address, .. } if address == me => {
            claims.handle_left(membership).into_iter().for_each(|target| broker.release(target));
        }
        Delivery::Left { membership, address, stamp, .. } => {
            broker.handle_left(membership.as_raw(), peer_of(address), stamp);
        }
        Delivery::Fenced { reason } => return Err(format!("it was fenced, since {reason}")),
        _ => {}
    }
    Ok(())
}
