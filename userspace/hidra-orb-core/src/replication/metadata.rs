//! All that an object's log has established, other than the servant's state. It follows from the
//! records alone, so it is equal on replicas whose logs end at the same index.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::enrolment::{Enrolment, ReplicaId};
use super::index::Index;
use super::record::{Child, Effect, Identity, InSyncReplica, Invocation, Lineage};
use super::record::{Outcome, Phase, Record, RequestId, Rerun, Session, Step};
use super::settings::Settings;
use super::style::Style;
use crate::{DequeMap, Peer};

/// More than the records that a forced recovery can lose.
const FORK_GAP: u64 = 1 << 40;

/// The results that a session may still ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Retained {
    floor: u64,
    results: DequeMap<u64, Outcome>,
}

/// An invocation that has made a nested call, and so must be completed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intent {
    pub invocation: Invocation,
    pub steps: Vec<Step>,
    /// The sequence of the last step's call.
    pub sequence: u64,
}

impl Intent {
    /// The step whose call is not over.
    pub fn open_step(&self) -> Option<&Step> {
        self.steps.last().filter(|step| step.answer.is_none())
    }

    /// The verdict for the next participant that is in doubt. Unless another has been told to
    /// commit, it is to abort.
    pub fn next_verdict(&self) -> Option<Child> {
        let (mut in_doubt, mut verdict) = (Vec::<&Identity>::new(), Phase::Abort);
        for Step { child, answer, .. } in &self.steps {
            if child.phase.is_verdict() {
                in_doubt.retain(|&target| *target != child.target);
                verdict = if in_doubt.is_empty() { Phase::Abort } else { child.phase };
            } else if let (Phase::Prepare, Some(Ok(_))) = (child.phase, answer) {
                in_doubt.push(&child.target);
            }
        }
        in_doubt.first().map(|&target| Child::verdict(target.clone(), verdict))
    }
}

/// What is known of an invocation.
pub enum Lookup<'a> {
    /// It has no outcome yet.
    Unknown,
    Recorded(&'a Outcome),
    /// Its caller has had the outcome, or has given up.
    Forgotten,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    pub instance: u64,
    pub lineage: Lineage,
    pub min_replicas: Option<usize>,
    pub style: Style,
    /// That of its updates. It rises once all replicas know a later one.
    pub format: u32,
    /// A volatile object has none.
    pub enrolment: Option<Enrolment>,
    /// The index of the record that set it.
    pub enrolment_index: Index,
    /// The index of the last record.
    pub end: Index,
    pub era: u32,
    pub epoch: u64,
    pub in_sync: Vec<InSyncReplica>,
    /// The index of the record that set the in-sync set.
    pub in_sync_index: Index,
    pub in_sync_stamp: u64,
    pub intents: BTreeMap<RequestId, Intent>,
    /// The objects that may retain results for this one.
    pub callees: BTreeSet<Identity>,
    /// The coordinator whose verdict it awaits, and the update that depends on that.
    pub prepared: Option<(Session, Option<Bytes>)>,
    /// Why it has stopped for good.
    pub halted: Option<String>,
    /// The epoch and index of the last record that changed the state. Together they name the state.
    pub last_effect: (u64, Index),
    sessions: BTreeMap<Session, Retained>,
    /// What a nested call's sequence is above its record's index. A callee may remember those of
    /// records that a fork has lost.
    sequence_offset: u64,
}

impl Metadata {
    pub fn new(instance: u64, settings: Settings, format: u32) -> Self {
        let Settings { min_replicas, style, .. } = settings;
        let lineage = Lineage { id: instance, supersedes: Vec::new() };
        Self { instance, lineage, min_replicas, style, format, ..Self::default() }
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("its parts have known lengths")
    }

    pub fn enter(&mut self, record: &Record) {
        self.end += 1;
        match record {
            Record::InSync { era, epoch, stamp, replicas } => {
                (self.era, self.epoch, self.in_sync) = (*era, *epoch, replicas.clone());
                (self.in_sync_index, self.in_sync_stamp) = (self.end, *stamp);
            }
            Record::Outcome { request_id, floor, outcome, effect } => {
                self.intents.remove(request_id);
                match effect {
                    Effect::Prepare(it) => {
                        self.prepared = Some((request_id.session.clone(), it.clone()))
                    }
                    Effect::Commit | Effect::Abort => self.prepared = None,
                    Effect::None | Effect::Update(_) | Effect::Rerun { .. } => {}
                }
                if let Effect::Update(_) | Effect::Rerun { .. } | Effect::Commit = effect {
                    self.last_effect = (self.epoch, self.end);
                }
                let retained = self.raise_floor(&request_id.session, *floor);
                if request_id.sequence >= retained.floor {
                    retained.results.insert(request_id.sequence, outcome.clone());
                }
            }
            Record::Intent { request_id, invocation, step } => {
                if let Some(invocation) = invocation.clone() {
                    self.intents.insert(
                        request_id.clone(),
                        Intent { invocation, steps: vec![], sequence: 0 },
                    );
                }
                if let Some(intent) = self.intents.get_mut(request_id) {
                    intent.steps.push(step.clone());
                    intent.sequence = self.end + self.sequence_offset;
                }
                self.callees.insert(step.child.target.clone());
            }
            Record::Answer { request_id, outcome } => {
                if let Some(step) =
                    self.intents.get_mut(request_id).and_then(|it| it.steps.last_mut())
                {
                    step.answer = Some(outcome.clone());
                }
            }
            Record::Floor { session, floor } => _ = self.raise_floor(session, *floor),
            Record::Close { client } => _ = self.sessions.remove(&Session::Client(*client)),
            Record::Audit => {}
            Record::Halt { reason } => _ = self.halted.get_or_insert_with(|| reason.clone()),
            Record::Enrol(enrolment) => {
                (self.enrolment, self.enrolment_index) = (Some(enrolment.clone()), self.end);
            }
            Record::Format(format) => self.format = *format,
            Record::Fork { lineage, enrolment } => {
                (self.enrolment, self.enrolment_index) = (Some(enrolment.clone()), self.end);
                self.lineage = lineage.clone();
                self.sequence_offset += FORK_GAP;
            }
        }
    }

    pub fn rerun(
        &self,
        request_id: &RequestId,
        invocation: &Invocation,
        draws: Vec<Bytes>,
    ) -> Rerun {
        Rerun {
            invocation: (!self.intents.contains_key(request_id)).then(|| invocation.clone()),
            draws,
        }
    }

    pub fn look_up(&self, request_id: &RequestId) -> Lookup<'_> {
        match self.sessions.get(&request_id.session) {
            Some(retained) if request_id.sequence < retained.floor => Lookup::Forgotten,
            Some(Retained { results, .. }) => {
                results.get(request_id.sequence).map_or(Lookup::Unknown, Lookup::Recorded)
            }
            None => Lookup::Unknown,
        }
    }

    /// The floor of this object's own session with `callee`, whose results no call to another holds back.
    pub fn floor(&self, callee: &Identity) -> u64 {
        let is_to_callee = |step: &Step| step.child.target == *callee;
        let open = self.intents.values().filter(|it| it.open_step().is_some_and(is_to_callee));
        open.map(|intent| intent.sequence).min().unwrap_or(self.end + self.sequence_offset + 1)
    }

    pub fn is_in_sync(&self, peer: Peer) -> bool {
        self.in_sync.iter().any(|member| member.peer == peer)
    }

    pub fn in_sync_ids(&self) -> Vec<ReplicaId> {
        self.in_sync.iter().map(|member| member.replica).collect()
    }

    pub fn settings(&self) -> Settings {
        let is_volatile = self.enrolment.is_none();
        Settings { min_replicas: self.min_replicas, style: self.style, is_volatile }
    }

    /// How many current replicas a write needs.
    pub fn needed_to_write(&self) -> usize {
        let copies = self.enrolment.as_ref().map(Enrolment::needed_to_write);
        copies.or(self.min_replicas).unwrap_or(1).max(self.needed_to_check())
    }

    /// On how many nodes it has a current replica that counts.
    pub fn current_copies(&self) -> usize {
        let counts = |member: &&InSyncReplica| {
            let has_it =
                |it: &Enrolment| it.replicas().iter().any(|it| it.replica == member.replica);
            self.enrolment.as_ref().is_none_or(has_it)
        };
        let nodes = self.in_sync.iter().filter(counts).map(|member| member.peer.node);
        BTreeSet::from_iter(nodes).len()
    }

    pub fn can_commit(&self) -> bool {
        self.enrolment.as_ref().is_none_or(|it| it.can_commit(&self.in_sync_ids()))
    }

    pub fn can_write(&self) -> bool {
        let copies = self.enrolment.as_ref().map(Enrolment::needed_to_write);
        self.in_sync.len() >= self.needed_to_check()
            && self.current_copies() >= copies.or(self.min_replicas).unwrap_or(1)
            && self.can_commit()
    }

    /// Whether the word of these replicas shows that the in-sync set is still the object's.
    pub fn confirms_read(&self, confirmed: &[ReplicaId]) -> bool {
        match &self.enrolment {
            Some(enrolment) => enrolment.confirms_read(confirmed, &self.in_sync_ids()),
            None => self.in_sync.iter().all(|member| confirmed.contains(&member.replica)),
        }
    }

    pub fn has_client(&self, client: Peer) -> bool {
        self.sessions.contains_key(&Session::Client(client))
    }

    pub fn clients(&self) -> impl Iterator<Item = Peer> + '_ {
        self.sessions.keys().filter_map(|session| match session {
            Session::Client(peer) => Some(*peer),
            Session::Object(_) => None,
        })
    }

    pub fn retained_results(&self) -> usize {
        self.sessions.values().map(|retained| retained.results.len()).sum()
    }

    fn needed_to_check(&self) -> usize {
        self.style.checks().map_or(1, |(k, _)| k + 1)
    }

    fn raise_floor(&mut self, session: &Session, floor: u64) -> &mut Retained {
        let retained = self.sessions.entry(session.clone()).or_default();
        retained.floor = retained.floor.max(floor);
        while retained.results.first().is_some_and(|(sequence, _)| sequence < floor) {
            retained.results.pop_first();
        }
        retained
    }
}
