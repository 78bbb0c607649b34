//! A node's view of the cluster at one moment.

use std::collections::BTreeMap;
use std::time::Duration;

use hidra_uapi as uapi;
use serde::Serialize;

use crate::abi::{decode_name, non_zero};
use crate::time::serialize_nanos;
use crate::{Cause, NodeId, NodeSet};

coded! {
    /// What runs the node.
    Backend {
        /// kernel module
        Module = BACKEND_MODULE,
        /// daemon
        Daemon = BACKEND_DAEMON,
    }
}

/// What is behind a handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Version {
    /// The version of its ABI.
    pub abi: u32,
    /// What runs the node.
    pub backend: Backend,
}

coded! {
    /// Where a node is in the membership protocol.
    State {
        /// down
        Down = STATE_DOWN,
        /// asking to join
        Init = STATE_INIT,
        /// running steps
        Steps = STATE_STEPS,
        /// monitoring
        Monitoring = STATE_MONITORING,
        /// choosing the next view
        Reconf = STATE_RECONF,
    }
}

coded! {
    /// A node's part in its view.
    Role {
        /// no role
        Unknown = ROLE_UNKNOWN,
        /// master
        Master = ROLE_MASTER,
        /// slave
        Slave = ROLE_SLAVE,
        /// beginner
        Beginner = ROLE_BEGINNER,
    }
}

coded! {
    /// Why a node is down.
    DownReason {
        /// it was never up
        NeverUp = DOWN_NEVER_UP,
        /// an operator took it down
        Requested = DOWN_REQUESTED,
        /// duplicate id: a running member has this node's id
        DuplicateId = DOWN_DUPLICATE_ID,
        /// a vital step failed or missed its deadline
        StepMissed = DOWN_STEP_MISSED,
        /// the owner of a vital step died
        OwnerDied = DOWN_OWNER_DIED,
        /// its state file could not be written
        DiskFailed = DOWN_DISK_FAILED,
        /// it found one of its own invariants broken
        BrokenInvariant = DOWN_BROKEN_INVARIANT,
        /// the charter no longer lists it
        Removed = DOWN_REMOVED,
        /// it was excluded, and waits for its watchdog to reset the machine
        Fenced = DOWN_FENCED,
        /// the charter demands a watchdog, or one with another timeout
        NoWatchdog = DOWN_NO_WATCHDOG,
        /// the machine is shutting down
        Shutdown = DOWN_SHUTDOWN,
        /// its virtual machine was cloned, or went back to a snapshot
        Reverted = DOWN_REVERTED,
    }
}

/// A member of a view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Member {
    /// Its fixed id.
    pub id: NodeId,
    /// It grows each time the node is brought up.
    pub incarnation: u32,
    /// The view since which it has been a member without a break.
    pub joined: u32,
}

/// A node's state, view and lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The cluster's name.
    pub cluster: String,
    /// This node's id, or 0 if it was never up.
    pub node: NodeId,
    /// This node's incarnation.
    pub incarnation: u32,
    /// Where it is in the protocol.
    pub state: State,
    /// Its part in its view.
    pub role: Role,
    /// Why it is down, if it is.
    pub down_reason: Option<DownReason>,
    /// Whether it holds a lease, so that a quorum stands behind its view.
    pub quorate: bool,
    /// Whether it holds a lease and all steps are done, so that it may serve.
    pub open: bool,
    /// Whether its votes count. Those of a node with an empty state file do not.
    pub voter: bool,
    /// The number of its latest view, which only grows.
    pub view: u32,
    /// That view's master, while the node has the view.
    pub master: Option<NodeId>,
    /// The step that the cluster is at, if any.
    pub step: Option<u32>,
    /// The members by rising id, or none once the node has lost its view.
    pub members: Vec<Member>,
    /// The members' votes.
    pub votes: u32,
    /// The votes of all configured nodes.
    pub total_votes: u32,
    /// The charter's nodes.
    pub configured: NodeSet,
    /// Nodes lately heard asking to join.
    pub seeking: NodeSet,
    /// Nodes lately heard with another charter.
    pub mismatched: NodeSet,
    /// The heartbeat period.
    #[serde(rename = "heartbeat_ns", serialize_with = "serialize_nanos")]
    pub heartbeat: Duration,
    /// The lease length.
    #[serde(rename = "lease_ns", serialize_with = "serialize_nanos")]
    pub lease: Duration,
    /// What was surely left of the lease when this was read, however the clock is slewed.
    #[serde(rename = "lease_left_ns", serialize_with = "serialize_nanos")]
    pub lease_left: Duration,
    /// The votes of each of the charter's nodes.
    pub node_votes: BTreeMap<NodeId, u8>,
    /// The charter's witnesses.
    pub witnesses: NodeSet,
    /// The node that decides a tie of votes.
    pub tie_breaker: NodeId,
    /// The nodes that may not rejoin yet.
    pub quarantined: NodeSet,
    /// The view in which the charter was proposed, or 0 for a cluster's first.
    pub charter: u32,
    /// Whether the charter in force is not that of the configuration last given to this node.
    pub charter_differs: bool,
    /// Whether a change of the charter is under way.
    pub charter_pending: bool,
    /// Whether this node has a watchdog.
    pub watchdog: bool,
    /// The charter's timeout for watchdogs, or 0 for no fencing.
    pub watchdog_ms: u32,
    /// The wire version that the node sends.
    pub wire_version: u32,
    /// How many keys it holds.
    pub key_count: u32,
    /// Which of them it sends with, from 1 for the oldest, or 0 for none.
    pub key_in_use: u32,
    /// How many links it has.
    pub link_count: u32,
    /// Its largest frame.
    pub mtu: u32,
    /// Whether it hears of a view that runs without it.
    pub hears_view: bool,
    /// For how long this node is still in quarantine, or zero.
    #[serde(rename = "quarantine_left_ns", serialize_with = "serialize_nanos")]
    pub quarantine_left: Duration,
    /// Why, if it is: a broken link, or silence if it keeps dropping out.
    pub quarantine_cause: Option<Cause>,
    /// How long the nodes that dropped out may still run before their watchdogs reset them. It is
    /// zero also where nothing resets them.
    #[serde(rename = "fencing_left_ns", serialize_with = "serialize_nanos")]
    pub fencing_left: Duration,
    /// The public names of its keys, oldest first.
    pub key_ids: Vec<u32>,
    /// The bridge, bond or the like that has taken its private interface as a port.
    pub interface_master: Option<String>,
}

impl Status {
    /// The members' ids.
    pub fn member_ids(&self) -> NodeSet {
        self.members.iter().map(|member| member.id).collect()
    }
}

impl From<&uapi::Status> for Status {
    fn from(raw: &uapi::Status) -> Self {
        let state = State::from_code(raw.state);
        let members = raw.members.iter().take(raw.member_count as usize);
        let configured = NodeSet::from_abi(raw.configured);
        let node_votes = (1..).zip(raw.node_votes).filter(|&(id, _)| configured.contains(id));
        Self {
            cluster: decode_name(&raw.name),
            node: raw.node,
            incarnation: raw.incarnation,
            state,
            role: Role::from_code(raw.role),
            down_reason: (state == State::Down).then(|| DownReason::from_code(raw.down_reason)),
            quorate: raw.flags & uapi::STATUS_QUORATE != 0,
            open: raw.flags & uapi::STATUS_OPEN != 0,
            voter: raw.flags & uapi::STATUS_VOTER != 0,
            view: raw.view,
            master: non_zero(raw.master),
            step: non_zero(raw.step),
            members: members
                .map(|&uapi::Member { id, incarnation, joined }| Member { id, incarnation, joined })
                .collect(),
            votes: raw.votes,
            total_votes: raw.total_votes,
            configured,
            seeking: NodeSet::from_abi(raw.seeking),
            mismatched: NodeSet::from_abi(raw.mismatched),
            heartbeat: Duration::from_micros(raw.heartbeat_us.into()),
            lease: Duration::from_micros(raw.lease_us.into()),
            lease_left: Duration::from_nanos(raw.lease_end_ns.saturating_sub(raw.now_ns)),
            node_votes: node_votes.collect(),
            witnesses: NodeSet::from_abi(raw.witnesses),
            tie_breaker: raw.tie_breaker,
            quarantined: NodeSet::from_abi(raw.quarantined),
            charter: raw.charter,
            charter_differs: raw.flags & uapi::STATUS_CHARTER_DIFFERS != 0,
            charter_pending: raw.flags & uapi::STATUS_CHARTER_PENDING != 0,
            watchdog: raw.flags & uapi::STATUS_WATCHDOG != 0,
            watchdog_ms: raw.watchdog_ms,
            wire_version: raw.wire_version,
            key_count: raw.key_count,
            key_in_use: raw.key_in_use,
            link_count: raw.link_count,
            mtu: raw.mtu,
            hears_view: raw.flags & uapi::STATUS_HEARS_VIEW != 0,
            quarantine_left: Duration::from_nanos(raw.quarantine_ns),
            quarantine_cause: non_zero(raw.quarantine_reason).map(Cause::from_code),
            fencing_left: Duration::from_nanos(match raw.fenced_at_ns {
                uapi::FOREVER => 0,
                fenced_at_ns => fenced_at_ns.saturating_sub(raw.now_ns),
            }),
            key_ids: raw.key_ids.into_iter().filter_map(non_zero).collect(),
            interface_master: non_zero(raw.master_ifindex).map(crate::sys::interface_name),
        }
    }
}
