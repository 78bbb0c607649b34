//! A node's condition and its events, in words.

use std::time::SystemTime;

use hidra::{BootTime, DownReason, Event, EventKind, NodeSet, Status};

use crate::output::millis;

/// "node 2", or "nodes 2 3".
pub fn nodes(set: NodeSet) -> String {
    format!("{} {set}", if set.len() == 1 { "node" } else { "nodes" })
}

/// Why the node may not serve and what to do about it, unless it may.
pub fn obstacle(status: &Status) -> Option<String> {
    if let Some(reason) = status.down_reason {
        return Some(format!("the node is down: {reason}; {}", remedy(reason)));
    }
    if status.open {
        return None;
    }
    if status.quorate {
        let step = status.step.map(|step| format!(": the cluster is at step {step}"));
        return Some(format!("view {} is not open yet{}", status.view, step.unwrap_or_default()));
    }
    if let Some(mismatch) = mismatch(status) {
        return Some(mismatch);
    }
    if !status.members.is_empty() {
        return Some(format!("no quorum confirms view {} at the moment", status.view));
    }
    let unheard = status.configured - status.seeking - NodeSet::from_iter([status.node]);
    if unheard.is_empty() {
        return Some("all configured nodes are heard, and are choosing a view; if that lasts, check that they hear each other".into());
    }
    let unheard = nodes(unheard);
    Some(if status.voter {
        format!("no quorum: nothing is heard from {unheard}; bring more nodes up, or check the private network (a node with a blank state file has no vote)")
    } else {
        format!("no quorum: nothing is heard from {unheard}, and this node's state file is blank, so it has no vote until all configured nodes are present or a quorum admits it; bring them up, or in a new cluster use `hidractl up --bootstrap`")
    })
}

/// Names the nodes whose configuration differs, if there are any.
pub fn mismatch(status: &Status) -> Option<String> {
    (!status.mismatched.is_empty()).then(|| {
        format!("the configuration of {} differs from this node's; copy one file to every node, then run `hidractl down` and `hidractl up` where it changed", nodes(status.mismatched))
    })
}

fn remedy(reason: DownReason) -> &'static str {
    match reason {
        DownReason::DuplicateId => {
            "give this host its own id and MAC address, or stop the other host, then run `hidractl up`"
        }
        DownReason::StepMissed | DownReason::OwnerDied => {
            "see `hidractl history`, mend that program, then run `hidractl up`"
        }
        DownReason::DiskFailed => "check the disk, then run `hidractl up`",
        DownReason::BrokenInvariant => "report this bug with the kernel's log, then run `hidractl up`",
        _ => "start it with `hidractl up`",
    }
}

/// An event, after its time in UTC.
pub fn timed_event(event: &Event) -> String {
    let when = SystemTime::now() - BootTime::now().since(event.time);
    let when = humantime::format_rfc3339_millis(when.max(SystemTime::UNIX_EPOCH));
    format!("{when}  {}", happening(event.kind))
}

fn happening(kind: EventKind) -> String {
    match kind {
        EventKind::Missed { count } => format!("{count} events are no longer remembered"),
        EventKind::Up { node, incarnation } => format!("node {node} up, incarnation {incarnation}"),
        EventKind::Down { reason } => format!("node down: {reason}"),
        EventKind::View { view, members, arrived, left, cause, node, other } => {
            let who = node.map_or("the nodes".into(), |node| format!("node {node}"));
            let mut line = format!("view {view}: {who} {cause}");
            line.extend(other.map(|other| format!(" to node {other}")));
            for (label, set) in [("members", members), ("arrived", arrived), ("left", left)] {
                line.extend((!set.is_empty()).then(|| format!("; {label} {set}")));
            }
            line
        }
        EventKind::StepDone { view, step, took, slowest } => {
            format!("view {view}: step {step} took {}; node {slowest} was slowest", millis(took))
        }
        EventKind::Open { view, took } => format!("view {view}: open after {}", millis(took)),
        EventKind::Closed { view } => format!("view {view}: closed"),
        EventKind::Suspended { view } => format!("view {view}: the lease ran out; suspended"),
        EventKind::Resumed { view } => format!("view {view}: the lease was renewed; resumed"),
        EventKind::Excluded { view } => format!("view {view}: this node was excluded"),
        EventKind::StepMissed { view, step, pid, reason, .. } => {
            format!("view {view}: process {pid} missed step {step}: {reason}")
        }
        _ => "an event that this release does not know".into(),
    }
}

#[cfg(test)]
mod tests {
    use hidra_uapi as uapi;
    use serde_json::json;
    use zerocopy::FromZeros;

    use super::*;

    fn seeking(flags: u32, heard: u128, mismatched: u128) -> String {
        let raw = uapi::Status {
            node: 1,
            state: uapi::STATE_INIT,
            flags,
            configured: 0b111.into(),
            seeking: heard.into(),
            mismatched: mismatched.into(),
            ..FromZeros::new_zeroed()
        };
        obstacle(&Status::from(&raw)).unwrap()
    }

    #[test]
    fn a_node_without_a_view_says_why() {
        let blank = seeking(0, 0b010, 0);
        assert!(blank.contains("from node 3,") && blank.contains("--bootstrap"), "{blank}");
        let voter = seeking(uapi::STATUS_VOTER, 0, 0);
        assert!(voter.contains("from nodes 2 3;") && !voter.contains("--bootstrap"), "{voter}");
        assert!(seeking(0, 0, 0b100).starts_with("the configuration of node 3 differs"));
    }

    #[test]
    fn a_view_is_told_with_its_cause() {
        let event = Event::from(&uapi::Event {
            kind: uapi::EVENT_VIEW,
            view: 7,
            time_ns: 5,
            members: ((1 << 127) | 0b001).into(),
            left: 0b010.into(),
            reason: uapi::CAUSE_BROKEN_LINK,
            node: 2,
            other: 128,
            ..FromZeros::new_zeroed()
        });
        assert_eq!(
            happening(event.kind),
            "view 7: node 2 was evicted for a broken link to node 128; members 1 128; left 2"
        );
        assert_eq!(
            json!(event),
            json!({
                "time_ns": 5, "event": "view", "view": 7, "members": [1, 128], "arrived": [],
                "left": [2], "cause": "broken_link", "node": 2, "other": 128,
            })
        );
    }

    #[test]
    fn a_step_is_told_with_its_time_and_slowest_node() {
        let raw = uapi::Event { view: 7, step: 3, node: 2, ..FromZeros::new_zeroed() };
        let event = |kind| Event::from(&uapi::Event { kind, took_ns: 12_340_000, ..raw });
        let done = event(uapi::EVENT_STEP_DONE);
        assert_eq!(happening(done.kind), "view 7: step 3 took 12.3 ms; node 2 was slowest");
        assert_eq!(json!(done)["took_ns"], 12_340_000);
        assert_eq!(json!(event(999))["event"], "other");
    }
}
