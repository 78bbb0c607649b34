//! What a replica has of its object, whatever its role.
//!
//! The replica's roles and the serializer both work on a [`ReplicaState`], which knows neither.

mod confirming;
mod group;
mod reads;
mod replies;
mod work;

use bytes::Bytes;

use self::confirming::Confirming;
pub use self::confirming::InSyncVersion;
pub use self::group::Group;
pub use self::reads::{Read, WaitingReads};
pub use self::replies::{PendingReply, ReplyKind};
use self::work::Work;
pub use self::work::{
    Continuation, Execution, ExecutionInput, Image, Servants, SnapshotPurpose, Task, TaskId,
};
use super::enrolment::ReplicaId;
use super::index::Index;
use super::log::Log;
use super::metadata::Metadata;
use super::origin::RecoveredState;
use super::record::{Effect, Identity, InSyncReplica, Invocation};
use super::record::{Record, RequestId, Rerun};
use super::settings::Program;
use super::status::name_nodes;
use super::storage::{Head, ImageWriter, Store};
use super::wire::{MemberStatus, Watermarks};
use crate::{limits, DequeMap, Error, ErrorKind, Interface, Peer};

pub struct ReplicaState {
    /// It outlasts the port and, with a store, the process.
    pub id: ReplicaId,
    pub program: Program,
    pub interface: &'static Interface,
    pub group: Group,
    /// It is updated as soon as a record is held. The servant follows.
    pub metadata: Metadata,
    pub log: Log,
    pub watermarks: Watermarks,
    pub store: Option<Store>,
    pub work: Work,
    pub confirming: Confirming,
    /// The reads that wait for a transaction's verdict.
    pub parked: Vec<Read>,
    pub waiting_reads: WaitingReads,
    /// Why it must end, such as a record that its servant cannot run.
    pub ending: Option<Result<(), Error>>,
    /// Whether it has asked to be taken out of the enrolment.
    pub is_retiring: bool,
    /// By the index that each waits for, and then in order.
    pending_replies: DequeMap<(Index, u64), PendingReply>,
    reply_count: u64,
}

impl ReplicaState {
    pub fn new(name: String, program: Program, recovered: RecoveredState) -> Self {
        let RecoveredState { id, metadata, log, store } = recovered;
        Self {
            id,
            program,
            interface: program.interface,
            group: Group::new(name),
            work: Work::new(&program, metadata.format),
            metadata,
            log,
            watermarks: Watermarks::default(),
            store,
            confirming: Confirming::default(),
            parked: Vec::new(),
            waiting_reads: WaitingReads::default(),
            ending: None,
            is_retiring: false,
            pending_replies: DequeMap::default(),
            reply_count: 0,
        }
    }

    /// Goes on from an image, whose state is restored unless it is `None`.
    pub fn adopt(&mut self, head: Head, image: Option<Image>) {
        image.into_iter().for_each(|image| self.work.restore(head.format, image));
        self.work.set_format(head.metadata.format);
        self.restart_log(head.metadata);
    }

    /// Drops the log, and goes on with an empty one after what `metadata` describes.
    pub fn restart_log(&mut self, metadata: Metadata) {
        self.work.restart_after(metadata.end);
        (self.log, self.watermarks) = (Log::starting_after(&metadata), Watermarks::default());
        self.metadata = metadata;
    }

    /// What holds between any two inputs, in every role.
    pub fn assert_invariants(&self) {
        let (end, Watermarks { held, commit, everywhere }) = (self.metadata.end, self.watermarks);
        assert_eq!(self.log.end(), end, "the log and the metadata must end at the same record");
        assert!(
            held.max(commit).max(everywhere) <= end,
            "{:?} must not pass the log's end, {end}",
            self.watermarks
        );
        self.confirming.assert_invariants();
    }

    /// Has an image made of the state at the end of the log.
    pub fn capture_image(&mut self) -> (TaskId, ImageWriter) {
        let (interface, format) = (self.interface.id.into(), self.program.format);
        let writer = ImageWriter::new(&Head { interface, format, metadata: &self.metadata });
        (self.work.capture(SnapshotPurpose::Image), writer)
    }

    pub fn as_member(&self, me: Peer) -> InSyncReplica {
        InSyncReplica { peer: me, replica: self.id, format: self.program.format }
    }

    /// How much of the log is on this replica's disk.
    pub fn stored(&self) -> Index {
        self.store.as_ref().map_or(0, |store| store.stored)
    }

    /// Drops the records up to `index`, but keeps a while what an absent replica may lack.
    pub fn trim_log(&mut self, index: Index) {
        assert!(
            index <= self.watermarks.held,
            "a record must stay until all in-sync replicas hold it"
        );
        self.log.trim(index.min(self.watermarks.everywhere), 0);
        self.log.trim(index, self.store.as_ref().map_or(0, Store::retained_log_bytes));
    }

    /// Whether some member is on its way into the in-sync set, or into the enrolment.
    pub fn expects_replicas(&self) -> bool {
        let is_coming = |status: &MemberStatus| {
            !matches!(status, MemberStatus::Foreign | MemberStatus::Faulty { .. })
        };
        let mut others = self.group.members.iter().filter(|it| !self.metadata.is_in_sync(it.peer));
        let is_enrolling = self.metadata.enrolment.as_ref().is_some_and(|it| it.is_changing());
        others.any(|member| member.status.as_ref().is_none_or(is_coming))
            || self.watermarks.held < self.metadata.in_sync_index
            || (is_enrolling && self.metadata.can_commit())
    }

    /// The nodes of the enrolled replicas that are not in sync.
    pub fn absent_nodes(&self) -> Vec<u32> {
        let in_sync = self.metadata.in_sync_ids();
        let enrolled = self.metadata.enrolment.iter().flat_map(|it| it.replicas());
        enrolled.filter(|it| !in_sync.contains(&it.replica)).map(|it| it.node).collect()
    }

    /// Whether it is durable, and cannot take a write.
    pub fn is_short_of_disks(&self) -> bool {
        self.metadata.enrolment.is_some() && !self.metadata.can_write()
    }

    /// The replicas in the group, this one included.
    pub fn running(&self) -> Vec<ReplicaId> {
        let others = self.group.members.iter().filter_map(|it| it.status.as_ref()?.replica());
        others.chain([self.id]).collect()
    }

    pub fn too_few_to_write(&self) -> Error {
        let what = if self.metadata.style.checks().is_some() { "call" } else { "write" };
        self.too_few_replicas(&format!("{} for a {what}", self.metadata.needed_to_write()))
    }

    /// The error for a call that needs more replicas.
    pub fn too_few_replicas(&self, purpose: &str) -> Error {
        let (name, present) = (&self.group.name, self.metadata.current_copies());
        let mut message = format!("{name:?} has {present} replicas, and needs {purpose}");
        if let absent @ [_, ..] = &self.absent_nodes()[..] {
            message += &format!("; it waits for {}", name_nodes(absent));
        }
        Error::refused(ErrorKind::TooFewReplicas, message)
    }

    pub fn identity(&self) -> Identity {
        Identity { name: self.group.name.clone(), instance: self.metadata.instance }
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
            let continuation =
                Continuation::Rerun { end, bytes, format: self.metadata.format, digest };
            if let Err(error) = self.rerun(request_id, rerun.clone(), continuation) {
                self.ending = Some(Err(error));
            }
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
        self.store.iter_mut().for_each(|store| store.append(index, &record));
        if let Some(update) = update {
            self.work.apply(index, update);
        }
        match record {
            Record::Format(format) => {
                self.work.set_format(format);
                self.check_format(format);
            }
            Record::Audit => _ = self.work.capture(SnapshotPurpose::Audit(index)),
            Record::Outcome { effect: Effect::Commit | Effect::Abort, .. } => {
                std::mem::take(&mut self.parked).into_iter().for_each(|read| self.read(read, None));
            }
            _ => {}
        }
        self.log.push(index, record);
    }

    /// Appends a record whose update the servant has applied already.
    pub fn append_applied(&mut self, record: Record) {
        let index = self.metadata.end + 1;
        self.metadata.enter(&record);
        self.store.iter_mut().for_each(|store| store.append(index, &record));
        self.log.push(index, record);
    }

    /// Whether the servant never blocks, is idle, and has the state at the end of the log.
    pub fn may_run_inline(&self) -> bool {
        self.program.is_nonblocking
            && self.work.len() == 0
            && self.metadata.prepared.is_none()
            && self.ending.is_none()
    }

    /// Has the replica end, unless its program reads this format. Says whether it does.
    pub fn check_format(&mut self, format: u32) -> bool {
        let checked =
            self.program.check(self.interface.id, format).map_err(|it| self.mismatch(&it));
        checked.map_err(|error| self.ending = Some(Err(error))).is_ok()
    }

    pub fn mismatch(&self, difference: &str) -> Error {
        let message = format!("the replicas of {:?} have {difference}", self.group.name);
        Error::refused(ErrorKind::Mismatch, message)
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
            ExecutionInput { invocation, steps, draws: rerun.draws },
            continuation,
        );
        Ok(())
    }
}
