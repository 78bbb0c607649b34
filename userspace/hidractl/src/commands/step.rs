//! `hidractl step`: runs a command at one step of every reconfiguration.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use hidra::config::{self, Config};
use hidra::{BootTime, Error, Event, EventKind, Node, NodeSet, Outcome, Registration, StepFlags};
use hidra_cli::{child_command, ProcessGroup, Signals};

use crate::services::agents::FenceAgents;
use crate::services::board::Board;
use crate::values::duration;

#[derive(clap::Args)]
pub struct Args {
    /// The step. All nodes finish one before any starts the next
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(hidra::MAX_STEP)))]
    step: u32,
    /// How long one run of the command may take
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = deadline)]
    deadline: Duration,
    /// What this node does if the command fails or misses its deadline
    #[arg(long, value_name = "POLICY", default_value = "retry")]
    on_miss: OnMiss,
    /// How often the command runs in one view before this node leaves, with `--on-miss retry`
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1000))]
    attempts: u32,
    /// What this node does if hidractl dies [default: leave if the cluster waits for the step]
    #[arg(long, value_name = "POLICY")]
    on_death: Option<OnDeath>,
    /// Start only once every node that left without a goodbye has been fenced, by its watchdog or its fence agent
    #[arg(long)]
    after_fencing: bool,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum OnMiss {
    /// Run the command again, and leave if it keeps failing
    Retry,
    /// Leave at once
    Leave,
    /// Let the view open, and tell the command of the same nodes again in the next one
    CarryOn,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum OnDeath {
    CarryOn,
    Leave,
}

/// The time between two attempts.
const PAUSE: Duration = Duration::from_millis(500);
/// How often a step that waits for fence agents looks at the manager's status.
const POLL: Duration = Duration::from_millis(20);

impl Args {
    fn attempts(&self) -> u32 {
        if self.on_miss == OnMiss::Retry {
            self.attempts
        } else {
            1
        }
    }

    /// How long the cluster waits for all attempts.
    fn allowance(&self) -> Duration {
        ((self.deadline + PAUSE) * self.attempts() - PAUSE).min(hidra::MAX_STEP_DEADLINE)
    }

    fn flags(&self) -> StepFlags {
        let is_vital = self.on_miss != OnMiss::CarryOn;
        let mut flags = StepFlags::empty();
        flags.set(StepFlags::LEAVE_ON_MISS, is_vital);
        flags.set(StepFlags::LEAVE_ON_ABANDON, is_vital && self.on_death != Some(OnDeath::CarryOn));
        flags.set(StepFlags::LEAVE_ON_DEATH, self.on_death == Some(OnDeath::Leave));
        flags.set(StepFlags::AFTER_FENCING, self.after_fencing);
        flags
    }
}

fn deadline(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(1)..=hidra::MAX_STEP_DEADLINE;
    Some(duration(text)?).filter(|it| allowed.contains(it)).ok_or("it must be from 1ms to 1h")
}

/// A request to do the step.
#[derive(Clone, Copy)]
struct StepRequest {
    view: u32,
    members: NodeSet,
    arrived: NodeSet,
    left: NodeSet,
    deadline: BootTime,
    /// How often it has failed, and when it is tried next.
    failures: u32,
    due: BootTime,
}

/// What the events so far ask for. The node queues a request apart from the other events, so
/// their order in the stream means nothing, and view numbers decide.
#[derive(Default)]
struct PendingWork {
    own: Option<Registration>,
    request: Option<StepRequest>,
    /// The view of the last `View` event.
    committed: u32,
    /// Views below this one are over.
    live_from: u32,
}

impl PendingWork {
    fn take_in(&mut self, event: Event) {
        let live_from = match event.kind {
            EventKind::View { view, .. } => {
                self.committed = view;
                view
            }
            EventKind::RunStep { view, members, arrived, left, deadline, .. } => {
                let due = BootTime::default();
                self.request =
                    Some(StepRequest { view, members, arrived, left, deadline, failures: 0, due });
                view
            }
            EventKind::Closed { view } => view.saturating_add(1),
            // The node's clock may be ahead of the one that the deadline was given on.
            EventKind::StepMissed { view, registration, .. } if Some(registration) == self.own => {
                view.saturating_add(1)
            }
            EventKind::Down { .. } => self.committed.saturating_add(1),
            _ => return,
        };
        self.live_from = self.live_from.max(live_from);
    }

    /// Why the cluster no longer waits for `request`, if it does not.
    fn lapse(&self, request: StepRequest, now: BootTime) -> Option<&'static str> {
        let late = (now >= request.deadline).then_some("its deadline passed");
        late.or((request.view < self.live_from).then_some("the view closed"))
    }
}

/// The command at work.
struct Job {
    request: StepRequest,
    /// When this attempt is late.
    deadline: BootTime,
    group: ProcessGroup,
}

struct Runner<'a> {
    args: &'a Args,
    node: Node,
    registration: Registration,
    pending: PendingWork,
    job: Option<Job>,
    /// Those that it waits for, and whether the node waits for the other nodes' watchdogs.
    fencing: Option<(FenceAgents, bool)>,
}

/// The node knows only of watchdogs. Fence agents are run by the service manager.
fn fence_agents(node: &Node) -> Result<Option<(FenceAgents, bool)>> {
    let agents = FenceAgents::read()?.as_ref().map(FenceAgents::parse).transpose()?;
    let Some(agents) = agents.filter(|it| !it.all().is_empty()) else { return Ok(None) };
    let (status, path) = (node.status()?, std::env::var_os("HIDRA_CONFIG"));
    let has_watchdogs = match status.down_reason {
        None => status.watchdog_ms != 0,
        Some(_) => {
            Config::load(path.unwrap_or(config::DEFAULT_PATH.into()).as_ref() as &std::path::Path)?
                .watchdog()
                .is_some()
        }
    };
    Ok(Some((agents, has_watchdogs)))
}

pub fn run(args: &Args) -> Result<()> {
    let signals = Signals::catch(&[])?;
    let node = Node::open()?;
    let fencing = args.after_fencing.then(|| fence_agents(&node)).transpose()?.flatten();
    let (mut allowance, mut flags) = (args.allowance(), args.flags());
    if let Some((agents, has_watchdogs)) = &fencing {
        allowance = (allowance + agents.allowance()).min(hidra::MAX_STEP_DEADLINE);
        flags.set(StepFlags::AFTER_FENCING, *has_watchdogs);
    }
    let registration = node.register_step(args.step, allowance, flags)?;
    note!("registered step {} with the {}", args.step, node.version()?.backend);
    sd_notify::notify(false, &[sd_notify::NotifyState::Ready]).context("cannot tell systemd")?;

    let pending = PendingWork { own: Some(registration), ..PendingWork::default() };
    let mut runner = Runner { args, node, registration, pending, job: None, fencing };
    let mut is_stopping = false;
    loop {
        runner.node.pending_events()?.into_iter().for_each(|event| runner.pending.take_in(event));
        runner.poll_job()?;
        if is_stopping && runner.retire()? {
            return Ok(());
        }
        runner.take_turn()?;
        let due = runner.job.as_ref().map(|job| job.deadline);
        let limit =
            due.or(runner.pending.request.map(|request| request.due)).map(BootTime::remaining);
        if signals.sleep(Some(runner.node.as_fd()), limit)?.stop {
            ensure!(!is_stopping, "step {} was abandoned, so this node leaves", args.step);
            is_stopping = true;
        }
    }
}

impl Runner<'_> {
    /// Ends the registration, unless work is owed that must be done first. Says whether it did.
    fn retire(&mut self) -> Result<bool> {
        if !self.args.flags().contains(StepFlags::LEAVE_ON_ABANDON) {
            // The next step must not start beside this one.
            self.job = None;
        }
        match self.node.drop_step(self.registration) {
            Err(Error::StepOwed) => Ok(false),
            dropped => Ok(dropped.map(|()| true)?),
        }
    }

    /// Reports a command that has ended, and kills one that nobody waits for.
    fn poll_job(&mut self) -> Result<()> {
        let Some(job) = &mut self.job else { return Ok(()) };
        let (request, step) = (job.request, self.args.step);
        let lapse =
            self.pending.lapse(StepRequest { deadline: job.deadline, ..request }, BootTime::now());
        let status = job.group.try_wait()?;
        match (status, lapse) {
            (Some(status), _) if status.success() => {}
            (Some(status), _) => note!("step {step} of view {} failed ({status})", request.view),
            (None, Some(why)) => note!("killing step {step} of view {}: {why}", request.view),
            (None, None) => return Ok(()),
        }
        self.job = None;
        match status {
            Some(status) if status.success() => self.report(request, Outcome::Done),
            Some(_) => self.fail(request),
            // The node sees for itself that the view has closed, or that all the time is used up.
            None if self.pending.lapse(request, BootTime::now()).is_some() => Ok(()),
            None => self.fail(request),
        }
    }

    fn fail(&mut self, request: StepRequest) -> Result<()> {
        let failures = request.failures + 1;
        if failures == self.args.attempts() {
            if self.args.on_miss != OnMiss::CarryOn {
                note!("step {} has failed for good, so this node leaves", self.args.step);
            }
            return self.report(request, Outcome::Failed);
        }
        // A later view's turn comes first.
        self.pending.request.get_or_insert(StepRequest {
            failures,
            due: BootTime::now() + PAUSE,
            ..request
        });
        Ok(())
    }

    fn take_turn(&mut self) -> Result<()> {
        let now = BootTime::now();
        self.pending.request =
            self.pending.request.filter(|&it| self.pending.lapse(it, now).is_none());
        let Some(request) = self.pending.request.take_if(|it| it.due <= now) else { return Ok(()) };
        if !self.is_fenced(request.view) {
            self.pending.request = Some(StepRequest { due: now + POLL, ..request });
            return Ok(());
        }
        match self.spawn(request) {
            Ok(group) => {
                let deadline = request.deadline.min(now + self.args.deadline);
                self.job = Some(Job { request, deadline, group });
                Ok(())
            }
            Err(error) => {
                note!("step {} of view {} failed: {error:#}", self.args.step, request.view);
                self.fail(request)
            }
        }
    }

    fn is_fenced(&self, view: u32) -> bool {
        self.fencing.as_ref().is_none_or(|(agents, has_watchdogs)| {
            let is_awaited = |&node: &_| !has_watchdogs || agents.of(node).is_some();
            Board::status().is_ok_and(|it| it.view == view && !it.unfenced.iter().any(is_awaited))
        })
    }

    fn spawn(&self, request: StepRequest) -> Result<ProcessGroup> {
        let mut command = child_command(&self.args.command);
        command
            .stdin(Stdio::null())
            .env("HIDRA_VIEW", request.view.to_string())
            .env("HIDRA_STEP", self.args.step.to_string())
            .env("HIDRA_NODE", self.node.status()?.node.to_string())
            .env("HIDRA_MASTER", request.members.first().unwrap_or_default().to_string())
            .env("HIDRA_MEMBERS", request.members.to_string())
            .env("HIDRA_ARRIVED", request.arrived.to_string())
            .env("HIDRA_LEFT", request.left.to_string());
        ProcessGroup::start(command)
    }

    fn report(&self, request: StepRequest, outcome: Outcome) -> Result<()> {
        if !self.node.complete_step(self.registration, request.view, outcome)? {
            note!("step {} of view {} ended too late to count", self.args.step, request.view);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use hidra_uapi::{self as uapi, EVENT_CLOSED, EVENT_DOWN, EVENT_RUN_STEP, EVENT_VIEW};
    use zerocopy::FromZeros;

    use super::*;

    /// Why view 5's turn, due at 100 ns, has lapsed after these events.
    fn lapse(events: &[(u32, u32)], now: u64) -> Option<&'static str> {
        let mut pending = PendingWork::default();
        for &(kind, view) in [(EVENT_RUN_STEP, 5)].iter().chain(events) {
            let raw = uapi::Event { kind, view, took_ns: 100, ..FromZeros::new_zeroed() };
            pending.take_in(Event::from(&raw));
        }
        pending.lapse(pending.request.unwrap(), BootTime::from_nanos(now))
    }

    #[test]
    fn older_events_that_a_request_overtook_do_not_cancel_it() {
        let older = [(EVENT_VIEW, 4), (EVENT_CLOSED, 4), (EVENT_DOWN, 0), (EVENT_VIEW, 5)];
        assert_eq!(lapse(&older, 99), None);
    }

    #[test]
    fn a_turn_lapses_with_its_view_or_its_deadline() {
        for end in [(EVENT_CLOSED, 5), (EVENT_VIEW, 6), (EVENT_DOWN, 0)] {
            assert_eq!(lapse(&[(EVENT_VIEW, 5), end], 0), Some("the view closed"));
        }
        assert_eq!(lapse(&[(EVENT_VIEW, 5)], 100), Some("its deadline passed"));
    }
}
