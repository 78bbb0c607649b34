//! One node's manager, for as long as it has one port.
//!
//! All managers are in one group, and in the group of each service. So each sees every holder come and
//! go, and in the same order. Any other port in a service's group is a holder.

mod deciding;
mod reporting;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::choices::Version;
use crate::fencing::Fencing;
use crate::placement::Decision;
use crate::succession::longest_grace;
use crate::suspects::Suspects;
use crate::wire::Report;
use crate::{
    decode, encode, Agents, Change, Choice, Choices, Departure, HolderState, Mode, NodeId,
};
use crate::{Nodes, Order, Peer, Phase, Rules, Stamp, Succession, Time, Timing, View};

/// The pause before a node that has given up on a service may try again. Each failure doubles it.
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(160);
/// That of a service whose file this node lacks.
const UNKNOWN_STOP_TIME: Duration = Duration::from_millis(250);

/// The files that a manager goes by.
#[derive(Clone, Debug, Default)]
pub struct Files {
    /// The services, by name.
    pub services: BTreeMap<String, Service>,
    /// The fence agents.
    pub agents: Agents,
    /// Why these are not the files that the node has now.
    pub error: Option<String>,
}

/// A service's file.
#[derive(Clone, Debug)]
pub struct Service {
    /// What it means for the manager.
    pub rules: Rules,
    /// Its text, for the holder.
    pub definition: String,
}

/// A service has a record on a node from before its holder is started until its stop is confirmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    /// The process that it belongs to lives.
    Held,
    /// That has ended.
    Abandoned,
}

/// What a process is started for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    /// To join the service's group, and to follow orders.
    Hold,
    /// To stop whatever of the service it finds.
    Clean,
}

/// What the driver is to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Join this service's group.
    Join(String),
    /// Make this service's record if there is none, and start a process for it.
    Spawn(String, Job),
    /// Run this node's fence agent, and report to [`Manager::handle_fencing`].
    Fence(NodeId),
}

/// One service, as this manager sees it.
#[derive(Default)]
struct Tracked {
    line: Succession,
    /// The stamp of this manager's joining, until the suspects have been listed.
    joined: Option<Stamp>,
    suspects: Suspects,
    /// What no other service may have beside it.
    claims: BTreeSet<String>,
    record: Option<Record>,
    /// Whether this node has been searched for the service since anybody else could have started it.
    is_searched: bool,
    next_cleaning: Time,
    /// What the holders have said, directly or through their managers.
    states: BTreeMap<Peer, HolderState>,
    /// The last order to the holder on this node, and whether it has been sent.
    order: Option<(Peer, Order, bool)>,
    failure: Option<LocalFailure>,
    decision: Option<Decision>,
}

struct LocalFailure {
    holder: Peer,
    cause: String,
    count: u32,
    retry_at: Time,
    under: FailureKey,
}

/// A failure is forgotten when an operator makes a choice about the service, or its file changes.
type FailureKey = ([[Option<Version>; 2]; 2], Option<u64>);

/// Decides with the other managers where each service runs, and tells this node's holders.
pub struct Manager {
    me: Peer,
    files: Files,
    view: View,
    /// The longest grace that any lease so far has allowed.
    longest_grace: Duration,
    /// All managers, oldest first, with their latest reports.
    managers: Vec<(Peer, Option<Report>)>,
    /// Those that lack this one's.
    untold: BTreeSet<Peer>,
    seen: Stamp,
    choices: Choices,
    stored: Choices,
    is_informed: bool,
    is_leaving: bool,
    fencing: Fencing,
    services: BTreeMap<String, Tracked>,
}

impl Manager {
    /// The driver joins the group of all managers, before any other.
    pub fn new(me: Peer, view: View, files: Files, stored: Choices) -> Self {
        Self {
            me,
            files,
            longest_grace: longest_grace(view.lease),
            view,
            managers: Vec::new(),
            untold: BTreeSet::new(),
            seen: 0,
            choices: stored.clone(),
            stored,
            is_informed: false,
            is_leaving: false,
            fencing: Fencing::default(),
            services: BTreeMap::new(),
        }
    }

    /// Goes by other files from now on.
    pub fn set_files(&mut self, files: Files) {
        let digest =
            |files: &Files, name| files.services.get(name).map(|it| it.rules.resources_digest);
        for (name, service) in &mut self.services {
            service.is_searched &= digest(&self.files, name) == digest(&files, name);
        }
        self.files = files;
    }

    /// The group of all managers has changed.
    pub fn handle_managers(&mut self, Change { peer, stamp, departure }: Change) {
        self.seen = self.seen.max(stamp);
        self.managers.retain(|it| it.0 != peer);
        self.untold.remove(&peer);
        if departure.is_none() {
            self.managers.push((peer, None));
            self.untold.extend((peer != self.me).then_some(peer));
        }
    }

    /// A service's group has changed.
    pub fn handle_change(
        &mut self,
        now: Time,
        name: &str,
        Change { peer, stamp, departure }: Change,
    ) {
        self.seen = self.seen.max(stamp);
        let stop_time = self.rules(name).map_or(UNKNOWN_STOP_TIME, |it| it.stop_time);
        let assumed = Timing { grace: self.longest_grace, stop_time };
        let is_manager = self.managers.iter().any(|it| it.0 == peer);
        let Some(service) = self.services.get_mut(name) else { return };
        match departure {
            None if peer == self.me => {
                service.line.begin(now, assumed);
                service.joined = Some(stamp);
            }
            None if is_manager => {}
            None => service.line.joined(peer, stamp),
            Some(departure) => {
                service.states.remove(&peer);
                let was_first = service.line.left(peer, departure, now, assumed);
                match departure {
                    _ if !was_first => {}
                    Departure::Closed => service.suspects.clear(peer.node),
                    _ if peer.node == self.me.node => {
                        self.fail(now, name, peer, "its holder was killed, or hung")
                    }
                    _ => service.suspects.add(peer, stamp),
                }
            }
        }
    }

    /// Only members of the groups are listened to. A sender that is not yet known to be one says it all
    /// again once it hears from this manager.
    pub fn handle_message(&mut self, now: Time, from: Peer, bytes: &[u8]) {
        if let Some((_, latest)) = self.managers.iter_mut().find(|it| it.0 == from) {
            let Some(report) = decode::<Report>(bytes) else { return };
            self.choices.merge(&report.choices);
            self.fencing.handle_report(from, &report);
            for (name, (holder, state)) in
                report.services.iter().filter_map(|(name, it)| Some((name, it.holder.clone()?)))
            {
                self.services.get_mut(name).into_iter().for_each(|it| it.hear(holder, &state));
            }
            if latest.replace(report).is_none() {
                self.untold.insert(from);
            }
            return;
        }
        let held = self.services.iter_mut().find(|it| it.1.line.contenders().any(|it| it == from));
        let Some(((name, service), state)) = held.zip(decode::<HolderState>(bytes)) else { return };
        service.hear(from, &state);
        if matches!(state.phase, Phase::Failed | Phase::Stuck) {
            let name = name.clone();
            self.fail(now, &name, from, state.error.as_deref().unwrap_or_default());
        }
    }

    /// A node has arrived in a view. The driver tells of each, up to the view that it next gives to
    /// [`Self::tick`] at least.
    pub fn handle_arrival(&mut self, node: NodeId, view: u32) {
        self.fencing.handle_arrival(node, view);
    }

    /// A node's fence agent has ended.
    pub fn handle_fencing(&mut self, now: Time, node: NodeId, outcome: Result<(), String>) {
        self.fencing.handle_outcome(node, outcome, now);
    }

    /// These choices are on the disk.
    pub fn handle_stored(&mut self, stored: Choices) {
        self.stored = stored;
    }

    /// What the driver must store, whenever it changes.
    pub fn choices(&self) -> &Choices {
        &self.choices
    }

    /// Makes an operator's choice, and returns it for [`Self::is_confirmed`].
    pub fn choose(&mut self, choice: Choice) -> Result<Choices, String> {
        self.check(&choice)?;
        let chosen = self.choices.next(choice, self.me.node, self.seen);
        self.choices.merge(&chosen);
        Ok(chosen)
    }

    /// Whether all managers go by a choice, and enough have stored it to outlast a power cut.
    pub fn is_confirmed(&self, chosen: &Choices) -> bool {
        let has_it =
            |it: &Option<Report>| it.as_ref().is_some_and(|it| it.choices.includes(chosen));
        let stored = Nodes::from_iter(self.reports().filter(|it| it.1.is_stored).map(|it| it.0));
        self.managers.iter().all(|it| has_it(&it.1)) && self.view.is_enough(&stored)
    }

    /// An operator vouches that a node is off. Says whether it is outside the view.
    pub fn confirm_off(&mut self, node: NodeId) -> bool {
        self.fencing.confirm(node)
    }

    /// The node is about to go down.
    pub fn leave(&mut self) {
        self.is_leaving = true;
    }

    /// Whether the driver may close the port for that. The others then know that they need not fence.
    pub fn has_left(&self) -> bool {
        let knows =
            |it: &Option<Report>| it.as_ref().is_some_and(|it| it.retired.contains(&self.me.node));
        self.is_leaving && self.managers.iter().all(|it| knows(&it.1))
    }

    /// Sends what is due with `send`, which says whether a message was accepted. Says whether all was.
    pub fn flush(&mut self, mut send: impl FnMut(Peer, &[u8]) -> bool) -> bool {
        if let Some(report) =
            self.report_of(self.me.node).filter(|_| !self.untold.is_empty()).map(encode)
        {
            self.untold.retain(|&peer| !send(peer, &report));
        }
        let mut is_done = self.untold.is_empty();
        for (holder, order, is_sent) in
            self.services.values_mut().filter_map(|it| it.order.as_mut())
        {
            *is_sent = *is_sent || send(*holder, &encode(order));
            is_done &= *is_sent;
        }
        is_done
    }

    /// When a holder on this node may start. Less urgent work is done at any later [`Self::tick`], so the
    /// driver also calls that a few times a second.
    pub fn deadline(&self, now: Time) -> Option<Time> {
        let turns = self.services.values().filter_map(|it| it.line.turn());
        let starts = turns.filter(|it| it.0.node == self.me.node).map(|it| it.2);
        starts.chain([now + self.view.fencing_left]).filter(|&it| it > now).min()
    }

    fn reports(&self) -> impl Iterator<Item = (NodeId, &Report)> {
        self.managers.iter().filter_map(|(peer, report)| Some((peer.node, report.as_ref()?)))
    }

    fn report_of(&self, node: NodeId) -> Option<&Report> {
        self.reports().filter(|it| it.0 == node).map(|it| it.1).last()
    }

    /// If the nodes' files differ, that of the oldest manager counts.
    fn rules(&self, name: &str) -> Option<&Rules> {
        let reported = self.reports().find_map(|it| it.1.services.get(name)?.rules.as_ref());
        reported.or(self.files.services.get(name).map(|it| &it.rules))
    }

    fn can_fence(&self, node: NodeId) -> bool {
        self.view.has_watchdogs || self.files.agents.nodes.contains(&node)
    }

    fn failure_key(&self, name: &str) -> FailureKey {
        let choices = [name, self.root_of(name)].map(|it| self.choices.versions_of(it));
        (choices, self.files.services.get(name).map(|it| it.rules.digest))
    }

    /// The service that decides where this one runs.
    pub fn root_of<'a>(&'a self, name: &'a str) -> &'a str {
        self.partners(name).last().unwrap_or(name)
    }

    /// The service itself, the one that it must be with, and so on.
    fn partners<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        std::iter::successors(Some(name), |it| self.rules(it)?.with.as_deref())
            .take(self.services.len() + 1)
    }

    fn fail(&mut self, now: Time, name: &str, holder: Peer, cause: &str) {
        let under = self.failure_key(name);
        let Some(Tracked { failure, .. }) = self.services.get_mut(name) else { return };
        if failure.as_ref().is_none_or(|it| it.holder != holder) {
            let count = failure.as_ref().map_or(0, |it| it.count + 1);
            let retry_at = now + (FIRST_RETRY * (1 << count.min(16))).min(LONGEST_RETRY);
            *failure = Some(LocalFailure { holder, cause: cause.into(), count, retry_at, under });
        }
    }

    fn check(&self, choice: &Choice) -> Result<(), String> {
        let is_host = |node| self.view.hosts().any(|it| it == node);
        let refusal = match *choice {
            _ if !self.is_informed => "too few managers run to know the earlier choices".into(),
            Choice::Mode(ref name, _) | Choice::Move(ref name, _) if self.rules(name).is_none() => {
                format!("there is no service {name:?}")
            }
            Choice::Move(_, Some(node)) | Choice::Drain(node, true) if !is_host(node) => {
                format!("the cluster has no node {node} that can run services")
            }
            Choice::Move(ref name, _) if self.root_of(name) != name => {
                format!("{name} is with {}, so move that", self.root_of(name))
            }
            Choice::Move(ref name, Some(node))
                if self.rules(name).is_some_and(|it| !it.allows(node)) =>
            {
                format!("node {node} is not among the nodes of {name}")
            }
            Choice::Move(_, Some(node)) if self.choices.drained().contains(&node) => {
                format!("node {node} is drained")
            }
            Choice::Move(_, Some(node)) if self.report_of(node).is_none() => {
                format!("no manager runs on node {node}")
            }
            Choice::Mode(ref name, Mode::Started) => {
                let is_stopped = |it: &&str| self.choices.mode(it) == Mode::Stopped;
                let Some(partner) =
                    self.partners(name).skip(1).find(|it| it != name && is_stopped(it))
                else {
                    return Ok(());
                };
                format!("{name} is with {partner}, which is stopped, so start that first")
            }
            Choice::Drain(node, true) => {
                let stays = |it: &(&String, &Tracked)| {
                    self.choices.mode(it.0) == Mode::Unmanaged && it.1.holder_on(node).is_some()
                };
                let Some((name, _)) = self.services.iter().find(stays) else { return Ok(()) };
                format!(
                    "{name} is unmanaged and would stay on node {node}, so start or stop it first"
                )
            }
            _ => return Ok(()),
        };
        Err(refusal)
    }
}

impl Tracked {
    fn hear(&mut self, holder: Peer, state: &HolderState) {
        if self.line.contenders().any(|it| it == holder) {
            self.line.heard(holder, state.timing);
            self.states.insert(holder, state.clone());
        }
    }

    /// Whether a holder that has left may have left something behind.
    fn may_have_remains(&self, now: Time) -> bool {
        now < self.line.clear_at() || self.suspects.iter().any(|it| it.1)
    }

    fn holder_on(&self, node: NodeId) -> Option<Peer> {
        self.line.contenders().filter(|it| it.node == node).last()
    }

    fn phase_on(&self, node: NodeId) -> Option<Phase> {
        Some(self.states.get(&self.holder_on(node)?)?.phase)
    }

    /// Whether the holder on this manager's node has been told to start, by this manager or an earlier one.
    fn is_started_on(&self, node: NodeId) -> bool {
        let is_told = self.order.as_ref().is_some_and(|it| it.1.goal == crate::Goal::Run);
        is_told || self.phase_on(node).is_some_and(|it| it != Phase::Waiting)
    }
}
