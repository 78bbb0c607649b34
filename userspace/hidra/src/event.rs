//! What happens to a node.

use std::time::Duration;

use hidra_uapi as uapi;
use serde::Serialize;

use crate::abi::non_zero;
use crate::time::serialize_nanos;
use crate::{BootTime, DownReason, NodeId, NodeSet, Registration};

/// Something that happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Event {
    /// When.
    #[serde(rename = "time_ns")]
    pub time: BootTime,
    /// What.
    #[serde(flatten)]
    pub kind: EventKind,
}

/// The kinds of event. A `view` field is always a view's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum EventKind {
    /// The reader was too slow, and `count` events are gone. A `RunStep` is never lost so.
    Missed { count: u64 },
    /// The node came up.
    Up { node: NodeId, incarnation: u64 },
    /// The node went down.
    Down { reason: DownReason },
    /// A view is committed. Its lowest member is master. `arrived` and `left` compare it with this
    /// node's previous view, and a node that left and came back is in both. `cause` is about
    /// `node` and `other`.
    View {
        view: u32,
        members: NodeSet,
        arrived: NodeSet,
        left: NodeSet,
        cause: Cause,
        node: Option<NodeId>,
        other: Option<NodeId>,
    },
    /// All nodes finished a step, and `slowest` was the last.
    StepDone {
        view: u32,
        step: u32,
        #[serde(rename = "took_ns", serialize_with = "serialize_nanos")]
        took: Duration,
        slowest: NodeId,
    },
    /// The view is open, `took` after it was committed.
    Open {
        view: u32,
        #[serde(rename = "took_ns", serialize_with = "serialize_nanos")]
        took: Duration,
    },
    /// The node is done with the view: service stops, and work on its steps is to be abandoned.
    Closed { view: u32 },
    /// The lease ran out. Service stops until `Resumed`, or until another view opens.
    Suspended { view: u32 },
    /// The lease was renewed after all.
    Resumed { view: u32 },
    /// The node learned that the view was committed without it.
    Excluded { view: u32 },
    /// A registration on this node, of process `pid`, did not do its step.
    StepMissed { view: u32, step: u32, registration: Registration, pid: u32, reason: Miss },
    /// One of this handle's registrations is to do its step, before `deadline`. `arrived` and
    /// `left` count from the last view that opened on this node.
    RunStep {
        view: u32,
        step: u32,
        members: NodeSet,
        arrived: NodeSet,
        left: NodeSet,
        registration: Registration,
        #[serde(rename = "deadline_ns")]
        deadline: BootTime,
    },
    /// `node`, which the view excluded, may not rejoin for `took`. It is its `count`th offence.
    Quarantined {
        view: u32,
        node: NodeId,
        #[serde(rename = "took_ns", serialize_with = "serialize_nanos")]
        took: Duration,
        cause: Cause,
        count: u64,
    },
    /// The charter with this number, whose nodes are `members`, is in force.
    Charter { charter: u64, members: NodeSet },
    /// A kind from a later release.
    Other,
}

coded! {
    /// Why a view was formed.
    Cause {
        /// found a quorum
        Formed = CAUSE_FORMED,
        /// asked to join
        Join = CAUSE_JOIN,
        /// fell silent
        Silence = CAUSE_SILENCE,
        /// said goodbye
        Goodbye = CAUSE_GOODBYE,
        /// had lost touch with the master
        Resync = CAUSE_RESYNC,
        /// was evicted for a broken link
        BrokenLink = CAUSE_BROKEN_LINK,
        /// changed the charter
        Charter = CAUSE_CHARTER,
    }
}

coded! {
    /// Why a step was not done.
    Miss {
        /// its deadline passed
        Deadline = MISS_DEADLINE,
        /// it reported a failure
        Failed = MISS_FAILED,
        /// it died
        OwnerDied = MISS_OWNER_DIED,
        /// it was to wait for fencing, and the charter has no watchdog
        NoFencing = MISS_NO_FENCING,
    }
}

impl From<&uapi::Event> for Event {
    fn from(raw: &uapi::Event) -> Self {
        let &uapi::Event { view, step, node, count, pid, reason, .. } = raw;
        let time = BootTime::from_nanos(raw.time_ns);
        let took = Duration::from_nanos(raw.took_ns);
        let registration = Registration(raw.registration);
        let [members, arrived, left] = [raw.members, raw.arrived, raw.left].map(NodeSet::from_abi);
        let kind = match raw.kind {
            uapi::EVENT_MISSED => EventKind::Missed { count },
            uapi::EVENT_UP => EventKind::Up { node, incarnation: count },
            uapi::EVENT_DOWN => EventKind::Down { reason: DownReason::from_code(reason) },
            uapi::EVENT_VIEW => EventKind::View {
                view,
                members,
                arrived,
                left,
                cause: Cause::from_code(reason),
                node: non_zero(node),
                other: non_zero(raw.other),
            },
            uapi::EVENT_STEP_DONE => EventKind::StepDone { view, step, took, slowest: node },
            uapi::EVENT_OPEN => EventKind::Open { view, took },
            uapi::EVENT_CLOSED => EventKind::Closed { view },
            uapi::EVENT_SUSPENDED => EventKind::Suspended { view },
            uapi::EVENT_RESUMED => EventKind::Resumed { view },
            uapi::EVENT_EXCLUDED => EventKind::Excluded { view },
            uapi::EVENT_STEP_MISSED => {
                let reason = Miss::from_code(reason);
                EventKind::StepMissed { view, step, registration, pid, reason }
            }
            uapi::EVENT_RUN_STEP => {
                let deadline = time + took;
                EventKind::RunStep { view, step, members, arrived, left, registration, deadline }
            }
            uapi::EVENT_QUARANTINED => {
                EventKind::Quarantined { view, node, took, cause: Cause::from_code(reason), count }
            }
            uapi::EVENT_CHARTER => EventKind::Charter { charter: count, members },
            _ => EventKind::Other,
        };
        Self { time, kind }
    }
}
