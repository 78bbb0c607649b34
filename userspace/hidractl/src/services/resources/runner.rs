//! Carries out a holder's tasks without blocking. What ends with the lease gets a keeper, and all other
//! work a helper.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use hidra::{BootTime, NodeId, Port};
use hidra_cli::{as_child, Signals};
use hidra_services_core::Task;
use nix::fcntl::OFlag;
use nix::sys::memfd::{memfd_create, MFdFlags};
use nix::sys::signal::{killpg, Signal};
use nix::unistd::{self, Pid};

use super::helper::{Assignment, Work, ABSENT, VARIABLES};
use super::neighbours::Neighbours;
use super::{Address, Kind, Resource};
use crate::services::confined::{self, Confined, Ending, KillTimer};
use crate::services::own_command;

/// What a keeper writes once its address is there. Anything else is why it is not.
const READY: &str = "\n";

pub enum Happening {
    /// The task has ended.
    Outcome(Result<(), String>),
    /// A resource has ended by itself, or without a cause because its lease seemed over.
    End(usize, Option<String>),
}

enum Pending {
    Done(Result<(), String>),
    Helper(usize, Work, Child),
    /// The pipe on which an address's keeper reports.
    Acquiring(usize, File),
    /// With the time at which it is killed.
    Ending(usize, BootTime),
}

#[derive(Default)]
struct Slot {
    keeper: Option<Confined>,
    /// It is known that nothing of it is there, so it needs no stop.
    is_absent: bool,
}

pub struct Runner<'a> {
    service: &'a str,
    pub resources: Vec<Resource>,
    pub node: NodeId,
    pub token: u64,
    signals: &'a Signals,
    slots: Vec<Slot>,
    pending: Option<Pending>,
}

impl<'a> Runner<'a> {
    pub fn new(service: &'a str, resources: Vec<Resource>, signals: &'a Signals) -> Self {
        let slots = resources.iter().map(|_| Slot::default()).collect();
        Self { service, resources, node: 0, token: 0, signals, slots, pending: None }
    }

    /// `lease` is the port that keepers go by, and their grace.
    pub fn begin(&mut self, task: Task, lease: Option<(&Port, Duration)>) {
        let pending = match task {
            Task::Start(index) => self.start(index, lease),
            Task::Check(index) => self.delegate(index, Work::Check),
            Task::Stop(index) => self.stop(index),
        };
        self.pending =
            Some(pending.unwrap_or_else(|error| Pending::Done(Err(format!("{error:#}")))));
    }

    /// Has a helper find out whether a resource is there. It counts as there unless that succeeds.
    pub fn search(&mut self, index: usize, had_holder: bool) -> Result<()> {
        self.slots[index].is_absent = !self.resources[index].kind.outlives_lease();
        if !self.slots[index].is_absent {
            self.pending = Some(self.delegate(index, Work::Search { had_holder })?);
        }
        Ok(())
    }

    pub fn is_absent(&self, index: usize) -> bool {
        self.slots[index].is_absent
    }

    pub fn is_busy(&self) -> bool {
        self.pending.is_some()
    }

    pub fn kill(&mut self) {
        match &self.pending {
            Some(Pending::Helper(_, _, child)) => {
                _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL)
            }
            Some(Pending::Acquiring(index, _)) => {
                self.slots[*index].keeper.iter().for_each(Confined::kill)
            }
            _ => {}
        }
    }

    pub fn abandon(&mut self) {
        self.kill();
        self.pending = None;
    }

    /// What to wait for, beside the ends of children.
    pub fn awaited(&self) -> (Option<BorrowedFd>, Option<Duration>) {
        match &self.pending {
            Some(Pending::Done(_)) => (None, Some(Duration::ZERO)),
            Some(Pending::Acquiring(_, pipe)) => (Some(pipe.as_fd()), None),
            Some(Pending::Ending(_, kill_at)) => {
                (None, Some(kill_at.remaining()).filter(|it| !it.is_zero()))
            }
            _ => (None, None),
        }
    }

    pub fn poll(&mut self) -> Result<Vec<Happening>> {
        let mut happenings = Vec::new();
        for (index, slot) in self.slots.iter_mut().enumerate() {
            let Some(ending) = slot.keeper.as_mut().map(Confined::ending).transpose()?.flatten()
            else {
                continue;
            };
            slot.keeper = None;
            let cause = match ending {
                Ending::Exited(status) | Ending::Abandoned(status) => {
                    Some(format!("ended with status {status}"))
                }
                Ending::Killed => None,
            };
            if !matches!(self.pending, Some(Pending::Ending(it, _) | Pending::Acquiring(it, _)) if it == index)
            {
                happenings.push(Happening::End(index, cause));
            }
        }
        if let Some(outcome) = self.outcome()? {
            self.pending = None;
            happenings.push(Happening::Outcome(outcome));
        }
        self.reap();
        Ok(happenings)
    }

    fn reap(&self) {
        let helper = self.pending.iter().filter_map(|it| match it {
            Pending::Helper(_, _, child) => Some(Pid::from_raw(child.id() as i32)),
            _ => None,
        });
        let keepers = self.slots.iter().filter_map(|it| it.keeper.as_ref()?.pid());
        confined::reap_all_but(&Vec::from_iter(keepers.chain(helper)));
    }

    fn outcome(&mut self) -> Result<Option<Result<(), String>>> {
        Ok(match &mut self.pending {
            None => None,
            Some(Pending::Done(outcome)) => Some(outcome.clone()),
            Some(Pending::Helper(index, work, child)) => {
                let Some(status) = child.try_wait()? else { return Ok(None) };
                // A killed helper's children can be stuck in the kernel, and take effect later.
                let group = Pid::from_raw(child.id() as i32);
                if status.code().is_none() && killpg(group, Signal::SIGKILL).is_ok() {
                    return Ok(None);
                }
                let cause = child
                    .stdout
                    .take()
                    .map(io::read_to_string)
                    .transpose()?
                    .filter(|it| !it.is_empty());
                if matches!(work, Work::Start | Work::Search { .. }) {
                    self.slots[*index].is_absent = status.code() == Some(ABSENT.into());
                }
                Some(
                    status
                        .success()
                        .then_some(())
                        .ok_or_else(|| cause.unwrap_or(status.to_string())),
                )
            }
            Some(Pending::Acquiring(index, pipe)) => {
                let mut report = [0; 512];
                let report =
                    pipe.read(&mut report).map(|length| String::from_utf8_lossy(&report[..length]));
                match (report.as_deref(), self.slots[*index].keeper.is_some()) {
                    (Ok(READY), true) => Some(Ok(())),
                    (Err(_), true) => None,
                    (Ok(READY | "") | Err(_), _) => Some(Err("its keeper was killed".into())),
                    (Ok(cause), _) => Some(Err(cause.into())),
                }
            }
            Some(Pending::Ending(index, kill_at)) => {
                let keeper = self.slots[*index].keeper.as_ref();
                keeper
                    .filter(|_| kill_at.remaining().is_zero())
                    .into_iter()
                    .for_each(Confined::kill);
                keeper.is_none().then_some(Ok(()))
            }
        })
    }

    fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        VARIABLES.into_iter().zip([
            self.token.to_string(),
            self.service.into(),
            self.node.to_string(),
        ])
    }

    fn start(&mut self, index: usize, lease: Option<(&Port, Duration)>) -> Result<Pending> {
        let (port, grace) = lease.context("it has no port")?;
        let kill_timer = KillTimer::of_lease(port, grace);
        let (keeper, pending) = match &self.resources[index].kind {
            Kind::Command(program) => {
                // Looking up its user can block, so that is left to the init.
                let launch = || match program.command() {
                    Ok(mut command) => confined::spawn(command.envs(self.variables())),
                    Err(error) => {
                        note!("error: {error:#}");
                        Err(confined::CANNOT_RUN)
                    }
                };
                (Confined::launch(launch, kill_timer, self.signals)?, Pending::Done(Ok(())))
            }
            Kind::Address(address) => {
                let (report, writer) = unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
                let alias = format!("HIDRA_SERVICE={} HIDRA_TOKEN={}", self.service, self.token);
                let launch = || {
                    let leader = hold(address, alias, self.signals);
                    let report =
                        leader.as_ref().map_or_else(|error| format!("{error:#}"), |_| READY.into());
                    let _ = File::from(writer).write_all(report.as_bytes());
                    leader.or(Err(1))
                };
                (
                    Confined::launch(launch, kill_timer, self.signals)?,
                    Pending::Acquiring(index, report.into()),
                )
            }
            _ => {
                self.slots[index].is_absent = true;
                return self.delegate(index, Work::Start);
            }
        };
        self.slots[index].keeper = Some(keeper);
        Ok(pending)
    }

    fn stop(&mut self, index: usize) -> Result<Pending> {
        let (slot, resource) = (&self.slots[index], &self.resources[index]);
        match (&slot.keeper, &resource.kind) {
            (Some(keeper), Kind::Address(_)) => keeper.kill(),
            (Some(keeper), _) => keeper.terminate()?,
            (None, kind) if kind.outlives_lease() && !slot.is_absent => {
                return self.delegate(index, Work::Stop)
            }
            (None, _) => {}
        }
        Ok(slot.keeper.as_ref().map_or(Pending::Done(Ok(())), |_| {
            Pending::Ending(index, BootTime::now() + resource.stop_timeout)
        }))
    }

    fn delegate(&self, index: usize, work: Work) -> Result<Pending> {
        let device = |it: &Resource| {
            if let Kind::Mount(it) = &it.kind {
                Some(it.device.clone())
            } else {
                None
            }
        };
        let resource = self.resources[index].clone();
        let shares_device =
            self.resources[..index].iter().any(|it| device(it) == device(&resource));
        let instance = format!("{}-{}", self.service, index + 1);
        let mut input = File::from(memfd_create("assignment", MFdFlags::MFD_CLOEXEC)?);
        input.write_all(&serde_json::to_vec(&Assignment {
            work,
            resource,
            instance,
            shares_device,
        })?)?;
        input.rewind()?;
        let mut helper = as_child(own_command(&["helper"]));
        Ok(Pending::Helper(
            index,
            work,
            helper.envs(self.variables()).stdin(input).stdout(Stdio::piped()).spawn()?,
        ))
    }
}

/// It runs in the init, whose priority has it die on time. Its child talks to the neighbours, at a
/// priority at which they cannot take the processor.
fn hold(address: &Address, alias: String, signals: &Signals) -> Result<Pid> {
    let link = address.link()?;
    let mut tun = Some(address.acquire(alias)?);
    let neighbours = link.map(|it| Neighbours::open(address, it)).transpose()?;
    let child = confined::fork(|| {
        drop(tun.take());
        match &neighbours {
            Some(it) => it.serve(signals)?,
            None => while !signals.sleep(None, None)?.stop {},
        }
        Ok(0)
    })?;
    std::mem::forget(tun);
    Ok(child)
}
