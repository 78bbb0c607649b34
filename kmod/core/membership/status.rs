//! A run, as `Status` describes it.

use super::monitor::Phase;
use super::Run;
use crate::charter::Revision;
use crate::clocks::Clocks;
use crate::node::{NodeId, NodeSet};
use crate::uapi::{self, Member, Status};
use crate::wire::control::Barrier;

impl Run {
    /// Fills in a zeroed `status`, but for the view's number.
    pub(super) fn describe(&self, clocks: Clocks, status: &mut Status) {
        let now = clocks.now;
        let (monitor, charter) = (&self.monitor, self.monitor.charters().charter());
        let step = monitor.barrier().map(|barrier| barrier.step);
        let open = step == Some(Barrier::OPEN);
        let settled = if open { uapi::STATE_MONITORING } else { uapi::STATE_STEPS };
        (status.state, status.role) = match monitor.phase() {
            Phase::Listening { .. } | Phase::Joining | Phase::Leaving => {
                (uapi::STATE_INIT, uapi::ROLE_UNKNOWN)
            }
            Phase::Preparing | Phase::HandingOver { .. } => {
                (uapi::STATE_RECONF, uapi::ROLE_BEGINNER)
            }
            Phase::Promised { .. } => (uapi::STATE_RECONF, uapi::ROLE_UNKNOWN),
            Phase::Proposing { .. } | Phase::Leading => (settled, uapi::ROLE_MASTER),
            Phase::Accepted | Phase::Following => (settled, uapi::ROLE_SLAVE),
            Phase::Halted(reason) => {
                status.down_reason = reason;
                (uapi::STATE_DOWN, uapi::ROLE_UNKNOWN)
            }
        };
        let flag = |flag, set| if set { flag } else { 0 };
        status.flags = flag(uapi::STATUS_QUORATE, now < monitor.lease_end())
            | flag(uapi::STATUS_OPEN, now < monitor.serve_until())
            | flag(uapi::STATUS_VOTER, monitor.is_voter())
            | flag(uapi::STATUS_CHARTER_DIFFERS, *charter != *self.wanted)
            | flag(uapi::STATUS_CHARTER_PENDING, monitor.charters().pending.is_some())
            | flag(uapi::STATUS_HEARS_VIEW, self.is_up() && monitor.hears_view())
            | flag(uapi::STATUS_WATCHDOG, self.fence.watchdog_ms != 0);
        status.name = self.name;
        status.node = monitor.identity().id.get();
        status.incarnation = monitor.identity().incarnation;
        status.lease_end_ns = clocks.expiry(monitor.lease_end());
        status.fenced_at_ns = clocks.boot_time(self.fence.fenced_at());
        if let Some(own) = monitor.ban(monitor.identity().id) {
            status.quarantine_ns = charter.timing.heartbeat().times(own.heartbeats.into()).0;
            status.quarantine_reason = own.reason.into();
        }
        status.step = step.filter(|_| !open).unwrap_or(0).into();
        status.seeking = monitor.seeking().0.into();
        status.mismatched = NodeSet::ALL.filter(|id| now < self.mismatched_until[id]).0.into();
        status.quarantined = charter.nodes.filter(|id| monitor.ban(id).is_some()).0.into();
        self.describe_charter(status);
        self.describe_wire(status);

        if monitor.joined().is_some() && status.state != uapi::STATE_INIT {
            let view = monitor.installed();
            status.master = NodeId::number_or_zero(view.members.first());
            status.votes = charter.votes_of(view.members);
            status.member_count = view.members.len();
            for (member, id) in status.members.iter_mut().zip(view.members) {
                let entry = view.entries[id];
                *member =
                    Member { id: id.get(), incarnation: entry.incarnation, joined: entry.joined };
            }
        }
    }

    fn describe_charter(&self, status: &mut Status) {
        let Revision { generation, charter, .. } = &self.monitor.charters().current;
        status.charter = *generation;
        status.configured = charter.nodes.0.into();
        status.witnesses = charter.witnesses.0.into();
        status.tie_breaker = charter.tie_breaker.get();
        status.total_votes = charter.votes_of(charter.nodes);
        status.heartbeat_us = charter.timing.heartbeat().over(1000).0 as u32;
        status.lease_us = charter.timing.lease().over(1000).0 as u32;
        status.watchdog_ms = charter.watchdog_ms;
        for (votes, id) in status.node_votes.iter_mut().zip(NodeSet::ALL) {
            *votes = charter.votes[id];
        }
    }

    fn describe_wire(&self, status: &mut Status) {
        let (keys, encoding) = (&self.codec.session_params().keys, self.prober.encoding);
        status.wire_version = encoding.version.into();
        status.key_count = keys.ids().count() as u32;
        status.key_in_use =
            keys.ids().zip(1..).find(|it| it.0 == encoding.key).map_or(0, |it| it.1);
        status.key_ids = keys.slots().map(|id| id.0);
        status.link_count = self.prober.links.into_iter().count() as u32;
        status.mtu = self.prober.mtu.into();
    }
}
