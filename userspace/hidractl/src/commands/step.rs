//! `hidractl step`: runs a command at one step of every reconfiguration.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use hidra::{BootTime, Event, EventKind, Node, NodeSet, Outcome, Registration, StepFlags};
use nix::sys::signal::{killpg, Signal};
use nix::unistd::Pid;

use crate::signals::{child_command, Signals};
use crate::values::duration;

#[derive(clap::Args)]
pub struct Args {
    /// The step. All nodes finish one before any starts the next
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(hidra::MAX_STEP)))]
    step: u32,
    /// How long the cluster waits for the command
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = deadline)]
    deadline: Duration,
    /// What this node does if the command fails or misses its deadline
    #[arg(long, value_name = "POLICY", default_value = "carry-on")]
    on_miss: Policy,
    /// What this node does if hidractl dies
    #[arg(long, value_name = "POLICY", default_value = "carry-on")]
    on_death: Policy,
    /// Start only once every node that left without a goodbye has been reset by its watchdog
    #[arg(long)]
    after_fencing: bool,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Policy {
    CarryOn,
    Leave,
}

fn deadline(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(1)..=hidra::MAX_STEP_DEADLINE;
    Some(duration(text)?).filter(|it| allowed.contains(it)).ok_or("it must be from 1ms to 1h")
}

/// A request to do the step.
#[derive(Clone, Copy)]
struct Turn {
    view: u32,
    members: NodeSet,
    arrived: NodeSet,
    left: NodeSet,
    deadline: BootTime,
}

/// What the events so far ask for. The node queues a request apart from the other events, so
/// their order in the stream means nothing, and view numbers decide.
#[derive(Default)]
struct Agenda {
    turn: Option<Turn>,
    /// The view of the last `View` event.
    committed: u32,
    /// Views below this one are over.
    live_from: u32,
}

impl Agenda {
    fn take_in(&mut self, event: Event) {
        let live_from = match event.kind {
            EventKind::View { view, .. } => {
                self.committed = view;
                view
            }
            EventKind::RunStep { view, members, arrived, left, deadline, .. } => {
                self.turn = Some(Turn { view, members, arrived, left, deadline });
                view
            }
            EventKind::Closed { view } => view.saturating_add(1),
            EventKind::Down { .. } => self.committed.saturating_add(1),
            _ => return,
        };
        self.live_from = self.live_from.max(live_from);
    }

    /// Why the cluster no longer waits for `turn`, if it does not.
    fn lapse(&self, turn: Turn, now: BootTime) -> Option<&'static str> {
        let closed = (turn.view < self.live_from).then_some("the view closed");
        closed.or((now >= turn.deadline).then_some("its deadline passed"))
    }
}

/// The command at work. Dropping it early kills its process group.
struct Job {
    turn: Turn,
    child: Child,
}

impl Drop for Job {
    fn drop(&mut self) {
        // Once the leader is reaped, its number may be another process's.
        if let Ok(None) = self.child.try_wait() {
            let _ = killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

struct Runner<'a> {
    args: &'a Args,
    node: Node,
    registration: Registration,
    agenda: Agenda,
    job: Option<Job>,
}

pub fn run(args: &Args) -> Result<()> {
    let signals = Signals::catch()?;
    let node = Node::open()?;
    let mut flags = StepFlags::empty();
    flags.set(StepFlags::LEAVE_ON_MISS, args.on_miss == Policy::Leave);
    flags.set(StepFlags::LEAVE_ON_DEATH, args.on_death == Policy::Leave);
    flags.set(StepFlags::AFTER_FENCING, args.after_fencing);
    let status = node.status()?;
    let lacks_fencing = status.down_reason.is_none() && status.watchdog_ms == 0;
    let registration = node.register_step(args.step, args.deadline, flags)?;
    note!("registered step {} with the {}", args.step, node.version()?.backend);
    sd_notify::notify(false, &[sd_notify::NotifyState::Ready]).context("cannot tell systemd")?;
    if args.after_fencing && lacks_fencing {
        note!(
            "warning: the cluster has no [watchdog], so the step is missed whenever a node is lost"
        );
    }

    let mut runner = Runner { args, node, registration, agenda: Agenda::default(), job: None };
    loop {
        runner.node.pending_events()?.into_iter().for_each(|event| runner.agenda.take_in(event));
        runner.tend_job()?;
        runner.take_turn()?;
        let limit = runner.job.as_ref().map(|job| job.turn.deadline.remaining());
        if signals.sleep(Some(runner.node.as_fd()), limit)? {
            drop(runner.job);
            return Ok(runner.node.drop_step(registration)?);
        }
    }
}

impl Runner<'_> {
    /// Reports a command that has ended, and kills one that nobody waits for.
    fn tend_job(&mut self) -> Result<()> {
        let Some(job) = &mut self.job else { return Ok(()) };
        let (turn, step) = (job.turn, self.args.step);
        match (job.child.try_wait()?, self.agenda.lapse(turn, BootTime::now())) {
            (Some(status), _) if status.success() => self.report(turn, Outcome::Done)?,
            (Some(status), _) => {
                note!("step {step} of view {} failed ({status})", turn.view);
                self.report(turn, Outcome::Failed)?;
            }
            (None, Some(why)) => note!("killing step {step} of view {}: {why}", turn.view),
            (None, None) => return Ok(()),
        }
        self.job = None;
        Ok(())
    }

    fn take_turn(&mut self) -> Result<()> {
        let turn = self.agenda.turn.take();
        let Some(turn) = turn.filter(|&it| self.agenda.lapse(it, BootTime::now()).is_none()) else {
            return Ok(());
        };
        match self.spawn(turn) {
            Ok(child) => self.job = Some(Job { turn, child }),
            Err(error) => {
                note!("step {} of view {} failed: {error:#}", self.args.step, turn.view);
                self.report(turn, Outcome::Failed)?;
            }
        }
        Ok(())
    }

    fn spawn(&self, turn: Turn) -> Result<Child> {
        child_command(&self.args.command)
            .stdin(Stdio::null())
            .env("HIDRA_VIEW", turn.view.to_string())
            .env("HIDRA_STEP", self.args.step.to_string())
            .env("HIDRA_NODE", self.node.status()?.node.to_string())
            .env("HIDRA_MASTER", turn.members.first().unwrap_or_default().to_string())
            .env("HIDRA_MEMBERS", turn.members.to_string())
            .env("HIDRA_ARRIVED", turn.arrived.to_string())
            .env("HIDRA_LEFT", turn.left.to_string())
            .spawn()
            .with_context(|| format!("cannot run {:?}", self.args.command[0]))
    }

    fn report(&self, turn: Turn, outcome: Outcome) -> Result<()> {
        if !self.node.complete_step(self.registration, turn.view, outcome)? {
            note!("step {} of view {} ended too late to count", self.args.step, turn.view);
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
        let mut agenda = Agenda::default();
        for &(kind, view) in [(EVENT_RUN_STEP, 5)].iter().chain(events) {
            let raw = uapi::Event { kind, view, took_ns: 100, ..FromZeros::new_zeroed() };
            agenda.take_in(Event::from(&raw));
        }
        agenda.lapse(agenda.turn.unwrap(), BootTime::from_nanos(now))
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
