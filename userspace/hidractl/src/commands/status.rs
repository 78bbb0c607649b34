//! `hidractl status`: shows the node's view of the cluster.

use anyhow::Result;
use hidra::{Member, Node, State, Status, Version};
use serde::Serialize;

use crate::describe;
use crate::output::{millis, table, Format};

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
        Ok(Self { version: node.version()?, why: describe::obstacle(&status), status })
    }
}

pub fn run(format: Format) -> Result<()> {
    let node = Node::open()?;
    let report = Report::new(&node, node.status()?)?;
    format.print(&report, || {
        format!("backend  {}\n{}", report.version.backend, render(&report.status))
    })
}

fn render(status: &Status) -> String {
    let Status { node, incarnation, role, state, view, votes, total_votes, .. } = status;
    let mut lines = Vec::new();
    if *node != 0 {
        lines.push(format!("cluster  {}", status.cluster));
        lines.push(format!("node     {node}, incarnation {incarnation}, {role}, {state}"));
    }
    if status.quorate {
        let open = if status.open { "open" } else { "not open" };
        lines.push(format!("view     {view}, {open}, quorate with {votes} of {total_votes} votes"));
        lines.push(format!("lease    {} left of {:?}", millis(status.lease_left), status.lease));
        lines.extend(describe::mismatch(status).map(|text| format!("warning  {text}")));
    } else if *state != State::Down {
        lines.push(format!("view     {view}, not quorate"));
    }
    lines.extend(describe::obstacle(status).map(|text| format!("why      {text}")));
    if !status.members.is_empty() {
        let absent = status.configured - status.member_ids();
        lines.extend((!absent.is_empty()).then(|| format!("absent   {absent}")));
        let rows = status.members.iter().map(|member| row(status, member));
        lines.push(format!("\n{}", table(["MEMBER", "INCARNATION", "SINCE VIEW", ""], rows)));
    }
    lines.join("\n")
}

fn row(status: &Status, member: &Member) -> [String; 4] {
    let master = (status.master == Some(member.id)).then_some("master");
    let ours = (status.node == member.id).then_some("this node");
    let remarks = master.into_iter().chain(ours).collect::<Vec<_>>().join(", ");
    [member.id.to_string(), member.incarnation.to_string(), member.joined.to_string(), remarks]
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
absent   1

MEMBER  INCARNATION  SINCE VIEW
2       1            1           master
3       4            8           this node";
        assert_eq!(render(&two_of_three()), expected);
    }

    #[test]
    fn json_has_the_promised_fields() {
        let status = json!(two_of_three());
        let promised = ["node", "view", "quorate", "master"].map(|field| &status[field]);
        assert_eq!(json!(promised), json!([3, 9, true, 2]));
        assert_eq!(status["members"][1], json!({ "id": 3, "incarnation": 4, "joined": 8 }));
    }

    #[test]
    fn a_node_that_was_never_up_says_how_to_start() {
        assert_eq!(
            render(&Status::from(&uapi::Status::new_zeroed())),
            "why      the node is down: it was never up; start it with `hidractl up`"
        );
    }
}
