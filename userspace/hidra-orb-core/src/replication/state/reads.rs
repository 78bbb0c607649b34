//! Running reads, and keeping those that wait for an update.
//!
//! An operation that has nothing new to tell can ask to run again after the next update. Nothing of
//! that is replicated: if this replica goes, the caller sends the read to another.

use std::collections::BTreeMap;
use std::mem::{replace, take};

use super::{Continuation, ExecutionInput, PendingReply, ReplicaState, ReplyKind, Servants};
use crate::replication::index::Index;
use crate::replication::record::{ExecutionResult, Invocation};
use crate::{limits, CallId, Peer, Time};

/// A call to a `local` operation.
pub struct Read {
    pub caller: Peer,
    pub call: CallId,
    pub operation: usize,
    pub invocation: Invocation,
    /// When it came, unless it has waited as long as it may.
    pub waits_since: Option<Time>,
}

impl Read {
    fn size(&self) -> usize {
        self.invocation.arguments.len()
    }
}

/// A read whose operation runs.
pub struct RunningRead {
    read: Read,
    /// The round that must confirm its answer.
    round: u64,
    /// The last change that it sees.
    last_change: Index,
}

/// The reads that wait for an update.
#[derive(Default)]
pub struct WaitingReads {
    /// By the time at which each must be answered.
    reads: BTreeMap<(Time, Peer, CallId), Read>,
    /// The size of their arguments.
    bytes: usize,
    /// The last change that all of them have seen.
    seen: Index,
}

impl WaitingReads {
    pub fn deadline(&self) -> Option<Time> {
        self.reads.keys().next().map(|key| key.0)
    }

    fn has_room_for(&self, read: &Read) -> bool {
        self.reads.len() < limits::WAITING_READS
            && self.bytes + read.size() <= limits::WAITING_READ_BYTES
    }

    fn insert(&mut self, until: Time, read: Read, seen: Index) {
        self.seen = if self.reads.is_empty() { seen } else { self.seen.min(seen) };
        self.bytes += read.size();
        let replaced = self.reads.insert((until, read.caller, read.call), read);
        self.bytes -= replaced.as_ref().map_or(0, Read::size);
    }

    /// Those whose time is up, and all others if the state has changed.
    fn take_due(&mut self, now: Time, last_change: Index) -> Vec<Read> {
        let mut due = Vec::new();
        while let Some(first) = self.reads.first_entry().filter(|it| it.key().0 <= now) {
            due.push(Read { waits_since: None, ..first.remove() });
        }
        if replace(&mut self.seen, last_change) != last_change {
            due.extend(take(&mut self.reads).into_values());
        }
        self.bytes -= due.iter().map(Read::size).sum::<usize>();
        due
    }
}

impl ReplicaState {
    /// Every committed record is held here, so the read sees it. It may see more, and then waits.
    /// A transaction that is prepared here may have committed elsewhere, so it waits for that too.
    pub fn read(&mut self, read: Read, servants: Option<&mut dyn Servants>) {
        if self.metadata.prepared.is_some() {
            return self.parked.push(read);
        }
        let (operation, last_change) = (read.operation, self.last_change());
        let input = ExecutionInput::new(read.invocation.clone(), Vec::new());
        let running = RunningRead { read, round: self.confirming.next_round(), last_change };
        if let Some(servants) = servants.filter(|_| self.may_run_inline()) {
            let result = servants.execute(&self.group.name, self.work.execution(operation, input));
            return self.conclude_read(running, result);
        }
        self.confirming.ask(running.round);
        self.work.execute(operation, input, Continuation::Read(running));
    }

    /// Has the result wait for its confirmation, or the read for an update.
    pub fn conclude_read(&mut self, running: RunningRead, result: ExecutionResult) {
        let RunningRead { read, round, last_change } = running;
        if self.confirming.is_void(round) {
            return;
        }
        let has_room = self.waiting_reads.has_room_for(&read);
        if let Some((since, patience)) = read.waits_since.zip(result.patience).filter(|_| has_room)
        {
            let until = since + patience.min(limits::READ_PATIENCE);
            return self.waiting_reads.insert(until, read, last_change);
        }
        let (Read { caller, call, .. }, outcome) = (read, result.into_read_outcome());
        let seen = last_change.saturating_sub(self.metadata.style.max_loss());
        self.confirming.hold(
            round,
            seen,
            PendingReply { caller, call, outcome, kind: ReplyKind::Read },
        );
    }

    pub fn resume_reads(&mut self, now: Time) {
        for read in self.waiting_reads.take_due(now, self.last_change()) {
            self.read(read, None);
        }
    }

    /// The last record on which what a read sees depends. The first stands for the object's creation.
    pub fn last_change(&self) -> Index {
        self.metadata.last_effect.1.max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replication::record::Phase;

    #[test]
    fn waiting_reads_are_bounded_in_bytes_and_give_their_room_back() {
        let arguments = bytes::Bytes::from(vec![0; limits::WAITING_READ_BYTES / 2]);
        let read = |call| Read {
            caller: Peer { node: 1, joined: 1, port: 1 },
            call: CallId(call),
            operation: 0,
            invocation: Invocation {
                selector: crate::wire::Selector::Fingerprint(0),
                arguments: arguments.clone(),
                ancestors: Vec::new(),
                phase: Phase::Whole,
            },
            waits_since: None,
        };
        let mut waiting = WaitingReads::default();
        for call in [1, 1, 2] {
            assert!(waiting.has_room_for(&read(call)));
            waiting.insert(Time::from_secs(call), read(call), 1);
        }
        assert!(!waiting.has_room_for(&read(3)));
        assert_eq!(waiting.take_due(Time::from_secs(1), 1).len(), 1);
        assert!(waiting.has_room_for(&read(3)));
    }
}
