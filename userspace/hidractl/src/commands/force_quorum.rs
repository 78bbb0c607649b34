//! `hidractl force-quorum`: goes on without a majority that is lost for good.

use anyhow::{bail, ensure, Result};
use hidra::{Error, NodeId, NodeSet, Status};

use super::status::Report;
use super::wait;
use crate::describe;
use crate::output::Format;
use crate::values::up_to_max_nodes;

#[derive(clap::Args)]
pub struct Args {
    /// The nodes that remain, with this one: 1,2
    #[arg(long, required = true, value_name = "IDS", value_delimiter = ',')]
    #[arg(value_parser = up_to_max_nodes())]
    survivors: Vec<NodeId>,
    /// Vouch that all other nodes have stopped, and will not come back as they are
    #[arg(long)]
    yes: bool,
}

pub fn run(args: &Args, format: Format) -> Result<()> {
    let node = format.open_node()?;
    let (survivors, status) = (NodeSet::from_iter(args.survivors.clone()), node.status()?);
    let configured = status.configured;
    ensure!(status.down_reason.is_none(), Error::NodeDown);
    ensure!(
        survivors.contains(status.node) && (survivors - configured).is_empty(),
        Error::BadSurvivors { node: status.node, configured }
    );
    ensure!(!status.quorate, Error::ViewExists);
    ensure!(
        survivors != configured,
        "all nodes would survive, so there is nothing to force; bring them up"
    );
    let lost = describe::nodes(configured - survivors);
    if !args.yes {
        bail!("this drops {lost} from the cluster without a quorum's consent. If any dropped node is still running, or comes back with its state file, there may be two clusters that both serve, and the shared data may be ruined. Power them off and keep them off, then repeat this with --yes");
    }
    node.force_quorum(survivors)?;

    let is_settled = |status: &Status| status.quorate || status.down_reason.is_some();
    let status = wait::until(&node, Some(wait::view_change(status.lease)), is_settled)?;
    let report = Report::new(&node, status)?;
    format.print(&report, || {
        format!("Dropped {lost}. {}\nRemove the same from the configuration on every survivor, and run `hidractl reload` on each.", report.progress())
    })
}
