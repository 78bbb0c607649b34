//! Which of the absent nodes surely run nothing, and who runs the fence agent of one that may.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::wire::Report;
use crate::{NodeId, Nodes, Peer, Time, View};

/// The pause between one manager's attempts to fence a node.
const RETRY: Duration = Duration::from_secs(5);

/// What the file of fence agents says.
#[derive(Clone, Debug, Default)]
pub struct Agents {
    /// Of all that it means.
    pub digest: u64,
    /// The nodes that have one. Their watchdogs do not count, since those may pause with the machine.
    pub nodes: Nodes,
    /// How long a node that was never seen has to boot, before it is fenced.
    pub startup_delay: Duration,
}

/// One stretch of time for which a node is outside the view.
struct Absence {
    /// The node has been in no view from this one on.
    since: u32,
    is_fenced: bool,
    /// When this manager may next run the agent.
    due: Time,
    failure: Option<String>,
    /// In how many rounds it has tried and failed.
    rounds: u32,
}

#[derive(Default)]
pub struct Fencing {
    absences: BTreeMap<NodeId, Absence>,
    /// The last view in which each node is known to have been, and its `joined` there.
    last_seen: BTreeMap<NodeId, (u32, Option<u32>)>,
    /// The `joined` of each node whose manager has stopped everything for `hidractl down`.
    retired: BTreeMap<NodeId, u32>,
    /// The agents that run, and the views in which they began.
    running: BTreeMap<NodeId, u32>,
}

impl Fencing {
    /// A node has been in a view, which may be over by the time that the status is read.
    pub fn handle_arrival(&mut self, node: NodeId, view: u32) {
        if self.last_seen.get(&node).is_none_or(|it| it.0 < view) {
            self.last_seen.insert(node, (view, None));
        }
        self.absences.retain(|&other, it| other != node || it.since > view);
    }

    pub fn handle_report(&mut self, manager: Peer, report: &Report) {
        match report.is_leaving && report.is_empty {
            true => self.retired.insert(manager.node, manager.joined),
            false => self.retired.remove(&manager.node),
        };
    }

    pub fn handle_outcome(&mut self, node: NodeId, outcome: Result<(), String>, now: Time) {
        let began_in = self.running.remove(&node);
        // If the node has been a member since, the agent may have cut its power before that.
        if let Some(absence) = self.absences.get_mut(&node).filter(|it| began_in >= Some(it.since))
        {
            absence.is_fenced |= outcome.is_ok();
            absence.rounds += u32::from(outcome.is_err());
            (absence.failure, absence.due) = (outcome.err(), now + RETRY);
        }
    }

    /// An operator vouches that a node is off. Says whether it is absent.
    pub fn confirm(&mut self, node: NodeId) -> bool {
        self.absences.get_mut(&node).map(|it| it.is_fenced = true).is_some()
    }

    /// Takes in the view and the others' reports.
    pub fn update(&mut self, now: Time, view: &View, agents: &Agents, reports: &[&Report]) {
        for (&node, &joined) in &view.members {
            self.handle_arrival(node, view.number);
            if self.last_seen[&node].0 == view.number {
                self.last_seen.insert(node, (view.number, Some(joined)));
            }
        }
        self.absences.retain(|node, _| view.votes.contains_key(node));
        for node in view.hosts().filter(|&it| !view.has(it)) {
            let seen = self.last_seen.get(&node).copied();
            let absence = self.absences.entry(node).or_insert_with(|| Absence {
                since: seen.map_or(view.number, |it| view.number.max(it.0 + 1)),
                is_fenced: self
                    .retired
                    .remove(&node)
                    .is_some_and(|it| seen.is_some_and(|seen| seen.1 == Some(it))),
                due: if seen.is_some() { now } else { now + agents.startup_delay },
                failure: None,
                rounds: 0,
            });
            let is_reset = view.has_watchdogs && view.is_open && view.fencing_left.is_zero();
            let vouches = |it: &&Report| {
                (absence.since..=view.number).contains(&it.view) && it.fenced.contains(&node)
            };
            absence.is_fenced |= absence.since <= view.number
                && (is_reset && !agents.nodes.contains(&node) || reports.iter().any(vouches));
        }
    }

    /// The nodes whose agents are to be run now. Two at once would reset a node twice, so the managers take
    /// turns in rounds, the oldest first.
    pub fn begin(
        &mut self,
        now: Time,
        view: &View,
        agents: &Agents,
        [older, others]: [&[&Report]; 2],
    ) -> Nodes {
        let rounds = |reports: &[&Report], node: &NodeId| {
            let alike = reports.iter().filter(|it| it.agents_digest == agents.digest);
            alike.map(|it| it.fence_rounds.get(node).copied().unwrap_or(0)).min()
        };
        for (node, absence) in &mut self.absences {
            // A manager that has come late does not make up for the rounds that it has missed.
            absence.rounds =
                absence.rounds.max(rounds(others, node).unwrap_or(0).saturating_sub(1));
        }
        let is_due = |&(node, absence): &(&NodeId, &Absence)| {
            let is_ours = rounds(older, node).is_none_or(|it| it > absence.rounds)
                && rounds(others, node).is_none_or(|it| it >= absence.rounds);
            let is_running = self.running.contains_key(node)
                || others.iter().any(|it| it.fencing.contains(node));
            agents.nodes.contains(node)
                && !absence.is_fenced
                && absence.due <= now
                && is_ours
                && !is_running
        };
        let due = Nodes::from_iter(self.absences.iter().filter(is_due).map(|it| *it.0));
        self.running.extend(due.iter().map(|&node| (node, view.number)));
        due
    }

    pub fn is_fenced(&self, node: NodeId) -> bool {
        self.absences.get(&node).is_some_and(|it| it.is_fenced)
    }

    pub fn unfenced(&self) -> Nodes {
        self.absences.iter().filter(|it| !it.1.is_fenced).map(|it| *it.0).collect()
    }

    pub fn describe(&self, report: &mut Report) {
        report.retired = self.retired.keys().copied().collect();
        report.fencing = self.running.keys().copied().collect();
        for (&node, absence) in &self.absences {
            report.fence_rounds.extend((absence.rounds > 0).then_some((node, absence.rounds)));
            match (absence.is_fenced, &absence.failure) {
                (true, _) => _ = report.fenced.insert(node),
                (false, Some(cause)) => _ = report.fence_failures.insert(node, cause.clone()),
                (false, None) => {}
            }
        }
    }
}
