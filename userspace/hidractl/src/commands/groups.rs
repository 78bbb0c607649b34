//! `hidractl groups`: lists the members of all groups in the cluster.

use anyhow::{bail, Result};
use hidra::{GroupMember, Status};

use super::status::Report;
use super::wait;
use crate::output::{printable, table, Format};

pub fn run(format: Format) -> Result<()> {
    let node = format.open_node()?;
    // Without a lease, the node's copy of the table may be one that the cluster has moved on from.
    let is_settled = |status: &Status| status.quorate || status.down_reason.is_some();
    let status = wait::until(&node, Some(wait::view_change(node.status()?.lease)), is_settled)?;
    let mut members = node.group_members()?;
    if !status.quorate {
        let why = Report::new(&node, status)?.why.unwrap_or_default();
        bail!("this node does not know the groups' present members: {why}");
    }
    members.sort_by(|a, b| (&a.group, a.stamp).cmp(&(&b.group, b.stamp)));
    format.print(&members, || table(["GROUP", "NODE", "ADDRESS", "STAMP"], members.iter().map(row)))
}

fn row(GroupMember { group, address, stamp, .. }: &GroupMember) -> [String; 4] {
    [printable(group), address.node.to_string(), address.to_string(), stamp.to_string()]
}
