//! What a node's own measurements say of its view, its paths and its timing.

use std::time::Duration;

use hidra::{Counters, Link, NodeSet, Status};

use super::{Finding, Verdict};
use crate::commands::{links, status};
use crate::output::millis;
use crate::{advice, describe};

/// A lease should outlast the worst delay that was measured so many times.
const MARGIN: u32 = 2;

pub fn examine(status: &Status, counters: &Counters, paths: &[Link]) -> Vec<Finding> {
    let mut findings = vec![view(status, counters, paths)];
    if status.down_reason.is_some() {
        return findings;
    }
    findings.extend(status::warnings(status).map(|text| Verdict::Warning.on("view", text)));
    findings
        .extend(advice::refusals(counters).map(|(_, cause)| Verdict::Warning.on("frames", cause)));
    let faults = Vec::from_iter(paths.iter().filter_map(|path| fault(status, path, paths)));
    if faults.is_empty() && status.quorate && paths.iter().any(|path| path.outbound) {
        let text = format!("frames of {} bytes reach each member on each link", status.mtu);
        findings.push(Verdict::Ok.on("links", text));
    }
    findings.extend(faults);
    let behind = NodeSet::from_iter(paths.iter().filter(|it| it.lacks_key).map(|it| it.node));
    findings.extend((!behind.is_empty()).then(|| {
        let nodes = describe::nodes(behind);
        Verdict::Warning.on("keys", format!("this node's newest key is not held by {nodes}; copy the key file there, and run `hidractl reload` there"))
    }));
    findings.push(timing(status, counters, paths));
    findings.push(disk(status, counters));
    findings
}

/// Every view waits for a quorum's disks, and nobody serves meanwhile.
fn disk(status: &Status, counters: &Counters) -> Finding {
    let [last, worst] =
        [counters.last_sync_ns, counters.worst_sync_ns.max(counters.pending_sync_ns)]
            .map(Duration::from_nanos);
    let measured = format!(
        "the last sync of the state file took {}, and the slowest {}",
        millis(last),
        millis(worst)
    );
    match worst <= status.lease {
        true => Verdict::Ok.on("disk", measured),
        false => Verdict::Warning.on("disk", format!("{measured}; each view change can take that much longer, so put `state_dir` on a quieter disk")),
    }
}

fn view(status: &Status, counters: &Counters, paths: &[Link]) -> Finding {
    let absent = status.configured - status.member_ids();
    match advice::obstacle(status, counters, paths) {
        Some(obstacle) => Verdict::Failure.on("view", obstacle),
        None if absent.is_empty() => Verdict::Ok.on("view", "it is open, and has all nodes"),
        None => {
            let text = format!("it lacks {}; run `hidractl doctor` there", describe::nodes(absent));
            Verdict::Warning.on("view", text)
        }
    }
}

fn fault(status: &Status, path: &Link, paths: &[Link]) -> Option<Finding> {
    let is_cut = !path.inbound && !path.outbound && status.member_ids().contains(path.node);
    let cut = is_cut.then(|| {
        format!("Link {} to node {} is silent; check its NICs and cables.", path.link, path.node)
    });
    let text =
        links::fault(path, status.mtu).or(cut).or_else(|| links::one_way_fault(path, paths))?;
    Some(if path.narrow { Verdict::Failure } else { Verdict::Warning }.on("links", text))
}

fn timing(status: &Status, counters: &Counters, paths: &[Link]) -> Finding {
    let lateness = Duration::from_nanos(counters.worst_lateness_ns);
    let round_trip =
        paths.iter().filter(|it| it.outbound).map(|it| it.round_trip).max().unwrap_or_default();
    let measured = format!(
        "heartbeats have been up to {} late since `up`, and the slowest round trip is {}, against a lease of {:?}",
        millis(lateness),
        millis(round_trip),
        status.lease
    );
    let needed = (lateness + round_trip) * MARGIN;
    if needed <= status.lease {
        return Verdict::Ok.on("timing", measured);
    }
    let least = needed.as_millis() + 1;
    let remedy =
        format!("find what stalls this host, or set a lease of {least}ms or more in [timing]");
    Verdict::Warning.on("timing", format!("{measured}; {remedy}"))
}

#[cfg(test)]
mod tests {
    use hidra_uapi::{self as uapi, LINK_IN, LINK_NARROW, LINK_OUT};
    use zerocopy::FromZeros;

    use super::*;

    /// The findings that are not in order, of node 1 in an open view with node 2.
    fn complaints(flags: u32, lateness_ms: u64) -> Vec<(Verdict, String)> {
        let mut status = uapi::Status {
            node: 1,
            state: uapi::STATE_MONITORING,
            flags: uapi::STATUS_QUORATE | uapi::STATUS_OPEN,
            configured: 0b11.into(),
            lease_us: 250_000,
            member_count: 2,
            mtu: 1500,
            ..FromZeros::new_zeroed()
        };
        (status.members[0].id, status.members[1].id) = (1, 2);
        let worst_lateness_ns = lateness_ms * 1_000_000;
        let counters = uapi::Counters { worst_lateness_ns, ..FromZeros::new_zeroed() };
        let zero = FromZeros::new_zeroed();
        let path = uapi::LinkEntry { node: 2, link: 1, flags, round_trip_ns: 1_000_000, ..zero };
        let findings = examine(&(&status).into(), &(&counters).into(), &[(&path).into()]);
        let complaints = findings.into_iter().filter(|it| it.verdict != Verdict::Ok);
        complaints.map(|it| (it.verdict, it.text)).collect()
    }

    #[test]
    fn each_fault_gets_its_verdict_and_remedy() {
        let both = LINK_IN | LINK_OUT;
        assert_eq!(complaints(both, 124), []);
        for (flags, lateness_ms, verdict, remedy) in [
            (both, 200, Verdict::Warning, "a lease of 403ms or more"),
            (both | LINK_NARROW, 0, Verdict::Failure, "lower `mtu`"),
            (LINK_IN, 0, Verdict::Warning, "one-way"),
            (0, 0, Verdict::Warning, "cables"),
        ] {
            let found = complaints(flags, lateness_ms);
            assert!(
                matches!(&found[..], [it] if it.0 == verdict && it.1.contains(remedy)),
                "{found:?}"
            );
        }
    }
}
