//! What a replica has of its object, whatever its role.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::group::Group;
use super::work::{Continuation, Purpose, Script, Work};
use crate::replication::context::Context;
use crate::replication::log::Log;
use crate::replication::metadata::Metadata;
use crate::replication::record::{
    Effect, Identity, Index, Invocation, Outcome, Record, RequestId, Rerun,
};
use crate::replication::wire::Reply;
use crate::{limits, CallId, Error, ErrorKind, Interface, Peer};

/// A reply that waits for a commit.
pub struct PendingReply {
    pub caller: Peer,
    pub call: CallId,
    pub outcome: Outcome,
    pub is_write: bool,
}

impl PendingReply {
    /// Whether it tells of an effect, which the object's minimum of replicas must have.
    pub fn needs_replicas(&self) -> bool {
        self.is_write && self.outcome.is_ok()
    }
}

/// A call to a `local` operation.
pub struct Read {
    pub caller: Peer,
    pub call: CallId,
    pub operation: usize,
    pub invocation: Invocation,
}

pub struct ReplicaState {
    pub interface: &'static Interface,
    pub group: Group,
    /// It is updated as soon as a record is held. The servant follows.
    pub metadata: Metadata,
    pub log: Log,
    /// Every current replica holds the records up to this.
    pub commit: Index,
    /// The last record on which what a read sees depends.
    pub last_change: Index,
    pub work: Work,
    /// The reads that wait for a transaction's verdict.
    pub parked: Vec<Read>,
    /// It has held a record that its servant cannot run.
    pub mismatch: Option<Error>,
    /// By the index that each waits for, and then in order.
    pending_replies: BTreeMap<(Index, u64), PendingReply>,
    reply_count: u64,
}

impl ReplicaState {
    pub fn new(name: String, interface: &'static Interface, metadata: Metadata) -> Self {
        Self {
            interface,
            group: Group::new(name),
            log: Log::starting_after(metadata.end),
            metadata,
            commit: 0,
            last_change: 0,
            work: Work::new(interface),
            parked: Vec::new(),
            mismatch: None,
            pending_replies: BTreeMap::new(),
            reply_count: 0,
        }
    }

    pub fn identity(&self) -> Identity {
        Identity { name: self.group.name.clone(), instance: self.metadata.instance }
    }

    pub fn has_enough_replicas(&self) -> bool {
        self.metadata.in_sync.len() >= self.metadata.min_replicas
    }

    /// For another port that the in-sync set lists. One that has left and joined again is no longer in sync.
    pub fn is_still_in_sync(&self, peer: Peer) -> bool {
        self.group.member(peer).is_some_and(|it| it.since <= self.metadata.in_sync_stamp)
    }

    /// The index of an invocation's operation, if it may be made.
    pub fn select(&self, invocation: &Invocation) -> Result<usize, Error> {
        let name = &self.group.name;
        let message = if invocation.ancestors.contains(&self.metadata.instance) {
            format!("a call to {name:?} is nested in another call to it")
        } else if invocation.ancestors.len() >= limits::NESTING {
            format!("calls are nested more than {} deep", limits::NESTING)
        } else {
            return self.interface.select(&invocation.selector);
        };
        Err(Error::refused(ErrorKind::Cycle, message))
    }

    /// The error for a call to an object that has halted.
    pub fn halted(&self) -> Option<Error> {
        let message =
            format!("{:?} has halted: {}", self.group.name, self.metadata.halted.as_ref()?);
        Some(Error::refused(ErrorKind::Halted, message))
    }

    pub fn append(&mut self, record: Record) {
        if let Record::Outcome { request_id, effect: Effect::Rerun { rerun, digest }, .. } = &record
        {
            let (end, bytes, digest) = (self.metadata.end + 1, record.bytes(), *digest);
            let continuation = Continuation::Rerun { end, bytes, digest };
            if let Err(error) = self.rerun(request_id, rerun.clone(), continuation) {
                self.mismatch = Some(error);
            }
            self.last_change = end;
        }
        self.append_executed(record, None);
    }

    /// Appends a record without running its invocation. `update` is what that has made here.
    pub fn append_executed(&mut self, record: Record, update: Option<Bytes>) {
        let index = self.metadata.end + 1;
        let update = match &record {
            Record::Outcome { effect: Effect::Update(update), .. } => Some(update.clone()),
            Record::Outcome { effect: Effect::Commit, .. } => {
                self.metadata.prepared.as_ref().and_then(|(_, update)| update.clone())
            }
            _ => update,
        };
        self.metadata.enter(&record);
        if let Some(update) = update {
            self.work.apply(index, update);
            self.last_change = index;
        }
        match record {
            // A new replica must not answer before the others are sure to wait for it.
            Record::InSync { .. } => self.last_change = index,
            Record::Audit => _ = self.work.capture(Purpose::Audit(index)),
            Record::Outcome { effect: Effect::Commit | Effect::Abort, .. } => {
                std::mem::take(&mut self.parked).into_iter().for_each(|read| self.read(read));
            }
            _ => {}
        }
        self.log.push(record);
    }

    /// Runs an invocation as the serializer has, on the state at the end of the log.
    pub fn rerun(
        &mut self,
        request_id: &RequestId,
        rerun: Rerun,
        continuation: Continuation,
    ) -> Result<(), Error> {
        let intent = self.metadata.intents.get(request_id);
        let invocation = rerun.invocation.or_else(|| Some(intent?.invocation.clone()));
        let invocation = invocation.ok_or_else(|| Error::failed("the invocation is unknown"))?;
        let operation = self.interface.select(&invocation.selector)?;
        let steps = intent.map(|intent| intent.steps.clone()).unwrap_or_default();
        self.work.execute(
            operation,
            Script { invocation, steps, draws: rerun.draws },
            continuation,
        );
        Ok(())
    }

    /// Every committed record is held here, so the read sees it. It may see more, and then waits.
    /// A transaction that is prepared here may have committed elsewhere, so it waits for that too.
    pub fn read(&mut self, read: Read) {
        if self.metadata.prepared.is_some() {
            return self.parked.push(read);
        }
        let Read { caller, call, operation, invocation } = read;
        let seen = self.last_change.saturating_sub(self.metadata.style.slack());
        let script = Script::new(invocation, Vec::new());
        self.work.execute(operation, script, Continuation::Read { caller, call, seen });
    }

    pub fn reply_after(&mut self, index: Index, reply: PendingReply) {
        self.reply_count += 1;
        self.pending_replies.insert((index, self.reply_count), reply);
    }

    /// The last index whose commit is awaited.
    pub fn wanted(&self) -> Index {
        self.pending_replies.last_key_value().map_or(0, |(&(index, _), _)| index)
    }

    /// Whether some reply lacks only the lease.
    pub fn owes_replies(&self) -> bool {
        self.pending_replies.first_key_value().is_some_and(|(&(index, _), _)| index <= self.commit)
    }

    /// Sends the replies that depend on nothing uncommitted.
    pub fn release_replies(&mut self, cx: &mut Context) {
        while self.owes_replies() {
            let Some((_, PendingReply { caller, call, outcome, .. })) =
                self.pending_replies.pop_first()
            else {
                break;
            };
            let reply = Reply::Done { call, in_sync_index: self.metadata.in_sync_index, outcome };
            cx.reply(caller, self.identity(), reply);
        }
    }

    /// Takes back some of the replies.
    pub fn cancel_replies(
        &mut self,
        which: impl Fn(&PendingReply) -> bool,
    ) -> impl Iterator<Item = PendingReply> {
        let pending_replies = std::mem::take(&mut self.pending_replies).into_iter();
        let (taken, kept): (BTreeMap<_, _>, _) =
            pending_replies.partition(|(_, reply)| which(reply));
        self.pending_replies = kept;
        taken.into_values()
    }
}
