//! Looking at a replicated object from outside.

use std::cmp::Reverse;
use std::time::Instant;

use hidra::{Address, NodeId};
use hidra_orb_core::replication::{name_nodes, Index, Stage, Status};
use hidra_orb_core::Peer;
use serde::Serialize;

use crate::root::RootRef;
use crate::runtime::{address_of, peer_of, Runtime};
use crate::{Error, ErrorKind, Orb, Result, Style};

/// What a replica is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ReplicaRole {
    /// It is current, and orders the writes.
    Serializer,
    /// It is current.
    Cohort,
    /// It is getting the state, or its disk does not count yet.
    Seeding,
    /// Its state may be out of date, so it waits for the other replicas.
    Dormant,
    /// It has no state, and no replica has offered one.
    Waiting,
    /// It was retired, or could not go on.
    Ended,
}

impl From<&Status> for ReplicaRole {
    fn from(status: &Status) -> Self {
        match status.stage {
            Stage::Serializer => Self::Serializer,
            Stage::Cohort if !status.details.is_ready => Self::Seeding,
            Stage::Cohort => Self::Cohort,
            Stage::Seeding => Self::Seeding,
            Stage::Dormant => Self::Dormant,
            Stage::Waiting => Self::Waiting,
            Stage::Ended(_) => Self::Ended,
        }
    }
}

/// Whether a replicated object can be called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Availability {
    /// It can.
    Serving,
    /// It has too few replicas for a write.
    ReadOnly,
    /// It has no current replica, and resumes when enough are back.
    Dormant,
    /// No replica that answered has its state.
    Lost,
    /// It has too few replicas for any call.
    Suspended,
    /// It is checked, and has stopped for good.
    Halted,
}

/// The replicas of an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Replicas {
    /// Whether it can be called.
    pub state: Availability,
    /// How many a write needs.
    pub min_replicas: usize,
    /// How it is replicated.
    pub style: Style,
    /// How many writes at most have been answered, and would be lost with an asynchronous primary.
    pub at_risk: u64,
    /// The object whose transaction it is prepared for. No call runs meanwhile.
    pub prepared_for: Option<String>,
    /// Why it has halted.
    pub halted: Option<String>,
    /// Whether it is kept on disks.
    pub is_durable: bool,
    /// The version of its updates.
    pub format: u32,
    /// The nodes whose disks count.
    pub enrolled: Vec<NodeId>,
    /// On how many nodes it has a current replica that counts.
    pub current_copies: usize,
    /// The nodes whose replicas it lacks or, if it is dormant, waits for.
    pub waits_for: Vec<NodeId>,
    /// Those that answered, the serializer first.
    pub replicas: Vec<ReplicaStatus>,
}

/// One of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReplicaStatus {
    /// Its process.
    pub address: Address,
    /// What it is doing.
    pub role: ReplicaRole,
    /// How many records it has applied.
    pub applied: u64,
    /// How many it is behind the longest log.
    pub lag: u64,
    /// How many results it keeps for retries.
    pub retained_results: usize,
    /// How many invocations have made nested calls, and are not over.
    pub intents: usize,
    /// What is wrong with its disk.
    pub disk_fault: Option<String>,
}

/// A hash of one replica's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Digest {
    /// Its process.
    pub address: Address,
    /// How many records it had applied.
    pub applied: u64,
    /// The hash, in hexadecimal.
    pub digest: String,
}

impl Replicas {
    pub(crate) fn new(mut reports: Vec<(Peer, Status)>) -> Self {
        reports.sort_by_key(|(_, it)| {
            let role = if it.stage == Stage::Cohort { ReplicaRole::Cohort } else { it.into() };
            (role as u8, Reverse((it.details.position, it.end)))
        });
        let end = reports.iter().map(|(_, it)| it.end).max().unwrap_or(0);
        let first = reports.first().map(|(_, report)| report);
        let style = first.map(|it| it.style).unwrap_or_default();
        let state = match first {
            Some(it) if it.stage.is_current() && it.halted.is_some() => Availability::Halted,
            Some(it) if it.stage.is_current() && !it.details.can_write => {
                match it.details.can_read && !matches!(style, Style::Checked { .. }) {
                    true => Availability::ReadOnly,
                    false => Availability::Suspended,
                }
            }
            Some(it) if it.stage.is_current() => Availability::Serving,
            _ if end > 0 => Availability::Dormant,
            _ => Availability::Lost,
        };
        let status = |(peer, report): &(Peer, Status)| ReplicaStatus {
            address: address_of(*peer),
            role: report.into(),
            applied: report.applied,
            lag: end - report.applied,
            retained_results: report.retained_results,
            intents: report.intents,
            disk_fault: report.details.disk_fault.clone(),
        };
        let details = first.map(|it| it.details.clone()).unwrap_or_default();
        let is_awake = first.is_some_and(|it| it.stage.is_current());
        Self {
            state,
            min_replicas: first.map_or(0, |it| it.min_replicas),
            style,
            at_risk: first.map_or(0, Status::at_risk),
            prepared_for: first.and_then(|it| it.prepared_for.clone()),
            halted: first.and_then(|it| it.halted.clone()),
            is_durable: !details.enrolled.is_empty(),
            format: details.format,
            enrolled: sorted(details.enrolled),
            current_copies: if is_awake { details.current_copies } else { 0 },
            waits_for: sorted(details.awaited),
            replicas: reports.iter().map(status).collect(),
        }
    }

    /// What an operator should know, as the rest of a sentence that begins with the object's name.
    pub fn trouble(&self) -> Option<String> {
        let (copies, needed) = (self.current_copies, self.min_replicas);
        let state = match self.state {
            Availability::Halted => {
                Some(format!("has halted: {}", self.halted.as_deref().unwrap_or("")))
            }
            Availability::Lost => Some("has no replica with a state".into()),
            Availability::Dormant => Some("is dormant".into()),
            Availability::ReadOnly => Some(format!(
                "is read-only, with {copies} of the {needed} replicas that a write needs"
            )),
            Availability::Suspended => Some(format!(
                "is suspended, with {copies} of the {needed} replicas that a call needs"
            )),
            Availability::Serving => (copies < self.enrolled.len())
                .then(|| format!("has {copies} of its {} copies current", self.enrolled.len())),
        };
        let awaited = (!self.waits_for.is_empty())
            .then(|| format!("waits for {}", name_nodes(&self.waits_for)));
        let faults = self.replicas.iter().filter_map(|it| {
            Some(format!(
                "has a disk fault on node {}: {}",
                it.address.node,
                it.disk_fault.as_ref()?
            ))
        });
        state
            .into_iter()
            .chain(awaited)
            .chain(faults)
            .reduce(|text, next| format!("{text}, and {next}"))
    }
}

fn sorted(mut nodes: Vec<NodeId>) -> Vec<NodeId> {
    nodes.sort_unstable();
    nodes
}

impl Orb {
    /// Has an object go on for good without the replicas of these nodes, which must not be running.
    /// If it is dormant, the writes that only they had are lost. If it is not, none is.
    pub fn drop_replicas(&self, name: &str, nodes: &[NodeId]) -> Result<()> {
        let first = self.replicas(name)?.replicas[0].address;
        RootRef::at(self, peer_of(first)).drop_replicas(name, nodes)
    }

    /// Has each current replica of an object hash its state, at one point of the log.
    pub fn digests(&self, name: &str) -> Result<Vec<Digest>> {
        let (applied, replicas) = self.ask_owner(name, |owner| owner.audit(name))?;
        let digest = |peer| {
            let digest = format!("{:016x}", RootRef::at(self, peer).digest(name, applied)?);
            Ok(Digest { address: address_of(peer), applied, digest })
        };
        replicas.into_iter().map(digest).collect()
    }
}

impl Runtime {
    pub(crate) fn audit(&self, name: &str) -> Result<(Index, Vec<Peer>)> {
        self.program(name).ok_or_else(|| not_replicated(name))?;
        let audit = self.with(|state| {
            Some((state.broker.audit(name)?, state.broker.replica_status(name)?.replicas))
        });
        audit.ok_or_else(|| {
            Error::refused(ErrorKind::Dormant, format!("{name:?} has no serializer"))
        })
    }

    pub(crate) fn digest(&self, name: &str, index: Index) -> Result<u64> {
        let (mut state, deadline) = (self.state.lock(), Instant::now() + self.options.timeout);
        loop {
            if let Some(&digest) = state.hosting.digests.get(name).and_then(|it| it.get(&index)) {
                return Ok(digest);
            } else if self.status_changed.wait_until(&mut state, deadline).timed_out() {
                return Err(Error::refused(ErrorKind::TimedOut, "a replica has taken no digest"));
            }
        }
    }
}

pub(super) fn not_replicated(name: &str) -> Error {
    Error::refused(ErrorKind::Unsupported, format!("{name:?} is not replicated"))
}
