//! `hidractl up`: starts the node, and stays long enough to hear it refused.

use std::path::PathBuf;

use anyhow::{bail, Result};
use hidra::UpOptions;
use hidra::{Node, NodeId, State, Status};

use super::status::Report;
use super::wait;
use crate::output::Format;
use crate::values::{up_to_max_nodes, ConfigFile};
use crate::{advice, charter};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: ConfigFile,
    /// Let this node vote with a blank state file. Only for one that never voted in this cluster
    #[arg(long)]
    bootstrap: bool,
    /// The private NIC, in place of the configured one
    #[arg(long)]
    interface: Option<String>,
    /// The state file [default: node.state in the configured state_dir]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// This node's id [default: that of the node with this host's address]
    #[arg(long, value_name = "ID", value_parser = up_to_max_nodes())]
    node: Option<NodeId>,
}

pub fn run(args: Args, format: Format) -> Result<()> {
    let config = args.file.load()?;
    let mut options = UpOptions::default();
    options.node = args.node;
    options.interface = args.interface;
    options.state = args.state;
    options.bootstrap = args.bootstrap;

    let node = Node::open()?;
    let started = node.up(&config, &options)?;
    let interfaces = [started.interface, started.second_interface].into_iter().flatten();
    for name in interfaces.filter(|it| !it.is_up).map(|it| it.name) {
        note!(
            "warning: {name} is down, so nobody hears this node on it; run `ip link set {name} up`"
        );
    }

    let patience = wait::view_change(node.status()?.lease);
    let is_settled = |status: &Status| status.quorate || status.state == State::Down;
    let status = wait::until(&node, Some(patience), is_settled)?;
    let report = Report::new(&node, status)?;
    let status = &report.status;
    if let (State::Down, Some(why)) = (status.state, &report.why) {
        bail!("{why}");
    }
    if status.charter_differs {
        let (path, changes) =
            (args.file.path.display(), charter::changes(status, &config).join("; "));
        note!("warning: {path} differs from the cluster's charter, which stays in force; copy a current file here, or run `hidractl reload` to change the cluster, with `--revert` if that takes it back ({changes})");
    }
    match advice::mismatch(status) {
        // It stays up, or one misconfigured node could keep all the others from starting.
        Some(mismatch) if status.members.is_empty() => {
            bail!("node {} is up but cannot join: {mismatch}", status.node)
        }
        Some(mismatch) => note!("warning: {mismatch}"),
        None => {}
    }
    format.print(&report, || {
        let (id, cluster, backend) = (status.node, &status.cluster, report.version.backend);
        format!("Node {id} of {cluster} is up on the {backend}. {}", report.progress())
    })
}
