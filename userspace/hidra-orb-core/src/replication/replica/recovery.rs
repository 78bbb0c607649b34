//! How an object comes to have a current replica: one creates it, or enough stale ones recover it.

use std::collections::BTreeMap;

use super::Replica;
use crate::replication::context::Context;
use crate::replication::enrolment::{Enrolled, Enrolment, ReplicaId};
use crate::replication::metadata::Metadata;
use crate::replication::record::{digest, Lineage, Record};
use crate::replication::status::name_nodes;
use crate::replication::storage::{Source, Store};
use crate::replication::wire::MemberStatus;
use crate::{Error, ErrorKind, Peer};

/// A replica that is to create its object.
#[derive(Clone, Copy)]
pub struct Creator {
    pub is_volatile: bool,
    /// Whether it may replace an object that is dormant.
    pub is_restore: bool,
}

impl Replica {
    /// The older members must all be waiting for the object. The younger ones wait for this one.
    pub(super) fn consider_creating(&mut self, cx: &mut Context, creator: Creator) {
        let group = &self.state.group;
        let (mut is_taken, mut is_known) = (group.has_missed_an_older_member, true);
        for member in &group.members {
            let is_older = Some(member.since) < group.since;
            match &member.status {
                Some(MemberStatus::Stale { lineage, is_volatile: false, .. })
                    if creator.is_restore =>
                {
                    self.state.metadata.lineage.supersede(lineage);
                }
                Some(MemberStatus::Blank { .. }) => {}
                Some(MemberStatus::Faulty { .. }) if creator.is_restore => {}
                None | Some(MemberStatus::Flushing { .. }) => is_known &= !is_older,
                Some(MemberStatus::Stale { is_volatile: false, .. }) => is_taken = true,
                Some(_) => is_taken |= is_older,
            }
        }
        if is_taken {
            let advice = if creator.is_restore {
                "stop all its replicas first, or join it instead"
            } else {
                "join it instead"
            };
            let message = format!("an object is already named {:?}; {advice}", group.name);
            self.end(cx, Err(Error::refused(ErrorKind::AlreadyBound, message)));
        } else if is_known {
            self.lead_alone(cx);
            if !creator.is_volatile {
                self.state.append(Record::Enrol(self.enrolment_of_one(cx.me)));
                let Metadata { end, format, .. } = self.state.metadata;
                self.begin_snapshot(Source::Creation { end, format });
                self.lineage_index = end;
            }
            if self.state.store.as_ref().is_some_and(Store::has_other_data) {
                tracing::warn!(
                    object = self.state.group.name,
                    "the restore moves this replica's older files aside"
                );
            }
        }
    }

    /// Ends this replica or makes it blank, if it has met an object that its state cannot be part of.
    pub(super) fn compare_lineages(&mut self, cx: &mut Context) {
        let (own, group) = (&self.state.metadata.lineage, &self.state.group);
        let is_stale = matches!(self.member_status(), MemberStatus::Stale { .. });
        let is_copy = |it: &Enrolled| it.replica == self.state.id && it.node != cx.me.node;
        if let Some(original) = self.holders().into_iter().find(is_copy).filter(|_| is_stale) {
            // It was not told of later writes as that disk was, so it must not stand in for it.
            let cause = format!("they are a copy of those of node {}", original.node);
            return self.become_blank(cx.me, &cause);
        }
        for member in &group.members {
            let (other, prevails) = match &member.status {
                Some(MemberStatus::Live { lineage, interface, format, .. }) => {
                    if let Err(difference) = self.state.program.check(interface, *format) {
                        return self.end(cx, Err(self.state.mismatch(&difference)));
                    }
                    (lineage, true)
                }
                Some(MemberStatus::Stale { lineage, is_volatile: false, .. }) => (
                    lineage,
                    Some(member.since) < group.since && !own.supersedes.contains(&lineage.id),
                ),
                _ => continue,
            };
            if !is_stale || other.id == own.id {
                continue;
            } else if other.supersedes.contains(&own.id) && self.state.metadata.enrolment.is_some()
            {
                let cause = format!("history {:016x} has replaced {:016x}", other.id, own.id);
                return self.become_blank(cx.me, &cause);
            } else if prevails {
                let message = format!(
                    "{:?} was created anew while this replica was away, or went on without it: node \
                     {} has the history {:016x}, and this replica has {:016x}; its state is kept",
                    group.name, member.peer.node, other.id, own.id
                );
                return self.end(cx, Err(Error::refused(ErrorKind::AlreadyBound, message)));
            }
        }
    }

    /// With no current replica, the one with the newest log goes on, once those that are back must
    /// include a holder of every committed record.
    pub(super) fn consider_recovering(&mut self, cx: &mut Context) {
        // An object whose creation was cut short before it reached the disk does not exist.
        let is_unstored =
            self.state.store.as_ref().is_some_and(|it| it.is_flushed() && !it.has_state());
        let Metadata { instance, ref enrolment, .. } = self.state.metadata;
        if is_unstored && enrolment.is_some() && instance == self.state.id {
            self.state.restart_log(Metadata::default());
        }
        if self.is_recovery_leader() && self.can_recover(&self.returned()) && self.could_commit(cx)
        {
            let (object, end) = (&self.state.group.name, self.state.metadata.end);
            tracing::info!(object, "recovered the object, from record {end}");
            self.lead_alone(cx);
        }
    }

    /// Goes on without the replicas of these nodes, and without the writes that only they had.
    pub(super) fn force_recovery(&mut self, cx: &mut Context, nodes: &[u32]) -> Result<(), Error> {
        if !self.is_recovery_leader() {
            let message =
                format!("the replicas of {:?} are changing; try again", self.state.group.name);
            return Err(Error::refused(ErrorKind::Busy, message));
        }
        self.check_all_named(&self.returned(), nodes, ErrorKind::Dormant)?;
        self.lead_alone(cx);
        if self.state.metadata.enrolment.is_some() {
            self.fork(cx.me, self.enrolment_of_one(cx.me));
        }
        Ok(())
    }

    /// A fork gives up the logs of all replicas but the `present` ones, so the operator must name them.
    pub(super) fn check_all_named(
        &self,
        present: &[ReplicaId],
        nodes: &[u32],
        kind: ErrorKind,
    ) -> Result<(), Error> {
        let is_awaited =
            |it: &Enrolled| !present.contains(&it.replica) && !nodes.contains(&it.node);
        let awaited =
            Vec::from_iter(self.holders().into_iter().filter(is_awaited).map(|it| it.node));
        let message =
            format!("{:?} would still wait for {}", self.state.group.name, name_nodes(&awaited));
        awaited.is_empty().then_some(()).ok_or(Error::refused(kind, message))
    }

    /// Begins a lineage. The replicas that are left behind are enough to go on by themselves, and
    /// must then not pass for this object and overwrite it.
    pub(super) fn fork(&mut self, me: Peer, enrolment: Enrolment) {
        let id = digest(&(self.state.id, me, self.state.group.stamp, self.state.metadata.end));
        let mut lineage = Lineage { id, supersedes: Vec::new() };
        lineage.supersede(&self.state.metadata.lineage);
        self.state.append(Record::Fork { lineage, enrolment });
        self.lineage_index = self.state.metadata.end;
    }

    /// The nodes whose replicas the object lacks or, if it is dormant, waits for.
    pub(super) fn awaited_nodes(&self, me: Peer) -> Vec<u32> {
        if self.is_current(me) {
            return self.state.absent_nodes();
        }
        let (returned, mut awaited) = (self.returned(), self.holders());
        let enrolment = self.state.metadata.enrolment.as_ref();
        if let Some(enrolment) = enrolment.filter(|it| !it.can_recover(&returned)) {
            awaited = enrolment.awaited(&returned).0;
        }
        awaited.retain(|it| !returned.contains(&it.replica));
        let mut nodes = Vec::from_iter(awaited.iter().map(|it| it.node));
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    /// The replicas that may have records which this one lacks.
    pub(super) fn holders(&self) -> Vec<Enrolled> {
        let Metadata { enrolment, in_sync, .. } = &self.state.metadata;
        match enrolment {
            Some(enrolment) => enrolment.awaited(&[]).0,
            None => in_sync
                .iter()
                .map(|it| Enrolled { node: it.peer.node, replica: it.replica })
                .collect(),
        }
    }

    /// A volatile object needs all that were last current, since any one may have gone on alone.
    fn can_recover(&self, replicas: &[ReplicaId]) -> bool {
        match &self.state.metadata.enrolment {
            Some(enrolment) => enrolment.can_recover(replicas),
            None => self.holders().iter().all(|it| replicas.contains(&it.replica)),
        }
    }

    /// With too few to commit, it could answer nothing. So it waits, and a replica that was wrongly
    /// taken for lost cannot lead alone and overwrite the others' later logs.
    fn could_commit(&self, cx: &Context) -> bool {
        let members = self.state.group.members.iter();
        let working = members.filter(|it| !matches!(it.status, Some(MemberStatus::Faulty { .. })));
        let nodes = Vec::from_iter(working.map(|it| it.peer.node).chain([cx.me.node]));
        let counted = self
            .holders()
            .into_iter()
            .filter(|it| nodes.contains(&it.node) || cx.has_left(it.node));
        let counted = Vec::from_iter(counted.map(|it| it.replica));
        self.state.metadata.enrolment.as_ref().is_none_or(|it| it.can_commit(&counted))
    }

    /// The stale replicas of this one's lineage, itself included.
    fn returned(&self) -> Vec<ReplicaId> {
        let own = self.member_status();
        let statuses = self.state.group.members.iter().filter_map(|it| it.status.as_ref());
        let returned = statuses.chain([&own]).filter_map(|status| match status {
            MemberStatus::Stale { lineage, position, .. } => {
                (lineage.id == self.state.metadata.lineage.id).then_some(position.replica)
            }
            _ => None,
        });
        returned.collect()
    }

    /// Whether no other member is live, or can decide to become so.
    fn is_recovery_leader(&self) -> bool {
        let MemberStatus::Stale { lineage: own_lineage, position: own, is_volatile, .. } =
            self.member_status()
        else {
            return false;
        };
        let group = &self.state.group;
        let yields = |status: &MemberStatus| match status {
            MemberStatus::Blank { .. } | MemberStatus::Faulty { .. } => true,
            MemberStatus::Stale { lineage, position, .. } => {
                lineage.id == own_lineage.id && *position < own
            }
            _ => false,
        };
        (own.is_in_sync || !is_volatile)
            && group.members.iter().all(|member| {
                member.status_stamp >= group.last_leave
                    && member.status.as_ref().is_some_and(yields)
            })
    }

    fn become_blank(&mut self, me: Peer, cause: &str) {
        tracing::warn!(
            object = self.state.group.name,
            "the replica's files go aside, since {cause}"
        );
        self.stop_learning();
        let state = &mut self.state;
        (state.id, self.checkpoint) = (digest(&(state.id, me, state.group.stamp)), None);
        state.restart_log(Metadata::default());
        state.store.iter_mut().for_each(|store| store.start_blank(state.id));
    }

    fn enrolment_of_one(&self, me: Peer) -> Enrolment {
        let first = Enrolled { node: me.node, replica: self.state.id };
        Enrolment::new(first, self.state.metadata.min_replicas)
    }

    fn lead_alone(&mut self, cx: &mut Context) {
        let (stamp, metadata) = (self.state.group.stamp, &self.state.metadata);
        // Stamps begin again if the cluster is made anew, and so do the addresses of clients.
        let is_new_cluster = stamp <= metadata.in_sync_stamp;
        let clients = Vec::from_iter(metadata.clients().filter(|_| is_new_cluster));
        let era = metadata.era + u32::from(is_new_cluster);
        self.lead(cx, (era, stamp), vec![self.state.as_member(cx.me)], BTreeMap::new());
        clients.into_iter().for_each(|client| self.state.append(Record::Close { client }));
    }
}
