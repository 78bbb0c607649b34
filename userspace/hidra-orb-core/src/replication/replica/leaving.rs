//! The ways in which a replica stops serving: for a while, for a restart, or for good.

use super::{Replica, Role};
use crate::replication::context::Context;
use crate::replication::enrolment::{Enrolled, Observations};
use crate::replication::origin::RecoveredState;
use crate::replication::record::{InSyncReplica, Record};
use crate::replication::state::{Group, ReplicaState, WaitingReads};
use crate::replication::status::name_nodes;
use crate::replication::storage::{Source, Store};
use crate::replication::style::Style;
use crate::replication::wire::{Absence, Reply, Watermarks};
use crate::{Error, ErrorKind, Peer, Time};

/// How long a serializer that is closing waits for the others to hold its log.
const HAND_OVER: Time = Time::from_secs(1);

impl Replica {
    /// Stops serving for good. The others go on as after a crash, once it has left the group.
    pub fn end(&mut self, cx: &mut Context, outcome: Result<(), Error>) {
        if let Role::Ended(first) = &mut self.role {
            // A snapshot that was to follow might be of a state that has gone wrong.
            if outcome.is_err() && self.checkpoint.take().is_some() {
                self.state.store.iter_mut().for_each(Store::abandon_snapshot);
            }
            // A servant can still fail after its port has ended, and must then not come back.
            if first.as_ref().is_err_and(|error| error.kind() == ErrorKind::Closed) {
                *first = outcome;
            }
            return;
        }
        let is_retired = outcome.is_ok() && self.state.is_retiring;
        self.stop_serving(cx, Role::Ended(outcome));
        self.state.store.iter_mut().filter(|_| is_retired).for_each(Store::delete);
    }

    /// Begins an orderly stop, after which it is still enrolled.
    pub fn close(&mut self, now: Time) {
        self.close_by.get_or_insert(now + HAND_OVER);
        self.state.is_retiring = false;
    }

    /// Asks to be taken out of the enrolment. It then ends, and deletes its files.
    pub fn retire(&mut self, cx: &mut Context) -> Result<(), Error> {
        let (metadata, id) = (&self.state.metadata, self.state.id);
        let is_live =
            matches!(self.role, Role::Following(_) | Role::TakingOver(_) | Role::Leading(_));
        let Some(enrolment) = &metadata.enrolment else {
            self.state.is_retiring = true;
            self.end(cx, Ok(()));
            return Ok(());
        };
        if let Role::Ended(outcome) = &self.role {
            return outcome.clone();
        }
        let as_enrolled = |it: &InSyncReplica| Enrolled { node: it.peer.node, replica: it.replica };
        let observed = Observations {
            in_sync: metadata.in_sync_ids(),
            stored: metadata.in_sync.iter().map(as_enrolled).collect(),
            running: metadata.in_sync_ids(),
            retiring: vec![id],
            lost_nodes: Vec::new(),
        };
        let is_stuck = || enrolment.next(true, &observed).is_none_or(|it| it.is_settled_for(id));
        if self.is_current(cx.me) && !enrolment.is_changing() && enrolment.lists(id) && is_stuck() {
            return Err(self.state.too_few_replicas("more before one can retire"));
        } else if !is_live && !matches!(self.role, Role::OutOfSync(Some(_))) {
            let message = format!(
                "{:?} is dormant, and may need this replica to wake",
                self.state.group.name
            );
            return Err(Error::refused(ErrorKind::Dormant, message));
        }
        self.state.is_retiring = true;
        Ok(())
    }

    pub fn stop_retiring(&mut self) {
        self.state.is_retiring = false;
    }

    /// Has the object go on for good without the replicas of these nodes.
    pub fn drop_replicas(&mut self, cx: &mut Context, nodes: &[u32]) -> Result<(), Error> {
        let (name, holders, running) =
            (&self.state.group.name, self.holders(), self.state.running());
        for &node in nodes {
            let mut there = holders.iter().filter(|it| it.node == node);
            let obstacle = match there.clone().next() {
                None => "has no replica that counts on",
                Some(_) if there.all(|it| running.contains(&it.replica)) => {
                    "has a running replica on"
                }
                Some(_) => continue,
            };
            let message = format!("{name:?} {obstacle} node {node}");
            return Err(Error::refused(ErrorKind::BadValue, message));
        }
        let object = name.clone();
        if let Role::Leading(serializer) = &self.role {
            let needs_fork = !self.state.metadata.can_commit();
            if needs_fork {
                self.check_all_named(
                    &self.state.metadata.in_sync_ids(),
                    nodes,
                    ErrorKind::TooFewReplicas,
                )?;
            }
            match serializer.enrolment_without(&self.state, cx, nodes)? {
                enrolment if needs_fork => self.fork(cx.me, enrolment),
                enrolment => self.state.append(Record::Enrol(enrolment)),
            }
        } else {
            self.force_recovery(cx, nodes)?;
        }
        tracing::warn!(object, "going on without {}", name_nodes(nodes));
        Ok(())
    }

    /// Whether it has ended and asked to leave, its servant has the state of its whole log, and its
    /// disk is doing nothing for it.
    pub fn is_finished(&self) -> bool {
        matches!(self.role, Role::Ended(_))
            && self.membership.is_none()
            && self.state.work.len() == 0
            && self.writing.is_empty()
            && self.state.store.as_ref().is_none_or(|store| {
                !store.has_jobs_under_way() && (store.is_idle() || store.fault.is_some())
            })
    }

    /// Until all hold its in-sync set, a replica that this lists may not know that it is in sync.
    pub fn is_in_sync_set_unconfirmed(&self, me: Peer) -> bool {
        self.is_current(me) && self.state.watermarks.held < self.state.metadata.in_sync_index
    }

    pub fn is_last(&self, me: Peer, leaving: &[Peer]) -> bool {
        let mut in_sync = self.state.metadata.in_sync.iter().map(|member| member.peer);
        self.is_current(me)
            && !in_sync.any(|peer| self.state.is_still_in_sync(peer) && !leaving.contains(&peer))
    }

    pub fn into_recovered(self) -> RecoveredState {
        let ReplicaState { id, metadata, log, store, .. } = self.state;
        RecoveredState { id, metadata, log, store }
    }

    /// A serializer leaves no record that only it has, so that its log can be continued later.
    pub(super) fn consider_closing(&mut self, cx: &mut Context) {
        let (Some(limit), state) = (self.close_by, &self.state) else { return };
        let is_ahead =
            matches!(self.role, Role::Leading(_)) && state.watermarks.held < state.metadata.end;
        if is_ahead && cx.now < limit {
            return;
        }
        // The log of an active object has calls, which the next build might run differently.
        let wants_snapshot = self.is_current(cx.me) && state.metadata.style == Style::Active;
        self.close_by = None;
        self.end(cx, Ok(()));
        if wants_snapshot && self.state.store.as_ref().is_some_and(Store::has_state) {
            self.begin_snapshot(Source::Checkpoint { format: self.state.metadata.format });
        }
    }

    /// Leaves the group, and joins it again as a replica that is not current.
    pub(super) fn rejoin(&mut self, cx: &mut Context) {
        self.stop_serving(cx, Role::OutOfSync(None));
        self.state.group = Group::new(self.state.group.name.clone());
        (self.state.watermarks, self.must_rejoin) = (Watermarks::default(), true);
    }

    fn stop_serving(&mut self, cx: &mut Context, next: Role) {
        let former = std::mem::replace(&mut self.role, next);
        self.state.cancel_replies(|_| true).for_each(drop);
        self.state.confirming.reset();
        self.state.parked.clear();
        self.state.waiting_reads = WaitingReads::default();
        self.state.store.iter_mut().for_each(Store::abandon_snapshot);
        (self.checkpoint, self.lineage_index) = (None, 0);
        self.abandon_nested_calls(cx);
        self.locate_requests.clear();
        for client in std::mem::take(&mut self.callers) {
            if let Role::Leading(it) = &former {
                cx.reply(client, self.state.identity(), Reply::Deposed { epoch: it.epoch() });
            }
            cx.reply(client, self.state.identity(), Reply::Absent(Absence::Blank));
        }
    }
}
