//! What a replica does for clients.

use super::{Replica, Role};
use crate::replication::context::Context;
use crate::replication::record::{Identity, Invocation, Session};
use crate::replication::serializer::Request;
use crate::replication::state::Servants;
use crate::replication::state::{InSyncVersion, PendingReply, Read, ReplicaState, ReplyKind};
use crate::replication::status::Stage;
use crate::replication::wire::{Absence, GroupMessage, Location, Query, Reply, WriteQuery};
use crate::{limits, CallId, Error, ErrorKind, Peer, Time};

impl Replica {
    pub fn handle_query(
        &mut self,
        cx: &mut Context,
        (from, object): (Peer, &Identity),
        query: Query,
        servants: &mut dyn Servants,
    ) {
        let is_meant = object.instance == self.state.metadata.instance;
        if !is_meant || !self.is_current(cx.me) {
            let absence = match self.stage(cx.me) {
                Stage::Dormant | Stage::Seeding if is_meant => Absence::Dormant,
                stage if stage.is_current() => Absence::Replaced,
                _ => Absence::Blank,
            };
            if absence == Absence::Dormant {
                cx.reply(from, object.clone(), Reply::Awaiting(self.awaited_nodes(cx.me)));
            }
            return cx.reply(from, object.clone(), query.refusal(absence));
        }
        if self.callers.insert(from) {
            cx.outbox.watch(from);
        }
        let may_refuse = !matches!(query, Query::WriteWhenAble(_));
        match (query, &mut self.role) {
            (Query::Locate { after }, _) => _ = self.locate_requests.insert(from, after),
            (Query::Read { call, invocation }, _) => {
                self.handle_read(cx.now, (from, call), invocation, servants)
            }
            (Query::Write(write) | Query::WriteWhenAble(write), Role::Leading(it))
                if it.epoch() == write.epoch =>
            {
                let WriteQuery { call, request_id, floor, patience_us, invocation, .. } = write;
                let ReplicaState { metadata, interface, .. } = &self.state;
                let is_local = |index: usize| interface.operations[index].is_local;
                if metadata.style.has_primary()
                    && request_id.session == Session::Client(from)
                    && interface.select(&invocation.selector).is_ok_and(is_local)
                {
                    return self.handle_read(cx.now, (from, call), invocation, servants);
                }
                let deadline = cx.now + Time::from_micros(patience_us);
                let caller = (from, call);
                let request =
                    Request { caller, request_id, floor, deadline, invocation, may_refuse };
                it.handle_write(&mut self.state, cx, request, servants);
                self.apply_ending(cx);
            }
            (Query::Forget { call, epoch, request_id }, Role::Leading(it))
                if it.epoch() == epoch =>
            {
                it.handle_forget(&mut self.state, (from, call), request_id);
            }
            (query, _) => cx.reply(from, object.clone(), query.refusal(Absence::Blank)),
        }
    }

    /// A client that has lost the serializer waits here, and so hears of the next at once.
    pub(super) fn answer_locate_requests(&mut self, cx: &mut Context) {
        let metadata = &self.state.metadata;
        let Some(serializer) = metadata.in_sync.first().map(|member| member.peer) else { return };
        self.locate_requests.retain(|&client, &mut after| {
            if metadata.epoch > after {
                let is_checked = metadata.style.checks().is_some();
                let operations = self.state.interface.operations.iter().filter(|_| !is_checked);
                let location = Location {
                    epoch: metadata.epoch,
                    in_sync_index: metadata.in_sync_index,
                    serializer,
                    replicas: metadata.in_sync.iter().map(|member| member.peer).collect(),
                    locals: operations.filter(|it| it.is_local).map(|it| it.fingerprint).collect(),
                    has_primary: metadata.style.has_primary(),
                };
                if metadata.enrolment.is_none() {
                    cx.reply(client, self.state.identity(), Reply::Volatile);
                }
                cx.reply(client, self.state.identity(), Reply::Located(location));
            }
            metadata.epoch <= after
        });
    }

    /// Another replica asks whether it may still answer reads.
    pub(super) fn handle_confirm(
        &mut self,
        cx: &mut Context,
        from: Peer,
        round: u64,
        asked: InSyncVersion,
    ) {
        // If this one's set is newer, the asker is about to learn of that, or is no longer in it.
        let is_live =
            matches!(self.role, Role::Following(_) | Role::TakingOver(_) | Role::Leading(_));
        if is_live && self.state.in_sync_version() <= asked {
            self.state.group.send(cx, from, GroupMessage::Confirmed { round });
        }
    }

    fn handle_read(
        &mut self,
        now: Time,
        (caller, call): (Peer, CallId),
        invocation: Invocation,
        servants: &mut dyn Servants,
    ) {
        let state = &mut self.state;
        let operation = state.select(&invocation).and_then(|operation| {
            if !state.interface.operations[operation].is_local {
                Err(Error::refused(ErrorKind::Mismatch, "the operation is not local here"))
            } else if state.work.len() + state.parked.len() + state.confirming.len() >= limits::JOBS
            {
                Err(Error::refused(ErrorKind::Busy, "the replica has too many calls waiting"))
            } else {
                Ok(operation)
            }
        });
        match operation {
            Ok(operation) => {
                let read = Read { caller, call, operation, invocation, waits_since: Some(now) };
                state.read(read, Some(servants))
            }
            Err(error) => state.reply_after(
                0,
                PendingReply { caller, call, outcome: Err(error), kind: ReplyKind::Receipt },
            ),
        }
    }
}
