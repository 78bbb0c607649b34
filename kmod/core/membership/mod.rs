//! Membership as a node's programs see it: views, steps and events.
//!
//! Before any `handle_*` call or request, a driver calls [`Membership::handle_clocks`]. After it,
//! the driver does four things in this order: it publishes [`Membership::poll_lease`], sends what
//! [`Membership::poll_transmit`] gives, starts what
//! [`Membership::poll_write`] gives, and wakes its readers if [`Membership::take_wakeup`] says so.
//! Nothing here allocates after [`Membership::new`], so a spinlock may guard it.

mod event_log;
mod fence;
pub mod monitor;
mod observer;
mod operator;
mod programs;
mod run;
mod sleep;
pub mod stable;
mod status;
mod steps;

pub use self::event_log::Cursor;
use self::event_log::{event, EventLog};
pub use self::fence::Watchdog;
use self::monitor::Monitor;
use self::observer::Observer;
pub(crate) use self::run::{count, counter_of};
pub use self::run::{Run, RunParams};
use self::stable::RECORD_BYTES;
pub use self::steps::Owner;
use self::steps::{Registration, Steps};
use crate::clocks::{Clocks, Expiry};
use crate::errno::Errno;
use crate::host::NoMemory;
use crate::link::Link;
use crate::node::{NodeId, NodeSet};
use crate::time::Instant;
use crate::uapi::{self, Event};
use crate::wire::Transmit;

/// One node, up or down. Its registrations and history outlast its runs.
pub struct Membership {
    /// The present run, or the last one.
    run: Option<Run>,
    /// The highest view number of the runs before it.
    earlier_view: u32,
    steps: Steps,
    event_log: EventLog,
    observer: Observer,
    /// The event log's end when readers were last woken, unless work has started since.
    announced: Option<Cursor>,
    /// What the lease page says.
    serve_until: Expiry,
    member_until: Expiry,
}

/// The driver's side.
impl Membership {
    /// A node that is down.
    pub fn new() -> Result<Self, NoMemory> {
        Ok(Self {
            run: None,
            earlier_view: 0,
            steps: Steps::new()?,
            event_log: EventLog::new()?,
            observer: Observer::default(),
            announced: Some(Cursor::default()),
            serve_until: Expiry::default(),
            member_until: Expiry::default(),
        })
    }

    /// Takes a reading of both clocks, by which times are given to programs.
    pub fn handle_clocks(&mut self, clocks: Clocks) {
        self.event_log.clocks = clocks;
        if (1..=clocks.boot_ns).contains(&self.serve_until.boot_ns()) {
            self.run.iter().for_each(|run| self.observer.note_lapse(run.monitor.lease_end()));
        }
    }

    /// Checks that the registered steps can be done in `run`.
    pub fn check_run(&self, run: &Run) -> Result<(), Errno> {
        let has_watchdog =
            run.monitor.charters().charter().watchdog_ms | run.wanted.watchdog_ms != 0;
        (has_watchdog || !self.steps.any_awaits_fencing()).then_some(()).ok_or(Errno::NothingFences)
    }

    /// Brings up a node that is down. Returns the last run, for the driver to free when it may.
    pub fn start(&mut self, now: Instant, run: Run) -> Option<Run> {
        let me = run.monitor.identity();
        let (node, count) = (me.id.get(), me.incarnation.into());
        self.event_log.record(Event { node, count, ..event(now, uapi::EVENT_UP, 0) });
        self.observer = Observer::default();
        self.earlier_view = run.monitor.accepted().number();
        let last = self.run.replace(run);
        self.settle(now);
        last
    }

    /// Takes the node down, for a `DOWN_*` reason. Its goodbye is then to be sent.
    pub fn stop(&mut self, now: Instant, reason: u32) {
        self.with_run(now, |run| run.monitor.halt(now, reason));
    }

    /// Whether the node is running.
    pub fn is_up(&self) -> bool {
        self.run.as_ref().is_some_and(Run::is_up)
    }

    /// The monitor of the present run, or of the last one.
    pub fn monitor(&self) -> Option<&Monitor> {
        self.run.as_ref().map(|run| &*run.monitor)
    }

    /// The present run, or the last one.
    pub(crate) fn run(&mut self) -> Option<&mut Run> {
        self.run.as_mut()
    }

    /// What to do with the node's watchdog. A driver that has one asks at every heartbeat.
    pub fn watchdog(&self, now: Instant) -> Watchdog {
        self.run.as_ref().map_or(Watchdog::Disarm, |run| run.fence.watchdog(now, &run.monitor))
    }

    /// Acts on a control frame, which it decrypts in place. Returns the node that made it, if it is
    /// genuine, so that a driver can learn an address that it was not given.
    pub fn handle_frame(&mut self, now: Instant, link: Link, bytes: &mut [u8]) -> Option<NodeId> {
        let mut sender = None;
        self.with_run(now, |run| sender = run.handle_frame(now, link, bytes));
        sender
    }

    /// Acts on the passing of time.
    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some(late) = self.steps.expire(now) {
            self.miss(now, late, uapi::MISS_DEADLINE);
        }
        self.with_run(now, |run| run.handle_timeout(now));
    }

    /// Reports whether the record of [`Self::poll_write`] reached the disk.
    pub fn handle_written(&mut self, now: Instant, succeeded: bool) {
        self.with_run(now, |run| run.handle_written(now, succeeded));
    }

    /// Names a member that the transport cannot reach in `view`, or none.
    pub fn handle_stall(&mut self, view: u32, peer: Option<NodeId>) {
        if let Some(run) = &mut self.run {
            run.monitor.handle_stall(view, peer);
        }
    }

    /// Counts frames that the link refused.
    pub fn handle_send_failures(&mut self, frames: u64) {
        if let Some(Run { counters, .. }) = &mut self.run {
            counters.send_failures = counters.send_failures.wrapping_add(frames);
        }
    }

    /// Builds the next frame to send in `buffer`, which holds `MAX_MTU` bytes.
    pub fn poll_transmit(&mut self, now: Instant, buffer: &mut [u8]) -> Option<Transmit> {
        self.run.as_mut()?.poll_transmit(now, buffer)
    }

    /// Renders the next record for the state file, and says whether there was one.
    pub fn poll_write(&mut self, now: Instant, record: &mut [u8; RECORD_BYTES]) -> bool {
        self.run.as_mut().is_some_and(|run| run.poll_write(now, record))
    }

    /// When [`Self::handle_timeout`] is next needed.
    pub fn deadline(&self, now: Instant) -> Instant {
        self.run.as_ref().map_or(Instant::NEVER, |Run { monitor, fence, .. }| {
            monitor
                .deadline(now)
                .min(fence.deadline(now))
                .min(self.steps.deadline())
                .min(self.observer.deadline(monitor))
        })
    }

    /// Whether some reader has had something new to read since the last call.
    pub fn take_wakeup(&mut self) -> bool {
        let end = Some(self.event_log.end());
        core::mem::replace(&mut self.announced, end) != end
    }

    /// What programs may read without a system call, as of the last [`Self::poll_lease`].
    pub fn lease_page(&self) -> uapi::LeasePage {
        uapi::LeasePage {
            serve_until_ns: self.serve_until.boot_ns(),
            member_until_ns: self.member_until.boot_ns(),
            joined: self.monitor().and_then(Monitor::joined).unwrap_or(0).into(),
            view: self.run.as_ref().map_or(0, |run| run.view_number(self.earlier_view)).into(),
        }
    }

    /// Brings that page up to date, and returns its words in their order there.
    pub fn poll_lease(&mut self) -> [u64; 4] {
        if let Some(Run { monitor, .. }) = &self.run {
            self.serve_until.update(self.event_log.clocks, monitor.serve_until());
            self.member_until.update(self.event_log.clocks, monitor.member_until());
        }
        let uapi::LeasePage { serve_until_ns, member_until_ns, joined, view } = self.lease_page();
        [serve_until_ns, member_until_ns, joined, view]
    }

    /// Whether the state file's writer has a record to write, or has to end.
    pub fn is_writer_due(&self) -> bool {
        !self.is_up() || self.monitor().is_some_and(Monitor::wants_write)
    }

    fn with_run(&mut self, now: Instant, action: impl FnOnce(&mut Run)) {
        if let Some(run) = &mut self.run {
            action(run);
        }
        self.settle(now);
    }

    /// Brings the event log, the registrations and the monitor into step with each other.
    fn settle(&mut self, now: Instant) {
        while self.settle_once(now) {}
    }

    /// Says whether work was given up, after which the next step may be due.
    fn settle_once(&mut self, now: Instant) -> bool {
        let Some(run) = &mut self.run else { return false };
        run.follow_monitor(now);
        let Run { monitor, counters, fence, .. } = run;
        let before = self.observer.view();
        self.observer.observe(now, monitor, &mut self.event_log);
        let view = self.observer.view();
        if view != before {
            let members = monitor.installed().members;
            self.steps.arm(view.map(|_| (members, self.observer.unsettled)));
            count(view.map(|_| &mut counters.views));
        }
        // A master that reports last moves the barrier itself.
        monitor.handle_next_step(self.steps.next_step());
        self.observer.observe(now, monitor, &mut self.event_log);

        // Work may touch shared resources, so it starts only under a lease.
        let step = monitor.barrier().filter(|_| now < monitor.lease_end()).map(|it| it.step);
        let (Some(step), fenced_at) = (step, fence.fenced_at()) else { return false };
        if fenced_at == Instant::NEVER || monitor.charters().charter().watchdog_ms == 0 {
            let unfenced =
                if fenced_at == Instant::NEVER { fence.unfenced() } else { NodeSet::EMPTY };
            if let Some(unfenceable) = self.steps.abandon(step, unfenced) {
                self.miss(now, unfenceable, uapi::MISS_NO_FENCING);
                return true;
            }
        }
        if self.steps.start(now, step, now >= fenced_at) {
            self.announced = None;
        }
        false
    }

    fn miss(&mut self, now: Instant, registration: Registration, reason: u32) {
        let view = self.observer.view().unwrap_or(0);
        let missed = registration.event(now, uapi::EVENT_STEP_MISSED, view);
        self.event_log.record(Event { reason, ..missed });
        if reason != uapi::MISS_OWNER_DIED && registration.has(uapi::STEP_LEAVE_ON_MISS) {
            self.stop(now, uapi::DOWN_STEP_MISSED);
        }
    }
}
