//! `hidractl watch`: prints events as they happen.

use anyhow::Result;
use hidra::{Node, Wait};

use crate::describe;
use crate::output::Format;

#[derive(clap::Args)]
pub struct Args {
    /// Begin with the events that the node remembers
    #[arg(long)]
    history: bool,
}

pub fn run(args: &Args, format: Format) -> Result<()> {
    let node = Node::open()?;
    if args.history {
        node.rewind()?;
    }
    note!("watching the {}", node.version()?.backend);
    while let Some(event) = node.next_event(Wait::Forever)? {
        format.stream(&event, || describe::timed_event(&event))?;
    }
    Ok(())
}
