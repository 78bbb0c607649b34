//! The thread that waits for the node and the timer, and for room to send.

use std::os::fd::AsFd;

use hidra::{EventKind, Outcome, Registration};
use hidra_orb_core::Time;
use nix::errno::Errno;
use nix::poll::{ppoll, PollFd, PollFlags};

use super::lifecycle::{grace, Failure, Phase};
use super::{now, Runtime, State};

/// What the poller is waiting for, beyond the node's events.
#[derive(Default)]
pub struct PollState {
    /// Zero while it is awake.
    until: Time,
    wants_writable: bool,
    /// Whether inline tasks ran or calls were held since it last slept. It then looks again soon, so
    /// that the next ones need not wake it.
    was_active: bool,
    step: Option<Step>,
}

/// A rebuild that a view is waiting for.
struct Step {
    registration: Registration,
    view: u32,
    members: Vec<(u32, u32)>,
}

struct Poller<'a> {
    runtime: &'a Runtime,
    check_in_at: Time,
    /// When the broker was last given the time.
    looked_at: Time,
}

impl Runtime {
    pub(super) fn run_poller(&self) {
        let check_in_at = self.options.check_in.map_or(Time::MAX, |_| Time::ZERO);
        let poller = Poller { runtime: self, check_in_at, looked_at: now() };
        self.end(Self::guarded(|| poller.run()));
    }

    /// Wakes the poller if it is not waiting for what is now needed.
    pub(super) fn wake_poller_if_needed(&self, state: &mut State) {
        let next_check_at = state.next_check_at();
        let State { broker, poll, phase, .. } = state;
        poll.was_active |= next_check_at.is_some();
        let is_needed =
            next_check_at.into_iter().chain(broker.deadline()).any(|it| it < poll.until)
                || (broker.is_blocked() && !poll.wants_writable)
                || poll.step.as_ref().is_some_and(|it| broker.is_rebuilt(it.view, &it.members))
                || matches!(phase, Phase::Draining { .. });
        if is_needed && std::mem::take(&mut poll.until) != Time::ZERO {
            self.wake_poller();
        }
    }

    pub(super) fn wake_poller(&self) {
        // It fails only if it was woken 2^64 times.
        let _ = self.waker.write(1);
    }
}

impl State {
    /// When a runner is to be preempted, or held calls are to be sent.
    fn next_check_at(&self) -> Option<Time> {
        let time_slice = self.inline.time_slice();
        let preempt_at = self.inline.busy_since().map(|since| since + 2 * time_slice);
        preempt_at.into_iter().chain(self.held_since.map(|since| since + time_slice)).min()
    }
}

impl Poller<'_> {
    /// Returns when the ORB is closed.
    fn run(mut self) -> Result<(), Failure> {
        let runtime = self.runtime;
        while let Some((until, wants_writable)) = self.plan() {
            let [has_events, is_writable] = self.wait(until, wants_writable)?;
            runtime.state.lock().poll.until = Time::ZERO;
            if now() >= self.check_in_at {
                self.check_in()?;
            }
            if has_events {
                self.read_events()?;
            }
            runtime.preempt_if_overdue();
            let finished = runtime.with(|state| {
                self.looked_at = now();
                if is_writable {
                    state.broker.handle_writable();
                }
                state.broker.handle_timeout(self.looked_at);
                runtime.abandon_if_cut_off(self.looked_at, state);
                state.poll.step.take_if(|it| state.broker.is_rebuilt(it.view, &it.members))
            });
            if let Some(Step { registration, view, .. }) = finished {
                runtime.node.complete_step(registration, view, Outcome::Done)?;
            }
        }
        Ok(())
    }

    /// Until when to wait, and whether for room to send, unless the ORB is to end.
    fn plan(&self) -> Option<(Time, bool)> {
        let (state, now) = (&mut *self.runtime.state.lock(), now());
        let phase_ends = match state.phase {
            Phase::Serving => Time::MAX,
            Phase::Draining { until } if now < until && !state.broker.is_idle() => until,
            Phase::Draining { .. } | Phase::Ended(_) => return None,
        };
        let cut_off = Some(self.runtime.cut_off_at(state)).filter(|&time| time > self.looked_at);
        let step = state.poll.step.as_ref();
        let rebuilt = step.filter(|it| state.broker.is_rebuilt(it.view, &it.members)).map(|_| now);
        // Waking now and then also spares the usual call the need to set the timer.
        let was_active = std::mem::take(&mut state.poll.was_active);
        let rest = if was_active { state.inline.time_slice() } else { state.grace };
        let times =
            [Some(now + rest), cut_off, rebuilt, state.next_check_at(), state.broker.deadline()];
        let until = times.into_iter().flatten().fold(phase_ends.min(self.check_in_at), Time::min);
        (state.poll.until, state.poll.wants_writable) = (until, state.broker.is_blocked());
        Some((until, state.poll.wants_writable))
    }

    /// Says whether the node has events, and whether the port is writable.
    fn wait(&self, until: Time, wants_writable: bool) -> nix::Result<[bool; 2]> {
        let Runtime { port, node, waker, .. } = self.runtime;
        let mut fds = [
            PollFd::new(waker.as_fd(), PollFlags::POLLIN),
            PollFd::new(node.as_fd(), PollFlags::POLLIN),
            PollFd::new(port.as_fd(), PollFlags::POLLOUT),
        ];
        // Otherwise each message for the reader would wake this thread too.
        let polled = &mut fds[..2 + usize::from(wants_writable)];
        match ppoll(polled, Some(until.saturating_sub(now()).into()), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno),
        }
        let [is_woken, has_events, is_writable] = fds.map(|fd| fd.any() != Some(false));
        if is_woken {
            waker.read()?;
        }
        Ok([has_events, is_writable])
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
        let Runtime { node, state, status_changed, .. } = self.runtime;
        for event in node.pending_events()? {
            match event.kind {
                EventKind::RunStep { registration, view, .. } => {
                    let members = node.status()?.members.into_iter().map(|it| (it.id, it.joined));
                    let step = Step { registration, view, members: members.collect() };
                    state.lock().poll.step = Some(step);
                }
                EventKind::Charter { .. } => {
                    let status = node.status()?;
                    self.runtime.with(|state| {
                        state.grace = grace(&status);
                        state.broker.handle_charter(status.configured.iter().collect());
                    });
                }
                EventKind::Open { .. } | EventKind::Resumed { .. } => {
                    self.runtime.with(|state| state.broker.handle_lease());
                    status_changed.notify_all();
                }
                _ => {}
            }
        }
        Ok(())
    }
}
