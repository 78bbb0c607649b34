//! `hidractl wait`: waits until the node is in an open view.

use std::time::Duration;

use anyhow::{bail, Result};
use hidra::{BootTime, Node, Status, Wait};

use super::status::Report;
use crate::describe;
use crate::output::Format;
use crate::values::{duration, up_to_max_nodes};

/// A lease that lapses and is renewed before the node notices leaves no event.
const RECHECK: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// The view must have exactly this many members
    #[arg(long, value_name = "N", value_parser = up_to_max_nodes())]
    members: Option<u32>,
    /// Fail after this long [default: never]
    #[arg(long, value_name = "SECONDS", value_parser = duration)]
    timeout: Option<Duration>,
}

pub fn run(args: &Args, format: Format) -> Result<()> {
    let node = Node::open()?;
    let is_awaited = |status: &Status| {
        status.open && args.members.is_none_or(|count| status.members.len() == count as usize)
    };
    let report = Report::new(&node, until(&node, args.timeout, is_awaited)?)?;
    let status = &report.status;
    if !is_awaited(status) {
        let why = report.why.unwrap_or_else(|| {
            let (members, wanted) = (status.member_ids(), args.members.unwrap_or_default());
            format!("view {} has {}, not {wanted} members", status.view, describe::nodes(members))
        });
        bail!("timed out: {why}");
    }
    match format {
        Format::Text => Ok(()),
        Format::Json => format.print(&report, String::new),
    }
}

/// How long a node that can have a view takes to get one, with time to spare.
pub fn view_change(lease: Duration) -> Duration {
    lease * 3 + Duration::from_millis(200)
}

/// Returns the first status that `accept` does, or the one at the end of `timeout`.
pub fn until(
    node: &Node,
    timeout: Option<Duration>,
    accept: impl Fn(&Status) -> bool,
) -> Result<Status> {
    let deadline = BootTime::now() + timeout.unwrap_or(Duration::MAX);
    loop {
        let remaining = deadline.remaining();
        let status = node.status()?;
        if accept(&status) || remaining.is_zero() {
            return Ok(status);
        }
        node.next_event(Wait::For(remaining.min(RECHECK)))?;
    }
}
