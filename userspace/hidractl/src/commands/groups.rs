//! `hidractl groups`: lists the members of all groups in the cluster.

use anyhow::Result;
use hidra::GroupMember;

use crate::output::{printable, table, Format};

pub fn run(format: Format) -> Result<()> {
    let mut members = format.open_node()?.group_members()?;
    members.sort_by(|a, b| (&a.group, a.stamp).cmp(&(&b.group, b.stamp)));
    format.print(&members, || table(["GROUP", "NODE", "ADDRESS", "STAMP"], members.iter().map(row)))
}

fn row(GroupMember { group, address, stamp, .. }: &GroupMember) -> [String; 4] {
    [printable(group), address.node.to_string(), address.to_string(), stamp.to_string()]
}
