//! What is wrong with a node, and what to do about it.

use std::thread;
use std::time::{Duration, SystemTime};

use hidra::{Cause, Counters, DownReason, Link, Node, NodeSet, Status};

use crate::describe::nodes;
use crate::output::millis;

/// The node's counters. Without a quorum, unreadable frames count only if more of them still come,
/// since they are then taken as a sign that the others are alive.
pub fn present_counters(node: &Node, status: &Status) -> Result<Counters, hidra::Error> {
    let before = node.counters()?;
    let is_seeking = !status.quorate && status.down_reason.is_none();
    if !is_seeking || before.rejected_key + before.rejected_version == 0 {
        return Ok(before);
    }
    // A node is heard at least every other heartbeat, if it is there.
    thread::sleep(status.heartbeat * 5);
    let mut counters = node.counters()?;
    counters.rejected_key = counters.rejected_key.saturating_sub(before.rejected_key);
    counters.rejected_version = counters.rejected_version.saturating_sub(before.rejected_version);
    Ok(counters)
}

/// Why the node may not serve and what to do about it, unless it may.
pub fn obstacle(status: &Status, counters: &Counters, paths: &[Link]) -> Option<String> {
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
    if let Some(taken) = taken_interface(status) {
        return Some(taken);
    }
    let syncing = Duration::from_nanos(counters.pending_sync_ns);
    if syncing > status.lease {
        return Some(format!("the view waits for this node's state file, whose disk has not answered for {}; check that disk", millis(syncing)));
    }
    if !status.configured.contains(status.node) {
        return Some("the cluster's charter does not list this node; add it with `hidractl reload` on the members, and it joins by itself".into());
    }
    if let Some(mismatch) = mismatch(status) {
        return Some(mismatch);
    }
    if !status.members.is_empty() {
        return Some(format!("no quorum confirms view {} at the moment", status.view));
    }
    if let Some(cause) = status.quarantine_cause {
        return Some(quarantine(cause, status.quarantine_left));
    }
    if status.hears_view {
        return Some("the others have a view without this node, which rejoins by itself once it and every member reach each other; if that lasts, see `hidractl links`".into());
    }
    let change = status.charter_pending.then_some("; a change of the charter is under way, and needs a quorum of the new one too, so bring up the nodes that it adds");
    let heard = NodeSet::from_iter(paths.iter().filter(|it| it.inbound).map(|it| it.node));
    let unheard = status.configured - status.seeking - heard - NodeSet::from_iter([status.node]);
    if unheard.is_empty() {
        return Some(all_heard(status) + change.unwrap_or_default());
    }
    let refusal = refusals(counters).next().map(|(_, cause)| format!("; {cause}"));
    // Frames that cannot be read may be the majority's.
    let may_be_lost = counters.rejected_key + counters.rejected_version == 0;
    let why = no_quorum(status, unheard, may_be_lost) + change.unwrap_or_default();
    Some(why + &refusal.unwrap_or_default())
}

/// Names the bridge or bond that has made the node deaf, if one has.
pub fn taken_interface(status: &Status) -> Option<String> {
    let master = status.interface_master.as_ref()?;
    Some(format!("the private interface has become a port of {master}, which takes its frames; take it out again, or name {master} as the interface and run `hidractl down` and `hidractl up`"))
}

fn quarantine(cause: Cause, left: Duration) -> String {
    let until = humantime::format_rfc3339_seconds(SystemTime::now() + left);
    let (why, remedy) = match cause {
        Cause::BrokenLink => ("it and a member could not reach each other", "see `hidractl links`"),
        _ => ("it kept dropping out", "see with `hidractl doctor` what stalls it"),
    };
    format!("this node is quarantined until {until} ({} more), since {why}, and then rejoins by itself; {remedy}", millis(left))
}

fn all_heard(status: &Status) -> String {
    let quiet = status.configured - status.seeking - NodeSet::from_iter([status.node]);
    if !quiet.is_empty() {
        return format!("no quorum: no request for a view comes from {}, which may have only just fallen silent; ask again in a few seconds, or see `hidractl links`", nodes(quiet));
    }
    let blank = match status.voter {
        true => "and that the others' state files are not blank",
        false => "and whether the others are a quorum without this node, whose state file is blank; if not, see \"A replaced disk\" in the manual",
    };
    format!("no quorum yet: all configured nodes were lately heard, and may be choosing a view; if that lasts, check with `hidractl links` that they hear each other, {blank}")
}

fn no_quorum(status: &Status, unheard: NodeSet, may_be_lost: bool) -> String {
    let silent = nodes(unheard);
    if !status.voter {
        return format!("no quorum: nothing is heard from {silent}, and this node's state file is blank, so it has no vote until all configured nodes are present or a quorum admits it; bring them up, or in a new cluster use `hidractl up --bootstrap`");
    }
    let votes = unheard.iter().filter_map(|id| status.node_votes.get(&id));
    let (missing, total) = (votes.map(|&votes| u32::from(votes)).sum::<u32>(), status.total_votes);
    let breaks_tie = 2 * missing == total && unheard.contains(status.tie_breaker);
    if 2 * missing <= total && !breaks_tie {
        // Those that were heard may have fallen silent a moment ago.
        return format!("no quorum yet: nothing is heard from {silent}, but the nodes that were lately heard have enough votes, and may be choosing a view; if that lasts, check with `hidractl links` that they hear each other (a node with a blank state file has no vote)");
    }
    let last_resort =
        if may_be_lost { "; if they are lost for good, see `hidractl force-quorum`" } else { "" };
    let weight = if breaks_tie {
        "half the votes and the tie-breaker".into()
    } else {
        format!("{missing} of {total} votes")
    };
    format!("no quorum: nothing is heard from {silent}, with {weight}; bring more nodes up, or check `hidractl links` (a node with a blank state file has no vote){last_resort}")
}

/// Names the nodes whose charter differs, if there are any.
pub fn mismatch(status: &Status) -> Option<String> {
    (!status.mismatched.is_empty()).then(|| {
        format!("the configuration of {} differs from this node's; copy one file to every node, then run `hidractl reload` on the members, and `hidractl down` and `hidractl up` on the rest", nodes(status.mismatched))
    })
}

/// The counters of dropped frames that point at a mistake, each with its name and the likely cause.
pub fn refusals(counters: &Counters) -> impl Iterator<Item = (&'static str, &'static str)> {
    let causes = [
        ("rejected_key", counters.rejected_key, "frames came with a key that this node lacks, or only one end has keys, so check that all nodes have the same key file"),
        ("rejected_forged", counters.rejected_forged, "frames came that were damaged or forged, so check the private network"),
        ("rejected_version", counters.rejected_version, "frames came in a wire version that this node does not speak, so check the nodes' releases"),
        ("rejected_cluster", counters.rejected_cluster, "frames came from a cluster with another name, so check `name` unless clusters share this network"),
    ];
    causes.into_iter().filter(|&(_, count, _)| count > 0).map(|(name, _, cause)| (name, cause))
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
        DownReason::Removed => {
            "to bring it back, add it with `hidractl reload` on the members, then run `hidractl up`"
        }
        DownReason::Reverted => {
            "make sure that no other copy of this machine runs, restart its services, then run `hidractl up`"
        }
        DownReason::Fenced => "run `hidractl up` after the reboot",
        DownReason::NoWatchdog => {
            "copy a member's configuration, with its [watchdog], then run `hidractl up`"
        }
        _ => "start it with `hidractl up`",
    }
}

#[cfg(test)]
mod tests {
    use hidra_uapi as uapi;
    use zerocopy::FromZeros;

    use super::*;

    /// Node 2 of `size`, with no view.
    fn seeking(size: u32, flags: u32) -> uapi::Status {
        uapi::Status {
            node: 2,
            state: uapi::STATE_INIT,
            flags,
            configured: ((1 << size) - 1).into(),
            node_votes: [1; uapi::MAX_NODES],
            total_votes: size,
            tie_breaker: 1,
            ..FromZeros::new_zeroed()
        }
    }

    fn why(raw: uapi::Status, rejected_key: u64) -> String {
        let counters = uapi::Counters { rejected_key, ..FromZeros::new_zeroed() };
        obstacle(&Status::from(&raw), &Counters::from(&counters), &[]).unwrap()
    }

    #[test]
    fn a_node_without_a_view_says_why() {
        let blank = why(uapi::Status { seeking: 0b001.into(), ..seeking(3, 0) }, 0);
        assert!(blank.contains("from node 3,") && blank.contains("--bootstrap"), "{blank}");
        let voter = why(seeking(3, uapi::STATUS_VOTER), 0);
        assert!(voter.contains("from nodes 1 3, with 2 of 3 votes;"), "{voter}");
        assert!(!voter.contains("--bootstrap") && !voter.contains("key"), "{voter}");
        let other = why(uapi::Status { mismatched: 0b100.into(), ..seeking(3, 0) }, 0);
        assert!(other.starts_with("the configuration of node 3 differs"), "{other}");
        let unlisted = why(uapi::Status { node: 4, ..seeking(3, 0) }, 0);
        assert!(unlisted.contains("does not list this node"), "{unlisted}");
    }

    #[test]
    fn the_second_of_two_nodes_is_told_of_the_tie_breaker() {
        let why = why(seeking(2, uapi::STATUS_VOTER), 0);
        assert!(why.contains("node 1, with half the votes and the tie-breaker"), "{why}");
    }

    #[test]
    fn only_a_majority_that_is_unheard_leads_to_force_quorum() {
        let voter = seeking(3, uapi::STATUS_VOTER);
        assert!(why(voter, 0).contains("force-quorum"));
        let excluded = seeking(3, uapi::STATUS_VOTER | uapi::STATUS_HEARS_VIEW);
        let barred = uapi::Status { quarantine_reason: uapi::CAUSE_SILENCE, ..excluded };
        let one_absent = uapi::Status { seeking: 0b001.into(), ..voter };
        for (status, rejected_key, reason) in [
            (excluded, 0, "a view without this node"),
            (barred, 0, "quarantined until"),
            (one_absent, 0, "enough votes"),
            (voter, 1, "same key file"),
        ] {
            let why = why(status, rejected_key);
            assert!(why.contains(reason) && !why.contains("force-quorum"), "{why}");
        }
    }

    #[test]
    fn a_node_that_hears_all_says_what_else_a_view_needs() {
        let all_heard = |flags| why(uapi::Status { seeking: 0b101.into(), ..seeking(3, flags) }, 0);
        assert!(all_heard(0).contains("this node, whose state file is blank"));
        let changing = all_heard(uapi::STATUS_VOTER | uapi::STATUS_CHARTER_PENDING);
        assert!(changing.ends_with("the nodes that it adds"), "{changing}");
    }

    /// Just after a partition, the other side still counts as heard.
    #[test]
    fn whoever_was_lately_heard_it_says_that_there_is_no_quorum() {
        for heard in [0b000, 0b001, 0b100, 0b101] {
            let why =
                why(uapi::Status { seeking: heard.into(), ..seeking(3, uapi::STATUS_VOTER) }, 0);
            assert!(why.starts_with("no quorum"), "{why}");
        }
    }

    #[test]
    fn frames_with_another_key_are_a_likely_cause() {
        assert!(why(seeking(3, 0), 5).ends_with("the same key file"));
    }
}
