//! `hidractl service hold` and `clean`: the process that runs one service, or stops what is left of one.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{bail, Result};
use hidra::{BootTime, Delivery, Error, EventKind, Inbox, Node, Outcome, Port, PortOptions};
use hidra::{Registration, StepFlags, Wait};
use hidra_cli::Signals;
use hidra_services_core::{decode, encode, group_of, longest_grace, Goal, Holder, HolderState};
use hidra_services_core::{Instruction, Order, Peer, Phase, Task, Timing};
use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

use super::confined::{lapse_of, raise_priority};
use super::definition::Definition;
use super::records::{self, Contents};
use super::resources::{Happening, Runner};
use super::source::Source;
use super::{change_of, now, offer, peer_of};

/// How often to look again at what gives no notice: the lease, and room to send.
const RETRY: Duration = Duration::from_millis(2);
const PERIOD: Duration = Duration::from_millis(100);
/// The step that a holder registers for the sake of its flag. It does nothing there.
const STEP: u32 = 99;
const STEP_DEADLINE: Duration = Duration::from_millis(100);
/// An armed holder that hangs for so many check-ins is killed.
const HANG_LIMIT: u32 = 5;

/// Takes the node out of the cluster if this process dies or hangs, so that the node is fenced.
struct Guard {
    registration: Registration,
    timer: Timer,
}

/// The holder's place in its service's group.
struct Place {
    port: Port,
    inbox: Inbox,
    manager: Option<Peer>,
    /// What that has been told.
    told: Option<HolderState>,
    is_draining: bool,
}

struct Process<'a> {
    name: &'a str,
    definition: Definition,
    timing: Timing,
    check_in: Duration,
    node: Node,
    place: Option<Place>,
    guard: Option<Guard>,
    core: Holder,
    runner: Runner<'a>,
}

/// Its input is its record, which stays unless the service has surely stopped.
pub fn run(name: &str, holds: bool) -> Result<()> {
    nix::unistd::setsid()?;
    nix::sys::prctl::set_name(c"hidra-holder")?;
    // So it can tell when all processes of a helper are gone.
    nix::sys::prctl::set_child_subreaper(true)?;
    let signals = Signals::catch(&[Signal::SIGHUP])?;
    let Contents { source, is_search, .. } = serde_json::from_reader(io::stdin().lock())?;
    let definition = Definition::parse(&source)?;
    let mut runner = Runner::new(name, definition.resources.clone(), &signals);
    let core = match holds {
        true => Holder::new(definition.plan()),
        false => {
            Holder::cleaning(definition.plan(), search(&mut runner, name, !is_search, &signals)?)
        }
    };
    raise_priority();
    let node = Node::open()?;
    let status = node.status()?;
    let (timing, check_in) = (definition.timing(status.lease), longest_grace(status.lease));
    runner.node = status.node;
    let mut process = Process {
        name,
        definition,
        timing,
        check_in,
        node,
        place: None,
        guard: None,
        core,
        runner,
    };
    if let Some(Err(error)) = holds.then(|| process.join()) {
        note!("{name} cannot join its group: {error}");
        // The manager would otherwise start the next at once.
        std::thread::sleep(PERIOD);
        process.core.set_goal(Goal::Stop);
    }
    process.serve(&signals)
}

/// Returns how many of the resources must be stopped, from the first on.
fn search(runner: &mut Runner, name: &str, had_holder: bool, signals: &Signals) -> Result<usize> {
    let mut found = 0;
    for index in 0..runner.resources.len() {
        let deadline = BootTime::now() + runner.resources[index].check.timeout;
        runner.search(index, had_holder)?;
        while runner.is_busy() && !deadline.remaining().is_zero() {
            signals.sleep(None, Some(deadline.remaining()))?;
            runner.poll()?;
        }
        runner.abandon();
        if !runner.is_absent(index) {
            note!("{name}: found {}, which has no holder", runner.resources[index].kind);
            found = index + 1;
        }
    }
    Ok(found)
}

impl Process<'_> {
    fn join(&mut self) -> Result<(), Error> {
        let port = Port::open(PortOptions::default().check_in(self.check_in).reserve().yields())?;
        port.join_reserved(&group_of(self.name))?;
        self.place = Some(Place {
            port,
            inbox: Inbox::default(),
            manager: None,
            told: None,
            is_draining: false,
        });
        Ok(())
    }

    fn serve(&mut self, signals: &Signals) -> Result<()> {
        let mut has_place = self.place.is_some();
        loop {
            self.attend_to_node()?;
            if has_place && !self.keeps_place() {
                note!("{}: this node has lost its lease, so the service stops here", self.name);
                self.core.set_goal(Goal::Stop);
                has_place = false;
            }
            let error = self.core.error().map(String::from).zip(Some(self.core.restarts()));
            for happening in self.runner.poll()? {
                match happening {
                    Happening::Outcome(outcome) => self.core.handle_outcome(now(), outcome),
                    Happening::End(index, cause) => {
                        self.core.handle_end(now(), index, cause.as_deref())
                    }
                }
            }
            let is_told = has_place && self.tell();
            if self.act()? {
                return Ok(());
            }
            if let Some(new) =
                self.core.error().filter(|it| error != Some((it.to_string(), self.core.restarts())))
            {
                note!("{}: {new}", self.name);
            }
            let is_told = !has_place || is_told && self.tell();

            let (pipe, limit) = self.runner.awaited();
            let due = self.core.deadline().map(|it| it.saturating_sub(now()).max(RETRY));
            let nap = [limit, due, (!is_told).then_some(RETRY)]
                .into_iter()
                .flatten()
                .fold(PERIOD, Duration::min);
            // The descriptors of a port that is fenced or a daemon that is gone stay readable.
            let port = self
                .place
                .iter()
                .filter(|_| has_place)
                .flat_map(|it| [it.port.as_fd(), self.node.as_fd()]);
            if signals.sleep_on(port.chain(pipe), Some(nap))?.stop {
                self.core.set_goal(Goal::Stop);
            }
        }
    }

    /// Says whether the holder has finished.
    fn act(&mut self) -> Result<bool> {
        let may_serve = self.place.as_ref().is_some_and(|it| it.port.may_serve());
        while let Some(instruction) = self.core.poll(now(), may_serve) {
            match instruction {
                Instruction::Run(task) => {
                    let armed =
                        if self.definition.rules.outlives_lease { self.arm() } else { Ok(()) };
                    match (task, armed) {
                        (Task::Start(_), Err(error)) => bail!(
                            "{} cannot start, since nothing would fence it: {error}",
                            self.name
                        ),
                        _ => self.runner.begin(
                            task,
                            self.place.as_ref().map(|it| (&it.port, self.timing.grace)),
                        ),
                    }
                }
                Instruction::Kill => self.runner.kill(),
                Instruction::Abandon => self.runner.abandon(),
                Instruction::Fence => {
                    self.tell();
                    note!(
                        "{}: {}, so this node leaves, to be fenced",
                        self.name,
                        self.core.error().unwrap_or_default()
                    );
                    // While the port is open, since the others take its end for that of all its processes.
                    let _ = Node::open().and_then(|it| {
                        it.register_step(STEP, STEP_DEADLINE, StepFlags::LEAVE_ON_DEATH)
                    });
                    while self.place.as_ref().is_some_and(|it| it.port.lease().is_some()) {
                        std::thread::sleep(RETRY);
                    }
                    // Dropping a keeper would wait for its processes.
                    std::process::exit(1);
                }
                Instruction::Finish => {
                    self.guard.iter().for_each(|it| _ = self.node.drop_step(it.registration));
                    records::remove(self.name)?;
                    self.place.iter().for_each(|it| _ = it.port.close());
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn arm(&mut self) -> Result<()> {
        if self.guard.is_none() {
            let kill_us = SigevNotify::SigevSignal { signal: Signal::SIGKILL, si_value: 0 };
            let timer = Timer::new(ClockId::CLOCK_BOOTTIME, SigEvent::new(kill_us))?;
            let registration =
                self.node.register_step(STEP, STEP_DEADLINE, StepFlags::LEAVE_ON_DEATH)?;
            self.guard = Some(Guard { registration, timer });
            self.attend_to_node()?;
        }
        Ok(())
    }

    fn attend_to_node(&mut self) -> Result<()> {
        if let Some(guard) = &mut self.guard {
            guard.timer.set(
                Expiration::OneShot((self.check_in * HANG_LIMIT).into()),
                TimerSetTimeFlags::empty(),
            )?;
        }
        for event in self.node.pending_events().unwrap_or_default() {
            if let EventKind::RunStep { registration, view, .. } = event.kind {
                let _ = self.node.complete_step(registration, view, Outcome::Done);
            }
        }
        Ok(())
    }

    fn keeps_place(&mut self) -> bool {
        // A newcomer would not wait out a grace that a shorter lease no longer allows.
        let is_too_long =
            |it: hidra::Status| it.quorate && self.timing.grace > longest_grace(it.lease);
        let is_over = self.node.status().is_ok_and(is_too_long) || self.receive().is_err();
        !is_over
            && self
                .place
                .as_ref()
                .and_then(|it| lapse_of(&it.port))
                .is_some_and(|it| it < self.timing.grace)
    }

    fn receive(&mut self) -> Result<(), Error> {
        let Some(Place { port, inbox, manager, told, is_draining }) = &mut self.place else {
            return Ok(());
        };
        port.check_in()?;
        let deliveries = match port.receive(inbox, Wait::Never) {
            Err(Error::TimedOut) => return Ok(()),
            received => received?,
        };
        let me = peer_of(port.address());
        for delivery in deliveries {
            match (delivery, change_of(delivery).map(|it| it.1)) {
                (_, Some(change)) if change.departure.is_some() => {
                    _ = manager.take_if(|it| *it == change.peer)
                }
                (_, Some(change)) if change.peer == me => self.runner.token = change.stamp,
                // This process has the record, so no other holder is on this node.
                (_, Some(change)) if change.peer.node == me.node => {
                    (*manager, *told) = (Some(change.peer), None)
                }
                (Delivery::Message { from, bytes }, _) if *manager == Some(peer_of(from)) => {
                    let Some(Order { goal, definition }) = decode(bytes) else { continue };
                    self.core.set_goal(goal);
                    let parsed = definition.and_then(|text| {
                        Definition::parse(&Source { path: String::new(), text }).ok()
                    });
                    if let Some(new) = parsed.filter(|it| {
                        it.rules.resources_digest == self.definition.rules.resources_digest
                    }) {
                        self.core.replan(new.plan());
                        (self.runner.resources, self.definition) = (new.resources.clone(), new);
                    }
                }
                (Delivery::Fenced { .. }, _) => return Err(Error::Fenced),
                (Delivery::Drain, _) => *is_draining = true,
                _ => {}
            }
        }
        Ok(())
    }

    /// Says whether the manager has the present state. Without one, nobody would give the order to stop.
    fn tell(&mut self) -> bool {
        let Some(place) = self.place.as_mut().filter(|_| self.runner.token != 0) else {
            return true;
        };
        let state = HolderState {
            phase: self.core.phase(),
            timing: self.timing,
            digest: self.definition.rules.digest,
            resources_digest: self.definition.rules.resources_digest,
            claims: self.definition.rules.claims.clone(),
            restarts: self.core.restarts(),
            error: self.core.error().map(Into::into),
        };
        match place.manager {
            None if place.is_draining || matches!(state.phase, Phase::Waiting | Phase::Failed) => {
                self.core.set_goal(Goal::Stop)
            }
            Some(manager) if place.told.as_ref() != Some(&state) => {
                place.told = offer(&place.port, manager, &encode(&state)).then_some(state);
                return place.told.is_some();
            }
            _ => {}
        }
        true
    }
}
