//! One run of a node, from `up` to `down`: its monitor on the wire, and what it reports.

use zerocopy::FromZeros;

use super::monitor::{Monitor, Phase};
use crate::config::Cluster;
use crate::errno::Errno;
use crate::host::{boxed, Boxed};
use crate::node::{NodeId, NodeSet, PerNode};
use crate::time::Instant;
use crate::uapi::{self, Counters, LeasePage, Member, Status};
use crate::wire::control::{Barrier, Message};
use crate::wire::{Envelope, Rejection, Transmit};

/// A monitor, with the parts that do not affect the protocol.
pub struct Run {
    /// The monitor. A driver uses it directly only to write the state file.
    pub monitor: Boxed<Monitor>,
    pub(super) counters: Boxed<Counters>,
    envelope: Envelope,
    name: [u8; uapi::NAME_BYTES],
    /// Until when each node counts as having another configuration.
    mismatched_until: Boxed<PerNode<Instant>>,
}

impl Run {
    /// Prepares the run that `up` asks for.
    pub fn new(
        now: Instant,
        up: &uapi::Up,
        nodes: &[uapi::NodeEntry],
        state_file: &[u8],
    ) -> Result<Self, Errno> {
        let cluster = Cluster::from_request(up, nodes)?;
        let id = NodeId::new(up.node).ok_or(Errno::Invalid)?;
        let monitor =
            Monitor::new(now, cluster, id, state_file, up.flags & uapi::UP_BOOTSTRAP != 0)?;
        Ok(Self {
            envelope: Envelope::new(monitor.cluster(), monitor.identity()),
            monitor,
            counters: boxed(Counters::new_zeroed())?,
            name: up.name,
            mismatched_until: PerNode::boxed()?,
        })
    }

    pub(super) fn handle_frame(&mut self, now: Instant, bytes: &[u8]) {
        let opened = self.envelope.open(bytes);
        match opened.and_then(|mut frame| Ok((frame.sender, frame.body.get::<Message<'_>>()?))) {
            Ok((sender, message)) => {
                count(self.counters.received.get_mut(usize::from(message.tag())));
                self.monitor.handle_message(now, sender, message);
            }
            Err(rejection) => self.reject(now, rejection),
        }
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        let lateness = now.since(self.monitor.next_heartbeat());
        self.counters.worst_lateness_ns = self.counters.worst_lateness_ns.max(lateness.0);
        self.monitor.handle_timeout(now);
    }

    pub(super) fn poll_transmit(&mut self, now: Instant, buffer: &mut [u8]) -> Option<Transmit> {
        let (to, message) = self.monitor.poll_message(now)?;
        count(self.counters.sent.get_mut(usize::from(message.tag())));
        self.envelope.seal(to, buffer, |writer| writer.put(&message))
    }

    fn reject(&mut self, now: Instant, rejection: Rejection) {
        let counters = &mut *self.counters;
        count(Some(match rejection {
            Rejection::Malformed => &mut counters.rejected_malformed,
            Rejection::Version => &mut counters.rejected_version,
            Rejection::OtherCluster => &mut counters.rejected_cluster,
            Rejection::Misaddressed => &mut counters.rejected_address,
            Rejection::OtherConfig(id) => {
                self.mismatched_until[id] =
                    now.plus(self.monitor.cluster().timing.lease().times(4));
                &mut counters.rejected_config
            }
        }));
    }

    /// The number of the latest view. Before this run has one, it is that of the state file.
    pub(super) fn view_number(&self, earlier_runs: u32) -> u32 {
        self.monitor.installed().number().max(earlier_runs)
    }

    pub(super) fn lease_page(&self, view: u32) -> LeasePage {
        LeasePage {
            serve_until_ns: self.monitor.serve_until().0,
            member_until_ns: self.monitor.member_until().0,
            joined: self.monitor.joined().unwrap_or(0).into(),
            view: view.into(),
        }
    }

    /// Fills in a zeroed `status`, but for the view's number.
    pub(super) fn describe(&self, now: Instant, status: &mut Status) {
        let (monitor, cluster) = (&self.monitor, self.monitor.cluster());
        let step = monitor.barrier().map(|barrier| barrier.step);
        let open = step == Some(Barrier::OPEN);
        let settled = if open { uapi::STATE_MONITORING } else { uapi::STATE_STEPS };
        (status.state, status.role) = match monitor.phase() {
            Phase::Listening { .. } | Phase::Joining => (uapi::STATE_INIT, uapi::ROLE_UNKNOWN),
            Phase::Canvassing | Phase::Handing { .. } => (uapi::STATE_RECONF, uapi::ROLE_BEGINNER),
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
            | flag(uapi::STATUS_VOTER, monitor.is_voter());
        status.name = self.name;
        status.node = monitor.identity().id.get();
        status.incarnation = monitor.identity().incarnation;
        status.lease_end_ns = monitor.lease_end().0;
        status.step = step.filter(|_| !open).unwrap_or(0).into();
        status.configured = cluster.nodes.0.into();
        status.seeking = monitor.seeking().0.into();
        status.mismatched = NodeSet::ALL.filter(|id| now < self.mismatched_until[id]).0.into();
        status.total_votes = cluster.votes_of(cluster.nodes);
        status.heartbeat_us = cluster.timing.heartbeat().over(1000).0 as u32;
        status.lease_us = cluster.timing.lease().over(1000).0 as u32;

        if monitor.joined().is_some() && monitor.phase() != Phase::Joining {
            let view = monitor.installed();
            status.master = NodeId::number_or_zero(view.members.first());
            status.votes = cluster.votes_of(view.members);
            status.member_count = view.members.len();
            for (member, id) in status.members.iter_mut().zip(view.members) {
                let seat = view.seats[id];
                *member =
                    Member { id: id.get(), incarnation: seat.incarnation, joined: seat.joined };
            }
        }
    }
}

/// Adds one to a counter, if there is one.
pub(crate) fn count(counter: Option<&mut u64>) {
    if let Some(counter) = counter {
        *counter = counter.wrapping_add(1);
    }
}
