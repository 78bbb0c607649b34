//! `hidractl groups`: lists the members of all groups in the cluster.

use anyhow::Result;
use hidra::GroupMember;

use crate::output::{table, Format};

pub fn run(format: Format) -> Result<()> {
    let mut members = format.open_node()?.group_members()?;
    members.sort_by(|a, b| (&a.group, a.stamp).cmp(&(&b.group, b.stamp)));
    format.print(&members, || table(["GROUP", "NODE", "ADDRESS", "STAMP"], members.iter().map(row)))
}

fn row(GroupMember { group, address, stamp, .. }: &GroupMember) -> [String; 4] {
    // Any user on any node chose the name, so it must not reach the terminal raw.
    let group = group.escape_debug().to_string();
    [group, address.node.to_string(), address.to_string(), stamp.to_string()]
}
