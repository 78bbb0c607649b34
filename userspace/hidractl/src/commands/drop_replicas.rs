//! `hidractl drop-replicas`: goes on without replicas that are lost for good.

use std::time::Duration;

use anyhow::{bail, ensure, Result};
use hidra::{NodeId, NodeSet};
use hidra_orb::{Availability, Options, Orb, Replicas};
use serde_json::json;

use super::objects;
use crate::describe;
use crate::output::Format;
use crate::values::{duration, up_to_max_nodes};

#[derive(clap::Args)]
pub struct Args {
    /// The object's name
    name: String,
    /// The nodes whose replicas will not come back: 2,3
    #[arg(long, required = true, value_name = "IDS", value_delimiter = ',')]
    #[arg(value_parser = up_to_max_nodes())]
    nodes: Vec<NodeId>,
    /// Accept that the writes which only those replicas have are lost
    #[arg(long)]
    yes: bool,
    /// How long a replica has for each answer
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    timeout: Duration,
}

pub fn run(Args { name, nodes, yes, timeout }: &Args, format: Format) -> Result<()> {
    let orb = Orb::open_with(Options::default().timeout(*timeout))?;
    let object = objects::replicas(&orb, name, *timeout)?;
    let dropped = NodeSet::from_iter(nodes.iter().copied());
    let remaining = remaining(name, &object, dropped)?;
    let (lost, kept) = (describe::nodes(dropped), describe::nodes(remaining));
    if !yes {
        let risk = match object.state {
            Availability::Dormant => "The object is dormant, and will resume from the newest replica that is present. Answered writes that only the dropped ones have are lost for good",
            _ => "The object has a current replica, so no write is lost unless that fails first. Later writes will have fewer copies",
        };
        bail!("this has {name:?} go on with {kept}, and without {lost}. {risk}. If the replicas can come back, start them instead. Otherwise repeat this with --yes");
    }
    orb.drop_replicas(name, &Vec::from_iter(dropped.iter()))?;
    format.print(&json!({ "name": name, "dropped": dropped, "remaining": remaining }), || {
        format!("Dropped {lost} from {name:?}, which goes on with {kept}.\nStart replicas on other nodes to make up for the loss.")
    })
}

/// The nodes that the object would go on with. It fails for a request that is not worth confirming.
fn remaining(name: &str, object: &Replicas, dropped: NodeSet) -> Result<NodeSet> {
    let awaited = NodeSet::from_iter(object.waits_for.iter().copied());
    let running = object.replicas.iter().map(|it| it.address.node);
    let holders = match object.state {
        Availability::Lost => bail!(
            "no running replica of {name:?} has its data; start one that has, or restore a snapshot"
        ),
        _ if object.is_durable => NodeSet::from_iter(object.enrolled.iter().copied()),
        Availability::Dormant => NodeSet::from_iter(running.chain(awaited.iter())),
        _ => bail!("{name:?} is volatile, and waits for no replica while it has a current one"),
    };
    ensure!(
        (dropped - holders).is_empty(),
        "{name:?} has no replica on {}, only on {}",
        describe::nodes(dropped - holders),
        describe::nodes(holders)
    );
    ensure!(dropped != holders, "that would leave {name:?} no replica; restore a snapshot instead");
    // One that is absent and not dropped may share the last write with one that is dropped.
    ensure!(
        object.state != Availability::Dormant || (awaited - dropped).is_empty(),
        "{name:?} would still wait for {}; start that, or drop it too",
        describe::nodes(awaited - dropped)
    );
    Ok(holders - dropped)
}
