//! `hidractl status`: shows the node's view of the cluster.

use std::time::Duration;

use anyhow::Result;
use hidra::{Member, Node, State, Status, Version};
use serde::Serialize;

use crate::output::{millis, table, Format};
use crate::{advice, describe};

/// What `status`, `up` and `wait` print as JSON.
#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub version: Version,
    #[serde(flatten)]
    pub status: Status,
    /// Why the node may not serve.
    pub why: Option<String>,
}

impl Report {
    pub fn new(node: &Node, status: Status) -> Result<Self> {
        let counters = advice::present_counters(node, &status)?;
        let why = advice::obstacle(&status, &counters, &node.links()?);
        Ok(Self { version: node.version()?, why, status })
    }

    /// All of it, for a person.
    pub fn text(&self) -> String {
        format!("backend  {}\n{}", self.version.backend, render(&self.status, self.why.as_deref()))
    }

    /// The view that a command led to, or else what it waits for.
    pub fn progress(&self) -> String {
        let status = &self.status;
        match &self.why {
            Some(why) if !status.quorate => format!("Waiting: {why}."),
            _ => format!("View {} has {}.", status.view, describe::nodes(status.member_ids())),
        }
    }
}

pub fn run(format: Format) -> Result<()> {
    let node = Node::open()?;
    let report = Report::new(&node, node.status()?)?;
    format.print(&report, || report.text())
}

fn render(status: &Status, why: Option<&str>) -> String {
    let Status { node, incarnation, role, state, view, votes, total_votes, .. } = status;
    let mut lines = Vec::new();
    if *node != 0 {
        let witness = if status.witnesses.contains(*node) { ", witness" } else { "" };
        lines.push(format!("cluster  {}", status.cluster));
        lines.push(format!("node     {node}, incarnation {incarnation}, {role}, {state}{witness}"));
    }
    if status.quorate {
        let open = if status.open { "open" } else { "not open" };
        lines.push(format!("view     {view}, {open}, quorate with {votes} of {total_votes} votes"));
        lines.push(format!("lease    {} left of {:?}", millis(status.lease_left), status.lease));
    } else if *state != State::Down {
        lines.push(format!("view     {view}, not quorate"));
    }
    if *state != State::Down {
        lines.extend(settings(status));
        lines.extend(warnings(status).map(|text| format!("warning  {text}")));
    }
    lines.extend(why.map(|text| format!("why      {text}")));
    if !status.members.is_empty() {
        let absent = status.configured - status.member_ids();
        lines.extend(
            (!status.quorate)
                .then(|| "stale    the members are as last known, and may have changed".into()),
        );
        lines.extend((!absent.is_empty()).then(|| format!("absent   {absent}")));
        let rows = status.members.iter().map(|member| row(status, member));
        let header = ["MEMBER", "VOTES", "INCARNATION", "SINCE VIEW", ""];
        lines.push(format!("\n{}", table(header, rows)));
    }
    lines.join("\n")
}

fn settings(status: &Status) -> [String; 4] {
    let Status { charter, tie_breaker, witnesses, link_count, mtu, wire_version, .. } = status;
    let nodes = describe::nodes(status.configured);
    let mut terms = format!("{charter}: {nodes}, tie-breaker {tie_breaker}");
    terms.extend((!witnesses.is_empty()).then(|| format!(", witness {witnesses}")));
    terms.extend(status.charter_pending.then_some("; a change is under way"));
    let keys = match (status.key_count, status.key_in_use) {
        (0, _) => "none: frames are neither authenticated nor encrypted",
        (1, _) => "1",
        (_, 1) => "2, sending with the older",
        _ => "2, sending with the newer",
    };
    let timeout = Duration::from_millis(status.watchdog_ms.into());
    let watchdog = match (timeout.is_zero(), status.watchdog) {
        (true, false) => "none".into(),
        (true, true) => "on this node, but not in the charter".into(),
        (false, true) => format!("{timeout:?}"),
        (false, false) => format!("{timeout:?}, but none on this node"),
    };
    [
        format!("charter  {terms}"),
        format!("links    {link_count}, mtu {mtu}, wire version {wire_version}"),
        format!("keys     {keys}"),
        format!("watchdog {watchdog}"),
    ]
}

pub fn warnings(status: &Status) -> impl Iterator<Item = String> {
    // Without a quorum, a mismatch is the reason given for that.
    let mismatch = advice::mismatch(status).filter(|_| status.quorate);
    let is_stale = status.charter_differs && !status.charter_pending;
    let stale = is_stale.then(|| "the configuration last given to this node differs from the charter in force; copy a current file here, and run `hidractl reload`".into());
    let quarantine = (!status.quarantined.is_empty() && status.quorate).then(|| {
        let nodes = describe::nodes(status.quarantined);
        format!(
            "{nodes} may not rejoin yet (quarantined); see `hidractl history` and `hidractl links`"
        )
    });
    [mismatch, stale, quarantine, advice::taken_interface(status).filter(|_| status.quorate)]
        .into_iter()
        .flatten()
}

fn row(status: &Status, &Member { id, incarnation, joined, .. }: &Member) -> [String; 5] {
    let remarks = [
        (status.master == Some(id)).then_some("master"),
        status.witnesses.contains(id).then_some("witness"),
        (status.node == id).then_some("this node"),
    ];
    let remarks = Vec::from_iter(remarks.into_iter().flatten()).join(", ");
    let votes = status.node_votes.get(&id).copied().unwrap_or_default();
    [id.to_string(), votes.to_string(), incarnation.to_string(), joined.to_string(), remarks]
}

#[cfg(test)]
mod tests {
    use hidra_uapi as uapi;
    use serde_json::json;
    use zerocopy::FromZeros;

    use super::*;

    fn two_of_three() -> Status {
        let mut raw = uapi::Status {
            node: 3,
            incarnation: 4,
            state: uapi::STATE_MONITORING,
            role: uapi::ROLE_SLAVE,
            flags: uapi::STATUS_QUORATE | uapi::STATUS_OPEN | uapi::STATUS_VOTER,
            view: 9,
            master: 2,
            votes: 2,
            total_votes: 3,
            configured: 0b111.into(),
            lease_us: 250_000,
            now_ns: 1_000_000,
            lease_end_ns: 201_000_000,
            member_count: 2,
            node_votes: [1; uapi::MAX_NODES],
            witnesses: 0b010.into(),
            charter: 5,
            tie_breaker: 1,
            wire_version: 1,
            key_count: 2,
            key_in_use: 1,
            link_count: 2,
            mtu: 1500,
            ..FromZeros::new_zeroed()
        };
        raw.name[..3].copy_from_slice(b"lab");
        raw.members[0] = uapi::Member { id: 2, incarnation: 1, joined: 1 };
        raw.members[1] = uapi::Member { id: 3, incarnation: 4, joined: 8 };
        Status::from(&raw)
    }

    #[test]
    fn a_view_is_shown_with_its_members() {
        let expected = "\
cluster  lab
node     3, incarnation 4, slave, monitoring
view     9, open, quorate with 2 of 3 votes
lease    200.0 ms left of 250ms
charter  5: nodes 1 2 3, tie-breaker 1, witness 2
links    2, mtu 1500, wire version 1
keys     2, sending with the older
watchdog none
absent   1

MEMBER  VOTES  INCARNATION  SINCE VIEW
2       1      1            1           master, witness
3       1      4            8           this node";
        assert_eq!(render(&two_of_three(), None), expected);
    }

    #[test]
    fn a_stale_file_and_a_quarantine_are_warned_of() {
        let mut status = two_of_three();
        (status.charter_differs, status.quarantined) = (true, [1].into_iter().collect());
        let text = render(&status, None);
        assert!(text.contains("warning  the configuration last given"), "{text}");
        assert!(text.contains("warning  node 1 may not rejoin yet"), "{text}");
        status.charter_pending = true;
        let text = render(&status, None);
        assert!(text.contains("a change is under way") && !text.contains("last given"), "{text}");
    }

    #[test]
    fn json_has_the_promised_fields() {
        let status = json!(two_of_three());
        let promised = ["node", "view", "quorate", "master"].map(|field| &status[field]);
        assert_eq!(json!(promised), json!([3, 9, true, 2]));
        assert_eq!(status["members"][1], json!({ "id": 3, "incarnation": 4, "joined": 8 }));
        assert_eq!(status["node_votes"], json!({ "1": 1, "2": 1, "3": 1 }));
    }

    #[test]
    fn a_node_that_was_never_up_says_how_to_start() {
        let status = Status::from(&uapi::Status::new_zeroed());
        let why = advice::obstacle(&status, &(&uapi::Counters::new_zeroed()).into(), &[]);
        assert_eq!(
            render(&status, why.as_deref()),
            "why      the node is down: it was never up; start it with `hidractl up`"
        );
    }
}
