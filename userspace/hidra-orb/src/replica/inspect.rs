//! Looking at a replicated object from outside.

use std::time::Instant;

use hidra::Address;
use hidra_orb_core::replication::{Index, Stage, Status};
use hidra_orb_core::Peer;
use serde::Serialize;

use crate::root::RootRef;
use crate::runtime::{address_of, Runtime};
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
    /// It is getting the state.
    Seeding,
    /// Its state may be out of date, so it waits for the other replicas.
    Dormant,
    /// It has no state, and no replica has offered one.
    Waiting,
    /// It was retired, or could not go on.
    Ended,
}

impl From<&Stage> for ReplicaRole {
    fn from(stage: &Stage) -> Self {
        match stage {
            Stage::Serializer => Self::Serializer,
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
    /// It has no current replica, and resumes when the last ones are back.
    Dormant,
    /// No replica that answered has its state.
    Lost,
    /// It is checked, and has too few replicas for any call.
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
        reports.sort_by_key(|(_, it)| (ReplicaRole::from(&it.stage) as u8, u64::MAX - it.end));
        let end = reports.iter().map(|(_, it)| it.end).max().unwrap_or(0);
        let first = reports.first().map(|(_, report)| report);
        let style = first.map(|it| it.style).unwrap_or_default();
        let state = match first {
            Some(it) if it.stage.is_current() && it.halted.is_some() => Availability::Halted,
            Some(it) if it.stage.is_current() && it.replicas.len() < it.min_replicas => match style
            {
                Style::Checked { .. } => Availability::Suspended,
                _ => Availability::ReadOnly,
            },
            Some(it) if it.stage.is_current() => Availability::Serving,
            _ if end > 0 => Availability::Dormant,
            _ => Availability::Lost,
        };
        let status = |(peer, report): &(Peer, Status)| ReplicaStatus {
            address: address_of(*peer),
            role: (&report.stage).into(),
            applied: report.applied,
            lag: end - report.applied,
            retained_results: report.retained_results,
            intents: report.intents,
        };
        Self {
            state,
            min_replicas: first.map_or(0, |it| it.min_replicas),
            style,
            at_risk: first.map_or(0, Status::at_risk),
            prepared_for: first.and_then(|it| it.prepared_for.clone()),
            halted: first.and_then(|it| it.halted.clone()),
            replicas: reports.iter().map(status).collect(),
        }
    }
}

impl Orb {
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
        self.machine(name).ok_or_else(|| not_replicated(name))?;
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
            } else if self.standing_changed.wait_until(&mut state, deadline).timed_out() {
                return Err(Error::refused(ErrorKind::TimedOut, "a replica has taken no digest"));
            }
        }
    }
}

pub(super) fn not_replicated(name: &str) -> Error {
    Error::refused(ErrorKind::Unsupported, format!("{name:?} is not replicated"))
}
