//! Nodes and events, in words.

use std::time::SystemTime;

use hidra::{BootTime, Cause, Event, EventKind, NodeSet};

use crate::output::millis;

/// "node 2", or "nodes 2 3".
pub fn nodes(set: NodeSet) -> String {
    format!("{} {set}", if set.len() == 1 { "node" } else { "nodes" })
}

/// An event, after its time in UTC.
pub fn timed_event(event: &Event) -> String {
    timed(event.time, &happening(event.kind))
}

pub fn timed(time: BootTime, text: &str) -> String {
    let when = SystemTime::now() - BootTime::now().since(time);
    format!("{}  {text}", humantime::format_rfc3339_millis(when.max(SystemTime::UNIX_EPOCH)))
}

pub fn happening(kind: EventKind) -> String {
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
        EventKind::Quarantined { view, node, took, cause, count } => {
            let why =
                if cause == Cause::BrokenLink { "has a broken link" } else { "keeps dropping out" };
            let span = millis(took);
            format!(
                "view {view}: node {node} {why}, and is quarantined for {span} (offence {count})"
            )
        }
        EventKind::Charter { charter, members } => {
            format!("charter {charter} is in force, with {}", nodes(members))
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
    fn a_quarantine_and_a_charter_are_told() {
        let raw = uapi::Event {
            view: 7,
            node: 2,
            count: 3,
            took_ns: 750_000_000,
            members: 0b101.into(),
            reason: uapi::CAUSE_SILENCE,
            ..FromZeros::new_zeroed()
        };
        let quarantine = Event::from(&uapi::Event { kind: uapi::EVENT_QUARANTINED, ..raw });
        assert_eq!(
            happening(quarantine.kind),
            "view 7: node 2 keeps dropping out, and is quarantined for 750.0 ms (offence 3)"
        );
        assert_eq!(
            json!(quarantine),
            json!({
                "time_ns": 0, "event": "quarantined", "view": 7, "node": 2, "took_ns": 750_000_000,
                "cause": "silence", "count": 3,
            })
        );
        let charter = Event::from(&uapi::Event { kind: uapi::EVENT_CHARTER, ..raw });
        assert_eq!(happening(charter.kind), "charter 3 is in force, with nodes 1 3");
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
