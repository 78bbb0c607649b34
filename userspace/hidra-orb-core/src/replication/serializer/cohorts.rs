//! Streaming the log to the other replicas.

use std::collections::{BTreeMap, VecDeque};

use crate::replication::context::Context;
use crate::replication::index::Index;
use crate::replication::log::Log;
use crate::replication::metadata::Metadata;
use crate::replication::state::ReplicaState;
use crate::replication::wire::{Ack, GroupMessage, ToCohort, Watermarks};
use crate::{Peer, Time};

/// With so many batches unacknowledged, records gather into the next.
const BATCHES_IN_FLIGHT: usize = 2;
/// A commit rides on the next batch. Without one, it is sent after this, or when a read needs it.
const COMMIT_DELAY: Time = Time::from_millis(50);

#[derive(Default)]
struct Cohort {
    /// Its last word. One that is being seeded has none yet, and gets no records.
    ack: Option<Ack>,
    /// It has been sent the log up to this.
    sent: Index,
    /// Where each unacknowledged batch ends.
    in_flight: VecDeque<Index>,
    /// What it was last told.
    told: Watermarks,
}

impl Cohort {
    fn held(&self) -> Index {
        self.ack.map_or(self.sent, |ack| ack.held)
    }
}

pub struct Cohorts {
    epoch: u64,
    cohorts: BTreeMap<Peer, Cohort>,
    tell_at: Option<Time>,
}

impl Cohorts {
    /// No sound cohort's log ends outside the `kept` part of this one.
    pub fn new(epoch: u64, ends: BTreeMap<Peer, Index>, kept: &Log) -> Self {
        let cohort = |(peer, held): (Peer, Index)| {
            let held = held.clamp(kept.start(), kept.end());
            let ack = Some(Ack { held, ..Ack::default() });
            (peer, Cohort { ack, sent: held, ..Cohort::default() })
        };
        Self { epoch, cohorts: ends.into_iter().map(cohort).collect(), tell_at: None }
    }

    /// Keeps the log after `index` for one that is being seeded.
    pub fn expect(&mut self, learner: Peer, index: Index) {
        self.cohorts.insert(learner, Cohort { sent: index, ..Cohort::default() });
    }

    pub fn remove(&mut self, peer: Peer) {
        self.cohorts.remove(&peer);
    }

    pub fn handle_ack(&mut self, from: Peer, ack: Ack) {
        if let Some(cohort) = self.cohorts.get_mut(&from) {
            // The log is trimmed by this, so it must not pass what was sent.
            cohort.ack = Some(Ack { held: ack.held.min(cohort.sent), ..ack });
            cohort.in_flight.retain(|&end| end > ack.held);
        }
    }

    pub fn ack(&self, peer: Peer) -> Option<Ack> {
        self.cohorts.get(&peer)?.ack
    }

    pub fn held_by_in_sync(&self, metadata: &Metadata) -> Index {
        let in_sync = self.cohorts.iter().filter(|(&peer, _)| metadata.is_in_sync(peer));
        in_sync.map(|(_, cohort)| cohort.held()).fold(metadata.end, Index::min)
    }

    pub fn held_by_all(&self, at_most: Index) -> Index {
        self.cohorts.values().map(Cohort::held).fold(at_most, Index::min)
    }

    /// How much the slowest current servant has yet to apply.
    pub fn backlog_mib(&self, metadata: &Metadata) -> usize {
        let in_sync = self.cohorts.iter().filter(|(&peer, _)| metadata.is_in_sync(peer));
        in_sync.filter_map(|(_, cohort)| Some(cohort.ack?.backlog_mib)).max().unwrap_or(0)
    }

    /// Whether commits would hardly wait for this one.
    pub fn has_caught_up(&self, peer: Peer, state: &ReplicaState) -> bool {
        self.cohorts.get(&peer).is_some_and(|cohort| {
            cohort.ack.is_some_and(|ack| ack.backlog_mib == 0) && state.log.is_near_end(cohort.sent)
        })
    }

    pub fn send(&mut self, state: &ReplicaState, cx: &mut Context) {
        let is_overdue = self.tell_at.take_if(|time| *time <= cx.now).is_some();
        for (&peer, cohort) in &mut self.cohorts {
            let Some(ack) = cohort.ack else { continue };
            while cohort.sent < state.metadata.end && cohort.in_flight.len() < BATCHES_IN_FLIGHT {
                cohort.send_batch(state, cx, peer, self.epoch);
            }
            let (told, watermarks) = (cohort.told, state.watermarks.up_to(cohort.sent));
            let is_wanted = told.commit < watermarks.commit.min(ack.wanted)
                || (told.held < ack.wanted
                    && (told.held + 1..=watermarks.held).contains(&state.metadata.in_sync_index));
            if told != watermarks && (is_overdue || is_wanted) {
                cohort.told = watermarks;
                let body = ToCohort::Append { records: Vec::new(), watermarks };
                state.group.send(cx, peer, GroupMessage::ToCohort { epoch: self.epoch, body });
            } else if told != watermarks {
                self.tell_at.get_or_insert(cx.now + COMMIT_DELAY);
            }
        }
    }

    /// Sends a message, after all the records that it may depend on.
    pub fn send_after_log(
        &mut self,
        state: &ReplicaState,
        cx: &mut Context,
        peer: Peer,
        body: ToCohort,
    ) {
        let Some(cohort) = self.cohorts.get_mut(&peer) else { return };
        while cohort.sent < state.metadata.end {
            cohort.send_batch(state, cx, peer, self.epoch);
        }
        state.group.send(cx, peer, GroupMessage::ToCohort { epoch: self.epoch, body });
    }

    pub fn deadline(&self) -> Option<Time> {
        self.tell_at
    }
}

impl Cohort {
    fn send_batch(&mut self, state: &ReplicaState, cx: &mut Context, peer: Peer, epoch: u64) {
        let records = state.log.batch_after(self.sent);
        self.sent += records.len() as Index;
        assert!(
            !records.is_empty() && self.sent <= state.metadata.end,
            "a batch must have the records that follow the last one sent"
        );
        self.in_flight.push_back(self.sent);
        self.told = state.watermarks.up_to(self.sent);
        let body = ToCohort::Append { records, watermarks: self.told };
        state.group.send(cx, peer, GroupMessage::ToCohort { epoch, body });
    }
}
